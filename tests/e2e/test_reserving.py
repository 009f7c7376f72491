"""Memory that is asked for in several ways, and gangs that are placed a piece at a time."""

import pytest
from scenes import job, play

SMALL = {"cpus": 16, "mem": "64GiB"}
RACKS = {
    "n[1-2]": {**SMALL, "values": {"rack": "r1"}},
    "n[3-4]": {**SMALL, "values": {"rack": "r2"}},
}


@pytest.mark.parametrize(
    "first, second, starts_at",
    [
        ({"resreq": "rusage[mem=60G:duration=10]"}, {"mem": "32GiB"}, 600),
        ({"resreq": "rusage[mem=60G:duration=10]"}, {"mem": "4GiB"}, 0),
        ({"resreq": "rusage[mem=60G/host]"}, {"mem": "32GiB"}, 3600),
        ({"mem": "60GiB"}, {"resreq": "rusage[mem=32G:duration=1]"}, 3600),
        ({"mem": "60GiB"}, {"resreq": "rusage[mem=4G/host]", "members": 2}, 0),
        ({"mem": "1GiB"}, {"resreq": "rusage[mem=65G/host]"}, None),
    ],
)
def test_reserves_of_memory_come_out_of_the_same_as_amounts(tutti, first, second, starts_at):
    end = play(tutti, {"n": SMALL}, job("a", runs_for="1h", **first), job("b", **second))
    assert end["b"]["started_at"] == starts_at
    assert end["b"]["state"] == ("refused" if starts_at is None else "running")


def test_an_order_sees_the_memory_that_is_held(tutti):
    first = job("a", resreq="rusage[mem=40G]")
    end = play(tutti, {"n[1-2]": SMALL}, first, job("b", resreq="order[mem]"))
    assert (end.hosts("a"), end.hosts("b")) == (["n1"], ["n2"])


def test_a_job_does_not_evict_the_one_that_it_must_be_beside(tutti):
    beside = job("c", {"policy.placement.affinity.colocate_with": "db"}, cpus=4, priority=9)
    end = play(tutti, {"n": SMALL}, job("other", cpus=8), job("db", cpus=8), beside)
    assert end.running("other", "db", "c") == [0, 1, 1]


def test_an_elastic_gang_spreads_away_from_all_its_members(tutti):
    fields = {"policy.quality_of_service.slo.availability": 99.9}
    end = play(tutti, RACKS, job("a", fields, members=4, min_members=1))
    assert end.hosts("a") == ["n1", "n3", "n2", "n4"]


def test_each_term_has_its_own_compute_units(tutti):
    term = "2*{rusage[ncpus=16] cu[maxcus=1]}"
    end = play(tutti, RACKS, job("a", resreq=f"{term} + {term}"))
    assert end.hosts("a") == ["n1", "n2", "n3", "n4"]


def test_critical_latency_holds_across_terms(tutti):
    fields = {"workload.resource_pressure.sensitivity.network_latency": "critical"}
    end = play(
        tutti,
        RACKS,
        job("x", cpus=16, resreq="n1"),
        job("y", cpus=16, resreq="n3", runs_for="1h"),
        job("a", fields, resreq="1*{rusage[ncpus=16]} + 1*{rusage[ncpus=12]}"),
    )
    assert (end["a"]["started_at"], sorted(end.hosts("a"))) == (3600, ["n3", "n4"])
