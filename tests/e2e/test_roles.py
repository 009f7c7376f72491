"""Every route against every role, over RPC and over HTTP."""

import contextlib
import http.client
import os
import pwd
import re
from pathlib import Path

import rpc
from harness import eventually

ME = pwd.getpwuid(os.geteuid()).pw_name
SOURCE = "".join(
    path.read_text() for path in (Path(__file__).parents[2] / "src/broker").glob("*.c")
)

# `user` has submitted the job that the calls name, and `stranger` is a user who has not.
ADMINS = {"socket", "admin", "file"}
JOBS_OWN = ADMINS | {"user"}
USERS = JOBS_OWN | {"stranger"}
READERS = USERS | {"viewer"}
SERVERS = {"agent", "gateway"}

ALLOWED = {
    "ping": READERS | SERVERS,
    "hosts.list": READERS,
    "devices.list": READERS,
    "instances.list": READERS,
    "clusters.list": READERS,
    "pods.list": READERS,
    "quotas.list": READERS,
    "autoscalers.list": READERS,
    "schema.list": READERS,
    "consumers.list": READERS,
    "revisions.list": READERS,
    "revisions.get": READERS,
    "usage.report": READERS,
    "usage.attempts": READERS,
    "fleet.list": READERS,
    "drains.list": READERS,
    "cloud.machines": READERS,
    "cloud.templates": READERS,
    "cloud.budgets": READERS,
    "jobs.list": READERS,
    "jobs.get": READERS,
    "jobs.wait": READERS,
    "jobs.submit": USERS,
    "jobs.plan": USERS,
    "jobs.cancel": JOBS_OWN,
    "jobs.wake": JOBS_OWN,
    "jobs.output": JOBS_OWN,
    "jobs.exec": JOBS_OWN,
    "jobs.input": JOBS_OWN,
    "services.list": READERS,
    "services.get": READERS,
    "services.instances": READERS,
    "sessions.list": READERS,
    "services.deploy": USERS,
    "services.check": USERS,
    # There is no service 1. test_services.py tries these on another user's.
    "services.connect": USERS,
    "services.undeploy": USERS,
    "services.unblock": USERS,
    "services.scale": USERS,
    "services.rollback": USERS,
    "sessions.suspend": USERS,
    "sessions.resume": USERS,
    "sessions.cancel": USERS,
    "hosts.drain": ADMINS,
    "hosts.undrain": ADMINS,
    "hosts.give_up": ADMINS,
    "hosts.forget": ADMINS,
    "cloud.settle": ADMINS,
    "tokens.list": ADMINS,
    "tokens.create": ADMINS,
    "tokens.revoke": ADMINS,
    "fleet.revoke": ADMINS,
    "audit.list": ADMINS,
    "store.backup": ADMINS,
    "config.apply": ADMINS,
    "config.preview": ADMINS,
    "fleet.join": {"joining agent", "joining gateway"},
    "fleet.renew": SERVERS,
    "config.fetch": SERVERS,
    "values.report": SERVERS,
    "agent.register": {"agent"},
    "member.report": {"agent"},
    "gateway.register": {"gateway"},
    "usage.tokens": {"gateway"},
    "cast.report": {"gateway"},
    # Only a peer cluster; test_overflow.py has those.
    "peer.summary": set(),
    "peer.consider": set(),
    "peer.tend": set(),
    "peer.reconcile": set(),
    "peer.output": set(),
    "peer.connect": set(),
    "peer.sessions": set(),
}


def routes():
    """Each method in the broker's tables, with its HTTP method and path if it has them."""
    source = SOURCE.replace("{FEED_METHOD", '{"values.report"')
    source = source.replace("{CAST_REPORT_METHOD", '{"cast.report"')
    row = r'\{"([\w.]+)",\s*PERMISSION_[\w |]+,\s*\w+(?:,\s*"(GET|POST)",\s*"([^"]+)")?'
    return {method: (verb, path) for method, verb, path in re.findall(row, source)}


def test_the_table_has_every_route():
    assert set(routes()) == set(ALLOWED)
    assert len(ALLOWED) == len(re.findall(r'\{[\w".]+,\s*PERMISSION_', SOURCE))


def bearers(tutti, fleet):
    revoked = tutti.json("token", "create", "--role", "admin")
    tutti.json("token", "revoke", revoked["id"])
    tokens = {
        "nobody": "",
        "forged": fleet.token("admin").replace("tutti_", "tutti_0"),
        "guessed": re.sub("_[0-9a-f]{64}_", f"_{'0' * 64}_", fleet.token("admin")),
        "expired": fleet.token("admin", "--expires", "1ms"),
        "revoked": revoked["token"],
        "viewer": fleet.token("viewer", "--user", ME),
        "user": fleet.token("user", "--user", ME),
        "admin": fleet.token("admin"),
        "file": (tutti.dir / "state/token").read_text().strip(),
        "joining agent": fleet.token("agent", "--hosts", "new"),
        "joining gateway": fleet.token("gateway", "--hosts", "new"),
    }
    if os.geteuid() == 0:  # a broker that is not root has no second user
        tokens["stranger"] = fleet.token("user", "--user", "nobody")
    return tokens


def test_each_route_admits_its_roles_and_no_others(tutti, fleet):
    broker = fleet.broker("--root-token")
    servers = {"agent": fleet.agent("host"), "gateway": fleet.gateway("host")}
    assert tutti("run", "--", "true").returncode == 0
    for server in servers.values():
        server.stop()
    tokens = bearers(tutti, fleet)

    def over_rpc(role, method):
        if role == "socket":
            way, hello = (broker.state / "broker.sock",), {"role": "client"}
        elif role in servers:
            state = servers[role].state
            way = (broker.address, (state / f"{role}.crt", state / f"{role}.key"))
            hello = {"role": role, "name": "host"}
        else:
            way, hello = (broker.address,), {"role": "client", "token": tokens[role]}
            if role.startswith("joining"):
                hello |= {"role": role.split()[1], "name": "new"}

        def attempt():
            failure = rpc.call(rpc.connect(*way), hello, method, {"id": "1", "public_key": "x"})
            return not (failure and b"connected already" in failure[1]) and [failure]

        (failure,) = eventually(attempt)
        return not failure or failure[0] != rpc.DENIED

    def over_http(role, verb, path):
        with contextlib.closing(http.client.HTTPConnection(broker.address, timeout=10)) as plain:
            plain.request(verb, path, headers={"authorization": f"Bearer {tokens[role]}"})
            return plain.getresponse().status not in (401, 403)

    roles = {*tokens, *servers, "socket"}
    for method, (verb, path) in routes().items():
        assert {r for r in roles if over_rpc(r, method)} == ALLOWED[method] & roles, method
        if verb:
            url = "/api/v1/" + path.replace("{id}", "1")
            assert {r for r in tokens if over_http(r, verb, url)} == ALLOWED[method] & {*tokens}, (
                url
            )
    assert {r for r in tokens if over_http(r, "GET", "/metrics")} == READERS & {*tokens}
    assert all(over_http(role, "GET", "/healthz") for role in tokens)


def test_without_leave_no_token_has_roots_rights(tutti, fleet):
    fleet.broker()
    fleet.agent("n1")
    job = tutti.submit("sleep 60")
    admin = fleet.token("admin")
    assert "--root-token" in fleet.remote(admin, "apply", "tutti.yaml").stderr
    for words in (("submit", "true"), ("exec", job, "--", "true")):
        assert ("--root-token" in fleet.remote(admin, *words).stderr) == (os.geteuid() == 0)
