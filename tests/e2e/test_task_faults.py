"""Tasks while processes die, and beside clients and services that misbehave."""

import contextlib
import os
import signal
import socket
import struct

import msgpack
import pytest
import rpc
from harness import alive, eventually
from troupe import DRILL, Marathon, ask, sdk

SMALL = {"dispatchers": {"memory": "32MiB"}}


def test_each_result_comes_once_whatever_is_killed(fleet, stage, tutti):
    broker = fleet.broker()
    agents = [fleet.agent("n1"), fleet.agent("n2")]
    stage.deploy("drill", command=[DRILL, "serve"], replicas=3)
    marathon = Marathon(stage, legs=7)

    def restart(*daemons):
        for daemon in daemons:
            daemon.crash()
            daemon.start()
        broker.url("api")

    def kill_dispatcher():
        os.kill(stage.dispatcher("drill"), signal.SIGKILL)

    for mishap in (
        marathon.kill_instance,
        lambda: restart(*agents),
        marathon.kill_client,
        lambda: restart(broker),
        kill_dispatcher,
        marathon.kill_instance,
        lambda: (kill_dispatcher(), restart(broker), marathon.kill_client()),
    ):
        marathon.run_leg()
        mishap()
    marathon.finish()
    assert tutti.json("sessions") == []


def test_tasks_flow_while_the_broker_is_away(cluster, stage):
    cluster.up()
    stage.deploy(replicas=1)
    with stage.open() as session:
        job = ask(session, "who")["job"]
        cluster.crash()
        assert ask(session, "who")["job"] == job
        cluster.up()
        stage.await_idle(1)
        assert ask(session, "who")["job"] == job


def test_only_a_recoverable_session_outlives_its_dispatcher(cluster, stage, tutti):
    cluster.up(consumers={"/default": {"grace": "1h"}})
    stage.deploy(replicas=1)
    with stage.open() as brief, stage.open(recoverable=True, common="c", name="kept") as lasting:
        lasting.update("u")
        lasting.submit(("wait", "go")), lasting.submit(("who",))
        lasting.sync()
        eventually(lambda: "wait" in stage.diary(), 15)
        tutti("session", "suspend", "puppet", "kept")
        os.kill(stage.dispatcher(), signal.SIGKILL)
        with pytest.raises(sdk.Unavailable, match="only a recoverable session"):
            ask(brief, "who")
        eventually(lambda: tutti.json("job", 1)["ended_at"], 15)
        eventually(lambda: [row["state"] for row in tutti.json("sessions")] == ["suspended"], 15)
        tutti("session", "resume", "puppet", "kept"), tutti.write("go", "")
        assert [result.value for result in lasting] == [
            2,
            {"job": 2, "label": "puppet", "common": "c", "updates": ["u"]},
        ]


def test_a_frozen_dispatcher_is_replaced(cluster, stage):
    cluster.up()
    stage.deploy(replicas=1)
    with stage.open(recoverable=True) as session:
        ask(session, "who")
        cluster.stop(), cluster.up(), stage.await_idle(1)
        os.kill(frozen := stage.dispatcher(), signal.SIGSTOP)
        assert ask(session, "who")["job"] == 2 and not alive(frozen)


def message(method, **params):
    payload = msgpack.packb([method, params])
    return struct.pack(">IBI", len(payload), rpc.CALL, 0) + payload


def greet(stage, **hello):
    _, name, _, _, ticket = stage.cluster._call("services.connect", id="puppet")[0][
        "locator"
    ].split()
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(15)
    connection.connect("\0" + name)
    connection.sendall(
        rpc.frame(rpc.HELLO, 0, {"version": 1, "role": "client", "token": ticket, **hello})
    )
    return connection


def test_bad_frames_close_only_their_own_connection(cluster, stage):
    cluster.up(broker=SMALL)
    stage.deploy(replicas=1)
    opening = message("open", name="raw", key="k")
    batch = struct.pack(">I", 60000) + bytes(60000)
    flood = (message("submit", first=n, tasks=batch, resreq="ncpus < 0") for n in range(600))
    cases = [
        ({"token": "client:0:00:root"}, b"", b"ticket"),
        ({"role": "broker"}, b"", b"ticket"),
        ({}, struct.pack(">IBI", 9 << 20, rpc.CALL, 0), b"limit of 8 MiB"),
        ({}, struct.pack(">IBI", 1, rpc.CALL, 0) + b"\xc1", b"malformed"),
        ({}, rpc.frame(rpc.ITEM, 0, 1), b"no message"),
        ({}, message("submit"), b"first open"),
        ({}, opening + message("nonsense"), b"no message 'nonsense'"),
        ({}, opening + message("submit", first=0, tasks=b"\0\0\0\5x"), b"malformed"),
        ({}, opening + message("submit", first=1, tasks=bytes(4)), b"out of order"),
        ({}, opening + message("submit", first=0, tasks=bytes(4 * 5000)), b"passes a limit"),
        ({}, opening + message("update", data=bytes((7 << 20) + 1)), b"limit of 7 MiB"),
        ({}, opening + message("ack", position=1), b"not sent"),
        ({}, opening + b"".join(flood), b"more than it was allowed"),
    ]
    with stage.open() as bystander:
        for hello, frames, words in cases:
            heard = b""
            with greet(stage, **hello) as connection:
                with contextlib.suppress(ConnectionError):
                    connection.sendall(frames)
                with contextlib.suppress(ConnectionError):
                    while more := connection.recv(65536):
                        heard += more
            assert words in heard
            assert ask(bystander, "who")["job"] == 1


def test_a_hasty_client_is_slowed_and_nobody_else(cluster, stage, tutti):
    cluster.up(broker=SMALL)
    stage.deploy(replicas=1)
    with stage.open(name="hasty") as hasty:
        stage.cluster.suspend_session("puppet", "hasty")
        with pytest.raises(sdk.Timeout):
            for _ in range(10000):
                hasty.submit(("swell", 0, bytes(10000)), timeout=1)
        assert tutti.json("service", "puppet")["boundary"] in ("critical", "halt")
        assert stage.session("hasty")["memory"] < 32 << 20
        with stage.open() as bystander:
            assert list(bystander.map(range(50000))) == list(range(50000))
        stage.cluster.resume_session("puppet", "hasty")
        for _ in range(10000):
            hasty.submit(("swell", 0, bytes(10000)))
        assert sum(result.value == b"" for result in hasty) == hasty.submitted


def test_a_client_that_does_not_receive_is_told_to(cluster, stage):
    cluster.up(broker=SMALL)
    stage.deploy(replicas=1)
    task = ("swell", 10000, bytes(1000))
    with stage.open(recoverable=True) as session:
        with pytest.raises(sdk.Full, match="receive some"):
            for _ in range(100000):
                session.submit(task)
        assert sum(len(result.value) for result in session) == 10000 * session.submitted
        assert sum(map(len, session.map(20000 * [task]))) == 10000 * 20000


def test_endless_updates_end_their_session_by_name(cluster, stage):
    cluster.up(broker=SMALL)
    stage.deploy(replicas=1)
    with stage.open() as session, pytest.raises(sdk.Error, match="updates are all kept"):
        for _ in range(400):
            session.update(bytes(100000)), session.sync()


def test_a_session_that_is_held_back_keeps_no_instances(cluster, stage):
    cluster.up(broker=SMALL)
    stage.deploy(replicas={"max": 2}, idle_for="200ms")
    session = stage.open(name="away", recoverable=True)
    for _ in range(2000):
        session.submit(("swell", 100000))
    session.detach()
    eventually(lambda: stage.session("away")["done"] and not stage.instances(), 30)
    assert stage.session("away")["pending"]


def test_a_client_with_little_patience_leaves_a_frozen_dispatcher(cluster, stage):
    cluster.up()
    stage.deploy(replicas=0)
    stage.open().close()
    session = stage.open(recoverable=True, patience=0.3)
    os.kill(stage.dispatcher(), signal.SIGSTOP)
    with pytest.raises(sdk.Unavailable, match="does not answer"):
        session.close()
    os.kill(stage.dispatcher(), signal.SIGCONT)


def test_a_task_that_floods_fails_alone(cluster, stage):
    cluster.up(broker=SMALL)
    stage.deploy(replicas=2, task_retries=1)
    with stage.open() as bystander:
        with stage.open() as session, pytest.raises(sdk.TaskError, match="more children"):
            ask(session, "flood")
        assert list(bystander.map(range(1000))) == list(range(1000))
        stage.await_idle(2)


def test_outputs_that_swell_end_only_their_own_session(cluster, stage):
    cluster.up(broker=SMALL)
    stage.deploy(replicas=2)
    with stage.open() as bystander:
        with stage.open() as session, pytest.raises(sdk.Error, match="held the most"):
            ask(session, "relay", 100 * [("swell", 1 << 20)], {})
        assert list(bystander.map(range(1000))) == list(range(1000))


def test_a_task_that_hangs_costs_only_its_own_instance(cluster, stage):
    cluster.up()
    stage.deploy(replicas=2, task_retries=1, phases={"invoke": {"timeout": "1s"}})
    with stage.open() as bystander, stage.open() as session:
        session.submit(("end", "timeout"))
        assert list(bystander.map(range(1000))) == list(range(1000))
        assert "passed its timeout of 1s" in session.receive(30).error


def test_removal_ends_its_sessions(cluster, stage, tutti):
    cluster.up()
    stage.deploy(replicas=0)
    session = stage.open(recoverable=True)
    session.submit(1)
    assert tutti("undeploy", "puppet").returncode == 0
    with contextlib.closing(session), pytest.raises(sdk.NotFound, match="removed"):
        session.receive(30)
