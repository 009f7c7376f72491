"""A saturated gateway divides a real llama-server's tokens by its consumers' shares."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import failover
import pytest
from harness import chat, eventually
from test_llama_server import SLOTS, servers  # noqa: F401

CLIENTS = 8  # of each consumer
SMALL = {"text": "la " * 10, "max_tokens": 8, "stream": False}
LONG_PROMPT = {"text": "la " * 250, "max_tokens": 8, "stream": False}
LONG_REPLY = {"text": "la " * 10, "max_tokens": 600, "stream": True}


def ask(cluster, name, text, max_tokens, stream):
    """The tokens that the server says it has read and written."""
    more = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    body = chat(text, model=failover.MODEL, max_tokens=max_tokens, ignore_eos=True, **more)
    sent = cluster.send({**body, "temperature": 0}, headers={"authorization": f"Bearer sk-{name}"})
    with contextlib.closing(sent):
        sent.sock.settimeout(failover.PATIENCE)
        reply = sent.getresponse()
        whole = reply.read()
    assert reply.status == 200, whole
    return json.loads(whole.split(b"data: ")[-2] if stream else whole)["usage"]["total_tokens"]


@pytest.mark.parametrize("a, b", [(LONG_PROMPT, SMALL), (SMALL, LONG_PROMPT), (LONG_REPLY, SMALL)])
def test_shares_of_3_and_1_get_tokens_in_that_ratio(cluster, tutti, servers, a, b):  # noqa: F811
    keys = [{"key_file": str(tutti.write(n, f"sk-{n}")), "consumer": f"/{n}"} for n in "ab"]
    cluster.up(
        *("--threads", 3),
        instances={"llama": {"url": servers[0].url}},
        consumers={"/a": {"share": 3}, "/b": {"share": 1}},
        gateway={"keys": keys, "max_requests": SLOTS, "queue": {"timeout": "120s"}},
    )
    eventually(lambda: tutti.json("instances", "select(healthy)"), failover.PATIENCE)
    replies, done = [], threading.Event()

    def client(name, request):
        try:
            while not done.is_set():
                replies.append((name, ask(cluster, name, **request)))
        finally:
            done.set()

    def sizes(name):
        """Not of the first replies, which came before everyone was waiting."""
        return [tokens for who, tokens in replies[2 * CLIENTS :] if who == name]

    with ThreadPoolExecutor(2 * CLIENTS) as pool:
        clients = [pool.submit(client, *each) for each in [("a", a), ("b", b)] * CLIENTS]
        try:
            eventually(lambda: done.is_set() or min(len(sizes("a")), len(sizes("b"))) >= 60, 300)
            of_a, of_b = sizes("a"), sizes("b")
        finally:
            done.set()
    for each in clients:
        each.result()
    print(f"{len(of_a)} of {of_a[0]} tokens to {len(of_b)} of {of_b[0]}: {sum(of_a) / sum(of_b)}")
    assert sum(of_a) / sum(of_b) == pytest.approx(3, rel=0.1)
