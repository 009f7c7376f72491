"""The gateway's choices, and what it does when instances fail."""

import json
import time

import pytest
from fake_engine import DONE, TOKEN, answer, hold, vllm_page
from harness import chat, eventually, explain, prose

THREADS = ["--threads", "3"]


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


def test_a_shared_system_prompt_does_not_pile_onto_a_saturated_instance(cluster, engines):
    """Engines with four slots, which say truthfully how many wait."""
    fleet = engines("a", "b", "c", behave=hold)
    cluster.serve(fleet)
    system, open_ = prose(1, 5500), []
    for i in range(50):
        open_.append(cluster.send(chat(system, "ok", f"question {i}")))
        eventually(lambda i=i: sum(len(e.calls) for e in fleet) == i + 1)
        for e in fleet:
            e.metrics = vllm_page(running=min(4, len(e.calls)), waiting=max(0, len(e.calls) - 4))
        time.sleep(0.05)
    counts = sorted(len(e.calls) for e in fleet)
    why = explain(cluster, chat(system, "ok", "one more"))
    [c.close() for c in open_]
    chosen = next(c for c in why["candidates"] if c["instance"] == why["chosen"])
    assert counts[0] > 0 and not chosen["saturated"], (counts, chosen["saturated"])


def test_streams_with_a_shared_system_prompt_spread(cluster, engines):
    """Engines that batch everything, and give a first token at the guessed speed."""

    def stream(call):
        call.start_stream()
        time.sleep(0.8 if len(call.engine.calls) == 1 else 0.01)
        call.chunk(TOKEN)
        call.wait_for_release()

    fleet = engines("a", "b", "c", behave=stream)
    cluster.serve(fleet)
    system, open_ = prose(1, 5500), []
    for i in range(120):
        open_.append(cluster.send(chat(system, "ok", f"question {i}", stream=True)))
        open_.append(open_[-1].getresponse())
        open_[-1].read(len(TOKEN))
    counts = sorted(len(e.calls) for e in fleet)
    [c.close() for c in open_]
    assert counts[0] > 0, counts


def test_a_response_is_continued_where_it_is_stored(cluster, engines):
    def respond(call):
        previous = json.loads(call.body).get("previous_response_id")
        mine = "resp_" + call.engine.name
        call.reply(200 if previous in (None, mine) else 404, {"id": mine})

    cluster.serve(engines("a", "b", behave=respond))
    first = json.loads(cluster.post({"model": "m", "input": "hi"}, "/v1/responses").body)
    body = {"model": "m", "input": "and?", "previous_response_id": first["id"]}
    assert cluster.post(body, "/v1/responses").status == 200


@pytest.mark.parametrize(
    "path, status", [("/v1/chat/completions", 400), ("/v1/messages/count_tokens", 200)]
)
def test_a_prompt_that_was_never_prefilled_is_not_thought_cached(cluster, engines, path, status):
    cluster.serve(engines("a", behave=lambda call: call.reply(status, b"{}")))
    cluster.post(chat(prose(1)), path)
    assert explain(cluster, chat(prose(1)))["candidates"][0]["cached_bytes"] == 0


def test_a_retry_that_cannot_be_made_costs_no_budget(cluster, engines):
    [a] = engines("a", behave=lambda call: call.reply(502, b"{}"))
    cluster.serve([a])
    for _ in range(450):
        cluster.post(chat())
    page = cluster.gateway_metrics()
    assert (page["tutti_gateway_retries_total"], page["tutti_gateway_retries_denied_total"]) == (
        0,
        0,
    )
