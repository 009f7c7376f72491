"""Counting tokens, and the access log."""

import json
import signal
import subprocess
import time
import urllib.parse

from fake_engine import DONE, TOKEN, USAGE, counted_stream, held_stream, vllm_page
from harness import chat, eventually, explain, prose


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


def test_a_client_that_leaves_at_the_last_event_is_charged_what_was_stated(cluster, engines):
    def stream(call):
        call.start_stream()
        call.chunk(TOKEN * 5 + USAGE + DONE)
        call.wait_for_release()

    cluster.serve(engines("a", behave=stream))
    connection = cluster.send(chat(stream=True))
    with connection.getresponse() as reply:
        assert DONE.strip() in (line.strip() for line in reply)
    connection.close()
    eventually(lambda: tokens(cluster, "/default", "engine") == [11, 2])


def test_an_anthropic_stream_that_is_left_early_is_charged(cluster, engines):
    def stream(call):
        call.start_stream()
        call.chunk(
            b'event: message_start\ndata: {"type":"message_start","message":'
            b'{"usage":{"input_tokens":25,"output_tokens":1}}}\n\n'
        )
        call.chunk(
            b'event: content_block_delta\ndata: {"delta":{"text":"x"}}\n\n' * 200 + b": end\n\n"
        )
        call.wait_for_release()

    cluster.serve(engines("a", behave=stream))
    connection = cluster.send(chat(stream=True), "/v1/messages")
    reply = connection.getresponse()
    while reply.readline() != b": end\n":
        pass
    reply.close(), connection.close()
    eventually(lambda: tokens(cluster, "/default", "estimate") == [25, 201])


def test_rerank_is_charged(cluster, engines):
    reply = {"results": [], "usage": {"total_tokens": 5000}}
    cluster.serve(engines("a", behave=lambda call: call.reply(200, reply)))
    cluster.post({"model": "m", "query": "q", "documents": [prose(1)] * 3}, "/v1/rerank")
    eventually(
        lambda: cluster.gateway_metrics()[
            'tutti_gateway_consumer_requests_total{consumer="/default"}'
        ]
    )
    assert tokens(cluster, "/default", "engine") == [5000, 0]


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


def test_an_unread_standard_output_stops_nothing(cluster, engines, tutti):

    [a] = engines("a", behave=lambda call: call.reply(200, b"{}"))
    config = {"instances": {"a": {"url": a.url}}, "gateway": {"access_log": "-"}}
    up = tutti.spawn(
        "up",
        "-c",
        tutti.write("t.yaml", config),
        "--listen",
        "127.0.0.1:0",
        "--gateway",
        "127.0.0.1:0",
        stderr=subprocess.DEVNULL,
    )
    cluster.gateway = urllib.parse.urlsplit(
        json.loads(tutti.read("state/endpoints.json"))["gateway"]
    )
    for _ in range(200):
        cluster.post(chat(), headers={"x-request-id": "x" * 250})
    time.sleep(0.3)
    a.metrics = vllm_page(waiting=99)
    time.sleep(1.5)
    seen = explain(cluster, chat())["candidates"][0]["saturated"]
    up.send_signal(signal.SIGTERM)
    time.sleep(0.3)
    up.send_signal(signal.SIGINT)
    time.sleep(2)
    assert (seen, up.poll()) == (True, 0)
