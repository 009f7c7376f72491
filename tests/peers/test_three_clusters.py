"""Three clusters in network namespaces: each kind of work overflows, and a partition heals."""

import contextlib
import http.client
import json
import os

import pytest
from harness import CPUS, chat, eventually
from network import CLONE_NEWNET, LIBC, Network
from papers import Papers
from sites import bound_to, region
from troupe import ask

KEY = "k" * 32


@pytest.fixture
def network():
    with Network() as made:
        yield made


@contextlib.contextmanager
def inside(host):
    with open("/proc/thread-self/ns/net") as home, open(f"/proc/{host.holder.pid}/ns/net") as there:
        assert LIBC.setns(there.fileno(), CLONE_NEWNET) == 0
        try:
            yield
        finally:
            assert LIBC.setns(home.fileno(), CLONE_NEWNET) == 0


def infer(papers, host, **headers):
    """The status of a request to that host's gateway, and who answered it."""
    door = http.client.HTTPSConnection(host.address, 7401, timeout=20, context=papers.client())
    with contextlib.closing(door):
        headers["authorization"] = f"Bearer {KEY}"
        door.request("POST", "/v1/chat/completions", json.dumps(chat()), headers)
        reply = door.getresponse()
        return reply.status, reply.getheader("x-tutti-instance")


def configure(tutti, papers, hosts, engine):
    papers.issue(
        "door", "issuer", "subjectAltName=" + ",".join(f"IP:{h.address}" for h in hosts.values())
    )
    key = str(tutti.write("gateway.key", KEY))
    gateway = {"tls": papers.identity("door"), "keys": [{"key_file": key, "consumer": "/default"}]}
    west = {
        "url": f"https://{hosts['west'].address}:7401",
        "peer": True,
        "ca_file": papers["root.crt"],
        "api_key_file": key,
        "values": {"region": "eu"},
    }
    policy = {"services": {"puppet": {"backlog": 1}}, "lost_after": "5s"}
    return {
        "east": region("us", gateway=gateway, instances={"west": west}, overflow=policy),
        "west": region("eu", gateway=gateway, instances={"far": {"url": engine.url}}),
        "south": region("ap", gateway=gateway),
    }


def submit(site, file, *flags):
    done = site("submit", "-f", file, *(flags or ("--cpus", "0.1")))
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_three_clusters_overflow_keep_residency_and_heal(tutti, network, sites, engines):
    hosts = {name: network.host() for name in ("east", "west", "south")}
    papers = Papers(tutti.dir)
    with inside(hosts["west"]):
        (engine,) = engines("far")
    east, west, south = sites(hosts, **configure(tutti, papers, hosts, engine))
    east.config["consumers"] = {"/lab": {"limit": {"cpu": 0.15}}}
    for site in (west, south):
        site.config["overflow"]["tree_from"] = "east"
    for site in (east, west, south):
        site.apply()
    eventually(lambda: "/lab" in west.consumers() and "/lab" in south.consumers())

    # Inference requests
    eventually(lambda: infer(papers, hosts["east"]) == (200, "west"))
    assert infer(papers, hosts["east"], **{"x-tutti-resreq": "region == 'us'"})[0] == 503

    # Jobs. The twins leave only south with all its CPUs.
    for site in (east, west):
        site.deploy(replicas=1)
    for site in (east, west):
        site.await_instance()
    at_home = submit(east, bound_to(tutti, "us", "true"), "--cpus", CPUS)
    assert east.until(east.submit("true", "--cpus", CPUS), "done")["peer"] == "south"
    script = "echo $$ >> {}; until [ -e {} ]; do sleep 0.05; done; echo over"
    patient = submit(south, bound_to(tutti, "eu", script.format("patient", "finish")))
    south.until(patient, "running")
    hasty = submit(
        east,
        bound_to(tutti, "eu", script.format("hasty", "never")),
        "--cpus",
        0.1,
        "--consumer",
        "/lab",
    )
    stale = east.until(hasty, "running")["peer_job"]
    eventually(lambda: south.consumers()["/lab"].get("elsewhere", {}).get("cpu") == 0.1)

    # Tasks, and a whole session
    with east.open(name="s") as session:
        session.submit(("wait", "go"))
        eventually(lambda: "wait" in tutti.read("diary"))
        assert ask(session, "where")[:2] == ("west", 1)
        with east.open(name="held", recoverable=True) as held:
            held.submit(0, resreq="ncpus < 0")
            eventually(lambda: east.json("service", "puppet")["pending"])
            west.await_instance()
            with east.open(name="whole") as whole:
                assert ask(whole, "where")[0] == east.session("whole")["peer"] == "west"
        session.submit(("wait", "go"))
        eventually(lambda: tutti.read("diary").count("wait") == 2)

        # The partition. Each goes on alone, and says what it does not know.
        hosts["west"].cut_off()
        south.until(patient, "running", "west is out of reach")
        tutti.write("finish", "")
        west.until(west.submit("true"), "done")
        east.until(east.submit("true"), "done")
        east.until(hasty, "waiting", "attempt 1 was given up at west, which fell silent")
        eventually(lambda: east.session("s")["recalled"] == 1, 30)
        tutti.write("go", "")
        assert {session.receive(30).task for _ in range(2)} == {0, 2}
    assert south.job(patient)["state"] == "running"

    hosts["west"].reconnect()
    south.until(patient, "done")
    assert south("logs", patient).stdout == "over\n"
    assert len(tutti.read("patient").split()) == 1
    west.until(stale, "cancelled", "east, which sent it, has given it up")
    assert east.until(hasty, "running", "it may have run there")["attempt"] == 2
    eventually(lambda: len(tutti.read("hasty").split()) == 2)
    assert not os.path.exists(f"/proc/{tutti.read('hasty').split()[0]}")
    eventually(lambda: infer(papers, hosts["east"]) == (200, "west"), 20)

    assert east.job(at_home)["state"] == "waiting"
    sent = [
        row["origin_job"] for s in (west, south) for row in s.visitors() if row["origin"] == "east"
    ]
    assert at_home not in sent
