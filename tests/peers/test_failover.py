"""Two real brokers on a real etcd: what the second knows when it takes over."""

import json
import shutil
import signal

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
            fleet.etcd = etcd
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


def has_mark(tutti):
    return "mark" in {row["name"] for row in tutti.json("schema")}


def test_an_edit_of_a_brokers_file_counts_and_can_be_undone(tutti, pair):
    fleet, leader, standby = pair
    leader.stop()
    for resources in {"mark": {"type": "numeric"}}, {}:
        standby.stop()
        tutti.write("tutti.yaml", fleet.config | ({"resources": resources} if resources else {}))
        standby.start().url("api")
        assert has_mark(tutti) == bool(resources)


def test_a_new_brokers_file_changes_nothing(tutti, pair):
    fleet, leader, standby = pair
    standby.stop()
    (standby.state / "config.seen").unlink()
    tutti.write("tutti.yaml", fleet.config | {"resources": {"mark": {"type": "numeric"}}})
    standby.start().url("api")
    leader.stop()
    assert not has_mark(tutti) and "not with" in standby.log


def test_files_beside_a_relative_configuration_reach_the_next_leader(tutti, pair):
    fleet, leader, standby = pair
    standby.stop()
    tutti.write("key", "sk-relative")
    tutti.write("tutti.yaml", fleet.config | {"gateway": {"keys": {"key_file": "key"}}})
    standby.args[standby.args.index("-c") + 1] = "tutti.yaml"
    standby.start().url("api")
    leader.stop()
    assert len(tutti.json("revisions")) == 2
    standby.stop()
    standby.start().url("api")
    assert b"sk-relative" in (fleet.gateway("g1").state / "gateway.config").read_bytes()


def test_wait_leaves_a_leader_that_is_frozen(tutti, pair):
    fleet, leader, _ = pair
    fleet.agent("n1")
    running = tutti.spawn("run", "--", "sh", "-c", "echo; until [ -e go ]; do sleep 0.05; done")
    running.stdout.readline()
    leader.process.send_signal(signal.SIGSTOP)
    try:
        tutti.write("go", "")
        assert running.wait(40) == 0
    finally:
        leader.process.send_signal(signal.SIGCONT)


def test_a_submission_whose_commit_is_in_doubt_is_sent_again(tutti, pair):
    fleet, leader, _ = pair
    fleet.agent("n1")
    (member,) = fleet.etcd.members
    member.freeze()
    try:
        submitting = tutti.spawn("submit", "--state", leader.state, "--", "true")
        eventually(lambda: "cannot stand for election" in leader.log, 20)
    finally:
        member.thaw()
    assert submitting.wait(40) == 0, submitting.stderr.read()
    assert len(tutti.json("jobs")) == 1


def test_a_copy_of_the_store_stays_apart_from_its_cluster(tutti, pair):
    fleet, leader, _ = pair
    assert tutti("backup", "b", "-c", "tutti.yaml").returncode == 0
    copy = tutti.dir / "copy"
    tutti.write("copy/cluster.key", "0" * 64)
    done = tutti("backup", "wrong", "-c", "tutti.yaml", "--state", copy)
    assert "another cluster.key" in done.stderr and not (tutti.dir / "wrong").exists()
    shutil.copy(leader.state / "cluster.key", copy)
    assert tutti("restore", "b", "--state", copy).returncode == 0
    fleet.add("copy", "broker", "--listen", "127.0.0.1:0").url("api")
    assert len(tutti.json("fleet", "--state", copy)) == 1 and len(tutti.json("fleet")) == 2


def test_the_key_can_be_replaced(tutti, pair):
    fleet, leader, standby = pair
    fleet.token("admin")
    leader.stop()
    standby.stop()
    (standby.state / "cluster.key").unlink()
    fleet.etcd.members[0].ctl("del", "/tutti/cluster")
    standby.start().url("api")
    assert tutti.json("token", "list") == [] and len(tutti.json("audit")) == 1


def test_an_endpoint_of_another_etcd_is_not_believed(tutti, fleet):
    with Etcd(tutti.dir / "one") as one, Etcd(tutti.dir / "other") as other:
        broker = fleet.broker(store={"endpoints": one.endpoints + other.endpoints})
        fleet.token("viewer")
        one.members[0].freeze()
        try:
            eventually(lambda: "of another etcd cluster" in broker.log, 20)
        finally:
            one.members[0].thaw()
        eventually(lambda: "valid" in tutti("token", "list").stdout, 20)
        broker.stop()


def test_a_broker_with_another_key_is_told_to_copy_it(tutti, pair):
    fleet, _, _ = pair
    third = fleet.add("third", "broker", "-c", "tutti.yaml", "--listen", "127.0.0.1:0")
    assert "cluster.key" in third.refusal()
