"""The workers of a Dask or Spark cluster: a changing number of jobs that are all alike."""

import atexit
import contextlib
import ipaddress
import logging
import math
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tutti._cluster import Cluster, Job, Record
from tutti._errors import Error, Invalid, NotFound, Unavailable, Unplaceable
from tutti._keeper import Keeper

logger = logging.getLogger("tutti")

TEND_SECONDS = 0.5
MOST_ABSENT = 64  # jobs that wait or are starting, so that a vast backlog does not flood the queue
MOST_STRIKES = 3
MOST_PAUSE_SECONDS = 30
# Every process of a job gets its signal. This one harms none, so tasks can finish.
STOP_SIGNAL = "URG"
# It is held back until the program has a handler, or it would be lost.
START = (
    "import os, signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG]); "
    "exec(os.environ.pop('TUTTI_PROGRAM'))"
)
NOT_FOR_WORKERS = {
    "members": "each worker is a job of its own, and the cluster sets their number",
    "min_members": "each worker is a job of its own, and the cluster sets their number",
    "array": "each worker is a job of its own, and the cluster sets their number",
    "signal": "the cluster chooses the signal at which a worker retires",
}
AMOUNTS = {
    "cpus": "hardware.compute.cpu.cores",
    "gpus": "hardware.compute.accelerator.count",
    "gpu_mem": "hardware.compute.accelerator.slice",
    "mem": "hardware.memory.capacity",
}


def _amounts(request: Record, plan: Record) -> Record:
    """Each may be a keyword or a field of `spec`. The plan shows those that others imply."""
    amounts = {}
    for key, path in AMOUNTS.items():
        stated: Any = request.get("spec")
        for part in path.split("."):
            stated = stated.get(part) if isinstance(stated, Mapping) else None
        planned = (row["value"] for row in plan["fields"] if path.endswith(row["field"]))
        for value in stated, request.get(key), *planned:
            if value is not None:
                amounts[key] = str(value).lstrip(">= ")
    return amounts


def _bytes(size: str) -> int:
    """Of a size that the broker has accepted."""
    text = size.strip().lower()
    number = text.rstrip("kmgtpib ")
    unit = text[len(number) :].strip()
    base = 1000 if len(unit) == 2 and unit[1] == "b" else 1024
    return int(float(number) * base ** "bkmgtp".index(unit[:1]))


def _source_address(destination: str) -> str | None:
    """Connecting a datagram socket picks a route, and sends nothing."""
    with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((destination, 9))
        return str(probe.getsockname()[0])
    return None


def find_address(cluster: Cluster, host: str | None) -> str:
    """This host's address for workers. It is loopback unless the cluster has other hosts."""
    if host:
        try:
            address = socket.gethostbyname(host)
            socket.create_server((address, 0)).close()
        except (OSError, UnicodeError) as error:
            raise Invalid(f"host: {host!r} is no IPv4 address of this host: {error}") from None
        if address == "0.0.0.0":
            raise Invalid("host: give the one address at which workers reach this host")
        return address
    own = socket.gethostname()
    others = [row["name"] for row in cluster.hosts() if row["name"] not in (own, own.split(".")[0])]
    if not others:
        return "127.0.0.1"
    for name in [*others[:3], own]:
        if (found := _source_address(name)) and not ipaddress.ip_address(found).is_loopback:
            return found
    raise Invalid(f"host: there is no telling how {others[0]} reaches this host; give its address")


class Crew:
    """Keeps `target` jobs running `program`, a module of this package that needs no other.

    It travels in the jobs' environment, so an image or a conda environment needs no SDK. The
    jobs end with this process, however that ends. `present` returns the ids of those that have
    joined the engine, the most expendable first. It is called on a thread of the crew's.
    """

    def __init__(
        self,
        cluster: Cluster,
        program: str,
        present: Callable[[], Sequence[str]],
        request: Record,
    ) -> None:
        for key, why in NOT_FOR_WORKERS.items():
            if key in request:
                raise Invalid(f"{key}: leave it out; {why}")
        plan = cluster.plan(**request)
        if plan["outcome"] == "refused":
            raise Unplaceable(plan["reason"])
        amounts = _amounts(request, plan)
        self.cpus = float(amounts.get("cpus", 1))
        self.gpus = math.ceil(float(amounts.get("gpus", "gpu_mem" in amounts)))
        self.mem_bytes = _bytes(amounts.get("mem", "0"))
        self._cluster, self._present = cluster, present
        self._request = request | {"signal": STOP_SIGNAL}
        python = "python3" if request.get("conda") or request.get("image") else sys.executable
        self._command = [python, "-c", START]
        self._env = {"TUTTI_PROGRAM": Path(__file__).with_name(f"{program}.py").read_text()}
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._jobs: dict[str, bool] = {}  # whether each has ever joined, oldest first
        self._leaving: set[str] = set()
        self._strikes, self._resume_at = 0, 0.0
        self._is_halted = self._is_closed = False
        self._process = os.getpid()
        self._thread = threading.Thread(target=self._run, name="tutti-crew", daemon=True)
        self.target = 0
        self.failure: Error | None = None  # while workers keep failing to start

    def start(self, env: Mapping[str, str]) -> None:
        self._env |= env
        self._keeper = Keeper(self._cluster)
        self._thread.start()
        atexit.register(self.close)

    @property
    def jobs(self) -> list[str]:
        with self._lock:
            return list(self._jobs)

    def resize(self, target: int) -> None:
        with self._lock:
            if target != self.target:
                self.target = target
                self._wake.set()

    def dismiss(self, ids: Iterable[str]) -> None:
        """Stops these, and lowers the target by as many."""
        with self._lock:
            for id in ids:
                self.target = max(0, self.target - 1)
                if self._jobs.pop(id, None) is not None:
                    self._leaving.add(id)
        self._wake.set()

    def halt(self) -> None:
        """From now on no job is replaced."""
        self._is_halted = True
        self._wake.set()

    def close(self) -> None:
        """Cancels every job. If the broker is away, the keeper goes on trying."""
        if self._process != os.getpid() or self._is_closed or not self._thread.ident:
            return
        self._is_closed = True
        self.halt()
        self._thread.join()
        self.dismiss(self.jobs)
        with contextlib.suppress(Error):
            self._cancel_leavers()
        self._keeper.close()
        atexit.unregister(self.close)

    def _run(self) -> None:
        while not self._is_halted:
            try:
                present = self._present()
                self._trim(present)
                self._cancel_leavers()
                self._hire(self._review(set(present)))
            except Unavailable:
                pass  # the workers that run do not need the broker
            except Error as error:
                self._strike(error)
            self._wake.wait(TEND_SECONDS)
            self._wake.clear()

    def _trim(self, present: Sequence[str]) -> None:
        rank = {id: place for place, id in enumerate(present)}
        with self._lock:
            excess = max(0, len(self._jobs) - self.target)
            for id in sorted(reversed(self._jobs), key=lambda id: rank.get(id, -1))[:excess]:
                del self._jobs[id]
                self._leaving.add(id)

    def _cancel_leavers(self) -> None:
        for id in list(self._leaving):
            with contextlib.suppress(NotFound, Invalid):  # it has ended
                self._cluster.cancel(id)
            self._leaving.discard(id)
            self._keeper.forget(id)

    def _review(self, present: set[str]) -> int:
        """Asks the broker only about jobs that the engine lacks. Returns how many those are."""
        with self._lock:
            for id in present & self._jobs.keys():
                if not self._jobs[id]:
                    self._jobs[id], self._strikes, self.failure = True, 0, None
            absent = [id for id in self._jobs if id not in present]
        failed = None
        for id in absent:
            job = self._cluster.job(id)
            if job["ended_at"] is None:
                continue
            self._keeper.forget(id)
            with self._lock:
                has_joined = self._jobs.pop(id, True)
            if not has_joined and job["state"] != "cancelled":
                failed = job
        if failed:
            self._strike(Error(self._explain(failed)))
        return len(absent)

    def _explain(self, job: Job) -> str:
        story = f"job {job['id']} ended before its worker joined: {job['reason']}"
        with contextlib.suppress(Error, IndexError):
            story += ": " + self._cluster.logs(job["id"]).strip().splitlines()[-1][:300]
        return f"{story}; see `tutti logs {job['id']}`"

    def _strike(self, error: Error) -> None:
        logger.warning("%s", error)
        self._resume_at = time.monotonic() + min(2**self._strikes / 2, MOST_PAUSE_SECONDS)
        self._strikes = min(self._strikes + 1, 16)
        if self._strikes >= MOST_STRIKES:
            self.failure = error

    def _hire(self, absent: int) -> None:
        if time.monotonic() < self._resume_at:
            return
        for _ in range((1 if self._strikes else MOST_ABSENT) - absent):
            if self._is_halted or len(self._jobs) >= self.target:
                return
            id = self._cluster.submit(self._command, env=self._env, **self._request)["id"]
            self._keeper.watch(id)
            with self._lock:
                self._jobs[id] = False
