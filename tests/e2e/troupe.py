"""Services for tests, and the Python SDK as the build has assembled it."""

import importlib
import os
import re
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BINARY, eventually

BUILD = Path(BINARY).parent
DRILL = BUILD / "tests/unit/drill"
PUPPET = Path(__file__).with_name("puppet.py")

sys.path.insert(0, str(BUILD / "python"))
sdk = importlib.import_module("tutti")


class Stage:
    """The broker is the one whose state folder is `state`."""

    def __init__(self, tutti):
        self.tutti = tutti
        self.cluster = sdk.Cluster(state=tutti.dir / "state")
        tutti.env["PYTHONPATH"] = str(BUILD / "python")

    def deploy(self, name="puppet", *flags, command=None, label="", **service):
        command = list(map(str, command or [sys.executable, PUPPET, label or name]))
        request = {"metadata": {"name": name}, "run": {"command": command}, "service": service}
        cpus = [] if "--cpus" in flags else ["--cpus", "0.1"]
        return self.tutti.json(
            "deploy", *cpus, *flags, "-f", self.tutti.write("service.yaml", request)
        )

    def open(self, service="puppet", **options):
        return sdk.Session(service, cluster=self.cluster, **options)

    def attach(self, name, service="puppet", **options):
        return sdk.Session.attach(service, name, cluster=self.cluster, **options)

    def instances(self, state=None, service="puppet"):
        rows = self.tutti.json("service", service)["instances"]
        return [row for row in rows if state in (None, row["state"])]

    def await_idle(self, count, service="puppet"):
        eventually(lambda: len(self.instances("idle", service)) == count, 30)

    def session(self, name):
        return next(row for row in self.tutti.json("sessions") if row["name"] == name)

    def diary(self, job=None):
        path = self.tutti.dir / "diary"
        lines = map(str.split, path.read_text().splitlines() if path.exists() else [])
        return [phase for who, phase in lines if job in (None, int(who))]

    def dispatcher(self, service="puppet", state="state"):
        log = self.tutti.read(f"{state}/services/dispatchers.log")
        return int(re.findall(rf"of {service} has started, as process (\d+)", log)[-1])

    def run(self, *command, **options):
        """Starts a program beside the cluster. It is killed when the test ends."""
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=self.tutti.dir,
            env=self.tutti.env,
            stdout=subprocess.PIPE,
            text=True,
            **options,
        )
        self.tutti.spawned.append(process)
        return process

    def output(self, *command):
        process = self.run(*command)
        output = process.communicate(timeout=120)[0]
        assert process.returncode == 0
        return output


def ask(session, *task, **options):
    session.submit(task, **options)
    return session.receive(30).value


class Marathon:
    """A recoverable session of 100,000 tasks in C, which get only as far as they are let."""

    TASKS = 100_000

    def __init__(self, stage, legs):
        self.stage, self.leg, self.limit = stage, self.TASKS // (legs + 1), 0
        self.gate, self.results = stage.tutti.write("gate", ""), stage.tutti.write("results", "")
        self.start_client()

    def start_client(self):
        self.client = self.stage.run(DRILL, "collect", self.TASKS)

    def run_leg(self):
        """Returns while tasks are under way."""
        self.limit += self.leg
        os.truncate(self.gate, self.limit)
        goal = 16 * (self.limit - self.leg * 3 // 4)
        eventually(lambda: self.results.stat().st_size > goal or self.client.poll() is not None, 90)
        assert self.client.poll() is None

    def kill_client(self):
        self.client.kill()
        self.client.wait()
        self.start_client()

    def kill_instance(self):
        job = eventually(lambda: self.stage.instances("busy", "drill"), 30)[0]["job"]
        mark, folder = f"TUTTI_JOB={job}".encode(), str(self.stage.tutti.dir)
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if (os.readlink(process / "exe"), os.readlink(process / "cwd")) == (
                    str(DRILL),
                    folder,
                ) and mark in (process / "environ").read_bytes().split(b"\0"):
                    return os.kill(int(process.name), signal.SIGKILL)
            except OSError:
                continue
        raise AssertionError(f"job {job} has no process")

    def finish(self):
        os.truncate(self.gate, self.TASKS)
        assert self.client.wait(120) == 0
        pairs = sorted(struct.iter_unpack("qq", self.results.read_bytes()))
        assert pairs == [(n, n * n) for n in range(self.TASKS)]


@pytest.fixture
def stage(tutti):
    """Some of the SDK's calls wait for ever, so the test as a whole has a limit."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hangs"))
    signal.alarm(300)
    yield Stage(tutti)
    signal.alarm(0)
