"""Changing and stopping a gateway that is in use."""

import concurrent.futures
import http.client
import random
import signal
import threading
import time

import pytest
from fake_engine import DONE, TOKEN, Call, answer, counted_stream, held_stream, hold
from harness import apply, chat, eventually, explain, prose


def begin_stream(cluster):
    reply = cluster.send(chat(stream=True)).getresponse()
    assert reply.read(len(TOKEN)) == TOKEN
    return reply


def names(tutti, resreq=""):
    return [row["name"] for row in tutti.json("instances", resreq)]


def test_an_instance_is_added_drained_and_removed_under_its_stream(cluster, engines, tutti):
    old, new = engines("old", behave=held_stream) + engines("new")
    cluster.serve([old], "--threads", "2")
    stream = begin_stream(cluster)
    both = {"old": {"url": old.url, "drain": True}, "new": {"url": new.url}}
    changes = apply(tutti, instances=both)
    assert (changes["added"], changes["draining"], changes["removed"]) == (["new"], ["old"], [])
    assert {cluster.post(chat()).instance for _ in range(4)} == {"new"}
    eventually(lambda: names(tutti, "draining && active_requests == 1") == ["old"])
    assert apply(tutti, instances={"new": both["new"]})["removed"] == ["old"]
    eventually(lambda: names(tutti, "healthy") == names(tutti) == ["new"])
    old.release.set()
    assert stream.read() == DONE
    old.behave = answer
    apply(tutti, instances={"old": {"url": old.url, "values": {"llm_score_code": 5}}})
    assert cluster.post(chat()).instance == "old"
    eventually(lambda: names(tutti, "healthy && llm_score_code == 5 && !draining") == ["old"])


def test_no_request_fails_while_the_whole_fleet_is_swapped_again_and_again(cluster, engines, tutti):
    fleet = engines(*"abc", behave=lambda call: call.reply(200, call.engine.name.encode()))
    cluster.serve(fleet[:1], "--threads", "3")
    done = threading.Event()

    def statuses():
        return {cluster.post(chat()).status for _ in range(2000) if not done.is_set()}

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(statuses) for _ in range(3)]
        try:
            for turn in range(12):
                engine = fleet[turn % 3]  # by turns under a new name, and under the same one
                apply(tutti, instances={f"n{turn // 2}": {"url": engine.url}})
                assert cluster.post(chat()).body == engine.name.encode()
        finally:
            done.set()
    assert [client.result() for client in clients] == [{200}] * 3


def test_keys_routes_and_policy_change_too_and_flags_stay(cluster, engines, tutti):
    [engine] = engines("a")
    cluster.up("--backend", engine.url)
    tutti.write("key", "sk-new\n")
    apply(
        tutti,
        gateway={"policy": "round_robin", "routes": {"any": {}}, "keys": [{"key_file": "key"}]},
    )
    assert cluster.post(chat(model="any")).status == 401
    assert cluster.post(chat(model="any"), headers={"x-api-key": "sk-new"}).status == 200
    assert "x-api-key" not in engine.calls[0][1]


@pytest.mark.parametrize(
    "more, mention",
    [
        ({"gateway": {"polcy": "cost"}}, "next.yaml:"),
        ({"resources": {"fabric": {"type": "string"}}}, "'resources' differs"),
        ({"gateway": {"access_log": "no/such/folder/log"}}, "access log"),
    ],
)
def test_a_refused_file_changes_nothing(cluster, engines, tutti, more, mention):
    a, b = engines("a", "b")
    cluster.serve([a])
    done = tutti("apply", tutti.write("next.yaml", {"instances": {"b": {"url": b.url}}, **more}))
    assert done.returncode != 0
    assert mention in done.stderr
    assert names(tutti) == [cluster.post(chat()).instance] == ["a"]


def test_a_token_may_not_apply(cluster, tutti):
    cluster.up()
    remote = {"TUTTI_ADDR": cluster.api.geturl(), "TUTTI_TOKEN": cluster.token}
    assert "takes root's rights" in tutti("apply", "tutti.yaml", env=remote).stderr


def is_refused(cluster):
    try:
        cluster.connect().connect()
    except ConnectionError:
        return True
    return False


def test_stopping_lets_streams_finish_and_takes_no_more(cluster, engines):
    [engine] = engines("a", behave=held_stream)
    cluster.serve([engine], "--threads", "2", drain_timeout="1m")
    idle = cluster.connect()
    idle.connect()
    stream = begin_stream(cluster)
    cluster.process.send_signal(signal.SIGTERM)
    assert idle.sock.recv(1) == b""
    eventually(lambda: is_refused(cluster))
    engine.release.set()
    assert stream.read() == DONE
    assert cluster.process.wait(15) == 0


@pytest.mark.parametrize(
    "timeout, signals", [("100ms", [signal.SIGTERM]), ("1h", [signal.SIGTERM, signal.SIGINT])]
)
def test_a_timeout_or_a_second_signal_ends_the_wait(cluster, engines, timeout, signals):
    cluster.serve(engines("a", behave=held_stream), drain_timeout=timeout)
    stream = begin_stream(cluster)
    for number in signals:
        cluster.process.send_signal(number)
    assert cluster.process.wait(15) == 0
    stream.close()


def test_a_new_upstream_key_keeps_what_was_learned(cluster, engines, tutti):
    [a] = engines("a")
    instances = {"a": {"url": a.url, "api_key_file": str(tutti.write("up.key", "sk-1"))}}
    cluster.up(instances=instances)
    cluster.post(chat(prose(1)))
    assert explain(cluster, chat(prose(1)))["candidates"][0]["cached_bytes"]
    tutti.write("up.key", "sk-2")
    apply(tutti, instances=instances)
    time.sleep(0.3)
    assert explain(cluster, chat(prose(1)))["candidates"][0]["cached_bytes"]


def test_a_request_on_a_frozen_instance_is_moved_even_after_apply_removes_it(
    cluster, engines, tutti, monkeypatch
):
    a, b = engines("a", behave=hold) + engines("b")
    cluster.serve([a])
    connection = cluster.send(chat())
    eventually(lambda: a.calls)
    answer_get = Call.do_GET
    monkeypatch.setattr(
        Call, "do_GET", lambda call: a.release.wait() if call.engine is a else answer_get(call)
    )
    apply(tutti, instances={"b": {"url": b.url}})
    connection.sock.settimeout(15)
    assert connection.getresponse().status == 200


def test_a_key_is_not_passed_on_when_keys_are_dropped_under_its_request(cluster, engines, tutti):
    [a] = engines("a", behave=hold)
    keys = [{"key_file": str(tutti.write("key", "sk-x"))}]
    cluster.serve([a], max_requests=1, keys=keys)
    open_ = [cluster.send(chat(), headers={"x-api-key": "sk-x"}) for _ in range(2)]
    eventually(lambda: a.calls)
    apply(tutti, instances={"a": {"url": a.url}})
    a.release.set()
    [c.getresponse().read() for c in open_]
    assert [call[1]["x-api-key"] for call in a.calls] == [None, None]


def test_a_key_is_not_passed_on_when_keys_are_dropped_under_its_upload(cluster, engines, tutti):
    [a] = engines("a")
    cluster.serve([a], keys=[{"key_file": str(tutti.write("key", "sk-x"))}])
    connection, body = cluster.connect(), b'{"model": "m"}'
    headers = {"x-api-key": "sk-x", "expect": "100-continue", "content-length": len(body)}
    connection.request("POST", "/v1/completions", None, headers)
    assert b"100 Continue" in connection.sock.recv(100)
    apply(tutti, instances={"a": {"url": a.url}})
    connection.send(body)
    assert connection.getresponse().status == 200
    assert "x-api-key" not in a.calls[0][1]


def test_chaos_leaves_no_counts(cluster, engines, tutti):

    def moody(call):
        roll = random.random()
        if roll < 0.08:
            call.close_connection = True
        elif roll < 0.2:
            call.reply(random.choice([429, 500, 502, 503]), b"{}")
        elif roll < 0.25:
            call.start_stream(), call.chunk(TOKEN[:20])
            call.close_connection = True
        else:
            time.sleep(0.01)
            counted_stream(call)

    fleet = engines(*"abc", behave=moody)
    keys = [{"key_file": str(tutti.write("key", "sk-x"))}]
    auth = {"x-api-key": "sk-x"}
    cluster.serve(fleet, "--threads", "3", keys=keys, routes={"any": {}})
    done, errors = threading.Event(), []

    def client():

        while not done.is_set():
            body = chat(
                prose(random.randrange(5), 300), model=random.choice(["m", "any"]), stream=True
            )
            more = random.choice(
                [
                    {},
                    {"x-tutti-resreq": "order(queue_depth)"},
                    {"x-session-id": "s"},
                    {"x-tutti-explain": "1"},
                ]
            )
            try:
                if random.random() < 0.2:
                    connection = cluster.send(body, headers={**auth, **more})
                    time.sleep(random.random() / 100)
                    connection.close()
                else:
                    cluster.post(body, headers={**auth, **more})
            except http.client.IncompleteRead:
                pass
            except Exception as error:
                errors.append(error)
                return

    threads = [threading.Thread(target=client) for _ in range(6)]
    for thread in threads:
        thread.start()
    try:
        for turn in range(15):
            instances = {
                f"n{random.randrange(12)}": {
                    "url": e.url,
                    "values": {"llm_score_code": turn, "zone": f"z{turn}"},
                }
                for e in random.sample(fleet, 2)
            }
            apply(
                tutti,
                instances=instances,
                gateway={
                    "keys": keys,
                    "routes": {"any": {"resreq": "select(zone != 'q') order(llm_score_code)"}},
                    "max_requests": random.choice([1, 2, 9]),
                    "access_log": "log",
                    "policy": random.choice(["cost", "weighted", "round_robin"]),
                },
            )
            tutti.json("instances")
            time.sleep(0.2)
        apply(
            tutti,
            instances={f"n{i}": {"url": fleet[0].url} for i in range(12)},
            gateway={"keys": keys},
        )
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert not errors
    eventually(
        lambda: (
            not any(
                v
                for k, v in cluster.gateway_metrics(auth).items()
                if "active_requests" in k or "waiting_requests" in k
            )
        )
    )
