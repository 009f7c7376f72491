"""One request's failures must not mislead or hold up those that follow it."""

import json

import pytest
from fake_engine import answer, hold
from harness import chat, eventually


def explain(cluster, body):
    return json.loads(cluster.post(body, headers={"x-tutti-explain": "true"}).body)


def metric(cluster, ending):
    connection = cluster.connect()
    connection.request("GET", "/metrics")
    page = connection.getresponse().read().decode()
    connection.close()
    samples = (line.rsplit(" ", 1) for line in page.splitlines() if not line.startswith("#"))
    [value] = (float(value) for name, value in samples if name.endswith(ending))
    return value


@pytest.mark.parametrize("status", [400, 500, 503])
def test_a_prompt_that_was_refused_is_not_taken_to_be_cached(cluster, engines, status):
    cluster.serve(engines("a", behave=lambda call: call.reply(status, {})))
    assert cluster.post(chat("word " * 1000)).status == status
    assert explain(cluster, chat("word " * 1000))["candidates"][0]["cached_bytes"] == 0


def test_a_retry_that_has_nowhere_to_go_spends_none_of_the_budget(cluster, engines):
    cluster.serve(engines("a", behave=lambda call: call.reply(502, {})))
    assert {cluster.post(chat()).status for _ in range(600)} == {502}
    assert metric(cluster, "retries_denied_total") == 0


def test_a_waiting_retry_does_not_keep_others_from_the_instance_that_failed_it(cluster, engines):
    a, b = engines("a", "b", behave=hold)
    cluster.serve([a, b], max_requests=1)
    first = cluster.send(chat())
    eventually(lambda: a.calls)
    b.behave = lambda call: setattr(call, "close_connection", True)
    second = cluster.send(chat())
    eventually(lambda: metric(cluster, "waits_total") == 1)
    b.behave = answer
    assert cluster.post(chat()).instance == "b"
    a.release.set()
    assert [c.getresponse().status for c in (first, second)] == [200, 200]


def test_a_shorter_queue_timeout_holds_from_when_it_is_applied(cluster, engines, tutti):
    [a] = engines("a", behave=hold)
    cluster.serve([a], "--threads", 1, max_requests=1)
    earlier = [cluster.send(chat()) for _ in range(2)]
    eventually(lambda: metric(cluster, "waits_total") == 1)
    gateway = {"max_requests": 1, "queue": {"timeout": "100ms"}}
    config = {"instances": {"a": {"url": a.url}}, "gateway": gateway}
    tutti.json("apply", tutti.write("next.yaml", config))
    assert cluster.post(chat()).status == 429
    a.release.set()
    assert [c.getresponse().status for c in earlier] == [200, 200]
