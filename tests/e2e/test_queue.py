"""Requests that wait in the gateway while the instances are full."""

import collections
import concurrent.futures
import contextlib
import json
import threading
import time

import pytest
from fake_engine import DONE, TOKEN, answer, hold, vllm_page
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


def test_the_queue_does_not_pour_into_an_engine_that_has_no_cap(cluster, engines):
    [engine] = engines("a", behave=hold)
    engine.metrics = vllm_page(waiting=4)
    cluster.serve([engine], queue={"saturated_at": 4})
    eventually(lambda: explain(cluster, chat())["would_wait"])
    sent = [cluster.send(chat()) for _ in range(20)]
    eventually(lambda: waiting(cluster) == 20)
    engine.behave = lambda call: (setattr(engine, "metrics", vllm_page(waiting=4)), hold(call))
    engine.metrics = vllm_page(waiting=1)
    eventually(lambda: len(engine.calls) >= 3 and explain(cluster, chat())["would_wait"])
    assert waiting(cluster) >= 10
    engine.behave, engine.metrics = hold, vllm_page()
    engine.release.set()
    assert {connection.getresponse().status for connection in sent} == {200}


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


class Shop:
    """A saturated gateway whose engines serve what each request states, and keep the order."""

    def __init__(self, cluster, engines):
        self.cluster, self.engines = cluster, engines
        self.served, self.sent, self.fleet = [], [], []
        self.places = threading.Semaphore(0)

    def config(self, consumers, cap=1, **gateway):
        leaves = [p for p in consumers if not any(q.startswith(p + "/") for q in consumers)]
        files = {path: self.cluster.tutti.write(f"keys{path}.key", f"sk{path}") for path in leaves}
        self.key = f"sk{leaves[0]}"
        keys = [{"key_file": str(file), "consumer": path} for path, file in files.items()]
        return {
            "instances": {engine.name: {"url": engine.url} for engine in self.fleet},
            "consumers": consumers,
            "gateway": {"keys": keys, "max_requests": cap, **gateway},
        }

    def open(self, consumers, models="m", plans=None, **gateway):
        """Starts an engine for each letter of `models`."""
        for i, model in enumerate(models):
            self.fleet += self.engines(f"e{i}", model=model, behave=self.serve)
        more = {"plans": plans} if plans else {}
        self.cluster.up(*THREADS, **self.config(consumers, **gateway), **more)

    def serve(self, call):
        order = json.loads(call.body)
        self.served.append(order)
        while not self.places.acquire(timeout=0.02) and not call.engine.release.is_set():
            pass
        usage = {"prompt_tokens": order["in"], "completion_tokens": order["out"]}
        if not order["stream"]:
            return call.reply(200, {"choices": [], "usage": usage})
        call.start_stream()
        call.chunk(TOKEN * order["out"])
        if order["states"]:
            call.chunk(b"data: %s\n\n" % json.dumps({"choices": [], "usage": usage}).encode())
        call.chunk(DONE)
        return call.chunk(b"")

    def request(self, who, prompt=20, reply=20, stream=False, states=True, **more):
        sizes = {"in": prompt, "out": reply, "states": states}
        body = chat("word" * (prompt - 8), who=who, stream=stream, **sizes, **more)
        return {"body": body, "headers": {"authorization": f"Bearer sk{who}"}}

    def waiting(self, who=None):
        name = f'consumer_waiting_requests{{consumer="{who}"}}' if who else "waiting_requests"
        headers = {"authorization": f"Bearer {self.key}"}
        return self.cluster.gateway_metrics(headers)[f"tutti_gateway_{name}"]

    def send(self, who, count=1, **request):
        """Returns once they are all at an engine or in the queue."""
        self.sent += [self.cluster.send(**self.request(who, **request)) for _ in range(count)]
        eventually(lambda: self.waiting() + len(self.served) == len(self.sent), 30)

    def admit(self, count):
        """Finishes that many requests, and returns those that took their places."""
        start = len(self.served)
        self.places.release(count)
        eventually(lambda: len(self.served) == start + count, 60)
        return self.served[start:]

    def finish(self):
        for engine in self.fleet:
            engine.release.set()
        self.places.release(len(self.sent) + 1)
        return [connection.getresponse().status for connection in self.sent]


@pytest.fixture
def shop(cluster, engines):
    shop = Shop(cluster, engines)
    yield shop
    for connection in shop.sent:
        connection.close()


def tokens(orders):
    totals = collections.Counter()
    for order in orders:
        totals[order["who"]] += order["in"] + order["out"]
    return totals


def ratio(orders):
    return tokens(orders)["/a"] / tokens(orders)["/b"]


THREE_TO_ONE = {"/a": {"share": 3}, "/b": {"share": 1}}


@pytest.mark.parametrize(
    "a, b",
    [
        ({}, {}),
        ({"prompt": 200}, {}),
        ({}, {"prompt": 200}),
        ({"reply": 200, "stream": True}, {}),
        ({}, {"reply": 200}),
        ({"stream": True}, {"reply": 200, "stream": True, "states": False}),
    ],
)
def test_tokens_follow_shares_whatever_the_sizes(shop, a, b):
    shop.open(THREE_TO_ONE)
    shop.send("/b", 220, **b)
    shop.send("/a", 320, **a)
    assert (shop.waiting("/a"), shop.waiting("/b")) == (320, 219)
    assert ratio(shop.admit(300)) == pytest.approx(3, rel=0.1)
    assert set(shop.finish()) == {200}


def test_shares_hold_over_several_instances_and_names(shop):
    shop.open(THREE_TO_ONE, models="mmm", cap=2, routes={"alias": {}})
    shop.send("/b", 150, model="alias")
    shop.send("/a", 250)
    assert ratio(shop.admit(280)) == pytest.approx(3, rel=0.1)


def test_an_idle_siblings_share_stays_in_the_family(shop):
    family = {"/r": {"share": 3}, "/r/x": {"share": 2}, "/r/y/deep": {}, "/r/idle": {"share": 9}}
    shop.open({**family, "/s": {}})
    for who in ("/s", "/r/y/deep", "/r/x"):
        shop.send(who, 120)
    had = tokens(shop.admit(200))
    parts = {who: had[who] / had.total() for who in had}
    assert parts == pytest.approx({"/r/x": 0.5, "/r/y/deep": 0.25, "/s": 0.25}, rel=0.1)


def test_priority_goes_first_and_share_0_last(shop):
    shop.open({"/spare": {"share": 0, "priority": 9}, "/usual": {}, "/urgent": {"priority": 1}})
    for who in ("/spare", "/usual", "/urgent"):
        shop.send(who, 4)
    expected = ["/urgent"] * 4 + ["/usual"] * 4 + ["/spare"] * 3
    assert [order["who"] for order in shop.admit(11)] == expected


def test_the_plan_in_force_sets_the_shares(shop):
    shop.open({"/a": {}, "/b": {}}, plans={"always": {"consumers": {"/a": {"share": 3}}}})
    shop.send("/b", 60)
    shop.send("/a", 130)
    assert ratio(shop.admit(160)) == pytest.approx(3, rel=0.1)


def test_being_idle_earns_nothing_and_being_alone_costs_nothing(shop):
    shop.open({"/a": {}, "/b": {}})
    shop.send("/b", 130)
    shop.admit(100)
    shop.send("/a", 30)
    assert 9 <= [order["who"] for order in shop.admit(20)].count("/a") <= 11


def test_use_of_one_model_does_not_count_on_another(shop):
    shop.open({"/a": {}, "/b": {}}, models="mn")
    shop.send("/a", 90, model="n", prompt=2000)  # more than can finish below
    shop.send("/b", 60)
    shop.send("/a", 60)
    on_m = [order["who"] for order in shop.admit(80) if order["model"] == "m"]
    assert abs(on_m.count("/a") - on_m.count("/b")) <= 8 < len(on_m)


def test_a_flood_is_refused_in_place_of_others(shop):
    shop.open({"/a": {}, "/flood": {}}, queue={"limit": 8})
    for _ in range(9):
        shop.send("/flood")
    assert shop.cluster.post(**shop.request("/flood")).status == 429
    for _ in range(4):
        newest = shop.sent.pop(8 - int(shop.waiting("/a")))
        shop.sent.append(shop.cluster.send(**shop.request("/a")))
        with contextlib.closing(newest):
            reply = newest.getresponse()
            assert (reply.status, json.load(reply)["error"]["code"]) == (429, "queue_full")
    assert (shop.waiting("/a"), shop.waiting("/flood")) == (4, 4)
    assert shop.cluster.post(**shop.request("/a")).status == 429
    assert set(shop.finish()) == {200}


def test_a_few_connections_get_their_share_against_many(shop):
    shop.open(THREE_TO_ONE)
    done = threading.Event()

    def client(who, **sizes):
        while not done.is_set():
            assert shop.cluster.post(**shop.request(who, **sizes)).status == 200

    with concurrent.futures.ThreadPoolExecutor(14) as pool:
        clients = [pool.submit(client, "/a", prompt=60) for _ in range(2)]
        clients += [pool.submit(client, "/b") for _ in range(12)]
        try:
            for _ in range(120):
                eventually(lambda: shop.waiting() == 13 and shop.served)
                shop.admit(1)
            orders = shop.served[1:]
        finally:
            done.set()
            shop.places.release(100)
    assert [client.result() for client in clients] == [None] * 14
    assert ratio(orders) == pytest.approx(3, rel=0.1)


def test_nothing_is_left_behind_by_a_crowd_that_overflows_and_hangs_up(shop):
    shop.open(THREE_TO_ONE, models="mm", routes={"alias": {}}, queue={"limit": 5})
    shop.places.release(1000)

    def visit(i):
        request = shop.request("/a" if i % 3 else "/b", model="m" if i % 2 else "alias")
        if i % 5:
            return shop.cluster.post(**request).status
        return shop.cluster.send(**request).close()

    with concurrent.futures.ThreadPoolExecutor(24) as pool:
        assert set(pool.map(visit, range(800))) - {429} == {200, None}
    eventually(lambda: shop.waiting() == shop.waiting("/a") == shop.waiting("/b") == 0)
    assert shop.cluster.post(**shop.request("/a")).status == 200


def test_a_stream_is_charged_before_it_ends(shop):
    shop.open({"/a": {}, "/b": {}}, cap=2)

    def never_end(call):
        call.engine.behave = shop.serve
        shop.served.append(json.loads(call.body))
        call.start_stream()
        call.chunk(TOKEN * 2000)
        call.wait_for_release()

    shop.send("/b", 2)
    shop.send("/a", 1, stream=True)
    shop.send("/b", 20)
    shop.send("/a", 20)
    shop.fleet[0].behave = never_end
    assert shop.admit(1)[0]["who"] == "/a"
    stream = shop.sent[2].getresponse()
    stream.read(len(TOKEN) * 2000)
    assert [order["who"] for order in shop.admit(15)] == ["/b"] * 15


def test_a_new_tree_takes_over_the_requests_that_wait(shop, tutti):
    shop.open({"/a": {}, "/b": {"share": 3}, "/gone": {}, "/split": {}})
    for who, count in [("/b", 120), ("/a", 160), ("/gone", 8), ("/split", 8)]:
        shop.send(who, count)
    assert ratio(shop.admit(24)) < 1
    apply(tutti, **shop.config({**THREE_TO_ONE, "/split/x": {}}))
    orders = shop.admit(170)
    assert ratio(orders) == pytest.approx(3, rel=0.1)
    assert "/gone" not in tokens(orders)
    assert set(shop.finish()) == {200}
