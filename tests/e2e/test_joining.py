"""Agents and gateways that join a broker: tokens, certificates, configuration and upgrades."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import ssl
import subprocess
from pathlib import Path

import pytest
from harness import BINARY, alive, chat, eventually
from papers import LOCAL, Papers

LATER = {version: str(Path(BINARY).parent / f"tests/unit/tutti_rpc{version}") for version in (2, 3)}
WAIT = "echo $$ > pid.$TUTTI_RANK; until [ -e go ]; do sleep 0.05; done"


def serial(path):
    return subprocess.check_output(["openssl", "x509", "-noout", "-serial", "-in", path])


def post(gateway, body, headers=None):
    with contextlib.closing(http.client.HTTPConnection(gateway.address.netloc)) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(body), headers or {})
        return connection.getresponse().status


def test_a_host_joins_with_one_token_and_runs_a_job(tutti, fleet):
    fleet.broker()
    agent = fleet.agent("n1")
    done = tutti("run", "--", "sh", "-c", "echo ran")
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert tutti.json("job", "last")["members"][0]["host"] == "n1"
    row = fleet.member("n1")
    assert (row["role"], row["state"], row["authority"]) == ("agent", "connected", "tutti")
    assert (agent.state / "agent.key").stat().st_mode & 0o777 == 0o600
    assert agent.env["TUTTI_TOKEN"] not in agent.log + fleet.daemons[0].log

    agent.stop()
    fleet.add("agent-n1", "agent", "--name", "n1")
    eventually(lambda: fleet.is_up("n1"))


def test_a_token_binds_the_names_and_the_role(fleet):
    fleet.broker()
    token = fleet.token("agent", "--hosts", "gpu[01-02]")
    assert (
        "is for gpu[01-02], and not for gpu03"
        in fleet.join("agent", "gpu03", token=token).refusal()
    )
    assert "joins only agents" in fleet.join("gateway", "gpu01", token=token).refusal()
    assert "--role agent" in fleet.join("agent", "gpu02", token=fleet.token("admin")).refusal()
    assert "not a whole token" in fleet.join("agent", "gpu02", token=token[:-1]).refusal()
    assert "has not joined" in fleet.join("agent", "gpu02", token="").refusal()
    fleet.agent("gpu01", token=token)
    assert "has joined already" in fleet.join("agent", "gpu01", token=token, label="twin").refusal()


def test_a_token_is_never_shown_to_another_cluster(fleet):
    fleet.broker()
    token = fleet.token("agent", "--hosts", "n1")
    other = fleet.broker(label="other")
    assert (
        "not from the cluster that the token pins"
        in fleet.join("agent", "n1", token=token).refusal()
    )
    assert "refused a connection" not in other.log


def test_a_certificate_serves_only_its_own_host(tutti, fleet):
    fleet.broker()
    first = fleet.agent("n1")
    fleet.agent("n2").stop()
    for name in ("agent.crt", "agent.key"):
        shutil.copy(first.state / name, tutti.dir / "agent-n2")
    assert "not for n2" in fleet.join("agent", "n2", token="").refusal()
    assert "belongs to the agent of n2" in fleet.join("agent", "n3", label="agent-n2").refusal()


def test_a_host_cannot_report_for_anothers_instance(tutti, fleet, engines):
    (engine,) = engines("e")
    script = "#!/bin/sh\necho '3 mark@own 1 mark@others 1 mark@loose 1'\nexec sleep 60\n"
    tutti.write("elim/elim.mark", script, 0o700)
    instances = {
        "own": {"url": f"{engine.url}/a", "host": "n1"},
        "others": {"url": f"{engine.url}/b", "host": "n2"},
        "loose": {"url": f"{engine.url}/c"},
    }
    resources = {"mark": {"type": "numeric", "interval": "1s"}}
    fleet.broker(resources=resources, elim_dirs="elim", hosts={"n[1-2]": {}}, instances=instances)
    fleet.agent("n1")
    marked = eventually(lambda: tutti.json("instances", "mark == 1"))
    assert [row["name"] for row in marked] == ["own"]


def test_certificates_are_renewed_before_they_expire(tutti, fleet):
    broker = fleet.broker(broker={"certificate_lifetime": "4s"})
    agent = fleet.agent("n1")
    seen = set()
    eventually(lambda: seen.add(serial(agent.state / "agent.crt")) or len(seen) == 4, 20)
    broker.stop()
    broker.start().url("api")
    eventually(lambda: fleet.is_up("n1"))
    assert len(tutti.json("audit", "--action", "fleet.join")) == 1


def test_a_running_host_whose_certificate_has_expired_joins_again(tutti, fleet):
    broker = fleet.broker(broker={"certificate_lifetime": "4s"})
    agent = fleet.agent("n1")
    broker.stop()
    eventually(lambda: "has no valid certificate" in agent.log, 15)
    tutti.write("tutti.yaml", {})
    broker.start().url("api")
    eventually(lambda: fleet.is_up("n1"), 20)


def test_a_host_keeps_its_key_when_a_broker_does_not_know_it(tutti, fleet):
    broker = fleet.broker()
    agent = fleet.agent("n1")
    agent.stop()
    broker.stop()
    (broker.state / "tutti.db").rename(tutti.dir / "away.db")
    broker.start().url("api")
    assert "the token is wrong" in agent.start().refusal()
    broker.stop()
    (tutti.dir / "away.db").replace(broker.state / "tutti.db")
    broker.start().url("api")
    agent.start()
    eventually(lambda: fleet.is_up("n1"))


def test_an_address_that_is_no_brokers_is_passed_over(fleet):
    other = fleet.broker(label="other")
    broker = fleet.broker()
    gateway = fleet.gateway("g1").address.netloc
    fleet.address = gateway
    assert "not a tutti broker" in fleet.join("agent", "n1").refusal()
    fleet.address = f"{gateway},{other.address},{broker.address}"
    fleet.agent("n1")


def test_mistakes_with_a_token_file_are_named(tutti, fleet):
    fleet.broker()
    token = fleet.token("agent", "--hosts", "n1")
    agent = fleet.join("agent", "n1", "--token-file", token)
    assert "takes a file's name" in agent.refusal() and token not in agent.log
    empty = tutti.write("empty", "\n")
    assert "empty is empty" in fleet.join("agent", "n1", "--token-file", empty).refusal()


def test_a_revoked_host_loses_its_work_and_needs_a_new_token(tutti, fleet):
    fleet.broker()
    agent = fleet.agent("n1")
    job = tutti.submit(WAIT)
    pid = int(tutti.read("pid.0"))
    assert tutti.json("revoke", "n1")[0]["state"] == "revoked"
    assert tutti.json("job", job)["state"] == "waiting"
    eventually(lambda: "has been revoked" in agent.log)
    agent.stop()
    assert "a token made since" in agent.start().refusal()

    fleet.agent("n1")
    eventually(lambda: not alive(pid))
    tutti.write("go", "")
    assert tutti.json("wait", job)["attempt"] == 2
    assert "has not joined" in tutti("revoke", "n9").stderr


@pytest.fixture
def site(tutti):
    papers = Papers(tutti.dir)
    for name in ("n1", "n2"):
        papers.issue(name, "issuer", f"subjectAltName=DNS:{name}")
    return papers


def test_the_sites_own_certificates_serve_and_may_be_renewed(tutti, fleet, site):
    broker = fleet.broker(broker={"tls": {"ca_file": "root.crt", **site.identity("good")}})
    own = ("--cert-file", site["n1.chain"], "--key-file", site["n1.key"])
    assert "not for n2" in fleet.join("agent", "n2", *own, label="wrong").refusal()
    fleet.agent("n1", *own)
    fleet.agent("n2")
    assert [fleet.member(name)["authority"] for name in ("n1", "n2")] == ["site", "tutti"]

    def shown():
        host, port = broker.address.split(":")
        connection = http.client.HTTPSConnection(host, port, context=site.client())
        with contextlib.closing(connection):
            connection.connect()
            return connection.sock.getpeercert()["serialNumber"]

    before = shown()
    site.issue("good", "issuer", f"subjectAltName={LOCAL}")
    site.issue("n1", "issuer", "subjectAltName=DNS:n1")
    eventually(lambda: shown() != before)
    broker.stop()
    broker.start().url("api")
    eventually(lambda: fleet.is_up("n1") and fleet.is_up("n2"))


def test_a_sites_certificate_must_be_vouched_for_and_name_the_broker(tutti, fleet, site):
    file = tutti.write(
        "t.yaml", {"broker": {"tls": {"ca_file": "root.crt", **site.identity("stranger")}}}
    )
    assert "ca_file does not vouch" in tutti("broker", "-c", file, "--listen", "127.0.0.1:0").stderr
    fleet.broker(broker={"tls": {"ca_file": "root.crt", **site.identity("misnamed")}})
    assert "address mismatch" in fleet.join("agent", "n1").refusal()


def test_https_clients_can_check_the_broker(tutti, fleet):
    broker = fleet.broker()
    trust = ssl.create_default_context(cafile=broker.state / "ca.pem")
    trust.verify_flags |= ssl.VERIFY_X509_STRICT
    broker.stop()
    broker.start().url("api")
    headers = {"authorization": f"Bearer {fleet.token('viewer')}"}
    with contextlib.closing(http.client.HTTPSConnection(broker.address, context=trust)) as https:
        for _ in range(2):
            https.request("GET", "/api/v1/schema", headers=headers)
            assert len(json.load(https.getresponse())) > 100


def test_large_input_and_output_cross_tls_whole(tutti, fleet):
    fleet.broker("--root-token")
    fleet.agent("n1")
    env = {"TUTTI_ADDR": fleet.address, "TUTTI_TOKEN": fleet.token("admin"), "BIG": "x" * 100_000}
    done = tutti("run", "--", "sh", "-c", 'for i in $(seq 60); do echo "$BIG"; done', env=env)
    assert done.stdout == ("x" * 100_000 + "\n") * 60, done.stderr


def test_an_agent_takes_a_new_configuration_and_its_jobs_run_on(tutti, fleet):
    broker = fleet.broker()
    fleet.agent("n1")
    job = tutti.submit(WAIT)
    tutti.read("pid.0")
    broker.stop()
    tutti.write("elim/elim.mark", '#!/bin/sh\necho "1 mark 7$TUTTI_TOKEN"\nexec sleep 60\n', 0o700)
    tutti.write("tutti.yaml", {"resources": {"mark": {"type": "numeric"}}, "elim_dirs": "elim"})
    broker.start().url("api")
    eventually(lambda: tutti.json("hosts", "mark == 7"), 10)
    tutti.write("go", "")
    assert tutti.json("wait", job)["attempt"] == 1


def test_a_gateway_gets_the_keys_and_starts_without_the_broker(tutti, fleet, engines):
    (engine,) = engines("e")
    tutti.write("key", "sk-very-secret")
    keys = [{"key_file": "key", "consumer": "/default"}]
    broker = fleet.broker(instances={"e": {"url": engine.url}}, gateway={"keys": keys})
    (tutti.dir / "key").rename(tutti.dir / "away")
    gateway, agent = fleet.gateway("g1"), fleet.agent("n1")
    assert b"very-secret" not in (agent.state / "agent.config").read_bytes()
    broker.crash()
    gateway.stop()
    gateway.address = gateway.start().url("gateway")
    assert post(gateway, chat()) == 401
    eventually(lambda: post(gateway, chat(), {"authorization": "Bearer sk-very-secret"}) == 200)


def test_an_observer_senses_and_is_given_no_work(tutti, fleet):
    fleet.broker()
    agent = fleet.agent("n1", "--observe")
    assert tutti.json("hosts")[0]["values"]["host_state"] == "observing"
    done = tutti("run", "--wait-limit", "0s", "--", "true")
    assert done.returncode == 125 and "observ" in done.stderr
    agent.stop()
    fleet.agent("n1", token="")
    assert tutti("run", "--", "true").returncode == 0


def test_a_silent_hosts_work_is_requeued_and_killed_when_it_returns(tutti, fleet):
    fleet.broker(lost_after="5s")
    agent = fleet.agent("n1")
    job = tutti.submit(WAIT)
    pid = int(tutti.read("pid.0"))
    fleet.agent("n2")
    os.kill(agent.process.pid, signal.SIGSTOP)
    try:
        eventually(lambda: tutti.json("job", job)["attempt"] == 2, 25)
        assert alive(pid)
    finally:
        os.kill(agent.process.pid, signal.SIGCONT)
    eventually(lambda: not alive(pid), 10)
    tutti.write("go", "")
    assert tutti.json("wait", job)["members"][0]["host"] == "n2"


def test_a_host_that_is_away_hides_only_its_own_output_and_is_not_waited_for(tutti, fleet):
    fleet.broker(hosts={f"n{i}": {"values": {"rack": f"r{i}"}} for i in (1, 2)})
    agents = {name: fleet.agent(name) for name in ("n1", "n2")}
    job = tutti.submit("echo rank $TUTTI_RANK", "--members", "2", "--set", "spread_across=racks")
    agents[tutti.json("wait", job)["members"][0]["host"]].stop()
    done = tutti("logs", job)
    assert (done.returncode, done.stdout) == (1, "rank 1\n") and "rank 0 is not" in done.stderr
    done = tutti("logs", "-f", job)
    assert done.returncode == 1 and "out of reach" in done.stderr


def test_a_fleet_upgrades_host_by_host_under_a_running_gang(tutti, fleet):
    broker = fleet.broker(hosts={f"n{i}": {"values": {"rack": f"r{i}"}} for i in (1, 2)})
    agents = [fleet.agent(name) for name in ("n1", "n2")]
    job = tutti.submit(WAIT, "--members", "2", "--set", "spread_across=racks")
    pids = [tutti.read(f"pid.{rank}") for rank in (0, 1)]
    for daemon in (agents[0], broker, agents[1]):
        daemon.stop()
        daemon.binary = LATER[2]
        daemon.start()
        eventually(lambda: fleet.is_up("n1") and fleet.is_up("n2"), 10)
        assert tutti("run", "--cpus", "0.1", "--", "true").returncode == 0
    tutti.write("go", "")
    assert tutti.json("wait", job)["attempt"] == 1
    assert pids == [tutti.read(f"pid.{rank}") for rank in (0, 1)]


def test_releases_two_apart_are_told_so(fleet):
    fleet.broker()
    assert "one release at a time" in fleet.join("agent", "n1", binary=LATER[3]).refusal()
