#!/usr/bin/env python3
"""A provider for trying things out. Each of its machines is one more agent on this host."""

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

from hostfactory import Json, Provider, Refusal, serve

STOP_SECONDS = 10


def is_running(folder: Path) -> bool:
    """An agent holds its lock for as long as it runs, so its process id is never another's."""
    with contextlib.suppress(FileNotFoundError), (folder / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


class LocalAgents(Provider):
    def describe(self, template: str) -> Json:
        mem_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
        sizes = {"ncpus": len(os.sched_getaffinity(0)), "nram": mem_mib}
        return {
            "maxNumber": self.settings["templates"][template].get("maxNumber", -1),
            "attributes": {key: ["Numeric", str(size)] for key, size in sizes.items()},
        }

    def choose(self, template: str, count: int) -> list[str]:
        out = sum(each["template"] == template for each in self.machines.values())
        if 0 <= self.describe(template)["maxNumber"] < out + count:
            raise Refusal(f"{template} has too few left")
        return [f"{template}-{uuid.uuid4().hex[:6]}" for _ in range(count)]

    def address(self, name: str) -> str:
        return "127.{}.{}.{}".format(*(1 + byte % 254 for byte in bytes.fromhex(name[-6:])))

    def start(self, name: str) -> None:
        (self.work / name).mkdir()

    def stop(self, name: str) -> str | None:
        folder = self.work / name
        if name not in self.machines:
            return None
        if is_running(folder):
            os.kill(int((folder / "pid").read_text()), signal.SIGTERM)
        deadline = time.monotonic() + STOP_SECONDS
        while is_running(folder):
            if time.monotonic() > deadline:
                return "its agent does not stop"
            time.sleep(0.01)
        shutil.rmtree(folder, ignore_errors=True)
        return None

    def notices(self, names: list[str]) -> dict[str, float]:
        """A file `notice` in a machine's folder has the seconds that it is given."""
        files = {name: self.work / name / "notice" for name in names}
        return {
            name: max(0, float(file.read_text() or 0) - (time.time() - file.stat().st_mtime))
            for name, file in files.items()
            if file.exists()
        }


def join() -> None:
    folder = Path(os.environ["HF_PROVIDER_WORKDIR"]) / os.environ["TUTTI_MACHINE_ID"]
    program = os.environ["TUTTI_PROGRAM"]
    words = ["agent", "--join", os.environ["TUTTI_JOIN"], "--name", os.environ["TUTTI_HOST"]]
    with (folder / "lock").open("w") as lock, (folder / "log").open("a") as log:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        # As its input, the lock stays with the agent, and goes to none of its jobs.
        agent = subprocess.Popen(
            [program, *words, "--state", str(folder / "state")],
            stdin=lock,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        (folder / "pid").write_text(str(agent.pid))


if Path(sys.argv[0]).stem == "join":
    join()
else:
    serve(LocalAgents, "local.json")
