"""One small GPU with the stand-ins for NVML and the CUDA driver, and jobs that call them."""

import sys
from pathlib import Path

import pytest
from harness import eventually
from test_gpu import machine  # noqa: F401

CALLS = [sys.executable, "-S", str(Path(__file__).with_name("cuda_calls.py"))]
CARD_MIB, CONTEXT_MIB = 8192, 64
GRANTED, REFUSED = "0", "2"


class Card:
    def __init__(self, machine):  # noqa: F811
        self.machine, self.cluster, self.tutti = machine, machine.cluster, machine.tutti
        self.folder = self.tutti.dir / "slices"
        self.folder.mkdir()
        machine.set("gpus", 1)
        machine.set("total_mib", CARD_MIB)

    def up(self, driver="cuda", execution=None, **config):
        if driver and not (self.machine.folder / "libcuda.so.1").exists():
            self.machine.add_cuda(driver)
        gpus = {"folder": str(self.folder), "mps": str(self.tutti.dir / "mps")}
        self.cluster.up(execution={"gpus": gpus, **(execution or {})}, **config)

    def submit(self, flags, *steps, command=CALLS):
        cpus = () if "--cpus" in flags else ("--cpus", 0.1)
        done = self.tutti("submit", *cpus, *flags, "--", *command, *steps)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def said(self, job):
        """Its words, once it has ended well."""
        status, logs = self.tutti("wait", job).returncode, self.tutti("logs", job)
        text = logs.stdout + logs.stderr
        assert status == 0, text + self.tutti("why", job).stdout
        return [line for line in text.splitlines() if not line.startswith("tutti:")]

    def run(self, flags, *steps, **more):
        return self.said(self.submit(flags, *steps, **more))

    def job(self, job):
        return self.tutti.json("job", job)

    def used_mib(self):
        return self.machine.gpu(0)["gpu_mem_used"]

    def await_out(self, job):
        eventually(lambda: (self.job(job)["reason"] or "").startswith("swapped out"), 15)

    def go(self, name):
        self.tutti.write(name, "")


@pytest.fixture
def card(machine):  # noqa: F811
    return Card(machine)
