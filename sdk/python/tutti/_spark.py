"""What `tutti spark` runs: a master, and as many workers as its applications want."""

import contextlib
import json
import logging
import math
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import msgpack

from tutti._cluster import Cluster, Record
from tutti._crew import Crew, find_address, logger
from tutti._errors import Error, Invalid, NotFound, Unplaceable
from tutti._spark_master import Master, Shape, end_with_parent, find_home

REVIEW_SECONDS = 0.5


class Scaler:
    """Says how many workers to have, from the master's state."""

    def __init__(self, least: int, most: int, idle_seconds: float) -> None:
        self._least, self._most, self._idle_seconds = least, most, idle_seconds
        self._busy_at: dict[str, float] = {}  # for each job whose worker the master has
        self._warned: set[str] = set()

    def present(self) -> list[str]:
        busy_at = self._busy_at
        return sorted(busy_at, key=busy_at.__getitem__)

    def _fits(self, application: Record, workers: list[Record]) -> bool:
        room = max((worker["memory"] for worker in workers), default=math.inf)
        if application["memoryperexecutor"] <= room:
            return True
        if application["id"] not in self._warned:
            self._warned.add(application["id"])
            logger.warning(
                "%s wants executors of %d MiB, and a worker has %d; raise --mem",
                *(application["id"], application["memoryperexecutor"], room),
            )
        return False

    def review(self, master: Master, shape: Shape) -> int:
        state, now = master.state(), time.monotonic()
        # When a worker goes, Spark forgets the shuffle output of every executor on its host.
        busy_hosts = {
            w["host"] for w in state["workers"] if w["coresused"] and w["state"] == "ALIVE"
        }
        busy_at = {}
        for worker in state["workers"]:
            job = re.search(r"//job-(\d+):", worker["webuiaddress"])
            if job and worker["state"] == "ALIVE":
                busy_at[job[1]] = (
                    now if worker["host"] in busy_hosts else self._busy_at.get(job[1], now)
                )
        self._busy_at = busy_at
        executors = sum(
            master.wanted_executors(application["id"])
            for application in state["activeapps"]
            if self._fits(application, state["workers"])
        )
        wanted = math.ceil(min(executors / shape.executors, self._most))
        in_use = sum(now - then <= self._idle_seconds for then in busy_at.values())
        return min(max(self._least, wanted, in_use), self._most)


def _start_command(words: list[str], home: Path, master: Master) -> subprocess.Popen[bytes]:
    own = {
        "SPARK_HOME": str(home),
        "SPARK_CONF_DIR": str(master.conf),
        "PATH": os.pathsep.join([str(home / "bin"), *os.get_exec_path()]),
    }
    try:
        command = subprocess.Popen(words, env=os.environ | own, preexec_fn=end_with_parent)
    except OSError as error:
        raise Invalid(f"could not run {words[0]}: {error.strerror}") from None
    signal.signal(signal.SIGINT, lambda *_: None)  # the terminal sends it to the command too
    return command


def _stop_command(command: subprocess.Popen[bytes]) -> None:
    command.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        command.wait(10)
    command.kill()


def _run(order: dict[str, Any], stack: contextlib.ExitStack) -> int:
    home, cluster = find_home(order["spark_home"]), Cluster(state=order["state"])
    scaler = Scaler(order["min"], order["max"], order["idle_for_ms"] / 1000)
    request = order["request"]
    del request["command"]
    for key, unstated in ("members", 1), ("signal", "SIGTERM"):
        if request.get(key) == unstated:
            del request[key]
    crew = Crew(cluster, "_spark_worker", scaler.present, request)
    shape = Shape.of(crew.cpus, crew.gpus, crew.mem_bytes)
    address = find_address(cluster, order["host"])
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tutti-spark-")))
    stack.callback(crew.close)
    master = Master(home, folder, address, shape)
    stack.callback(master.stop)
    master.await_start()
    for_workers = {
        "home": str(home),
        "master": [address, master.port],
        "properties": master.properties,
        **vars(shape),
    }
    command = _start_command(order["command"], home, master) if order["command"] else None
    if command:
        stack.callback(_stop_command, command)
    crew.start(order["env"] | {"TUTTI_SPARK": json.dumps(for_workers)})
    logger.warning(
        "the master is %s, with its page at http://127.0.0.1:%d", master.url, master.page_port
    )
    if not command:
        quoted = shlex.quote(str(home)), shlex.quote(str(master.conf))
        print("export SPARK_HOME={} SPARK_CONF_DIR={}".format(*quoted), flush=True)
    while not command or command.poll() is None:
        with contextlib.suppress(OSError):
            crew.resize(scaler.review(master, shape))
        if crew.failure and not scaler.present():
            raise crew.failure
        time.sleep(REVIEW_SECONDS)
    return command.returncode if command.returncode >= 0 else 128 - command.returncode


def main() -> None:
    """The argument is a descriptor, from which it reads what src/cli/spark.c has parsed."""
    with open(int(sys.argv[1]), "rb") as given:
        order = msgpack.unpack(given, unicode_errors="surrogateescape")
    logging.basicConfig(format="tutti: %(message)s")
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(
                number, lambda number, _: sys.exit(128 + number if order["command"] else 0)
            )
    try:
        with contextlib.ExitStack() as stack:
            sys.exit(_run(order, stack))
    except Error as error:
        logger.error("%s", error)
        is_bad_input = isinstance(error, Invalid | NotFound)
        sys.exit(2 if is_bad_input else 3 if isinstance(error, Unplaceable) else 1)
