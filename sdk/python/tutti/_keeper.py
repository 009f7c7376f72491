"""A process that cancels its parent's jobs once that has gone, even if it was killed.

A worker that runs would notice by itself, but one in the queue would stay there as demand.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

from tutti._cluster import Cluster
from tutti._errors import Error, Unavailable

PATIENCE_SECONDS = 600  # with a broker that is away


class Keeper:
    """The parent's end. The broker's token goes through a pipe, where nobody else can see it."""

    def __init__(self, cluster: Cluster) -> None:
        start = "import sys; sys.path[0] = sys.argv[1]; from tutti._keeper import keep; keep()"
        self._process = subprocess.Popen(
            [sys.executable, "-c", start, Path(__file__).parents[1]],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        self._tell(os.getpid(), *(part and os.fsdecode(part) for part in cluster._target))

    def _tell(self, *words: object) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(words).encode() + b"\n")

    def watch(self, id: str) -> None:
        self._tell("watch", id)

    def forget(self, id: str) -> None:
        self._tell("forget", id)

    def close(self) -> None:
        assert self._process.stdin
        self._tell("end", None)
        self._process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)


def keep() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the parent may be a job that is being stopped
    orders = open(0, "rb", buffering=0)  # noqa: SIM115
    parent, state, address, token = json.loads(orders.readline())
    jobs: set[str] = set()
    while True:
        if not select.select([orders], [], [], 1)[0]:
            if os.getppid() == parent:
                continue
            break  # a child that it forked holds the pipe open
        verb, id = json.loads(orders.readline() or '["end", null]')
        if verb == "end":
            break
        (jobs.add if verb == "watch" else jobs.discard)(id)
    cluster = Cluster(state=state, address=address, token=token)
    deadline = time.monotonic() + PATIENCE_SECONDS
    for id in jobs:
        try:
            cluster._insist(deadline, "jobs.cancel", id=id)
        except Unavailable:
            return
        except Error:
            continue
