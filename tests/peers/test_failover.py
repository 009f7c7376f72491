"""Two real brokers on a real etcd: what the second knows when it takes over."""

import json
import os
import shutil

import pytest
from etcd import Etcd
from fleet import Fleet
from harness import eventually


@pytest.fixture
def pair(tutti):
    """The fleet, its leader and its standby. Commands go to the standby's socket."""
    fleet = Fleet(tutti)
    with Etcd(tutti.dir / "etcd") as etcd:
        try:
            fleet.config = {"store": {"endpoints": etcd.endpoints}}
            leader = fleet.broker(label="first", **fleet.config)
            eventually(lambda: "now leads" in leader.log, 15)
            (tutti.dir / "state").mkdir()
            shutil.copy(leader.state / "cluster.key", tutti.dir / "state")
            standby = fleet.broker(**fleet.config)
            eventually(lambda: len(tutti.json("fleet")) == 2, 15)
            yield fleet, leader, standby
        finally:
            fleet.close()


def test_a_standby_sends_commands_on_to_the_leader(tutti, pair):
    fleet, leader, standby = pair
    assert [row["state"] for row in tutti.json("fleet")] == ["leader", "standby"]
    rows = json.loads(fleet.remote(fleet.token("viewer"), "fleet", "--json").stdout)
    assert [row["name"] for row in rows] == [leader.address, standby.address]


def test_run_follows_its_job_across_a_change_of_leader(tutti, pair):
    fleet, leader, _ = pair
    fleet.agent("n1")
    script = "echo one; until [ -e go ]; do sleep 0.05; done; echo two; exit 7"
    running = tutti.spawn("run", "--", "sh", "-c", script)
    assert running.stdout.readline() == b"one\n"
    leader.crash()
    tutti.write("go", "")
    assert (running.stdout.read(), running.wait(20)) == (b"two\n", 7)


def test_what_was_applied_outlives_its_broker_and_its_files(tutti, pair):
    fleet, leader, _ = pair
    tutti.write("key", "sk-applied")
    applied = {
        "consumers": {"/new": {}},
        "gateway": {"keys": {"key_file": "key", "consumer": "/new"}},
    }
    done = tutti("apply", "--state", leader.state, tutti.write("next.yaml", fleet.config | applied))
    assert done.returncode == 0, done.stderr
    for name in ("key", "next.yaml"):
        (tutti.dir / name).unlink()
    leader.stop()
    assert len(tutti.json("revisions")) == 2
    assert fleet.token("user", "--user", "nobody", "--consumers", "/new")
    assert b"sk-applied" in (fleet.gateway("g1").state / "gateway.config").read_bytes()


@pytest.mark.parametrize("is_stale", [False, True])
def test_a_brokers_own_file_counts_only_if_it_is_new(tutti, pair, is_stale):
    fleet, leader, standby = pair
    standby.stop()
    file = tutti.write("tutti.yaml", fleet.config | {"resources": {"mark": {"type": "numeric"}}})
    if is_stale:
        os.utime(file, (1, 1))
    standby.start().url("api")
    leader.stop()
    assert ("mark" in {row["name"] for row in tutti.json("schema")}) != is_stale


def test_a_broker_with_another_key_is_told_to_copy_it(tutti, pair):
    fleet, _, _ = pair
    third = fleet.add("third", "broker", "-c", "tutti.yaml", "--listen", "127.0.0.1:0")
    assert "cluster.key" in third.refusal()
