"""The broker's TCP port: the HTTP API, and commands from afar."""

import json
import re
import socket
import urllib.parse
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent.parent


@pytest.fixture
def api(cluster):
    cluster.up("--root-token")
    return cluster.call_api


def documented_routes():
    text = (ROOT / "docs" / "openapi.yaml").read_text()
    for path, block in re.findall(r"^  (/\S+):\n((?:    .*\n)+)", text, re.MULTILINE):
        for method in re.findall(r"^    (get|post):", block, re.MULTILINE):
            yield method.upper(), path


def test_the_openapi_file_lists_exactly_the_routes():
    source = "".join(path.read_text() for path in (ROOT / "src/broker").glob("*.c"))
    table = re.findall(r'"(GET|POST)",\s*"([^"]+)"', source)
    served = {(method, f"/api/v1/{path}") for method, path in table}
    assert set(documented_routes()) == served | {("GET", "/healthz"), ("GET", "/metrics")}


def test_every_route_but_healthz_needs_the_token(api, cluster, tutti):
    tutti("run", "true")
    request, host = {"request": {"command": ["true"]}}, {"names": tutti.json("hosts")[0]["name"]}
    bodies = {"jobs": request, "plan": request, "tokens": {"role": "viewer"}}
    bodies |= dict.fromkeys(("drain", "undrain", "give-up", "forget"), host)
    refusals = {"revoke": 404} | dict.fromkeys(("settle", "wake", "give-up", "forget"), 400)
    for method, path in documented_routes():
        path, last = path.replace("{id}", "1"), path.rpartition("/")[2]
        body = bodies.get(last) if method == "POST" else None
        expected = (
            404 if "services/" in path else 400 if (method, last) == ("POST", "services") else 200
        )
        assert api(method, path, body)[0] == refusals.get(last, expected), path
        for token in ("", cluster.token[:-1], cluster.token[::-1]):
            assert api(method, path, body, token=token)[0] == (200 if path == "/healthz" else 401)


def test_a_job_from_submission_to_output(api, tutti):
    request = {"command": ["sh", "-c", "echo $WHO; seq 500000"], "cpus": 0.5, "mem": "1 MiB"}
    submission = {"request": request, "env": {"WHO": "é", "PATH": "/usr/bin:/bin"}, "key": "k"}
    ids = {json.loads(api("POST", "/api/v1/jobs", submission)[1])["id"] for _ in range(2)}
    assert ids == {"1"}
    expected = "é\n" + "".join(f"{i}\n" for i in range(1, 500001))
    assert api("GET", "/api/v1/jobs/1/logs?follow=true") == (200, expected.encode())
    assert json.loads(api("GET", "/api/v1/jobs/last/wait")[1]) == tutti.json("job", "1")
    assert json.loads(api("GET", "/api/v1/jobs")[1]) == tutti.json("jobs")


def test_a_query_takes_a_resreq(api):
    for resreq, count in [("ncpus > 0 && maxmem + 1 > 1", 1), ("ncpus < 0", 0)]:
        _, body = api("GET", "/api/v1/hosts?" + urllib.parse.urlencode({"resreq": resreq}))
        assert len(json.loads(body)) == count


@pytest.mark.parametrize(
    "method, path, body, status, mention",
    [
        ("GET", "/api/v1/hosts?resreq=ncpu>1", None, 400, "ncpus"),
        ("GET", "/api/v1/hosts?select=x", None, 400, "resreq"),
        ("GET", "/api/v1/hosts?resreq=%zz", None, 400, "escape"),
        ("GET", "/api/v1/jobs/7", None, 404, "no job"),
        ("GET", "/api/v1/nodes", None, 404, "no route"),
        ("POST", "/api/v1/jobs", b"{", 400, "JSON"),
        ("POST", "/api/v1/jobs", b"[" * 300 + b"]" * 300, 400, "256"),
        ("POST", "/api/v1/jobs", {"command": ["true"]}, 400, "request"),
        ("POST", "/api/v1/jobs", {"request": {"command": "true"}}, 400, "list of strings"),
        ("POST", "/api/v1/jobs", {"request": {"command": ["x"], "gpu": 1}}, 400, "gpus"),
        ("POST", "/api/v1/jobs", {"request": {"command": ["x"], "mem": 64}}, 400, "unit"),
        ("POST", "/api/v1/jobs", {"request": {"command": ["x"]}, "env": {"A": 1}}, 400, "env"),
    ],
    ids=range(12),
)
def test_a_bad_call_is_refused_with_its_cause(api, tutti, method, path, body, status, mention):
    got, reply = api(method, path, body)
    assert got == status
    assert mention in json.loads(reply)["error"]["message"]
    assert tutti.json("jobs") == []


def raw(cluster, data):
    with socket.create_connection((cluster.api.hostname, cluster.api.port), 10) as connection:
        connection.sendall(data)
        return connection.makefile("rb").read()


def test_the_wire(api, cluster):
    auth = f"Host: x\r\nAuthorization: Bearer {cluster.token}\r\n".encode()
    health = b"GET /healthz HTTP/1.1\r\nHost: x\r\n"
    pipelined = raw(cluster, (health + b"\r\n") * 2 + health + b"Connection: close\r\n\r\n")
    assert pipelined.count(b"HTTP/1.1 200") == 3
    huge = b"POST /api/v1/jobs HTTP/1.1\r\n" + auth + b"Content-Length: 999999999\r\n\r\n"
    assert raw(cluster, huge).startswith(b"HTTP/1.1 413")
    assert raw(cluster, b"nonsense\r\n\r\n").startswith(b"HTTP/1.1 400")
    assert raw(cluster, b"\0\x10\0\0\1\0\0\0\0") == b""  # a greeting of 1 MiB
    assert api("GET", "/healthz")[0] == 200


def test_clients_that_leave_mid_call_cost_nothing(api, cluster, tutti):
    job = tutti.submit("echo a; until [ -e go ]; do sleep 0.02; done")
    for path in ("wait", "logs?follow=true") * 5:
        connection = cluster.connect(cluster.api)
        headers = {"authorization": f"Bearer {cluster.token}"}
        connection.request("GET", f"/api/v1/jobs/{job}/{path}", headers=headers)
        connection.close()
    (tutti.dir / "go").touch()
    assert tutti("wait", job).returncode == 0


def test_commands_reach_a_broker_by_address_and_token(api, cluster, tutti):
    remote = {"TUTTI_STATE": "/nowhere", "TUTTI_ADDR": cluster.api.geturl()}
    assert (
        tutti("run", "echo", "far", env={**remote, "TUTTI_TOKEN": cluster.token}).stdout == "far\n"
    )
    assert "TUTTI_TOKEN" in tutti("jobs", env=remote).stderr
    wrong = tutti("jobs", env={**remote, "TUTTI_TOKEN": "0" * 64})
    assert wrong.returncode == 1
    assert "token is wrong" in wrong.stderr
    assert cluster.token not in (tutti.dir / "up.log").read_text()


def test_metrics_count_what_happened(api, tutti):
    tutti("run", "false")
    tutti.submit("exec sleep 60", "--cpus", "0.25")
    lines = api("GET", "/metrics")[1].decode().splitlines()
    assert {'tutti_jobs{state="failed"} 1', "tutti_allocated_cpus 0.25"} <= set(lines)
