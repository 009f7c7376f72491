"""Requests at the edges of what hosts have, and what a stranger is told when they miss."""

import pytest
from harness import host
from scenes import job, plan, play

SENSITIVE = "workload.resource_pressure.sensitivity."
PAIR = "\tGPU0\tGPU1\nGPU0\tX\t{0}\nGPU1\t{0}\tX\n"


def sets(*settings):
    return [word for setting in settings for word in ("--set", setting)]


def hosts_of(answer):
    return [member["host"] for member in answer["members"]]


@pytest.mark.parametrize(
    "values, setting, fits",
    [
        ({"arch": "arm64"}, "architecture=arm64", True),
        ({"arch": "amd64"}, "architecture=arm64", False),
        ({"arch": "arm64"}, "constraint=arch not_in arm64", False),
        ({"disk_type": "NVMe"}, "storage.type=local_nvme", True),
        ({"tee": "SEV-SNP"}, "trusted_execution.type=SEV-SNP", True),
        ({"tee": "SEV-SNP"}, "trusted_execution.type=sev", False),
    ],
)
def test_a_host_may_use_the_synonyms_of_a_request(tutti, values, setting, fits):
    assert plan(tutti, {"n": host(values=values)}, *sets(setting))["fits"] == fits


@pytest.mark.parametrize(
    "setting, fits",
    [
        ("max_cost_per_hour=$0.3", True),
        ("max_cost_per_hour=<$0.3", False),
        ("max_cost_per_hour=$0.2999", False),
        ("power_consumption=250.1W", True),
        ("power_consumption=<250.1W", False),
    ],
)
def test_rounding_does_not_move_a_bound(tutti, setting, fits):
    hosts = {"n[1-3]": host(1, values={"cost_per_hour": 0.1, "gpu_power_limit": "250.1W"})}
    assert plan(tutti, hosts, "--members", 3, "--gpus", 1, *sets(setting))["fits"] == fits


@pytest.mark.parametrize(
    "setting, worse, better",
    [
        ("datasets=imagenet", {"datasets": "c4"}, {"datasets": ["c4", "ImageNet"]}),
        ("access_pattern=random", {"disk_type": "ssd"}, {"disk_type": "NVMe"}),
        ("thermal_profile=avoid_hotspots", {"gpu_temperature": 55}, {"gpu_temperature": 35}),
    ],
)
def test_a_wish_sees_values_as_sites_write_them(tutti, setting, worse, better):
    hosts = {name: host(values=better if name == "b" else worse) for name in "abc"}
    assert hosts_of(plan(tutti, hosts, *sets(setting))) == ["b"]


def test_letter_case_is_no_contradiction(tutti):
    asks = sets("data_residency.region=eu", "constraint=region in EU")
    assert plan(tutti, {"n": host(values={"region": "eu"})}, *asks)["fits"]


def test_a_type_must_have_a_word(tutti):
    site = tutti.write("site.yaml", {"hosts": {"n": host()}})
    done = tutti("plan", "--cluster", site, *sets("accelerator.type=_"))
    assert (done.returncode, "no letter or digit" in done.stderr) == (2, True)


def test_memory_is_interleaved_over_as_many_nodes_as_it_says(tutti):
    answer = plan(tutti, {"n": host(numa_nodes=4)}, *sets("numa.policy=interleave", "domains=2"))
    assert answer["members"][0]["numa_nodes"] == [0, 1]


@pytest.mark.parametrize(
    "path, setting, miss",
    [
        ("NV2", "bandwidth_per_link=40GB/s", None),
        ("NV2", "bandwidth_per_link=41GB/s", "gpu_link_bandwidth unknown"),
        ("NV2", "bandwidth_per_link=<100GB/s", "gpu_link_bandwidth unknown"),
        ("NV2", "interconnect.count=4", "links at most 2 gpus"),
        ("PIX", "interconnect.type=nvlink", "has no NVLink"),
    ],
)
def test_links_are_judged_by_what_a_table_shows(tutti, path, setting, miss):
    hosts = {"n": host(2, gpu_topology=str(tutti.write("pair.txt", PAIR.format(path))))}
    answer = plan(tutti, hosts, "--gpus", 2, *sets(setting))
    assert miss in answer["nearest"]["miss"] if miss else answer["fits"]


@pytest.mark.parametrize(
    "flags, nearest, miss",
    [
        (("--gpus", 16), "large", "has 8 gpus"),
        (("--mem", "2TiB"), "large", "has 1TiB mem"),
        (sets("accelerator.memory=100GB"), "large", "has gpu_mem_total = 80GiB"),
        (sets("accelerator.type=nvidia_h100"), "small", "gpu_vendor unknown"),
        (sets("memory.bandwidth=1TB/s"), "large", "has mem_bandwidth = 400 GB/s"),
        (
            ("--gpus", 2, *sets("power_consumption=500W")),
            "small",
            "has gpu_power_limit = 300 W, so a member's 2 gpus come to 600 W",
        ),
    ],
)
def test_the_nearest_miss_is_the_nearest(tutti, flags, nearest, miss):
    def values(bandwidth):
        return {"gpu_power_limit": "300W", "mem_bandwidth": bandwidth}

    hosts = {
        "plain": host(0, mem="64GiB"),
        "small": host(2, mem="128GiB", gpu_mem="16GiB", values=values("100GB/s")),
        "large": host(values=values("400GB/s")),
    }
    found = plan(tutti, hosts, *flags)["nearest"]
    assert (found["host"], miss in found["miss"]) == (nearest, True), found


@pytest.mark.parametrize(
    "first, second, words",
    [
        ({"security.isolation.level": "dedicated_host"}, None, "job 1, which has dedicated_host"),
        (None, {"security.isolation.level": "dedicated_host"}, "this one's dedicated_host"),
        ({"security.isolation.tenant_separation": "required"}, None, "has tenant_separation"),
        (
            {SENSITIVE + "disk_iops": "critical"},
            {SENSITIVE + "disk_iops": "high"},
            "a critical sensitivity; the nearest, n, runs job 1, and sensitivity.disk_iops is",
        ),
        (
            {"hardware.memory.numa.policy": "strict_local"},
            {"security.isolation.noisy_neighbor_mitigation": "high"},
            "whole cores or caches (isolation.noisy_neighbor_mitigation)",
        ),
    ],
)
def test_a_wait_names_the_field_that_causes_it(tutti, first, second, words):
    end = play(
        tutti,
        {"n": host()},
        job("first", first, consumer="/a", preemptible=False),
        job("second", second, consumer="/b"),
        consumers={"/a": {}, "/b": {}},
    )
    assert words in end["second"]["reason"]


def test_work_is_not_blamed_for_a_missing_partner(tutti):
    app = job("app", {"policy.placement.affinity.colocate_with": "db"})
    assert "in its way" not in play(tutti, {"n": host()}, job("other"), app)["app"]["reason"]


def test_a_plan_shows_every_field_that_hosts_fail(tutti):
    hosts = {"a": host(values={"rdma": True}), "b": host()}
    answer = plan(tutti, hosts, *sets("isa=avx512", "network.latency=low", "secure_boot=required"))
    assert [field["ruled_out"] for field in answer["fields"]] == [2, 1, 2]


def test_a_plan_shows_the_order_that_outweighs_its_scores(tutti):
    hosts = {
        name: host(values={"cost_per_hour": cost})
        for name, cost in zip("abc", (3, 1, 3), strict=True)
    }
    answer = plan(tutti, hosts, "-R", "order[cost_per_hour]")
    assert [(row["host"], row["order"]) for row in answer["hosts"]] == [
        ("b", 1),
        ("a", 2),
        ("c", 2),
    ]


def test_hosts_that_differ_only_inside_are_counted_apart(tutti):
    hosts = {f"n{nodes}{copy}": host(0, numa_nodes=nodes) for nodes in (1, 2, 4) for copy in "ab"}
    apart = sets("sensitivity.memory_bandwidth=critical")
    assert "there is room for 14;" in plan(tutti, hosts, "--members", 15, *apart)["reason"]
    assert len(hosts_of(plan(tutti, hosts, "--members", 14, *apart))) == 14


def test_a_kept_rack_opens_again_when_its_keeper_ends(tutti):
    hosts = {f"{rack}[1-2]": host(0, values={"rack": rack}) for rack in "ab"}
    keeper = job("keeper", {"security.isolation.level": "dedicated_rack"}, runs_for="10m")
    end = play(tutti, hosts, keeper, job("wide", cpus=128, copies=4))
    assert [copy["started_at"] for copy in end.copies("wide")] == [0, 0, 600, 600]


def test_the_nearest_miss_fails_the_fewest_needs(tutti):
    hosts = {
        "cheap": host(2, values={"cost_per_hour": 4}),
        "large": host(8, values={"cost_per_hour": 32}),
    }
    answer = plan(tutti, hosts, "--gpus", 8, *sets("max_cost_per_hour=1"))
    assert answer["nearest"]["host"] == "large"


def test_a_plan_counts_the_hosts_whose_gpus_fail_a_field_as_well_as_others(tutti):
    hosts = {"n[1-3]": host(2, gpu_mem="16GiB")}
    fields = sets("accelerator.type=b200", "accelerator.memory=40GB", "isa=avx2")
    rows = plan(tutti, hosts, *fields)["fields"]
    assert {row["field"]: row["ruled_out"] for row in rows} == {
        "cpu.isa": 3,
        "accelerator.type": 3,
        "accelerator.count": 0,
        "accelerator.memory": 3,
    }


def test_a_wait_for_an_alternative_says_when_it_opens(tutti):
    answer = plan(tutti, {"n": host(4)}, "-R", "{select[ngpus>4]} || {select[ngpus==4]}@10")
    assert "open once it has waited 10m" in answer["reason"]


def test_a_dedicated_job_can_never_be_beside_another(tutti):
    answer = plan(tutti, {"n": host(0)}, *sets("colocate_with=db", "level=dedicated_host"))
    assert answer["outcome"] == "refused"
    assert "remove affinity.colocate_with" in answer["reason"]


def test_a_host_that_two_groups_share_is_counted_once(tutti):
    groups = {"slice": {"per_host": {"gpu": 1, "cpu": 2}}}
    answer = plan(tutti, {"n[1-3]": host(4)}, "--gpus", 4, groups=groups)
    assert "3 hosts are short of gpus" in answer["reason"]


def test_a_gang_in_one_rack_takes_the_rack_where_it_can_spread(tutti):
    hosts = {"a": host(2, values={"rack": "r1"}), "b[1-2]": host(2, values={"rack": "r2"})}
    wishes = sets("constraint=rack same", "availability=99")
    answer = plan(tutti, hosts, "--members", 2, "--gpus", 1, *wishes)
    assert sorted(hosts_of(answer)) == ["b1", "b2"]


def test_a_dedicated_host_still_gives_the_whole_cores_that_are_asked_for(tutti):
    hosts = {"n": host(0, cpus=16, values={"threads_per_core": 2})}
    fields = sets("level=dedicated_host", "noisy_neighbor_mitigation=low")
    assert len(plan(tutti, hosts, "--cpus", 3, *fields)["members"][0]["cpus"]) == 4


def islands(tutti, *sizes):
    """A host whose GPUs are joined by NVLink in sets of those sizes."""
    sets_of = [number for number, size in enumerate(sizes) for _ in range(size)]
    rows = ["\t".join(["", *(f"GPU{a}" for a in range(len(sets_of)))])]
    for a, ours in enumerate(sets_of):
        paths = ["NV2" if theirs == ours else "SYS" for theirs in sets_of]
        rows.append("\t".join([f"GPU{a}", *paths[:a], "X", *paths[a + 1 :]]))
    return host(len(sets_of), gpu_topology=str(tutti.write("islands.txt", "\n".join(rows) + "\n")))


@pytest.mark.parametrize(
    "shape",
    [
        ("--members", 2, "--gpus", 2),
        ("--gpus", 2, "-R", "1*{rusage[ncpus=1]} + 1*{rusage[ncpus=2]}"),
    ],
)
def test_a_gang_that_one_island_can_hold_stays_in_it(tutti, shape):
    answer = plan(tutti, {"n[1-2]": islands(tutti, 4, 4)}, *shape, *sets("interconnect.count=4"))
    seats = {(each["host"], gpu // 4) for each in answer["members"] for gpu in each["gpus"]}
    assert len(seats) == 1


def test_balance_across_the_parts_of_a_gang_is_refused(tutti):
    site = tutti.write("site.yaml", {"hosts": {"n": host(values={"rack": "r1"})}})
    done = tutti("plan", "--cluster", site, "-R", "2*{rusage[ncpus=2]} + 2*{ut<1} cu[balance]")
    assert (done.returncode, "inside its braces" in done.stderr) == (2, True)


def test_a_gang_spreads_only_as_far_as_its_budget_allows(tutti):
    prices = {"cheap": 8, "dear": 80}
    hosts = {name: host(values={"cost_per_hour": price}) for name, price in prices.items()}
    fields = sets("availability=99", "max_cost_per_hour=$9")
    assert hosts_of(plan(tutti, hosts, "--members", 3, "--gpus", 1, *fields)) == ["cheap"] * 3


def test_a_miss_names_the_memory_that_is_reserved_besides(tutti):
    flags = ("--mem", "10GiB", "-R", "rusage[mem=10G:duration=5]")
    miss = plan(tutti, {"n": host(0, mem="16GiB")}, *flags)["nearest"]["miss"]
    assert miss == "has 16GiB mem, and its rusage reserves a further 10GiB"
