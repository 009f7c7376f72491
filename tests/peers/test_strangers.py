"""Callers on other hosts and under other accounts, which take root to set up."""

import json
import shutil
import subprocess

import pytest
from harness import BINARY
from network import Network


def curl(host, *words):
    command = [*host.prefix, "curl", "--silent", "--noproxy", "*", "--write-out", "%{http_code}"]
    return subprocess.run([*command, *words], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("flags", [(), ("--insecure",)])
def test_another_host_needs_tls_unless_that_is_waived(tutti, fleet, flags):
    with Network() as network:
        there, here = network.host(), network.host()
        address = f"{there.address}:7400"
        broker = fleet.add("state", "broker", "--listen", address, *flags, prefix=there.prefix)
        broker.url("api")
        bearer = ("--header", f"Authorization: Bearer {fleet.token('viewer')}")
        trust = ("--cacert", broker.state / "ca.pem")
        assert curl(here, f"http://{address}/healthz") == "ok\n200"
        assert curl(here, *trust, *bearer, f"https://{address}/api/v1/hosts") == "[]\n200"
        assert curl(here, *bearer, f"http://{address}/api/v1/hosts")[-3:] == (
            "200" if flags else "403"
        )

        def plain(written):
            token = (broker.state / "token").read_text()
            return tutti("hosts", env={"TUTTI_ADDR": written, "TUTTI_TOKEN": token})

        assert "pins no certificate" in plain(address).stderr
        assert ("need TLS" in plain(f"http://{address}").stderr) == (not flags)


def test_two_accounts_share_a_cluster_and_nothing_else(tutti, fleet):
    tutti.dir.chmod(0o755)
    binary = shutil.copy(BINARY, tutti.dir)
    fleet.broker(consumers={"/a": {}, "/b": {}})
    fleet.agent("n1")

    def by(user, *words):
        options = {"user": user, "group": "nogroup", "extra_groups": [], "cwd": "/"}
        env = {"PATH": "/usr/bin:/bin", "TUTTI_STATE": tutti.env["TUTTI_STATE"], "SECRET": user}
        return subprocess.run(
            [binary, *words], env=env, capture_output=True, text=True, check=False, **options
        )

    assert "nobody may not use this cluster" in by("nobody", "jobs").stderr
    made = tutti.json("token", "create", "--role", "user", "--user", "nobody", "--consumers", "/a")
    fleet.token("user", "--user", "daemon", "--consumers", "/b")
    assert by("nobody", "run", "--", "id", "-un").stdout == "nobody\n"
    job = by("nobody", "submit", "--cpus", "0.1", "--", "sleep", "60").stdout.strip()

    assert "no job of yours" in by("daemon", "cancel", "last").stderr
    for words in (("logs", job), ("cancel", job), ("exec", job, "--", "env")):
        assert "belongs to nobody" in by("daemon", *words).stderr
    assert "may not use the share" in by("daemon", "submit", "--consumer", "/a", "true").stderr
    assert "request" not in json.loads(by("daemon", "job", "--json", job).stdout)
    files = [str(path) for path in tutti.dir.glob("*/**/*") if path.is_file()]
    assert by("daemon", "run", "--", "sh", "-c", 'cat "$@" 2>/dev/null', "-", *files).stdout == ""
    assert [entry["user"] for entry in tutti.json("audit", "--action", "jobs")] == [
        "nobody",
        "nobody",
        "daemon",
    ]

    tutti.json("token", "revoke", made["id"])
    assert "may not use this cluster" in by("nobody", "jobs").stderr
