"""What the gateway answers and where it sends requests, as an ordinary client sees it."""

import concurrent.futures
import contextlib
import json
from pathlib import Path

import pytest
from fake_engine import DONE, TOKEN, Call, hold, vllm_page
from harness import chat, eventually


def get(cluster, path, method="GET", headers=None):
    with contextlib.closing(cluster.connect()) as connection:
        connection.request(method, path, headers=headers or {})
        reply = connection.getresponse()
        reply.body = reply.read()
        return reply


def error_of(reply):
    error = json.loads(reply.body)["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return reply.status, error["code"]


def at_once(call):
    call.reply(200, call.body)


def test_models_and_routes_are_listed(cluster, engines):
    fleet = engines("a", "b", model="org/large") + engines("c", model='odd "é"')
    cluster.serve(fleet, routes={"any": {"resreq": "order(queue_depth)"}})
    listed = json.loads(get(cluster, "/v1/models").body)["data"]
    assert [model["id"] for model in listed] == ["any", "org/large", 'odd "é"']
    for path in "/v1/models/org/large", "/v1/models/org%2Flarge":
        assert json.loads(get(cluster, path).body) == listed[1]
    assert error_of(get(cluster, "/v1/models/org")) == (404, "model_not_found")
    assert get(cluster, "/healthz").status == 200


def test_a_model_is_unavailable_while_down_and_returns(cluster, engines):
    [first] = engines("a")
    first.close()
    cluster.serve([first])
    assert error_of(cluster.post(chat())) == (503, "no_instance")
    [second] = engines("a", port=first.port)
    eventually(lambda: cluster.post(chat()).status == 200)
    second.close()
    assert error_of(cluster.post(chat())) == (503, "no_instance")
    eventually(lambda: b"none is healthy" in cluster.post(chat()).body)
    assert error_of(cluster.post(chat(model="other"))) == (404, "model_not_found")


def test_a_route_rewrites_an_escaped_model_with_an_escaped_name(cluster, engines):
    [engine] = engines("a", model='a"b\\c')
    cluster.serve([engine], routes={"coder": {"resreq": "select(healthy)"}})
    rest = b' , "x": {"model": "coder"}, "pad": "' + b"p" * 3_000_000 + b'"}'
    assert cluster.post(rb'{"\u006dodel" : "c\u006fder"' + rest).status == 200
    assert engine.calls[0][2] == rb'{"\u006dodel" : "a\"b\\c"' + rest
    twice = cluster.post(rb'{"model": "coder", "\u006dodel": "coder"}')
    assert error_of(twice) == (400, "invalid_body")


def test_only_inference_is_passed_on(cluster, engines):
    [engine] = engines("a")
    cluster.serve([engine])
    for path, expected in [
        ("/v1/load_lora_adapter", (403, "administration_path")),
        ("/v1/%73lots/0?action=erase", (403, "administration_path")),
        ("/sleep", (404, "unknown_url")),
        ("/v1/%2e%2e/sleep", (404, "unknown_url")),
        ("/v1/models", (405, "method_not_allowed")),
    ]:
        assert error_of(cluster.post(chat(), path)) == expected
    assert get(cluster, "/v1/chat/completions").getheader("allow") == "POST"
    form = cluster.post(b"--x--", headers={"content-type": "multipart/form-data; boundary=x"})
    assert error_of(form) == (400, "invalid_body")
    zipped = cluster.post(b"\x1f\x8b", headers={"content-encoding": "gzip"})
    assert error_of(zipped) == (415, "unsupported_media_type")
    assert not engine.calls


def test_a_bad_resreq_is_explained(cluster, engines):
    cluster.serve(engines("a"))
    reply = cluster.post(chat(), headers={"x-tutti-resreq": "order(queue_dept)"})
    assert error_of(reply) == (400, "invalid_resreq")
    assert b"queue_depth" in reply.body


def test_without_keys_web_pages_are_refused(cluster, engines):
    [engine] = engines("a")
    cluster.serve([engine])
    for headers in [
        {"origin": "https://example.com"},
        {"origin": "null"},
        {"origin": "http://rebound.example", "host": "rebound.example"},
        {"sec-fetch-site": "cross-site"},
    ]:
        assert error_of(cluster.post(chat(), headers=headers)) == (403, "cross_site_request")
    own = {"origin": cluster.gateway.geturl(), "authorization": "Bearer for-the-engine"}
    assert cluster.post(chat(), headers=own).status == 200
    [(_, headers, _)] = engine.calls
    assert headers["authorization"] == "Bearer for-the-engine"


def test_keys_are_checked_at_the_head_and_go_no_further(cluster, engines):
    [engine] = engines("a")
    cluster.tutti.write("key", "sk-secret\n")
    cluster.serve([engine], keys=[{"key_file": "key", "consumer": "/default"}])
    assert get(cluster, "/healthz").status == 200
    assert error_of(get(cluster, "/v1/models")) == (401, "invalid_api_key")
    for key in "Bearer sk-secre", "Bearer sk-secrets", "Bearer", "Basic sk-secret":
        unsent = {"authorization": key, "content-length": "1000", "expect": "100-continue"}
        assert get(cluster, "/v1/completions", "POST", unsent).status == 401
    good = {"authorization": "bearer sk-secret", "x-api-key": "sk-secret", "origin": "http://x"}
    assert cluster.post(chat(), headers=good).status == 200
    [(_, headers, _)] = engine.calls
    assert "sk-secret" not in str(headers)


@pytest.mark.parametrize(("policy", "later"), [("least_requests", "bbbb"), ("round_robin", "baba")])
def test_policies(cluster, engines, policy, later):
    [a] = engines("a", behave=hold)
    cluster.serve([a, *engines("b")], policy=policy)
    with contextlib.closing(cluster.send(chat())):
        eventually(lambda: a.calls)
        a.behave = at_once
        assert "".join(cluster.post(chat()).instance for _ in range(4)) == later


def test_routing_obeys_what_a_query_shows(cluster, engines):
    fleet = engines("a", "b", behave=at_once)
    cluster.serve(fleet)
    for busy, free in fleet, fleet[::-1]:
        busy.metrics, free.metrics = vllm_page(waiting=50), vllm_page()
        wanted = [busy.name]
        eventually(
            lambda wanted=wanted: (
                [i["name"] for i in cluster.tutti.json("instances", "queue_depth > 9")] == wanted
            )
        )
        reply = cluster.post(chat(), headers={"x-tutti-resreq": "order(queue_depth)"})
        assert reply.instance == free.name


def test_only_a_silent_instance_loses_the_requests_that_it_holds(cluster, engines, monkeypatch):
    """Four go down: by freezing, by 503, by 503 and then freezing, and by closing the listener."""
    ailing, warned, answer_get = False, [], Call.do_GET

    def ailing_get(call):
        name = call.engine.name if ailing else None
        if name == "draining" or (name == "sinking" and not warned):
            warned.extend([True] if (name, call.path) == ("sinking", "/health") else [])
            return call.reply(503, b"")
        if name in ("frozen", "sinking"):
            call.engine.release.wait()
        if name == "closing":
            call.close_connection = True
        answer_get(call)

    def hold_or_stream(call):
        if b"stream" not in call.body:
            return hold(call)
        call.start_stream()
        call.chunk(TOKEN)
        call.wait_for_release()
        call.chunk(DONE)
        call.chunk(b"")

    monkeypatch.setattr(Call, "do_GET", ailing_get)
    [frozen] = engines("frozen", behave=hold_or_stream, values={"llm_score_code": 3})
    [draining] = engines("draining", behave=hold, values={"llm_score_math": 2})
    [sinking] = engines("sinking", behave=hold, values={"llm_score_general": 1})
    [closing] = engines("closing", behave=hold, values={"cost_per_hour": 1})
    [spare] = engines("spare")
    cluster.serve([frozen, draining, sinking, closing, spare])
    with contextlib.ExitStack() as stack:

        def send(resreq, **more):
            connection = cluster.send(chat(**more), headers={"x-tutti-resreq": resreq})
            connection.sock.settimeout(30)
            return stack.enter_context(contextlib.closing(connection))

        movable = [send("order(llm_score_code)") for _ in range(3)]
        movable.append(send("order(llm_score_general)"))
        pinned = send("select(llm_score_code == 3)")
        begun = send("order(llm_score_code)", stream=True).getresponse()
        drained = send("order(llm_score_math)")
        closed = send("order(cost_per_hour)")
        eventually(
            lambda: [len(e.calls) for e in (frozen, draining, sinking, closing)] == [5, 1, 1, 1]
        )
        ailing = True
        closing.server.shutdown()
        closing.server.socket.close()

        for connection in movable:
            reply = connection.getresponse()
            assert (reply.status, reply.getheader("x-tutti-instance")) == (200, "spare")
        eventually(lambda: len(frozen.hangups) == 3)
        eventually(lambda: cluster.values("instances", "frozen")["active_requests"] == 2)
        for engine in frozen, draining, sinking, closing:
            engine.release.set()
        assert closed.getresponse().getheader("x-tutti-instance") == "closing"
        assert pinned.getresponse().getheader("x-tutti-instance") == "frozen"
        assert drained.getresponse().getheader("x-tutti-instance") == "draining"
        assert begun.read() == TOKEN + DONE
    assert len(spare.calls) == 4
    eventually(lambda: len(cluster.tutti.json("instances", "healthy && active_requests == 0")) == 3)


def sockets_by_worker(cluster):
    """How many descriptors each worker's epoll watches. Only workers listen exclusively."""
    counts = []
    for info in Path(f"/proc/{cluster.process.pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            events = [int(line.split()[3], 16) for line in info.open() if line.startswith("tfd:")]
            if any(event & 1 << 28 for event in events):
                counts.append(len(events))
    return counts


def test_threads_share_connections_and_counts(cluster, engines):
    fleet = engines("a", "b", behave=at_once)
    fleet += engines("c", behave=lambda call: call.reply(503, b""))
    cluster.serve(fleet, "--threads", 4)
    before = sockets_by_worker(cluster)
    connections = [cluster.connect() for _ in range(16)]
    for connection in connections:
        connection.request("GET", "/healthz")
        connection.getresponse().read()
    assert [n - m for n, m in zip(sockets_by_worker(cluster), before, strict=True)] == [4] * 4

    def talk(index):
        with contextlib.closing(connections[index]) as connection:
            for turn in range(40):
                body = json.dumps(chat(f"{index} {turn} " * turn**2)).encode()
                resreq = {"x-tutti-resreq": f"queue_depth < {1000 + turn} || healthy"}
                connection.request("POST", "/v1/completions", body, resreq)
                assert connection.getresponse().read() == body

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        list(pool.map(talk, range(16)))
    eventually(lambda: len(cluster.tutti.json("instances", "active_requests == 0")) == 3)
