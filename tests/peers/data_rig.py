"""What the tests of Dask, Spark and Jupyter share."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

from harness import CPUS, eventually

TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tutti-ci"
TREE = {"/owner": {"own": {"cpu": "100%"}}, "/guest": {"grace": "60s"}}
WORKER_CPUS = 0.25


def reclaim(tutti, leaving):
    """The owner asks for all but the room of that many workers."""
    cpus = f"{CPUS - leaving * WORKER_CPUS - 0.05:.2f}"
    return tutti.submit("exec sleep 600", "--consumer", "/owner", "--cpus", cpus)


def jobs(tutti, *states):
    return [job for job in tutti.json("jobs") if job["state"] in states]


def await_no_jobs(tutti, seconds=30):
    eventually(lambda: not jobs(tutti, "waiting", "running", "stopping"), seconds)


def processes(tutti):
    """The command lines, by pid, of all that has this test's cluster in its environment."""
    mark, found = f"TUTTI_STATE={tutti.dir}/state".encode(), {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if mark in (process / "environ").read_bytes().split(b"\0"):
                found[int(process.name)] = (process / "cmdline").read_text(errors="replace")
    return found


def assert_is_private(tutti, secret):
    """The secret is in no command line, job or log, and nothing listens beyond loopback."""
    running = processes(tutti)
    shown = [*running.values(), (tutti.dir / "up.log").read_text()]
    for job in tutti.json("jobs"):
        logs = tutti("logs", job["id"])
        shown += [tutti("job", "--json", job["id"]).stdout, logs.stdout, logs.stderr]
    assert not [text for text in shown if secret in text]
    addresses = [
        line.split()[3]
        for line in subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
        if any(int(pid) in running for pid in re.findall(r"pid=(\d+)", line))
    ]
    assert len(addresses) > 2  # the broker's and the gateway's are two
    assert all("127.0.0.1" in address for address in addresses), addresses
