"""Jobs and model servers whose GPU state moves to host memory and back."""

import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cards import CALLS, CONTEXT_MIB, GRANTED, card, machine  # noqa: F401
from hall import SERVER
from harness import CPUS, alive, eventually, host

# ruff: noqa: F811

SWAP = ("--set", "accelerator.swap=true")
HALF = ("--gpu-mem", "4200MiB", *SWAP)
URGENT = ("--gpus", 1, "--priority", 9)


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


def start(card, *flags):
    """A job of two processes that use the GPU, and one that does not."""
    script = 'sleep 600 & echo $! > c; "$@" plain:1000 say:b await:end & '
    script += '"$@" plain:2000 say:a await:end plain:10 && wait $!'
    job = card.submit((*HALF, *flags), command=["sh", "-c", script, "sh", *CALLS])
    return job, [int(card.tutti.read(name)) for name in "abc"]


def preempt(card, *flags, name="urgent"):
    urgent = card.submit((*URGENT, *flags), "plain:7500", f"say:{name}", f"await:{name}.end")
    card.tutti.read(name)
    return urgent


def test_a_preempted_job_loses_no_work(card, tutti):
    card.up()
    job, pids = start(card, "--cpus", CPUS, "--mem", "200MiB")
    for name in ("first", "second"):
        urgent = preempt(card, "--cpus", 1, name=name)
        assert all(map(is_stopped, pids))
        row = card.job(job)
        assert (row["state"], row["swapped"], row["members"][0]["gpus"]) == ("running", True, [])
        assert f"evicted by job {urgent}" in row["reason"] and "4.1GiB gpu_mem" in row["reason"]
        assert tutti("why", job).stdout.startswith(f"job {job} is swapped out; to come back to")
        assert " swapped " in tutti("jobs").stdout
        assert "swapped out" in tutti("exec", job, "--", "true").stderr
        card.go(f"{name}.end")
        assert card.said(urgent) == [GRANTED]
        eventually(lambda: card.used_mib() == 3000 + 2 * CONTEXT_MIB, 15)
        eventually(lambda: len(os.sched_getaffinity(pids[0])) == CPUS)
    card.go("end")
    assert card.said(job) == [GRANTED] * 3
    assert (card.job(job)["attempt"], card.job(job)["evictions"]) == (1, 0)


def test_the_gpu_is_not_given_on_until_it_is_free_through_restarts(card, tutti):
    card.up()
    job, pids = start(card)
    card.machine.set("checkpoint", -1)
    urgent = card.submit(URGENT, "plain:7500", "say:urgent", "await:urgent.end")
    assert card.job(job)["reason"].startswith("being swapped out")
    card.cluster.crash()
    card.up()
    assert card.job(urgent)["state"] == "waiting"
    card.cluster.crash()
    card.machine.set("checkpoint", 0)
    eventually(lambda: all(map(is_stopped, pids)))
    card.up()
    tutti.read("urgent")
    card.cluster.crash()
    card.up()
    card.await_out(job)
    card.go("urgent.end"), card.go("end")
    assert (card.said(urgent), card.said(job)) == ([GRANTED], [GRANTED] * 3)


def test_its_time_limit_stands_still_and_it_pays_for_no_gpu(card, tutti):
    card.up()
    job, _ = start(card, "--time", "4s")
    preempt(card)
    time.sleep(4)
    card.go("urgent.end")
    eventually(lambda: not card.job(job)["swapped"])
    assert tutti("wait", job).returncode != 0
    row = card.job(job)
    assert "time limit" in row["reason"] and row["ended_at"] - row["started_at"] > 8
    (used,) = [row for row in tutti.json("usage", "--attempts") if row["job"] == job]
    assert used["gpu_hours"] * 3600 < 0.513 * 6


@pytest.mark.parametrize("call, word", [("checkpoint", "out"), ("restore", "in")])
def test_a_failure_of_the_driver_requeues_it(card, tutti, call, word):
    card.up()
    job, pids = start(card)
    card.machine.set(call, 801)
    urgent = preempt(card)
    card.go("urgent.end")
    assert card.said(urgent) == [GRANTED]
    eventually(lambda: card.job(job)["attempt"] == 2, 15)
    assert not any(map(alive, pids))
    reason = card.job(job)["requeued"][0]["reason"]
    assert f"could not be swapped {word}: the driver could not {call} process" in reason


def test_it_waits_for_memory_before_it_comes_back(card):
    card.up()
    job, pids = start(card)
    urgent = preempt(card)
    card.machine.set("gpu0.used_mib", 6000)
    card.go("urgent.end"), card.go("end")
    card.said(urgent)
    eventually(lambda: not card.job(job)["swapped"])
    time.sleep(0.5)
    assert all(map(is_stopped, pids))
    card.machine.set("gpu0.used_mib", 0)
    assert card.said(job) == [GRANTED] * 3 and card.job(job)["attempt"] == 1


@pytest.mark.parametrize("how", ["cancel", "kill", "drain", "going"])
def test_one_that_is_out_can_be_ended(card, tutti, how):
    card.up()
    job, pids = start(card)
    card.machine.set("checkpoint", -(how == "going"))
    urgent = card.submit(URGENT, "say:urgent", "await:urgent.end")
    if how != "going":
        card.await_out(job)
    if how == "kill":
        os.kill(os.getpgid(pids[0]), signal.SIGKILL)
    elif how == "drain":
        tutti.json("drain", tutti.json("hosts")[0]["name"], "--no-wait")
    else:
        assert tutti("cancel", job).returncode == 0
    state = {"kill": "failed", "drain": "waiting"}.get(how, "cancelled")
    eventually(lambda: card.job(job)["state"] == state, 10)
    assert not any(map(alive, pids))
    card.go("urgent.end")
    card.said(urgent)


def test_an_idle_job_is_parked_until_it_is_woken(card, tutti):
    card.up()
    job, pids = start(card, "--idle-limit", "1s")
    card.await_out(job)
    assert f"`tutti wake {job}` brings it back" in tutti("why", job).stdout
    assert card.run(("--gpus", 1), "plain:7500") == [GRANTED]
    assert all(map(is_stopped, pids))
    card.machine.set("gpu0.util", 50)
    eventually(lambda: card.machine.gpu(0)["gpu_util"] == 50)
    card.go("end")
    assert tutti("wake", job).returncode == 0
    assert card.said(job) == [GRANTED] * 3


def deploy(hall, name, **service):
    script = f'"$@" plain:4000 say:{name}.pid await:never & '
    script += f"until [ -e {name}.pid ]; do sleep 0.02; done; "
    script += f"exec {' '.join(SERVER)} {name}"
    terms = {"replicas": {"min": 0, "max": 1}, **service}
    hall.deploy(name, "", *HALF, command=["sh", "-c", script, "sh", *CALLS], **terms)
    eventually(lambda: hall.states(name) == [(1, "ready")], 20)


def test_a_request_wakes_a_model_and_an_idle_one_makes_way(card, hall, tutti):
    card.up()
    deploy(hall, "one")
    deploy(hall, "two")
    for name, other in (("one", "two"), ("two", "one")):
        assert hall.ask(name).json["label"] == name
        assert (hall.states(name), hall.states(other)) == ([(1, "ready")], [(1, "swapped")])
        card.cluster.crash()
        card.up()
    assert hall.ask("one").json["label"] == "one"
    assert [(row["id"], row["attempt"]) for row in tutti.json("jobs")] == [("1", 1), ("2", 1)]
    assert "send that a request" in tutti("wake", 2).stderr
    assert tutti("undeploy", "two").returncode == 0
    assert not alive(int(tutti.read("two.pid")))


def test_an_evicted_server_finishes_its_requests_first(card, hall, tutti):
    card.up()
    deploy(hall, "one", idle_for="2s")
    tutti.write("one.holds", "")
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(hall.ask, "one")
        tutti.read("one.asked")
        urgent = card.submit(URGENT, "plain:7500")
        eventually(lambda: hall.states("one") == [(1, "draining")])
        assert not is_stopped(int(tutti.read("one.pid")))
        (tutti.dir / "one.holds").unlink()
        assert asked.result().status == 200
    assert card.said(urgent) == [GRANTED]
    assert hall.ask("one").status == 200
    eventually(lambda: hall.states("one") == [(1, "swapped")], 15)
    assert hall.service("one")["state"] == "idle"


def test_a_model_whose_gpu_is_taken_starts_afresh_on_an_idle_one(card, hall, tutti):
    card.machine.set("gpus", 2)
    card.up()
    deploy(hall, "one", idle_for="2s")
    card.await_out(1)
    jobs = [card.submit(("--gpus", 1), command=["sleep", 100]) for _ in range(2)]
    tutti("cancel", *(job for job in jobs if card.job(job)["members"][0]["gpus"] == [1]))
    assert hall.ask("one").status == 200
    assert (card.job(1)["state"], card.job(4)["members"][0]["gpus"]) == ("cancelled", [1])


def test_a_dry_run_sees_past_a_swap(card, tutti):
    card.up(consumers={"/a": {"own": {"gpu": 1}}, "/b": {"share": 0}})
    start(card, "--consumer", "/a")
    waiting = card.submit(("--gpus", 1, "--consumer", "/b"))
    config = json.loads((tutti.dir / "tutti.yaml").read_text())
    config["consumers"] = {"/a": {}, "/b": {"own": {"gpu": 1}}}
    said = tutti("apply", "--dry-run", tutti.write("next.yaml", config)).stdout
    assert re.search(rf"start +{waiting} ", said), said


def simulate(tutti, jobs, hosts=("n",), gpus=1, mem="32GiB", values=None, **site):
    each = host(gpus, mem=mem, gpu_mem="16GiB", values={"gpu_swap": True, **(values or {})})
    site |= {"hosts": dict.fromkeys(hosts, each), "jobs": jobs}
    return tutti.json("sim", tutti.write("site.yaml", site))["jobs"]


def swapper(runs_for="100s", spec=None, **more):
    hardware = {"compute": {"accelerator": {"count": 1, "swap": True}}}
    return {"spec": {"hardware": hardware, **(spec or {})}, "runs_for": runs_for, **more}


def urgent_at(at, **more):
    return {"gpus": 1, "priority": 9, "at": at, "runs_for": "30s", **more}


def test_a_reservation_that_counts_on_its_memory_lets_it_back(tutti):
    large = {"consumer": "/a", "gpus": 0.25, "mem": "20GiB", "at": "70s", "runs_for": "5s"}
    jobs = [swapper(consumer="/b"), urgent_at("60s", consumer="/c"), large]
    ended = simulate(tutti, jobs, consumers={"/a": {}, "/b": {}, "/c": {"own": {"gpu": 1}}})
    assert [job["state"] for job in ended] == ["done"] * 3


def test_isolated_work_needs_the_right_to_evict_one_that_is_out(tutti):
    alone = {"security": {"isolation": {"level": "dedicated_host"}}}
    parked = swapper(idle_limit="10s")
    later = {"spec": alone, "at": "30s", "runs_for": "10s"}
    first, second = simulate(tutti, [parked, later], ("m", "n"), values={"gpu_util": 0})
    assert first["swapped"] and first["members"][0]["host"] != second["members"][0]["host"]
    first, second = simulate(tutti, [swapper(), urgent_at("60s", spec=alone)])
    assert (first["attempt"], second["started_at"]) == (2, 60)


def test_it_is_not_in_its_own_way(tutti):
    touchy = {"workload": {"resource_pressure": {"sensitivity": {"disk_iops": "critical"}}}}
    assert simulate(tutti, [swapper(spec=touchy), urgent_at("60s")])[0]["ended_at"] == 130


def test_its_work_counts_as_lost_if_the_host_has_no_room_for_it(tutti):
    jobs = [swapper("10h"), {"gpus": 1, "at": "9h", "runs_for": "1h"}, urgent_at("32410s")]
    assert [job["evictions"] for job in simulate(tutti, jobs, gpus=2, mem="8GiB")] == [0, 1, 0]


def test_the_simulator_swaps_too(tutti):
    long, urgent = simulate(tutti, [swapper(), urgent_at("60s")])
    assert (urgent["started_at"], long["ended_at"], long["attempt"]) == (60, 130, 1)


@pytest.mark.parametrize(
    "flags, cause",
    [
        (("--members", 2, "--gpus", 1), "several members"),
        (("--gpu-mem", "1GiB", "--set", "burst=2GiB"), "accelerator.burst"),
        (("--set", "mig=1g.10gb"), "accelerator.mig"),
        ((), "ask for one"),
        (("--gpus", 1, "--set", "numa.policy=strict_local"), "NUMA"),
        (("--gpus", 1, "--set", "isolation.level=dedicated_host"), "isolation"),
        (("--gpus", 1, "-R", "rusage[mem=1 || mem=2]"), "'||'"),
    ],
)
def test_what_cannot_be_swapped_is_refused(tutti, flags, cause):
    site = tutti.write("site.yaml", {"hosts": {"n": host(values={"gpu_swap": True})}})
    done = tutti("plan", "--cluster", site, *SWAP, *flags)
    assert done.returncode != 0 and cause in done.stderr
