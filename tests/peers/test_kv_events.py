"""Exact tracking of caches, with scripted engines that publish over real ZeroMQ."""

import json
import random
import string

import pytest
from fake_engine import Call
from harness import eventually
from kv_publisher import BLOCK, Publisher

BLOCKS = 256
PATIENCE = 15


def prose(seed):
    return "".join(random.Random(seed).choices(string.ascii_letters, k=BLOCKS * BLOCK))


ONE, TWO, THREE = map(prose, range(3))


class TokenizingCall(Call):
    def do_POST(self):
        if self.path != "/tokenize":
            return super().do_POST()
        prompt = json.loads(self.rfile.read(int(self.headers["content-length"])))["prompt"]
        return self.reply(200, {"count": len(prompt), "tokens": [ord(c) for c in prompt]})


class Site:
    """tutti in front of the engines a and b, each with a publisher."""

    def __init__(self, cluster, fleet):
        self.cluster, self.fleet, self.publishers = cluster, fleet, {}
        for engine in fleet:
            engine.server.RequestHandlerClass = TokenizingCall

    def publisher(self, **options):
        """Returns b's."""
        self.publishers = {"a": Publisher(), "b": Publisher(**options)}
        return self.publishers["b"]

    def instances(self, tracked=True):
        return {
            engine.name: {"url": engine.url}
            | ({"kv_events": self.publishers[engine.name].setting} if tracked else {})
            for engine in self.fleet
        }

    def up(self):
        self.cluster.up("--threads", 2, instances=self.instances())
        for publisher in self.publishers.values():
            publisher.wait_for()

    def apply(self, instances):
        tutti = self.cluster.tutti
        done = tutti("apply", tutti.write("tutti.yaml", {"instances": instances}))
        assert done.returncode == 0, done.stderr

    def post(self, prompt, headers=None, **more):
        body = {"model": "m", "prompt": prompt, **more}
        return self.cluster.post(body, "/v1/completions", headers)

    def share(self, prompt, **more):
        """How much of the prompt tutti knows b to hold; None if it only estimates."""
        why = json.loads(self.post(prompt, {"x-tutti-explain": "true"}, **more).body)
        [b] = (c for c in why["candidates"] if c["instance"] == "b")
        return b["cached_tokens"] / len(prompt) if "cached_tokens" in b else None

    def expect(self, *shares):
        """Waits until b holds these shares of ONE, TWO and THREE."""
        prompts = (ONE, TWO, THREE)[: len(shares)]
        eventually(lambda: tuple(map(self.share, prompts)) == shares, PATIENCE)

    def logs(self, text):
        eventually(lambda: text in (self.cluster.tutti.dir / "up.log").read_text(), PATIENCE)


@pytest.fixture
def site(cluster, engines):
    site = Site(cluster, engines("a", "b"))
    yield site
    for publisher in site.publishers.values():
        publisher.close()


both_encodings = pytest.mark.parametrize("early", [False, True], ids=["maps", "arrays"])
with_and_without_replay = pytest.mark.parametrize("replay", [True, False], ids=["replay", "none"])


@both_encodings
def test_a_request_follows_blocks_that_tutti_never_routed(site, early):
    b = site.publisher(early=early)
    site.up()
    site.publishers["a"].store(TWO)
    b.store(ONE[: len(ONE) // 2])
    b.store(ONE, first=BLOCKS // 2)
    site.expect(1, 0)
    assert site.post(ONE).instance == "b"
    assert site.post(TWO).instance == "a"
    assert site.post([ord(letter) for letter in ONE]).instance == "b"


@both_encodings
def test_eviction_and_clearing_are_heeded(site, early):
    b = site.publisher(early=early)
    site.up()
    b.store(ONE)
    b.store(TWO)
    site.expect(1, 1)
    assert site.post(ONE).instance == "b"
    b.remove(ONE, first=BLOCKS // 2)
    site.expect(0.5, 1)
    b.clear()
    site.publishers["a"].store(ONE)
    site.expect(0, 0)
    assert site.post(ONE).instance == "a"


def test_a_salt_keeps_blocks_apart(site):
    b = site.publisher()
    site.up()
    b.store(ONE, salt='é"')
    eventually(lambda: site.share(ONE, cache_salt='é"') == 1)
    assert site.share(ONE) == site.share(ONE, cache_salt="other") == 0


@both_encodings
def test_joining_replays_from_the_start_and_a_gap_is_filled(site, early):
    b = site.publisher(early=early)
    b.store(ONE)
    site.up()
    site.expect(1)
    b.remove(ONE, first=BLOCKS // 2, lost=True)
    b.store(TWO, lost=True)
    b.store(THREE)
    site.expect(0.5, 1, 1)
    b.remove(THREE)  # once is enough, though it came by both sockets
    site.expect(0.5, 1, 0)


@pytest.mark.parametrize("dropped", [{2}, {2**64 - 1}], ids=["middle", "end"])
def test_a_replay_that_loses_replies_is_resumed(site, dropped):
    b = site.publisher()
    for text in (ONE, TWO, THREE):
        b.store(text)
    b.remove(ONE)
    b.dropped_once = dropped
    site.up()
    site.expect(0, 1, 1)
    assert len(b.asked) == 2 and b.asked[0] == 0 < b.asked[1]


def test_a_full_history_is_replayed(site):
    b = site.publisher()
    b.store(ONE)
    for _ in range(9_998):
        b.remove(TWO[:BLOCK])
    b.store(THREE)
    site.up()
    site.expect(1, 0, 1)


@pytest.mark.parametrize("replay", ["none", "too short", "silent"])
def test_a_gap_that_cannot_be_filled_clears_the_instance(site, replay):
    b = site.publisher(replay=replay != "none", keeps=1)
    site.up()
    b.store(ONE)
    site.expect(1)
    if replay == "silent":
        b.closing.set()
        b.replayer.join()
    b.store(TWO, lost=True)
    b.store(THREE)
    site.expect(0, 0, 1)


@with_and_without_replay
def test_a_restart_clears_the_instance(site, replay):
    b = site.publisher(replay=replay)
    site.up()
    b.store(ONE)
    site.expect(1)
    b.close()
    b.forget()
    b.open()
    b.store(TWO, lost=True)  # so that the numbers alone do not show it
    b.wait_for()
    b.store(THREE)
    site.expect(0, replay, 1)


@with_and_without_replay
def test_numbers_that_start_again_mean_a_restart(site, replay):
    b = site.publisher(replay=replay)
    site.up()
    b.store(ONE)
    site.expect(1)
    b.forget()
    b.store(TWO)
    site.expect(0, 1)


def test_a_lost_connection_costs_nothing_that_the_replay_can_bridge(site):
    b = site.publisher(keeps=2)
    site.up()
    b.store(ONE)
    b.store(TWO)
    site.expect(1, 1)
    b.close()
    b.store(THREE, lost=True)
    b.open()
    site.expect(1, 1, 1)


def test_an_instance_that_builds_on_unknown_blocks_is_estimated(site):
    b = site.publisher(replay=False)
    site.up()
    b.store(ONE, first=1)
    site.logs("b: not in use, since it builds on blocks whose events were missed")
    site.expect(None)
    b.remove(ONE)
    b.store(TWO)
    site.expect(0, 1)


@pytest.mark.parametrize("size", [1, 17 << 20], ids=["malformed", "too large"])
def test_a_batch_that_cannot_be_read_clears_the_instance(site, size):
    b = site.publisher(replay=False)
    site.up()
    b.store(ONE)
    site.expect(1)
    b.send_payload(b"\xc1" * size)
    if size > 1:
        b.wait_for()
    b.store(TWO)
    site.expect(0, 1)


def test_apply_adds_keeps_and_removes_subscriptions(site):
    b = site.publisher(replay=False)
    site.cluster.up(instances=site.instances(tracked=False))
    site.apply(site.instances())
    b.wait_for()
    b.store(ONE)
    site.expect(1)

    instances = site.instances()
    instances["b"]["max_requests"] = 5
    site.apply(instances)
    b.store(TWO)
    site.expect(1, 1)

    instances["b"]["url"] = instances["a"]["url"]
    del instances["a"]
    site.apply(instances)
    b.wait_for()
    b.store(THREE)
    site.expect(0, 0, 1)

    site.apply(site.instances(tracked=False))
    b.wait_for(joined=False)
    site.expect(None)


def test_without_the_library_the_log_says_so_and_requests_are_served(site, tutti):
    tutti.env["LD_LIBRARY_PATH"] = str(tutti.write("lib/libzmq.so.5", "").parent)
    site.publisher()
    site.cluster.up(instances=site.instances())
    site.logs("install ZeroMQ 4.3 or later")
    assert site.post(ONE).status == 200
