"""The rules of docs/sharing.md, each as a small scenario for `tutti sim`."""

import random

import pytest
from harness import host
from scenes import End

TWO_HOSTS = {"n[1-2]": host()}
TWO_GROUPS = {
    "hosts": {"h": host(), "t": host(gpu_model="T4")},
    "groups": {"h100": {"select": "gpu_model == 'H100'"}, "t4": {"select": "gpu_model == 'T4'"}},
}


@pytest.fixture
def sim(tutti):
    """Plays jobs on one host, unless others are given. Their consumers need not be declared."""

    def play(*jobs, consumers=None, **more):
        tree = {job["consumer"]: {} for job in jobs} | (consumers or {})
        scenario = {"hosts": {"n": host()}, "consumers": tree, "jobs": jobs, **more}
        return End(tutti.json("sim", tutti.write("scenario.yaml", scenario)))

    return play


def job(name, consumer=None, gpus=1, at=0, **more):
    """Of the consumer with the same name, unless another is given."""
    devices = {"gpus": gpus} if gpus else {}
    return {"name": name, "consumer": consumer or f"/{name}", "at": f"{at}s", **devices, **more}


def own(gpus, **more):
    return {"own": {"gpu": gpus}, **more}


def goes(state, name, at):
    return {"at": f"{at}s", "host": name, "state": state}


def test_min_runtime_holds_off_shares_but_not_an_owner(sim):
    jobs = job("a", copies=8), job("b", copies=8, at=5)
    consumers = {"/a": {"min_runtime": "10m"}, "/b": own(2)}
    early = sim(*jobs, consumers=consumers, until="599s")
    assert early.running("a", "b") == [6, 2]
    assert "min_runtime" in early["b"]["reason"]
    assert sim(*jobs, consumers=consumers, until="600s").running("a", "b") == [3, 5]


def test_a_branch_keeps_capacity_for_its_own_leaves(sim):
    end = sim(
        job("guest", copies=8),
        job("x", "/org/x", copies=3, at=1),
        consumers={"/org": own(6, lend={"gpu": 2})},
    )
    assert (end.running("guest", "x"), end.evictions) == ([4, 3], 0)
    assert "keep 1 gpu" in end["guest"]["reason"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("policy, running", [({}, [2, 2]), (own(4), [0, 4])])
def test_what_a_consumer_keeps_gives_its_sibling_no_right(sim, order, policy, running):
    jobs = [job("sibling", "/org/sibling", copies=8), job("other", copies=8)][::order]
    end = sim(*jobs, consumers={"/org/keeper": own(4, lend={"gpu": 0}), "/other": policy})
    assert end.running("sibling", "other") == running


def test_keeping_more_evicts_a_sibling_that_is_above_its_share(sim):
    end = sim(
        job("sibling", "/org/sibling", copies=4),
        job("other", copies=4),
        consumers={"/org/keeper": own(4)},
        events=[{"at": "1m", "consumers": {"/org/keeper": own(4, lend={"gpu": 0})}}],
    )
    assert (end.running("sibling", "other"), end.evictions) == ([2, 2], 4)


@pytest.mark.parametrize("lost", ["n1", "n2"])
def test_guarantees_shrink_in_proportion(sim, lost):
    end = sim(
        job("a", copies=16),
        job("b", copies=16),
        hosts=TWO_HOSTS,
        consumers={"/a": own(12), "/b": own(4)},
        events=[goes("down", lost, 60)],
    )
    assert end.running("a", "b") == [6, 2]


def test_a_cap_that_has_shrunk_with_a_lost_host_refuses_nothing_new(sim):
    end = sim(
        job("waits", "/a", gpus=8, at=70),
        job("over", "/a", gpus=5, members=2, at=70),
        hosts=TWO_HOSTS,
        consumers={"/a": {"limit": {"gpu": "50%"}}},
        events=[goes("down", "n2", 60), goes("up", "n2", 120)],
    )
    assert (end["waits"]["started_at"], end["over"]["state"]) == (120, "refused")


def test_a_share_of_nothing_goes_last_whatever_its_priority(sim):
    end = sim(
        job("z", copies=8), job("a", copies=7, at=1), consumers={"/z": {"share": 0, "priority": 5}}
    )
    assert end.running("z", "a") == [1, 7]


def test_an_owner_reclaims_in_the_group_where_it_owns(sim):
    end = sim(
        job("a", copies=16),
        job("b", gpus=4, at=1),
        consumers={"/b": {"groups": {"t4": own(8)}}},
        **TWO_GROUPS,
    )
    assert (end["b"]["group"], end.evictions) == ("t4", 4)


@pytest.mark.parametrize("hogged", [{"cpus": 16}, {"mem": "128GiB"}])
def test_idle_gpus_are_not_stranded_by_work_without_any(sim, hogged):
    end = sim(job("hog", gpus=0, copies=8, **hogged), job("b", at=1, **hogged))
    assert (end.running("hog", "b"), end.evictions) == ([7, 1], 1)


@pytest.mark.parametrize("gpus", [1, 2])
def test_fractions_are_evicted_from_the_same_gpus(sim, gpus):
    """Each GPU has an old half and a new one, so the cheapest victims alone would free none."""
    pairs = [job(f"old{i}", "/a", gpus=0.5, runs_for="10s" if i % 2 else "1d") for i in range(16)]
    end = sim(
        *pairs, job("new", "/a", gpus=0.5, copies=8, at=20), job("b", gpus=gpus, at=30), until="30s"
    )
    assert (end.running("b"), end.evictions) == ([1], 2 * gpus)


def test_slices_reach_their_share(sim):
    end = sim(
        job("a", gpus=0, gpu_mem="10GiB", copies=64),
        job("b", gpus=0, gpu_mem="30GiB", copies=16, at=1),
    )
    assert end.running("a", "b") == [34, 10]


def test_an_elastic_gang_shrinks_before_newer_work_stops_and_grows_back(sim):
    jobs = (
        job("elastic", "/a", members=4, min_members=2),
        job("rigid", "/a", copies=4, at=5),
        job("b", gpus=2, at=10, runs_for="1m"),
    )
    during, after = sim(*jobs, until="10s"), sim(*jobs)
    assert (len(during["elastic"]["members"]), during.running("b")) == (2, [1])
    assert (len(after["elastic"]["members"]), after.evictions) == (4, 0)


def test_the_host_that_loses_least_work_is_cleared(sim):
    names = [f"n{1 + i % 30}" for i in range(240)]
    random.Random(1).shuffle(names)
    lost = {name: sum(300 - at for at, on in enumerate(names) if on == name) for name in names}
    guests = [job(f"g{at}", "/a", at=at, resreq=f"hname == {on}") for at, on in enumerate(names)]
    end = sim(*guests, job("b", gpus=8, at=300), hosts={"n[1-30]": host()})
    assert (lost[end["b"]["members"][0]["host"]], end.evictions) == (min(lost.values()), 8)


@pytest.mark.parametrize("consumer, gpus, at", [("/org/a", 4, 25), ("/org/b", 2, 45)])
def test_a_stream_of_small_work_starves_nothing_under_a_cap(sim, consumer, gpus, at):
    end = sim(
        job("small", "/org/a", copies=50, every="10s", runs_for="35s", preemptible=False),
        job("large", consumer, gpus=gpus, at=at),
        consumers={"/org": {"limit": {"gpu": 4}}},
        until="5m",
    )
    assert end["large"]["started_at"] == 55


def test_a_gang_is_told_how_many_members_would_fit(sim):
    end = sim(job("a", gpus=2), job("gang", "/a", gpus=2, members=4, at=1))
    assert "the nearest, n, fits only 3, as it has room on 6 of 8 gpus" in end["gang"]["reason"]
    assert "entitled to 8 gpu and uses 2 gpu, which leaves too little" in end["gang"]["reason"]


def test_a_request_is_told_that_its_share_would_not_make_room(sim):
    end = sim(
        job("a", gpus=0.5, cpus=4, mem="32GiB", copies=4),
        job("large", "/b", gpus=0, cpus=16, mem="8GiB", copies=4, at=1),
        job("small", "/b", gpus=0, cpus=2, at=2),
        hosts={"n[1-2]": host(4, cpus=16, mem="64GiB")},
    )
    assert "it may evict some, but has not found enough to fit" in end["large"]["reason"]
