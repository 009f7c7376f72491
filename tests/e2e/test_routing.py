"""The gateway's choices, and what it does under strain."""

import concurrent.futures
import json
import random
import threading

import pytest
from fake_engine import DONE, TOKEN, answer, hold, vllm_page
from harness import chat, eventually

THREADS = ["--threads", "3"]


def prose(seed, words=1500):
    rng = random.Random(seed)
    return " ".join(f"w{rng.randrange(9999)}" for _ in range(words))


def explain(cluster, body, **headers):
    return json.loads(cluster.post(body, headers={"x-tutti-explain": "true", **headers}).body)


def standings(cluster):
    return {c["instance"]: c["standing"] for c in explain(cluster, chat())["candidates"]}


@pytest.mark.parametrize(
    "path, body",
    [
        ("/v1/chat/completions", lambda text: {"messages": [{"role": "user", "content": text}]}),
        ("/v1/completions", lambda text: {"prompt": text}),
        ("/v1/responses", lambda text: {"input": text, "instructions": "Be brief."}),
        ("/v1/messages", lambda text: {"messages": [{"content": text}], "system": "Be brief."}),
        ("/v1/embeddings", lambda text: {"input": [text]}),
    ],
)
def test_each_api_follows_its_cache_from_any_thread(cluster, engines, path, body):
    cluster.serve(engines(*"abcd"), *THREADS)

    def ask(text):
        return cluster.post({"model": "m", **body(text)}, path).instance

    homes = [ask(prose(i)) for i in range(4)]
    assert sorted(homes) == list("abcd")
    assert [ask(prose(i) + " and more") for i in (2, 0, 3, 1)] == [homes[i] for i in (2, 0, 3, 1)]


def test_a_choice_is_explained_without_being_made(cluster, engines):
    fleet = engines("a", "b") + engines("c", values={"llm_score_code": 1})
    cluster.serve(fleet)
    home = cluster.post(chat(prose(1))).instance
    why = explain(cluster, chat(prose(1)), **{"x-tutti-resreq": "!defined(llm_score_code)"})
    assert (why["policy"], why["chosen"], why["would_wait"]) == ("cost", home, False)
    by_name = {c["instance"]: c for c in why["candidates"]}
    assert [c["verdict"] for c in why["candidates"]] == ["candidate", "candidate", "unselected"]
    assert by_name[home]["cached_bytes"] > 0.95 * why["prompt_bytes"]
    assert by_name[home]["cost"] == pytest.approx(sum(by_name[home]["terms"].values()))
    assert sum(len(engine.calls) for engine in fleet) == 1
    salted = explain(cluster, chat(prose(1), cache_salt="mine"))
    assert {c["cached_bytes"] for c in salted["candidates"]} == {0}


@pytest.mark.parametrize("policy", ["cost", "weighted"])
def test_a_session_keeps_its_instance(cluster, engines, policy):
    cluster.serve(engines(*"abc"), *THREADS, policy=policy)
    homes = [cluster.post(chat(), headers={"x-session-id": s}).instance for s in "xyzzyxyy"]
    assert "".join(homes) == "abccbabb"


def test_weights_name_scorers_and_resources(cluster, engines, tutti):
    fleet = engines("a", values={"llm_score_math": 10}) + engines(
        "b", values={"llm_score_math": 90}
    )
    cluster.serve(fleet, policy="weighted", weights={"llm_score_math": 2, "session": 0})
    assert {cluster.post(chat()).instance for _ in range(4)} == {"b"}
    terms = explain(cluster, chat())["candidates"][1]["terms"]
    assert terms.keys() == {"load", "no_hit_lru", "active_requests", "llm_score_math"}
    for gateway, mention in [
        ({"weights": {"prefix": 1}}, "policy: weighted"),
        ({"policy": "weighted", "weights": {"prefx": 1}}, "did you mean 'prefix'"),
        ({"policy": "weighted", "weights": {"model_name": 1}}, "direction"),
        ({"policy": "weighted", "weights": {"load": -1}}, "from 0"),
    ]:
        assert mention in tutti("validate", tutti.write("bad.yaml", {"gateway": gateway})).stderr


def test_a_form_is_routed_and_renamed(cluster, engines):
    [whisper] = engines("a", model="org/whisper")
    cluster.serve([whisper, *engines("b")], routes={"ears": {"resreq": "model_name != 'm'"}})
    audio = b'--x\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + bytes(range(256)) * 4000
    form = audio + b'\r\n--x\r\nContent-Disposition: form-data; name="model"\r\n\r\nears\r\n--x--'
    headers = {"content-type": "multipart/form-data; boundary=x"}
    assert cluster.post(form, "/v1/audio/transcriptions", headers).instance == "a"
    assert whisper.calls[0][2] == form.replace(b"\r\nears\r\n", b"\r\norg/whisper\r\n")


def test_a_prompt_that_was_refused_is_not_thought_cached(cluster, engines):
    cluster.serve(engines("a", behave=lambda call: call.reply(429, b"{}")) + engines("b"))
    assert cluster.post(chat(prose(1))).instance == "b"
    cached = [c["cached_bytes"] > 0 for c in explain(cluster, chat(prose(1)))["candidates"]]
    assert cached == [False, True]


def test_a_failing_instance_is_shunned_until_it_mends(cluster, engines):
    a, _ = fleet = engines("a", behave=lambda call: call.reply(500, b"{}")) + engines("b")
    cluster.serve(fleet, policy="round_robin")
    assert [cluster.post(chat()).status for _ in range(10)] == [500, 200] * 5
    assert standings(cluster)["a"] == "broken"
    a.behave = answer
    eventually(lambda: cluster.post(chat()).instance == "a", 10)
    assert standings(cluster)["a"] == "ready"


def test_a_request_that_kills_engines_is_stopped_at_three(cluster, engines):
    def die(call):
        call.close_connection = True

    fleet = engines(*"abcde", behave=die)
    cluster.serve(fleet)
    assert cluster.post(chat()).status == 502
    assert sum(len(engine.calls) for engine in fleet) == 3


def test_an_instance_that_starts_streams_but_makes_no_token_is_passed_over(cluster, engines):
    def stall(call):
        call.start_stream()
        call.chunk(b": ping\n\n")
        call.wait_for_release()
        for data in (TOKEN, DONE, b""):
            call.chunk(data)

    a, _ = fleet = engines("a", behave=stall) + engines("b")
    cluster.serve(fleet, policy="round_robin", stall_after="300ms")
    stuck = cluster.send(chat(stream=True))
    eventually(lambda: standings(cluster)["a"] == "stalled")
    assert {cluster.post(chat()).instance for _ in range(4)} == {"b"}
    a.release.set()
    assert stuck.getresponse().read().endswith(DONE)
    eventually(lambda: standings(cluster)["a"] == "ready")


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
