"""KV events from a real vLLM on the CPU. Run by hand, as docs/kv-events.md describes."""

import contextlib
import json
import os
import random
import urllib.request
from pathlib import Path

import failover
import manual_vllm
import pytest
import zmq
from harness import chat, eventually

EVENTS = {
    "enable_kv_cache_events": True,
    "publisher": "zmq",
    "endpoint": "tcp://*:5557",
    "replay_endpoint": "tcp://*:5558",
}
SETTING = {"address": "tcp://127.0.0.1:5557", "replay": "tcp://127.0.0.1:5558"}
WORDS = ["horn", "harp", "flute", "drum", "bell", "organ", "piano", "violin"]


def command(port):
    """Its cache has 13 blocks of 128 tokens."""
    return [
        *manual_vllm.command(port),
        *("--max-model-len", 1024, "--kv-cache-memory-bytes", 40_000_000),
        *("--kv-events-config", json.dumps(EVENTS), "--enable-prompt-tokens-details"),
    ]


def talk(seed, **more):
    text = " ".join(random.Random(seed).choices(WORDS, k=550))
    return chat(text, model=failover.MODEL, max_tokens=1, **more)


def post(server, path, body):
    request = urllib.request.Request(
        server.url + path, json.dumps(body).encode(), {"content-type": "application/json"}
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=failover.PATIENCE) as reply:
        return json.load(reply)


def capture(folder):
    """Saves what vLLM has published, a batch to a file."""
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.rcvtimeo = 5000
        dealer.connect(SETTING["replay"])
        dealer.send_multipart([b"", bytes(8)])
        while (frames := dealer.recv_multipart())[-1]:
            (folder / f"{int.from_bytes(frames[-2], 'big')}.msgpack").write_bytes(frames[-1])


@pytest.fixture
def vllm(tmp_path):
    environment = {**manual_vllm.ENVIRONMENT, "VLLM_SERVER_DEV_MODE": "1"}
    with contextlib.closing(failover.Server("real", command, tmp_path, environment)) as server:
        eventually(server.is_ready, 600)
        yield server
        if folder := os.environ.get("PEER_CAPTURE"):
            capture(Path(folder))


def test_tutti_knows_what_vllm_will_find_in_its_cache(vllm, cluster, engines):
    def ask_directly(body):
        """How many tokens vLLM found cached."""
        usage = post(vllm, "/v1/chat/completions", body)["usage"]
        return (usage["prompt_tokens_details"] or {}).get("cached_tokens", 0)

    def believed(body):
        why = json.loads(cluster.post(body, headers={"x-tutti-explain": "true"}).body)
        [real] = (c for c in why["candidates"] if c["instance"] == "real")
        return real.get("cached_tokens")

    def check(body, *blocks):
        """tutti comes to believe in one of these numbers of blocks, and vLLM bears it out."""
        seen = []
        eventually(lambda: seen.append(believed(body)) or seen[-1] in [128 * n for n in blocks], 20)
        assert ask_directly(body) == seen[-1]

    assert ask_directly(talk(0)) == 0
    [other] = engines("other", model=failover.MODEL)
    cluster.up(
        instances={"other": {"url": other.url}, "real": {"url": vllm.url, "kv_events": SETTING}},
        # By cost, a CPU can lose to an instance of unknown speed whatever it has cached.
        gateway={"policy": "weighted", "weights": {"prefix": 5}},
    )
    check(talk(0), 4)  # from the replay
    check(talk(0, cache_salt="mine"), 0)
    check(talk(0, cache_salt="mine"), 4)  # from a live event
    assert cluster.post(talk(0, cache_salt="mine")).instance == "real"

    ask_directly(talk(1))
    check(talk(0), 0, 1, 2, 3)  # its end at least has been evicted
    check(talk(1), 4)

    assert post(vllm, "/reset_prefix_cache", {})["success"]
    ask_directly(talk(2))  # an idle vLLM publishes nothing
    check(talk(1), 0)
