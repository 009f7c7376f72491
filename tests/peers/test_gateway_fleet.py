"""Two gateways in front of a real llama-server, and under two brokers on a real etcd."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import failover
import openai
from etcd import Etcd
from fake_engine import DONE, held_stream
from harness import chat, eventually, explain
from network import Network
from papers import Papers
from test_failover import pair  # noqa: F401
from test_gateways import apply, await_company, door, keys, listed, start, streams  # noqa: F401
from test_llama_server import SLOTS, servers  # noqa: F401

TOKENS = 300


def test_real_streams_and_their_tokens_outlive_the_leader(tutti, pair, servers):  # noqa: F811
    fleet, leader, _ = pair
    fleet.address = leader.address
    config = fleet.config | {"instances": listed(servers[0]), "gateway": {"max_requests": SLOTS}}
    done = tutti("apply", "--state", leader.state, tutti.write("next.yaml", config))
    assert done.returncode == 0, done.stderr
    doors = [door(fleet.gateway(name)) for name in ("g1", "g2")]
    for each in doors:
        await_company(each, 1)
    outcomes, queued, is_over = [], [], threading.Event()

    def client(cluster):
        url = f"{cluster.gateway.geturl()}/v1"
        with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as api:
            while not is_over.is_set():
                outcomes.append((cluster, failover.ask(api, stream=True, tokens=TOKENS)))

    def serve_some():
        """Until each gateway has served more. Notes what the server has had to queue."""
        before = len(outcomes)

        def is_done():
            page = servers[0].get("/metrics")
            queued.append(float(page.split("\nllamacpp:requests_deferred ")[1].split()[0]))
            return all([who for who, _ in outcomes[before:]].count(each) >= 6 for each in doors)

        eventually(is_done, failover.PATIENCE)

    with ThreadPoolExecutor(6) as pool:
        clients = [pool.submit(client, each) for each in doors * 3]
        try:
            serve_some()
            leader.crash()
            serve_some()
            config["consumers"] = {"/new": {}}
            eventually(lambda: tutti("apply", tutti.write("next.yaml", config)).returncode == 0, 30)
            serve_some()
        finally:
            is_over.set()
    for each in clients:
        each.result()
    print(f"{len(outcomes)} streams; {sum(map(bool, queued))} of {len(queued)} looks saw a queue")
    assert {(outcome.error, outcome.tokens) for _, outcome in outcomes} == {(None, TOKENS)}
    assert max(queued) <= 1
    eventually(lambda: sum(row["requests"] for row in tutti.json("usage")) >= len(outcomes), 15)
    rows = tutti.json("usage")
    assert sum(row["output_tokens"] for row in rows) == TOKENS * len(outcomes), rows


def test_a_frozen_gateway_is_left_behind_and_catches_up_under_its_stream(
    tutti,
    fleet,
    engines,
    streams,  # noqa: F811
):
    [old], [new] = engines("old", behave=held_stream), engines("new")
    _, first, second = start(fleet, instances=listed(old))
    reply = streams(second.door)
    os.kill(second.process.pid, signal.SIGSTOP)
    try:
        done = tutti("apply", tutti.write("next.yaml", {"instances": listed(new)}))
    finally:
        os.kill(second.process.pid, signal.SIGCONT)
    assert (done.returncode, "the gateway of g2 dropped out" in done.stderr) == (0, True)
    assert first.door.post(chat()).instance == "new"
    eventually(lambda: explain(second.door, chat())["chosen"] == "new")
    old.release.set()
    assert reply.read() == DONE
    assert "starts again" not in second.log


def test_no_gateway_takes_a_change_that_the_store_has_not(tutti, fleet, engines):
    old, new = engines("old", "new")
    with Etcd(tutti.dir / "etcd") as etcd:
        store = {"endpoints": etcd.endpoints}
        broker = fleet.broker(store=store, instances=listed(old))
        eventually(lambda: "now leads" in broker.log, 15)
        gateway = door(fleet.gateway("g1"))
        etcd.members[0].freeze()
        done = tutti("apply", tutti.write("next.yaml", {"store": store, "instances": listed(new)}))
        assert done.returncode != 0
        assert (bool(new.sockets), gateway.post(chat()).instance) == (True, "old")
        etcd.members[0].thaw()
        eventually(lambda: tutti("revisions").returncode == 0, 30)
        in_force = ["old", "new"][len(tutti.json("revisions")) - 1]  # the write may have arrived
        eventually(lambda: gateway.post(chat()).instance == in_force, 10)
        print(done.stderr, in_force)
        fleet.close()


def test_a_gateway_that_others_can_reach_refuses_to_lose_its_keys(tutti, fleet):
    tls = Papers(tutti.dir).identity("good")
    with Network():
        fleet.broker(consumers={"/a": {}}, gateway={"tls": tls, "keys": keys(tutti, "a")})
        fleet.gateway("inside")
        outside = fleet.join("gateway", "outside", "--gateway", "0.0.0.0:0")
        eventually(lambda: "follows the broker" in outside.log, 15)
        done = tutti("apply", tutti.write("next.yaml", {"gateway": {"tls": tls}}))
        assert done.returncode == 2
        assert "the gateway of outside refuses: --gateway can be reached" in done.stderr
        assert len(tutti.json("revisions")) == 1
