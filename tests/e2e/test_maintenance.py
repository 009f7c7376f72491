"""Drains, health rules and the forgetting of old jobs."""

import json
import sqlite3

import pytest
from harness import eventually, host
from scenes import job, play

UNTIL_GO = "echo $TUTTI_ATTEMPT >> starts; until [ -e go ]; do sleep 0.02; done"


def own_name(tutti):
    return tutti.json("hosts")[0]["name"]


def test_a_drain_waits_for_the_work_and_outlasts_the_broker(cluster, tutti):
    cluster.up()
    name, first = own_name(tutti), tutti.submit(UNTIL_GO)
    drain = tutti.spawn("drain", name, "--reason", "new disk")
    assert f"waiting for job {first}".encode() in drain.stderr.readline()
    cluster.crash()
    cluster.up()
    assert tutti.json("hosts", "host_state == draining")[0]["values"]["drain_reason"] == "new disk"
    second = tutti.submit("true")
    assert "is drained (new disk)" in tutti("why", second).stdout
    assert "drained" in tutti("plan").stdout
    (tutti.dir / "go").touch()
    assert drain.wait(10) == 0
    assert b"drained" in drain.stdout.read()
    assert tutti.json("job", second)["state"] == "waiting"
    assert tutti.json("undrain", name)[0]["state"] == "up"
    assert tutti("wait", second).returncode == 0
    assert tutti.json("drains") == []


def test_a_deadline_requeues_what_is_left(cluster, tutti):
    cluster.up()
    name, first = own_name(tutti), tutti.submit(UNTIL_GO)
    tutti.read("starts")
    assert tutti.json("drain", name, "--deadline", "100ms")[0]["state"] == "drained"
    (tutti.dir / "go").touch()
    assert cluster.call_api("POST", "/api/v1/hosts/undrain", {"names": [name]})[0] == 200
    assert tutti("wait", first).returncode == 0
    assert tutti.read("starts").split() == ["1", "2"]
    assert f"on {name}: was stopped when {name} was drained" in tutti("job", first).stdout


def test_a_bad_name_changes_nothing_and_a_host_may_be_drained_before_it_joins(cluster, tutti):
    cluster.up(hosts={"n[1-2]": {"values": {"rack": "r1"}}})
    name = own_name(tutti)
    for words, message in [
        (["drain", name, "n[1-3]"], "there is no host 'n3'"),
        (["drain", name, f"{name}/gpu99"], "there is no GPU"),
        (["drain", name, "n[2-1]"], "runs backwards"),
        (["drain", name, "--deadline", "soon"], "deadline"),
        (["drain", name, "--reason", "x" * 401], "1 to 400 bytes"),
        (["give-up", name], "is connected"),
        (["forget", "n1/gpu0"], "whole hosts"),
    ]:
        done = tutti(*words)
        assert done.returncode and message in done.stderr, done.stderr
    assert cluster.call_api("POST", "/api/v1/hosts/drain", {})[0] == 400
    assert tutti.json("drains") == []
    tutti.json("drain", "n[1-2]", "n2/gpu[0-1]")
    tutti.json("forget", "n1")
    cluster.crash()
    cluster.up()
    rows = json.loads(cluster.call_api("GET", "/api/v1/drains")[1])
    assert [row["name"] for row in rows] == ["n2", "n2/gpu0", "n2/gpu1"]


def test_a_health_rule_drains_until_it_is_removed(cluster, tutti):
    cluster.up(health={"cramped": {"host": "mem < 1000T"}})
    eventually(lambda: cluster.values("hosts").get("drain_reason") == "cramped")
    waiting = tutti.submit("true")
    assert tutti.json("job", waiting)["state"] == "waiting"
    tutti.json("apply", tutti.write("next.yaml", {}))
    assert tutti("wait", waiting).returncode == 0


@pytest.mark.parametrize(
    "config, message",
    [
        ({"lost_after": "0s"}, "from 1s to 365d"),
        ({"history": {"keep_jobs": 0}}, "keep_jobs"),
        ({"health": {"a": "tmp < 1"}}, "say what is unwell"),
        ({"health": {"a": {"host": ""}}}, "what is unwell"),
        ({"health": {"a": {"host": "tpm < 1"}}}, "tpm"),
        ({"health": {"a": {"host": "host_state == up"}}}, "follows from the rules"),
        ({"health": {"a": {"host": "tmp < 1", "device": "gpu_util > 1"}}}, "another rule"),
        ({"hosts": {"n": {}}, "events": [{"at": 0, "host": "n", "deadline": 0}]}, "only a drain"),
    ],
)
def test_bad_settings_are_refused(tutti, config, message):
    done = tutti("validate", tutti.write("bad.yaml", config))
    assert done.returncode == 2 and message in done.stderr, done.stderr


def test_a_scenario_drains_by_event_and_by_rule(tutti):
    events = [
        {"at": "1m", "host": "n1", "state": "drained", "deadline": "5m"},
        {"at": "10m", "host": "n1", "state": "undrained"},
        {"at": "15m", "consumers": {"/default": {"share": 2}}},
        {"at": "20m", "host": "n2", "values": {"inlet_temperature": 50}},
    ]
    health = {"hot": {"host": "inlet_temperature > 40", "for": "1m", "deadline": "2m"}}
    end = play(tutti, {"n[1-2]": host()}, job("a", gpus=8), events=events, health=health)
    assert [(each["hosts"][0]["host"], each["ended_at"]) for each in end["a"]["requeued"]] == [
        ("n1", 6 * 60),
        ("n2", 23 * 60),
    ]
    assert end.hosts("a") == ["n1"]


def test_old_jobs_are_forgotten_but_not_their_ids_or_usage(cluster, tutti):
    cluster.up(history={"keep_for": "1s"})
    assert tutti("wait", tutti.submit("true", "--array", "0-2")).returncode == 0
    eventually(lambda: tutti.json("jobs") == [])
    assert len(tutti.json("usage", "--attempts")) == 3
    cluster.crash()
    cluster.up()
    assert tutti.json("jobs") == []
    assert tutti.submit("true") == "4"


def test_an_array_that_a_crash_left_half_forgotten_goes_whole(cluster, tutti):
    cluster.up()
    tutti("wait", tutti.submit("true", "--array", "0-2"))
    tutti("wait", tutti.submit("true"))
    cluster.stop()
    store = sqlite3.connect(tutti.dir / "state" / "tutti.db")
    with store:
        store.execute("delete from records where key = ?", (f"job/{1:016}/state",))
    store.close()
    cluster.up()
    assert [each["id"] for each in tutti.json("jobs")] == ["4"]


def test_a_dead_hosts_work_is_given_up_and_the_host_forgotten(fleet, tutti):
    broker = fleet.broker()
    dead = fleet.agent("a")
    first = tutti.submit(UNTIL_GO)
    tutti.read("starts")
    fleet.agent("b")
    dead.crash()
    (tutti.dir / "go").touch()
    broker.crash()
    broker.start().url("api")

    def states():
        return {row["name"]: row["values"].get("host_state") for row in tutti.json("hosts")}

    eventually(lambda: states() == {"a": "down", "b": "up"}, 15)
    huge = tutti.submit("true", "--cpus", 9999)
    assert tutti.json("job", huge)["state"] == "waiting"
    assert tutti.json("give-up", "a")[0]["state"] == "lost"
    assert tutti("wait", first).returncode == 0
    assert tutti.json("job", first)["members"][0]["host"] == "b"
    tutti("wait", huge)
    assert tutti.json("job", huge)["state"] == "refused"
    tutti.json("forget", "a")
    assert states() == {"b": "up"}


def test_an_undrain_outlasts_the_report_of_the_epilog_that_failed(cluster, tutti):
    execution = {"hooks": {"epilog": str(tutti.write("epilog", "#!/bin/sh\nfalse", 0o700))}}
    cluster.up(execution=execution)
    tutti.submit("[ $TUTTI_RANK = 1 ] || sleep 60", "--members", 2)
    (row,) = eventually(lambda: tutti.json("drains"))
    tutti("undrain", row["name"])
    cluster.crash()
    cluster.up(execution=execution)
    assert tutti.json("drains") == []


def test_run_fails_if_it_has_missed_some_output(cluster, tutti):
    cluster.up(execution={"logs": {"member_limit": "1MiB"}})
    running = tutti.spawn("run", "--", "sh", "-c", "head -c 30000000 /dev/zero; echo > done")
    tutti.read("done")
    _, said = running.communicate(timeout=30)
    assert running.returncode == 125 and b"only part of its output" in said
