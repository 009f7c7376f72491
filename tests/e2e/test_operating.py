"""Changing, stopping and accounting for a gateway that is in use."""

import concurrent.futures
import json
import signal
import threading

import pytest
from fake_engine import DONE, TOKEN, answer
from harness import chat, eventually

USAGE = b'data: {"choices":[],"usage":{"prompt_tokens":11,"completion_tokens":2}}\n\n'


def held_stream(call):
    call.start_stream()
    call.chunk(TOKEN)
    if call.wait_for_release():
        call.chunk(DONE)
        call.chunk(b"")


def begin_stream(cluster):
    reply = cluster.send(chat(stream=True)).getresponse()
    assert reply.read(len(TOKEN)) == TOKEN
    return reply


def apply(tutti, **config):
    return tutti.json("apply", tutti.write("next.yaml", config))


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
        ({"consumers": {"/a": {"share": 2}}}, "'consumers' differs"),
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
    assert "a token may not" in tutti("apply", "tutti.yaml", env=remote).stderr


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


def counted_stream(call):
    """Two tokens, and their usage if it is asked for, in chunks that split the events."""
    asked = (json.loads(call.body).get("stream_options") or {}).get("include_usage")
    events = TOKEN * 2 + (USAGE if asked else b"") + DONE
    call.start_stream()
    for start in range(0, len(events), 40):
        call.chunk(events[start : start + 40])
    call.chunk(b"")


def tokens(cluster, consumer, source, headers=None):
    page = cluster.gateway_metrics(headers)
    name = 'tutti_gateway_tokens_total{consumer="%s",kind="%s",source="%s"}'
    return [page[name % (consumer, kind, source)] for kind in ("input", "output")]


def test_tokens_are_counted_by_consumer_and_clients_see_only_what_they_asked_for(
    cluster, engines, tutti
):
    [engine] = engines("a", behave=counted_stream)
    keys = [
        {"key_file": str(tutti.write(name, f"sk-{name}")), "consumer": f"/{name}"} for name in "xy"
    ]
    gateway = {"keys": keys, "routes": {"any": {}}}
    cluster.up(
        instances={"a": {"url": engine.url}}, consumers={"/x": {}, "/y": {}}, gateway=gateway
    )
    x, y = ({"authorization": f"Bearer sk-{name}"} for name in "xy")
    unasked = chat(model="any", stream=True, stream_options={"include_usage": False, "more": 1})
    assert cluster.post(unasked, headers=x).body == TOKEN * 2 + DONE
    assert json.loads(engine.calls[0][2]) == chat(
        stream=True, stream_options={"include_usage": True, "more": 1}
    )
    assert cluster.post(chat(stream=True), headers=x).body == TOKEN * 2 + DONE
    asked = json.dumps(chat(stream=True, stream_options={"include_usage": True})).encode()
    assert cluster.post(asked, headers=y).body == TOKEN * 2 + USAGE + DONE
    assert engine.calls[2][2] == asked
    engine.behave = lambda call: call.reply(
        200, {"usage": {"input_tokens": 100, "output_tokens": 5}}
    )
    cluster.post(chat(), "/v1/messages", y)
    eventually(lambda: tokens(cluster, "/y", "engine", x) == [111, 7])
    assert tokens(cluster, "/x", "engine", x) == [22, 4]


def test_without_keys_a_body_is_untouched_and_its_tokens_are_estimated(cluster, engines):
    [engine] = engines("a", behave=held_stream)
    engine.release.set()
    cluster.serve([engine])
    body = json.dumps({"model": "m", "stream": True, "prompt": "x" * 398}).encode()
    cluster.post(body, "/v1/completions")
    assert engine.calls[0][2] == body
    eventually(lambda: tokens(cluster, "/default", "estimate") == [100, 1])


def test_the_access_log_has_a_line_for_each_request_and_can_be_rotated(cluster, engines, tutti):
    [engine] = engines("a", behave=counted_stream)
    cluster.serve([engine], access_log="access.log")
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    body = chat("private words", stream=True, stream_options={"include_usage": True})
    cluster.post(body, "/v1/chat/completions?key=private", {"traceparent": trace})
    assert engine.calls[0][1]["traceparent"] == trace
    text = tutti.read("access.log")
    line = json.loads(text)
    expected = {
        "status": 200,
        "model": "m",
        "instance": "a",
        "traceparent": trace,
        "input_tokens": 11,
    }
    assert expected.items() <= line.items()
    assert 0 < line["first_token"] <= line["duration"] + 1e-6
    assert "private" not in text
    (tutti.dir / "access.log").rename(tutti.dir / "access.log.1")
    cluster.post(chat(model='no\n"such'))
    line = json.loads(tutti.read("access.log"))
    assert (line["status"], line["model"]) == (404, 'no\n"such')
    assert cluster.gateway_metrics()['tutti_gateway_refusals_total{status="404"}'] == 1
