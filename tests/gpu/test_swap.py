"""Work that gives up a real GPU. The host needs more free memory than the card has."""

import time

import pytest
from card import CALLS, SWAP, WORKLOAD, await_file, card_gib, holders, output, result, submit
from harness import eventually

MOST = ("--gpus", 0.6)
SERVE = [*map(str, WORKLOAD), "serve"]


def is_out(tutti, job):
    return tutti.json("job", job)["reason"].startswith("swapped out")


@pytest.mark.parametrize("forks", [0, 2])
def test_a_swapped_out_job_resumes_with_the_same_result(cluster, tutti, forks):
    cluster.up()
    tutti.write("plain.on", "")
    plain = submit(tutti, ("--gpu-mem", "2GiB"), *WORKLOAD, "train", 60, "plain", forks)
    job = submit(tutti, (*MOST, *SWAP, "--mem", "8GiB"), *WORKLOAD, "train", 60, "a", forks)
    pid = await_file(tutti, "a", job)
    expected = result(tutti, plain)["digest"]
    for turn in range(2):
        saved, began = holders()[pid], time.monotonic()
        steps = f"plain:{int(card_gib() * 0.97) * 1024}", f"say:b{turn}", f"await:c{turn}"
        urgent = submit(tutti, ("--gpus", 1, "--priority", 9), *CALLS, *steps)
        eventually(lambda urgent=urgent: tutti.json("job", urgent)["started_at"], 60)
        print(f"{saved} MiB swapped out in {time.monotonic() - began:.1f} s")
        await_file(tutti, f"b{turn}", urgent)
        assert is_out(tutti, job) and pid not in holders(), tutti("why", job).stdout
        tutti.write(f"c{turn}", "")
        assert output(tutti, urgent) == "0\n"
        eventually(lambda saved=saved: holders().get(pid, 0) >= saved - 64, 60)
    tutti.write("a.on", "")
    assert result(tutti, job)["digest"] == expected
    assert tutti.json("job", job)["attempt"] == 1


def test_a_job_that_the_driver_cannot_checkpoint_is_evicted_as_usual(cluster, tutti):
    cluster.up()
    job = submit(tutti, (*MOST, *SWAP), *CALLS, "managed:64", "say:a", "await:b")
    await_file(tutti, "a", job)
    output(tutti, submit(tutti, ("--gpus", 1, "--priority", 9), "touch", "b"))
    output(tutti, job)
    row = tutti.json("job", job)
    print(row["attempt"], row.get("requeued"))
    assert row["attempt"] == 1 or "could not be swapped" in row["requeued"][0]["reason"]


def test_two_models_that_do_not_both_fit_share_the_card(cluster, hall, tutti):
    cluster.up()
    if cluster.values("hosts")["mem"] < 1.1 * 1024 * card_gib():
        pytest.skip("the host has too little memory for both models as they change places")
    size = ("--gpus", 0.51, *SWAP)
    answers = {}
    for name, seed in (("one", "1"), ("two", "2")):
        hall.deploy(name, "", *size, command=[*SERVE, seed], replicas={"min": 0, "max": 1})
        eventually(lambda name=name: hall.states(name) == [(1, "ready")], 90)
        answers[name] = hall.ask(name).json
    assert answers["one"]["tokens"] != answers["two"]["tokens"]
    for name, other in (("one", "two"), ("two", "one")) * 2:
        began = time.monotonic()
        assert hall.ask(name).json == answers[name]
        print(f"{name} answered after {time.monotonic() - began:.1f} s")
        assert hall.states(other) == [(1, "swapped")]
        assert list(holders()) == [answers[name]["pid"]]


def test_serving_takes_the_gpu_back_from_training_and_returns_it(cluster, hall, tutti):
    cluster.up(consumers={"/prod": {"own": {"gpu": 1}}, "/research": {}})
    job = submit(tutti, ("--gpus", 1, "--consumer", "/research"), *WORKLOAD, "train", 20, "a")
    trainer = await_file(tutti, "a", job)
    terms = {"replicas": {"min": 0, "max": 1}, "idle_for": "2s"}
    hall.deploy("chat", "", "--gpus", 1, command=[*SERVE, "1"], consumer="/prod", **terms)
    eventually(hall.states)
    reply = hall.ask()
    assert reply.status == 200 and list(holders()) == [reply.json["pid"]] != [trainer]
    assert tutti.json("job", job)["state"] == "waiting"
    tutti.write("a.on", "")
    assert result(tutti, job)["loss"] > 0
    assert (tutti.json("job", job)["evictions"], hall.states()) == (1, [])
