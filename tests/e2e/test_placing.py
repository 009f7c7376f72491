"""The rules of docs/placement.md, each as a small scenario."""

from collections import Counter

import pytest
from harness import host
from scenes import job, plan, play

NUMA = "hardware.memory.numa.policy"
SENSITIVE = "workload.resource_pressure.sensitivity."
LEVEL = "security.isolation.level"
SAVES = {"workload.execution_model.task.checkpoint_interval": "1m"}
LICENCE = {"licence": {"type": "numeric", "higher": "capacity", "consumable": True}}
# Two fours, each fully linked, with one link from each GPU across.
CUBE = "\t" + "\t".join(f"GPU{i}" for i in range(8)) + "\n"
CUBE += "".join(
    f"GPU{a}\t"
    + "\t".join(
        "X" if a == b else "NV2" if abs(a - b) == 4 else "NV1" if a // 4 == b // 4 else "SYS"
        for b in range(8)
    )
    + "\n"
    for a in range(8)
)


def racks(**sizes):
    return {f"{r}[1-{n}]": host(values={"rack": r}) for r, n in sizes.items()}


def chosen(tutti, hosts, *settings, flags=()):
    sets = [word for setting in settings for word in ("--set", setting)]
    return [member["host"] for member in plan(tutti, hosts, *flags, *sets)["members"]]


def test_cpus_lie_beside_their_gpus(tutti):
    end = play(tutti, {"n": host(numa_nodes=2)}, job("j", gpus=4, cpus=8, copies=2))
    for member in end.members("j"):
        assert {gpu // 4 for gpu in member["gpus"]} == {cpu // 64 for cpu in member["cpus"]}


@pytest.mark.parametrize(
    "fields, gpus",
    [
        ({"topology": "fully_connected"}, 4),
        ({"topology": "fully_connected"}, None),
        ({"type": "nvlink"}, 5),
    ],
)
def test_an_interconnect_is_a_shape_of_links(tutti, fields, gpus):
    hosts = {"n": host(gpu_topology=str(tutti.write("cube.txt", CUBE)))}
    end = play(tutti, hosts, job("j", {"hardware.interconnect": fields}, gpus=gpus or 5))
    assert [len(member["gpus"]) for member in end.members("j")] == ([gpus] if gpus else [])
    assert gpus != 4 or end.members("j")[0]["gpus"] == [0, 1, 2, 3]


def test_a_pair_takes_the_double_link(tutti):
    hosts = {"n": host(gpu_topology=str(tutti.write("cube.txt", CUBE)))}
    pairs = [m["gpus"] for m in play(tutti, hosts, job("j", gpus=2, copies=4)).members("j")]
    assert sorted(pairs) == [[0, 4], [1, 5], [2, 6], [3, 7]]


def test_a_gang_stays_in_an_nvlink_domain(tutti):
    links = str(tutti.write("cube.txt", CUBE))
    hosts = {
        f"{name}[1-{count}]": host(gpu_topology=links, values={"nvlink_domain": name})
        for name, count in (("a", 2), ("b", 3))
    }
    asks = {"hardware.interconnect": {"type": "nvlink", "count": 16}}
    end = play(
        tutti,
        hosts,
        job("one", gpus=8, resreq="hname == a1"),
        job("g", asks, members=2, gpus=8, copies=2),
    )
    assert [name[0] for name in end.hosts("g")] == ["b", "b"]
    assert "one interconnect domain" in end["g"]["reason"]


def test_strict_memory_is_counted_by_node(tutti):
    end = play(
        tutti, {"n": host(numa_nodes=2)}, job("j", {NUMA: "strict_local"}, mem="300GiB", copies=3)
    )
    assert [member["numa_nodes"] for member in end.members("j")] == [[0], [1]]
    assert "NUMA" in end["j"]["reason"]


@pytest.mark.parametrize(
    "policy, nodes", [("strict_local", None), ("preferred", [0, 1]), ("interleave", [0, 1])]
)
def test_only_strict_numa_waits(tutti, policy, nodes):
    half = job("half", {NUMA: "strict_local"}, cpus=40, copies=2)
    end = play(tutti, {"n": host(numa_nodes=2)}, half, job("j", {NUMA: policy}, cpus=40))
    assert [member["numa_nodes"] for member in end.members("j")] == ([nodes] if nodes else [])


@pytest.mark.parametrize(
    "fields, held",
    [
        ({LEVEL: "dedicated_cpu"}, 4),
        ({"policy.quality_of_service.class": "latency_critical"}, 4),
        ({"security.isolation.noisy_neighbor_mitigation": "low"}, 4),
        ({"security.isolation.noisy_neighbor_mitigation": "high"}, 8),
    ],
)
def test_whole_cores_and_caches_are_held(tutti, fields, held):
    hosts = {"n": host(0, cpus=16, numa_nodes=2, values={"threads_per_core": 2})}
    end = play(
        tutti, hosts, job("odd", cpus=1), job("j", fields, cpus=3), job("rest", cpus=1, copies=16)
    )
    assert len(end.members("j")[0]["cpus"]) == held
    assert end.running("rest") == [15 - held]


def test_a_gang_takes_the_fewest_racks_and_ranks_follow_them(tutti):
    hosts = racks(a=2, b=4, c=3, d=4)
    assert [name[0] for name in chosen(tutti, hosts, flags=("--members", 6, "--gpus", 8))] == list(
        "aabbbb"
    )


def test_an_elastic_gang_grows_near_itself(tutti):
    hosts = {f"n{i}": host(values={"rack": f"r{i % 3}"}) for i in range(9)}
    end = play(tutti, hosts, job("g", members=3, min_members=1, gpus=8))
    assert len(end.hosts("g")) == 3
    assert len({int(name[1]) % 3 for name in end.hosts("g")}) == 1


def test_an_elastic_gang_keeps_its_constraints_as_it_grows(tutti):
    apart = {"policy.placement.anti_affinity.spread_across": "racks"}
    end = play(tutti, racks(a=2, b=2), job("g", apart, members=4, min_members=1))
    assert sorted(name[0] for name in end.hosts("g")) == ["a", "b"]


@pytest.mark.parametrize("availability, hosts, in_racks", [(99, 3, None), (99.9, 3, 3)])
def test_availability_spreads(tutti, availability, hosts, in_racks):
    names = chosen(
        tutti, racks(a=3, b=3, c=3), f"availability={availability}", flags=("--members", 3)
    )
    assert len(set(names)) == hosts
    assert in_racks in (None, len({name[0] for name in names}))


def test_critical_latency_waits_for_one_rack(tutti):
    busy = [job(r, gpus=8, resreq=f"rack == {r}", runs_for="1m", preemptible=False) for r in "ab"]
    end = play(
        tutti,
        racks(a=2, b=2),
        *busy,
        job("g", {SENSITIVE + "network_latency": "critical"}, members=2, gpus=8),
    )
    assert end["g"]["started_at"] == 60
    assert len({name[0] for name in end.hosts("g")}) == 1


def test_talk_outweighs_a_weak_wish(tutti):
    hosts = {
        f"{r}{i}": host(values={"rack": r, "datasets": "c4" if i else ""})
        for r in "ab"
        for i in (0, 1)
    }
    wish = ("datasets=c4", "locality_preference=strong"), ("--members", 2, "--gpus", 8)
    assert chosen(tutti, hosts, *wish[0], flags=wish[1]) == ["a1", "b1"]
    assert chosen(tutti, hosts, *wish[0], "pattern.type=all_to_all", flags=wish[1]) == ["a0", "a1"]


@pytest.mark.parametrize(
    "setting, worse, better",
    [
        ("cost=balanced", {"cost_per_hour": 30}, {"cost_per_hour": 10}),
        ("cost=minimize", {}, {"cost_per_hour": 10}),
        ("datasets=c4", {"datasets": "c40"}, {"datasets": "mnist, c4"}),
        ("access_pattern=random", {"disk_type": "ssd"}, {"disk_type": "local_nvme"}),
        ("thermal_profile=avoid_hotspots", {"gpu_temperature": 80}, {"gpu_temperature": 50}),
        ("sensitivity.memory_bandwidth=high", {"mem_pressure": 30}, {"mem_pressure": 1}),
        ("sensitivity.disk_iops=medium", {"io_pressure": 30}, {"io_pressure": 1}),
        ("latency_p99=100ms", {"cpu_pressure": 30}, {"cpu_pressure": 1}),
    ],
)
def test_a_wish_chooses(tutti, setting, worse, better):
    hosts = {name: host(values=better if name == "b" else worse) for name in "abc"}
    assert chosen(tutti, hosts, setting) == ["b"]


def test_a_hot_rack_and_a_small_memory_count(tutti):
    hosts = racks(a=2, b=2) | {"a2": {"values": {"inlet_temperature": 40}}}
    assert chosen(tutti, hosts, "thermal_profile=avoid_hotspots") == ["b1"]
    assert chosen(tutti, {"a": host(mem="64GiB"), "b": host()}, "working_set_size=500GB") == ["b"]


@pytest.mark.parametrize("objective, hosts", [("pack", 1), ("spread", 3)])
def test_utilization_packs_or_spreads(tutti, objective, hosts):
    asks = {"policy.efficiency.objective.utilization": objective}
    assert (
        len(set(play(tutti, {"n[1-3]": host()}, job("j", asks, gpus=1, copies=3)).hosts("j")))
        == hosts
    )


def test_a_budget_is_for_the_whole_gang(tutti):
    hosts = {
        name: host(values={"cost_per_hour": price})
        for name, price in zip("abc", (9, 2, 7), strict=True)
    }
    gang = ("--members", 2, "--gpus", 8)
    assert chosen(tutti, hosts, "max_cost_per_hour=$9", flags=gang) == ["b", "c"]
    assert chosen(tutti, hosts, "max_cost_per_hour=$8", flags=gang) == []


@pytest.mark.parametrize(
    "cap, fit", [({"power_cap": "1500W"}, 4), ({"rack_power_cap": "3500W"}, 5)]
)
def test_power_caps_bound_the_busy_gpus(tutti, cap, fit):
    hosts = {"n[1-2]": host(values={"rack": "r", "gpu_power_limit": "700W", **cap})}
    end = play(tutti, hosts, job("j", gpus=1, copies=16), job("gang", gpus=2, members=3))
    assert end.running("j") == [fit]
    assert "power_cap" in end["j"]["reason"]
    assert end["gang"]["state"] == "refused"


def test_a_dedicated_rack_is_shared_only_by_its_own_members(tutti):
    end = play(
        tutti,
        racks(a=2, b=2),
        job("first", resreq="hname == a2"),
        job("g", {LEVEL: "dedicated_rack"}, members=2, gpus=1),
        job("later", gpus=8, copies=4),
    )
    assert end.hosts("g") == ["b1", "b1"]
    assert sorted(end.hosts("later")) == ["a1", "a2"]


def test_a_dedicated_job_starts_only_once_its_victim_has_gone(tutti):
    end = play(
        tutti,
        {"n": host()},
        job("low", gpus=1, stops_in="20s"),
        job("j", {LEVEL: "dedicated_host"}, gpus=1, priority=5, at="10s"),
    )
    assert (end["j"]["started_at"], end["low"]["state"]) == (30, "waiting")


@pytest.mark.parametrize("strain", ["memory_bandwidth", "l3_cache"])
def test_sensitive_work_takes_other_nodes(tutti, strain):
    end = play(
        tutti,
        {"n": host(numa_nodes=2)},
        job("j", {SENSITIVE + strain: "critical"}, cpus=4, copies=3),
        job("later", {SENSITIVE + strain: "medium"}),
        job("mild", {SENSITIVE + strain: "low"}),
    )
    assert [member["numa_nodes"] for member in end.members("j")] == [[0], [1]]
    assert end.running("later", "mild") == [0, 1]


def test_avx512_keeps_off_the_package_of_work_that_needs_its_clock(tutti):
    hosts = {"n": host(numa_nodes=2, values={"avx512": True})}
    end = play(
        tutti,
        hosts,
        job("j", {SENSITIVE + "cpu_frequency": "critical"}, cpus=4),
        job("wide", {"hardware.compute.cpu.isa": "avx512"}, cpus=32, copies=3),
    )
    assert [member["numa_nodes"] for member in end.members("wide")] == [[1], [1]]


@pytest.mark.parametrize(
    "resreq, members, spread",
    [
        ("span[hosts=1]", 8, [8]),
        ("span[hosts=1]", 9, []),
        ("span[ptile=3]", 7, [1, 3, 3]),
        ("span[ptile='!']", 12, [4, 8]),
        ("span[block=3]", 9, [3, 6]),
        ("span[stripe]", 6, [1, 1, 1, 1, 2]),
        ("cu[maxcus=1]", 24, [8, 8, 8]),
        ("cu[maxcus=1]", 25, []),
        ("cu[balance]", 26, [5, 5, 8, 8]),
    ],
)
def test_span_and_cu_shape_a_gang(tutti, resreq, members, spread):
    names = chosen(tutti, racks(a=2, b=3), flags=("-R", resreq, "--members", members, "--gpus", 1))
    assert sorted(Counter(names).values()) == spread


@pytest.mark.parametrize(
    "section, rack",
    [
        ("pref=config", "a"),
        ("pref=minavail", "b"),
        ("pref=maxavail", "c"),
        ("pref=minavail:usablecuslots=9", "a"),
    ],
)
def test_cu_prefers_as_it_says(tutti, section, rack):
    flags = ("-R", f"cu[{section}]", "--members", 9 if "usable" in section else 2, "--gpus", 1)
    assert {name[0] for name in chosen(tutti, racks(a=2, b=1, c=3), flags=flags)} == {rack}


@pytest.mark.parametrize(
    "section, cpus, nodes",
    [
        ("thread(3)", 3, 1),
        ("core(3)", 6, 1),
        ("numa(1)", 8, 1),
        ("core(1,exclusive=(numa))", 8, 1),
        ("core(3,same=numa)*2", 12, 2),
        ("core(5,same=numa)", None, None),
    ],
)
def test_affinity_takes_whole_units(tutti, section, cpus, nodes):
    hosts = {"n": host(0, cpus=16, numa_nodes=2, values={"threads_per_core": 2})}
    members = plan(tutti, hosts, "-R", f"affinity[{section}]")["members"]
    assert [(len(m["cpus"]), len(m["numa_nodes"])) for m in members] == (
        [(cpus, nodes)] if cpus else []
    )


def test_a_gang_has_members_of_different_shapes(tutti):
    hosts = {
        "big": host(mem="2TiB", values={"rack": "a"}),
        "n[1-2]": host(values={"rack": "b"}),
        "c": host(0, values={"rack": "b"}),
    }
    end = play(
        tutti,
        hosts,
        job("g", resreq="1*{rusage[ncpus=100]} + 2*{rusage[ngpus=8,ncpus=64]} same[rack]"),
    )
    assert [(m["host"], len(m["cpus"]), len(m["gpus"])) for m in end.members("g")] == [
        ("c", 100, 0),
        ("n1", 64, 8),
        ("n2", 64, 8),
    ]


def test_an_early_part_leaves_a_later_one_its_only_host(tutti):
    flags = ("--gpus", 8, "-R", "1*{} + 1*{select[hname == n1]}")
    assert chosen(tutti, {"n[1-2]": host()}, flags=flags) == ["n2", "n1"]


def test_an_alternative_opens_after_its_delay(tutti):
    end = play(
        tutti,
        {"n[1-2]": host()},
        job("busy", gpus=8, resreq="hname == n1"),
        job("j", gpus=8, resreq="{hname == n1} || {hname == n2}@10"),
    )
    assert (end.hosts("j"), end["j"]["started_at"]) == (["n2"], 600)


@pytest.mark.parametrize(
    "rusage, starts_at",
    [("licence=4", None), ("licence=4:duration=10", 600), ("licence=4:duration=10:decay=1", 300)],
)
def test_a_reserve_lasts_as_long_as_it_says(tutti, rusage, starts_at):
    end = play(
        tutti,
        {"n": host(values={"licence": 4})},
        job("first", resreq=f"rusage[{rusage}]"),
        job("j", resreq="rusage[licence=2]"),
        resources=LICENCE,
    )
    assert end["j"]["started_at"] == (starts_at and pytest.approx(starts_at, abs=12))


def test_a_reserve_may_be_for_a_host_and_shows_in_select(tutti):
    end = play(
        tutti,
        {"n": host(values={"licence": 4})},
        job("g", members=4, resreq="rusage[licence=3/host]"),
        job("reads", resreq="licence >= 2"),
        job("other", resreq="rusage[licence=2 || mem=1G]"),
        resources=LICENCE,
    )
    assert end.running("g", "reads", "other") == [1, 0, 1]
    assert "licence = 1" in end["reads"]["reason"]


def test_only_the_holder_of_a_licence_is_evicted_for_it(tutti):
    end = play(
        tutti,
        {"n": host(values={"licence": 1})},
        job("holder", resreq="rusage[licence=1]"),
        job("rest", copies=3, at="1s"),
        job("j", resreq="rusage[licence=1]", priority=1, at="2s"),
        resources=LICENCE,
    )
    assert (end.running("holder", "rest", "j"), end.evictions) == ([0, 3, 1], 1)


def test_an_owner_evicts_for_a_gang_with_rules(tutti):
    consumers = {"/owner": {"own": {"gpu": 16}}, "/guest": {}}
    apart = {"policy.placement.anti_affinity.spread_across": "racks"}
    end = play(
        tutti,
        racks(a=2, b=2),
        job("guest", consumer="/guest", gpus=2, copies=16),
        job("g", apart, consumer="/owner", members=2, gpus=8, at="1m"),
        consumers=consumers,
    )
    assert (sorted(name[0] for name in end.hosts("g")), end.evictions) == (["a", "b"], 8)


def test_a_gang_with_rules_is_not_starved(tutti):
    small = job(
        "small", gpus=4, copies=60, every="10s", runs_for="1m", time="1m", preemptible=False
    )
    end = play(
        tutti,
        {"n[1-2]": host()},
        small,
        job("g", members=2, gpus=8, resreq="span[ptile=1]", at="35s", runs_for="1m"),
    )
    assert end["g"]["started_at"] <= 95


@pytest.mark.parametrize(
    "fields, left, moves",
    [
        (SAVES, 4, 1),
        ({"policy.quality_of_service.class": "best_effort"}, 4, 1),
        (None, 4, 0),
        (SAVES, 5, 0),
    ],
)
def test_work_moves_only_if_it_loses_little_and_has_a_place(tutti, fields, left, moves):
    halves = [
        job("stays", gpus=left, resreq="hname == n1"),
        job("pin", gpus=4, resreq="hname == n1 ", runs_for="5s"),
        job("moves", fields, gpus=4),
    ]
    halves[1]["gpus"] = 8 - left
    end = play(tutti, {"n[1-2]": host()}, *halves, job("whole", gpus=8, at="10s"))
    assert (end.evictions, end.running("moves", "whole")) == (moves, [1, moves])


@pytest.mark.parametrize("fields", [SAVES, {"policy.quality_of_service.class": "best_effort"}])
def test_the_victim_is_what_loses_least(tutti, fields):
    end = play(
        tutti,
        {"n": host(2)},
        job("cheap", fields, gpus=1),
        job("younger", gpus=1, at="5m"),
        job("j", gpus=1, priority=1, at="605s"),
    )
    assert end.running("cheap", "younger", "j") == [0, 1, 1]


def test_an_interactive_job_goes_first_and_stays(tutti):
    end = play(
        tutti,
        {"n": host(2)},
        job("busy", gpus=2, runs_for="1m"),
        job("batch", gpus=2, at="1s"),
        job("shell", {"workload.execution_model.job.type": "interactive"}, gpus=1, at="2s"),
        until="10m",
    )
    assert (end.running("batch", "shell"), end.evictions) == ([0, 1], 0)


@pytest.mark.parametrize("estimate, starts_at", [("1h", 2), (None, 3660)])
def test_an_estimate_lets_short_work_backfill(tutti, estimate, starts_at):
    fields = estimate and {"workload.execution_model.job.lifetime.estimated_runtime": estimate}
    end = play(
        tutti,
        {"n": host()},
        job("long", fields, gpus=4, runs_for="1h"),
        job("whole", gpus=8, at="1s", runs_for="1m"),
        job("short", gpus=4, at="2s", time="10m", runs_for="5m", preemptible=False),
    )
    assert end["short"]["started_at"] == starts_at


@pytest.mark.parametrize(
    "policy, others, fit, words",
    [
        ({"limit": {"licence": 3}}, {}, 3, "/a is capped at 3 licence"),
        ({"limit": {"licence": "50%"}}, {}, 4, "/a is capped at 4 licence"),
        ({"own": {"licence": 1}, "borrow": {"licence": 1}}, {}, 2, "/a is capped at 2 licence"),
        ({}, {"own": {"licence": 3}}, 5, "other consumers own 1 licence"),
    ],
)
def test_consumers_are_held_to_their_amounts_of_a_consumable(tutti, policy, others, fit, words):
    jobs = [
        job("j", consumer="/a/x", resreq="rusage[licence=1]", copies=8),
        job("other", consumer="/a/x", resreq="rusage[licence=1 || mem=1G]"),
        job("big", consumer="/a/x", resreq="rusage[licence=1]", members=6),
        job("b", consumer="/b", resreq="rusage[licence=1]", copies=2),
    ]
    consumers = {"/a": policy, "/a/x": {}, "/b": others}
    end = play(
        tutti,
        {"n[1-2]": host(values={"licence": 4})},
        *jobs,
        consumers=consumers,
        resources=LICENCE,
    )
    assert end.running("j", "other", "b") == [fit, 1, 2]
    assert words in end["j"]["reason"]
    assert end["big"]["state"] == "refused"


@pytest.mark.parametrize(
    "policy, words",
    [
        ({"own": {"licence": 2}, "lend": {"licence": 1}}, "never lent"),
        ({"unpreemptible": {"licence": 1}}, "only gpu, cpu and mem"),
        ({"limit": {"ngpus": 1}}, "write gpu"),
    ],
)
def test_an_amount_that_would_bind_nothing_is_refused(tutti, policy, words):
    done = tutti(
        "validate", tutti.write("site.yaml", {"resources": LICENCE, "consumers": {"/a": policy}})
    )
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_a_small_part_keeps_near_a_large_one(tutti):
    hosts = {"far": host(0, values={"rack": "a"}), **racks(b=4)}
    resreq = "1*{rusage[ncpus=16]} + 3*{rusage[ngpus=8]}"
    assert {name[0] for name in chosen(tutti, hosts, flags=("-R", resreq))} == {"b"}
