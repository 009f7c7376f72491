"""`tutti plan`, and what a real job is given."""

import json
import os

import pytest
from harness import eventually, host
from scenes import job, plan, play

SITE = {
    "a[1-2]": host(values={"cost_per_hour": 30, "region": "eu"}),
    "b": host(values={"cost_per_hour": 15, "region": "eu"}),
    "c": host(4, gpu_model="T4", values={"cost_per_hour": 1, "region": "us"}),
}
WISHES = ("--gpus", 4, "--set", "accelerator.type=h100", "--set", "cost=balanced")


def test_a_plan_shows_the_choice_the_runners_up_and_each_field(tutti):
    answer = plan(tutti, SITE, *WISHES)
    assert [(h["host"], h["members"], h["terms"].get("cost")) for h in answer["hosts"]] == [
        ("b", 1, None),
        ("a1", 0, 2),
        ("a2", 0, 2),
    ]
    assert {f["field"]: f["effect"] for f in answer["fields"]} == {
        "accelerator.type": "rules out 1 host; without it, it would go on c",
        "accelerator.count": None,
        "objective.cost": "without it, it would go on a1",
    }
    rows = [
        line.split()
        for line in tutti("plan", "--cluster", "site.yaml", *WISHES).stdout.splitlines()
    ]
    assert ["0", "b", "0-3", "-", "-"] in rows
    assert ["a1", "0", "2.00", "0.00", "2.00"] in rows


@pytest.mark.parametrize(
    "flags, causes, nearest, change",
    [
        (("--gpus", 16), {"short of gpus": 4}, "has 8 gpus", "with --gpus 8"),
        (("--gpus", 8, "--members", 4), {"short of gpus": 4}, "has 8 gpus", "with --members 3"),
        (("--mem", "2TiB"), {"short of mem": 4}, "has 1TiB mem", "with --mem 1024GiB"),
        (
            ("-R", "region == mars"),
            {"outside the resReq": 4},
            "has region = 'eu'",
            "without its resReq",
        ),
        (
            ("--set", "accelerator.type=b200"),
            {"ruled out by accelerator.type": 4},
            "has gpu_model = 'H100', gpu_vendor unknown",
            "without accelerator.type",
        ),
        (
            ("--set", "certification=hipaa"),
            {"ruled out by compliance.certification (hipaa)": 4},
            "has hipaa = false",
            None,
        ),
    ],
)
def test_a_refusal_counts_hosts_and_names_one_change(tutti, flags, causes, nearest, change):
    answer = plan(tutti, SITE, *flags)
    assert answer["outcome"] == "refused"
    assert {row["cause"]: row["hosts"] for row in answer["causes"]} == causes
    assert (answer["nearest"]["miss"], answer.get("change")) == (nearest, change)


def test_a_refused_job_is_told_the_change_too(tutti):
    assert play(tutti, SITE, job("j", gpus=16))["j"]["reason"].endswith(
        "it could run with --gpus 8"
    )


def test_a_cap_is_not_blamed_on_the_hosts(tutti):
    answer = plan(
        tutti, SITE, "--gpus", 4, "--consumer", "/a", consumers={"/a": {"limit": {"gpu": 2}}}
    )
    assert "capped at 2 gpu" in answer["reason"]
    assert "change" not in answer


@pytest.mark.parametrize(
    "flags, words",
    [
        (("--members", 3, "-R", "1*{} + 1*{}"), "do not add up"),
        (("--members", 4, "--min-members", 2, "-R", "span[ptile=2]"), "elastic"),
        (("-R", "rusage[ngpus=1.5]"), "as for --gpus"),
        (("--set", "mig=1g.10gb", "--gpus", 2), "MIG"),
    ],
)
def test_what_cannot_be_honoured_is_bad_input(tutti, flags, words):
    done = tutti("plan", "--cluster", tutti.write("site.yaml", {"hosts": SITE}), *flags)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_a_live_plan_changes_nothing_and_foresees_evictions(tutti, cluster):
    cluster.up("--root-token")
    everything = str(int(cluster.values("hosts")["ncpus"]))
    planned = tutti.json("plan", "--cpus", everything)
    first = tutti.submit("sleep 60", "--cpus", everything)
    assert (first, planned["members"]) == ("1", tutti.json("job", first)["members"])
    waits = tutti("plan", "--json", "--cpus", 1)
    assert (waits.returncode, json.loads(waits.stdout)["outcome"]) == (3, "waits")
    status, takes = cluster.call_api(
        "POST", "/api/v1/plan", {"request": {"cpus": 1, "priority": 1}}
    )
    assert (status, json.loads(takes)["evicts"]) == (200, ["1"])
    assert [j["state"] for j in tutti.json("jobs")] == ["running"]


def test_isolation_and_reserves_outlive_the_broker(tutti, cluster):
    resources = {"licence": {"type": "numeric", "higher": "capacity", "consumable": True}}
    cluster.up()
    config = {
        "resources": resources,
        "hosts": {tutti.json("hosts")[0]["name"]: {"values": {"licence": 1}}},
    }
    cluster.stop()
    cluster.up(**config)
    holder = tutti.submit("sleep 60", "-R", "rusage[licence=1]")
    cluster.crash()
    cluster.up(**config)
    assert "licence" in tutti.json("job", tutti.submit("true", "-R", "rusage[licence=1]"))["reason"]
    alone = tutti.submit("true", "--set", "isolation.level=dedicated_host")
    assert f"runs job {holder}" in tutti.json("job", alone)["reason"]
    tutti("cancel", holder)
    assert tutti("wait", alone).returncode == 0


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two CPUs")
def test_a_member_that_names_no_cpus_roams_its_node(tutti, cluster):
    cluster.up()
    done = tutti(
        "submit",
        "--set",
        "numa.policy=strict_local",
        "--",
        "sh",
        "-c",
        "echo $$ > pid; exec sleep 60",
    )
    pid = int(tutti.read("pid"))
    [member] = tutti.json("job", done.stdout.strip())["members"]
    before = os.sched_getaffinity(pid)
    assert before > set(member["cpus"])
    other = tutti.submit("sleep 60", "--cpus", "1")
    taken = set(tutti.json("job", other)["members"][0]["cpus"])
    eventually(lambda: os.sched_getaffinity(pid) == before - taken)
    tutti("cancel", other)
    eventually(lambda: os.sched_getaffinity(pid) == before)
