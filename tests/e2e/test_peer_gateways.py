"""Inference requests that overflow from one cluster's gateway to another's."""

import contextlib
import json

import pytest
from fake_engine import hold
from harness import Cluster, Tutti, chat, eventually


@pytest.fixture
def west(tutti):
    (tutti.dir / "west").mkdir()
    running = Cluster(Tutti(tutti.dir / "west"))
    yield running
    running.down()


def listed(cluster, root=""):
    with contextlib.closing(cluster.connect()) as connection:
        connection.request("GET", f"{root}/v1/models")
        return {row["id"] for row in json.load(connection.getresponse())["data"]}


def local(engine, region):
    return {"url": engine.url, "max_requests": 1, "values": {"region": region}}


def peer(cluster, **more):
    return {"url": cluster.gateway.geturl(), "peer": True, **more}


def test_requests_overflow_once_and_only_where_they_may(cluster, west, engines):
    east = cluster
    near, far = engines("near", "far", behave=hold)
    (rare,) = engines("rare", model="rare")
    theirs = {"far": local(far, "eu"), "rare": local(rare, "ch")}
    west.up(instances=theirs)
    east.up(instances={"near": local(near, "us"), "west": peer(west, values={"region": "eu"})})
    back = west.tutti.write("tutti.yaml", {"instances": {**theirs, "east": peer(east)}})
    assert west.tutti("apply", back).returncode == 0
    eventually(lambda: listed(east) == {"m", "rare"})
    assert listed(east, "/peer") == {"m"}

    reply = east.post(chat(model="rare"))
    assert (reply.status, reply.instance, rare.calls[0][0]) == (200, "west", "/v1/chat/completions")
    in_eu = {"x-tutti-resreq": "region == 'eu'"}
    assert east.post(chat(model="rare"), headers=in_eu).status == 503  # the peer holds to it too
    assert len(rare.calls) == 1

    def waiting(count):
        eventually(lambda: east.gateway_metrics()["tutti_gateway_waiting_requests"] == count)

    with contextlib.ExitStack() as stack:

        def send(**headers):
            return stack.enter_context(contextlib.closing(east.send(chat(), headers=headers)))

        first = send()
        eventually(lambda: near.calls)
        second = send()
        eventually(lambda: far.calls)
        third = send()  # the peer is full too, and neither keeps it nor sends it back
        waiting(1)
        far.release.set()
        assert second.getresponse().getheader("x-tutti-instance") == "west"
        bound = send(**{"x-tutti-resreq": "region == 'us'"})
        waiting(2)
        near.release.set()
        replies = [connection.getresponse() for connection in (first, third, bound)]
        assert [(r.status, r.getheader("x-tutti-instance")) for r in replies] == [(200, "near")] * 3
    assert (len(near.calls), len(far.calls)) == (3, 1)
    assert "peer_needless" in why(east)


def why(cluster):
    return cluster.post(chat(), headers={"x-tutti-explain": "true"}).body.decode()


def test_a_peer_has_no_role(tutti):
    instances = {"west": {"url": "http://127.0.0.1:1", "peer": True, "role": "decode"}}
    done = tutti("validate", tutti.write("t.yaml", {"instances": instances}))
    assert done.returncode == 2 and "a peer's gateway has no role" in done.stderr
