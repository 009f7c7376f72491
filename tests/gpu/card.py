"""The host's first GPU, as nvidia-smi sees it, and jobs on it."""

import json
import subprocess
import sys
from pathlib import Path

from harness import eventually

WORKLOAD = [sys.executable, Path(__file__).with_name("workload.py")]
CALLS = [sys.executable, "-S", Path(__file__).parent.parent / "e2e/cuda_calls.py"]
SWAP = ("--set", "accelerator.swap=true")


def smi(*flags):
    return subprocess.check_output(["nvidia-smi", *flags], text=True)


def query(*names):
    line = smi("-i", "0", f"--query-gpu={','.join(names)}", "--format=csv,noheader,nounits")
    return dict(zip(names, line.strip().split(", "), strict=True))


def card_gib():
    return int(query("memory.total")["memory.total"]) / 1024


def holders():
    """The MiB that each process holds."""
    rows = smi("--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits")
    return dict(map(int, row.split(", ")) for row in rows.splitlines())


def submit(tutti, flags, *command):
    done = tutti("submit", *flags, "--", *command)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def output(tutti, job):
    status = tutti("wait", job, timeout=180).returncode
    logs = tutti("logs", job)
    assert status == 0, logs.stdout + logs.stderr + tutti("why", job).stdout
    return logs.stdout


def result(tutti, job):
    return json.loads([line for line in output(tutti, job).splitlines() if line[:1] == "{"][-1])


def await_file(tutti, name, job):
    path = tutti.dir / name
    eventually(lambda: path.exists() or tutti.json("job", job)["ended_at"], 120)
    assert path.exists(), output(tutti, job)
    return int(tutti.read(name))
