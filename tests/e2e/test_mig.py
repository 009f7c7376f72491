"""MIG instances, against the stand-in for NVML. gpu0 is whole, and gpu1 is divided."""

import socket
import subprocess

import pytest
from cards import CALLS, GRANTED, card, machine  # noqa: F401
from harness import eventually

# ruff: noqa: F811

SHOW = ["sh", "-c", 'echo "$CUDA_VISIBLE_DEVICES${LD_PRELOAD:+ limited}"; exec "$@"', "sh", *CALLS]


def profile(name):
    return ("--set", f"accelerator.mig={name}")


@pytest.fixture
def divided(card):
    card.machine.set("gpus", 2)
    card.machine.set("total_mib", 81920)
    card.machine.set("gpu1.mig", 1)
    for slot, slices in enumerate((3, 1, 1)):
        card.machine.set(f"gpu1.slot{slot}", slices)
    return card


def allow(card):
    card.up(hosts={socket.gethostname(): {"values": {"gpu_mig_repartition": True}}})


def layout(card):
    rows = card.tutti.json("devices", "device_type == mig")
    rows.sort(key=lambda row: row["values"]["device_index"])
    return [row["values"]["gpu_mig_profile"] for row in rows]


def available(card):
    return card.cluster.values("hosts")["gpu_mig_available"]


def test_instances_are_devices_beside_fractions(divided, tutti):
    card = divided
    card.up()
    assert [card.machine.gpu(index)["gpu_mig_mode"] for index in (0, 1)] == [False, True]
    assert layout(card) == ["3g.40gb", "1g.10gb", "1g.10gb"]
    first = card.cluster.values("devices", "mig8")
    assert (first["gpu_mig_card"], first["gpu_mem_total"]) == ("gpu1", 39936)
    assert (available(card), card.cluster.values("hosts")["ngpus"]) == (3, 2)
    assert "3g.40gb" in tutti("devices").stdout

    small = [card.submit(profile("1g.10gb"), f"await:end{i}", command=SHOW) for i in range(3)]
    assert "needs 0.1 cpus, a MIG instance of 1g.10gb" in card.job(small[2])["reason"]
    assert card.run(profile("3G.40GB"), command=SHOW) == ["MIG-1-0"]
    assert card.run(("--gpus", 0.5), "plain:1", command=SHOW) == ["0 limited", GRANTED]
    eventually(lambda: available(card) == 1)
    card.cluster.crash()
    card.up()
    assert [card.job(job)["state"] for job in small] == ["running", "running", "waiting"]
    assert card.job(small[1])["members"][0]["mig"] == 10
    for i in (1, 2, 0):
        card.go(f"end{i}")
        assert card.said(small[i]) == [f"MIG-1-{min(i + 1, 2)}"]
    assert "1 in MIG mode" in tutti("run", "--gpus", 2, "--", "true").stderr
    assert "may make none" in tutti("run", *profile("2g.20gb"), "--", "true").stderr
    assert layout(card) == ["3g.40gb", "1g.10gb", "1g.10gb"]


def test_an_instance_is_taken_back_from_lower_priority(divided):
    card = divided
    card.up()
    jobs = [card.submit(profile(name), "await:end") for name in ("1g.10gb", "3g.40gb", "1g.10gb")]
    assert card.run((*profile("3g.40gb"), "--priority", 9), command=SHOW) == ["MIG-1-0"]
    assert [card.job(job)["evictions"] for job in jobs] == [0, 1, 0]


def test_an_instance_that_is_used_outside_is_left_alone(divided, tutti):
    card = divided
    allow(card)
    theirs = {**tutti.env, "TUTTI_GPUS": "1", "CUDA_VISIBLE_DEVICES": "MIG-1-1"}
    tutti.spawned.append(subprocess.Popen([*CALLS, "await:end"], cwd=tutti.dir, env=theirs))
    eventually(lambda: available(card) == 2)
    whole = card.submit(profile("7g.80gb"), command=SHOW)
    assert card.run(profile("1g.10gb"), command=SHOW) == ["MIG-1-2"]
    assert (card.job(whole)["state"], len(layout(card))) == ("waiting", 3)
    card.go("end")
    assert card.said(whole) == ["MIG-1-0"]


def test_an_idle_card_is_divided_anew_for_what_waits(divided, tutti):
    card = divided
    allow(card)
    holder = card.submit(
        profile("1g.10gb"), command=["sh", "-c", "until [ -e end ]; do sleep .05; done"]
    )
    waiting = [card.submit(profile(name), "await:last") for name in ("4g.40gb", "2g.20gb")]
    assert [card.job(job)["state"] for job in waiting] == ["waiting"] * 2
    assert layout(card) == ["3g.40gb", "1g.10gb", "1g.10gb"]
    card.go("end")
    card.said(holder)
    eventually(lambda: [card.job(job)["state"] for job in waiting] == ["running"] * 2, 15)
    assert layout(card) == ["4g.40gb", "2g.20gb"]
    card.go("last")
    gang = card.submit((*profile("1g.10gb"), "--members", 7), command=["true"])
    assert tutti("wait", gang).returncode == 0
    assert sorted(member["mig"] for member in card.job(gang)["members"]) == list(range(8, 15))
    assert card.machine.gpu(0)["gpu_mig_mode"] is False
    assert "may make none" in tutti("run", *profile("5g.50gb"), "--", "true").stderr


def test_a_card_with_too_few_of_a_profile_is_divided_for_more(divided, tutti):
    allow(divided)
    gang = divided.submit((*profile("1g.10gb"), "--members", 3), command=["true"])
    assert tutti("wait", gang).returncode == 0
    assert layout(divided) == ["1g.10gb"] * 7


def test_a_repartition_that_fails_harms_nothing(divided):
    card = divided
    card.machine.set("gpu1.repartition", -1)
    allow(card)
    job = card.submit(profile("7g.80gb"))
    eventually(lambda: "was not repartitioned: cannot list" in card.machine.log())
    assert (card.job(job)["state"], len(layout(card))) == ("waiting", 3)
    assert card.run(("--gpus", 1), "plain:1") == [GRANTED]
