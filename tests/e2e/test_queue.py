"""Requests that wait in the gateway while the instances are full."""

import concurrent.futures
import json
import threading
import time

import pytest
from fake_engine import answer, hold, vllm_page
from harness import apply, chat, eventually, explain

THREADS = ["--threads", "3"]


def waiting(cluster):
    return cluster.gateway_metrics()["tutti_gateway_waiting_requests"]


def test_waiting_requests_leave_in_order_across_threads(cluster, engines):
    [engine] = engines("a", behave=hold)
    cluster.serve(
        [engine, *engines("b", model="other")], *THREADS, max_requests=1, queue={"limit": 6}
    )
    sent = [cluster.send(chat("0"))]
    eventually(lambda: engine.calls)
    for i in range(1, 7):
        sent.append(cluster.send(chat(str(i))))
        eventually(lambda i=i: waiting(cluster) == i)
    full = cluster.post(chat())
    assert (full.status, full.getheader("retry-after")) == (429, "1")
    assert cluster.post(chat(model="other")).status == 200
    for gone in (1, 3):
        sent.pop(gone).close()
    eventually(lambda: waiting(cluster) == 4)
    engine.release.set()
    assert {connection.getresponse().status for connection in sent} == {200}
    assert [json.loads(call[2])["messages"][0]["content"] for call in engine.calls] == list("02356")


def test_a_cap_holds_under_a_crowd(cluster, engines):
    places = {name: threading.Semaphore(2) for name in "ab"}

    def within_the_cap(call):
        fits = places[call.engine.name].acquire(blocking=False)
        call.engine.release.wait(0.002)
        places[call.engine.name].release()
        call.reply(200 if fits else 400, b"{}")

    cluster.serve(engines("a", "b", behave=within_the_cap), *THREADS, max_requests=2)
    with concurrent.futures.ThreadPoolExecutor(24) as pool:
        assert set(pool.map(lambda i: cluster.post(chat(str(i))).status, range(400))) == {200}
    assert cluster.gateway_metrics()["tutti_gateway_waits_total"] > 0


def test_an_engine_that_says_it_is_saturated_is_waited_for_but_not_for_ever(cluster, engines):
    [engine] = engines("a")
    engine.metrics = vllm_page(waiting=40)
    cluster.serve([engine], queue={"timeout": "2s"})
    eventually(lambda: explain(cluster, chat())["would_wait"])
    late = cluster.post(chat())
    assert (late.status, json.loads(late.body)["error"]["code"]) == (429, "queue_timeout")
    patient = cluster.send(chat())
    engine.metrics = vllm_page()
    assert patient.getresponse().status == 200
    assert len(engine.calls) == 1


@pytest.mark.parametrize("old, young", [("m", "alias"), ("alias", "m")])
def test_no_line_starves_another(cluster, engines, old, young):
    [a] = engines("a", behave=hold)
    cluster.serve([a], "--threads", "1", max_requests=1, routes={"alias": {}})
    open_ = [cluster.send(chat("holder"))]
    eventually(lambda: a.calls)
    for i, (text, model) in enumerate([("oldest", old)] + [("young", young)] * 8):
        open_.append(cluster.send(chat(text, model=model)))
        eventually(lambda i=i: waiting(cluster) == i + 1)
    a.release.set()
    assert {c.getresponse().status for c in open_} == {200}
    assert [b"oldest" in call[2] for call in a.calls].index(True) <= 2


def test_a_retry_in_the_queue_does_not_idle_the_instance_it_failed_on(cluster, engines):
    a, b = engines("a", "b", behave=hold)
    cluster.serve([a, b], max_requests=1, queue={"timeout": "3s"})
    holder = cluster.send(chat("holder"))
    eventually(lambda: a.calls or b.calls)
    free = b if a.calls else a

    def drop_once(call):
        free.behave = answer
        call.close_connection = True

    free.behave = drop_once
    retried = cluster.send(chat("retried"))
    eventually(lambda: waiting(cluster) == 1)
    began = time.monotonic()
    status = cluster.post(chat("new")).status
    took = time.monotonic() - began
    holder.close(), retried.close()
    assert (status, took < 1) == (200, True), took


def test_a_shorter_queue_timeout_holds_after_apply(cluster, engines, tutti):
    [a] = engines("a", behave=hold)
    cluster.serve([a], "--threads", "1", max_requests=1)
    open_ = [cluster.send(chat()) for _ in range(2)]
    eventually(lambda: waiting(cluster) == 1)
    apply(
        tutti,
        instances={"a": {"url": a.url}},
        gateway={"max_requests": 1, "queue": {"timeout": "500ms"}},
    )
    late = cluster.send(chat())
    late.sock.settimeout(3)
    try:
        assert late.getresponse().status == 429
    finally:
        a.release.set()
    assert {connection.getresponse().status for connection in open_} == {200}
