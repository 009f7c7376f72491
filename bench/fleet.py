#!/usr/bin/env python3
"""Measures one broker under a fleet of simulated agents, each on its own mutual-TLS connection.

Run as root, with the package iproute2. With --etcd the store is etcd, and the leader is killed too.
"""

import collections
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rig import (
    Rig,
    cpu_ns,
    enter_private_network,
    find_program,
    make_parser,
    open_rig,
    report,
    start_etcd,
)

PATIENCE_S = 300
ARRAY_JOBS = 4000
VALUES_A_SAMPLE = 50


@dataclass
class Broker:
    state: Path
    address: str
    pid: int = 0

    def cpu_s(self) -> float:
        return cpu_ns(self.pid) / 1e9

    def resident_mib(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20

    def is_at_rest(self, connections: int) -> bool:
        before = self.cpu_s()
        time.sleep(0.5)
        is_connected = len(os.listdir(f"/proc/{self.pid}/fd")) > connections
        return is_connected and self.cpu_s() - before < 0.025


class Site:
    def __init__(self, rig: Rig, tutti: str, hosts: int, slots: int, store: object) -> None:
        self.rig, self.tutti, self.hosts, self.slots = rig, tutti, hosts, slots
        self.config = rig.write("tutti.yaml", json.dumps({"store": store}))
        self.leader = Broker(rig.folder / "first", "127.0.0.1:7400")
        self.standby = Broker(rig.folder / "second", "127.0.0.1:7402")
        self.start(self.leader)
        token = self.call("token", "create", "--role=agent", f"--hosts=n[0-{hosts - 1}]")
        # In memory, since real agents would not all sync their keys to one disk.
        folder = rig.stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
        command = [find_program(tutti, "bench_fleet"), str(hosts), str(slots), folder]
        self.agents = rig.stack.enter_context(
            subprocess.Popen(
                [*command, self.leader.address],
                env={**os.environ, "TUTTI_TOKEN": token},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=rig.stack.enter_context((rig.folder / "agents.log").open("w")),
                text=True,
            )
        )
        rig.stack.callback(self.agents.kill)
        self.order("status")

    def start(self, broker: Broker) -> None:
        (broker.state / "endpoints.json").unlink(missing_ok=True)
        flags = ["-c", self.config, f"--state={broker.state}", f"--listen={broker.address}"]
        broker.pid = self.rig.start(self.tutti, "broker", *flags)
        self.rig.wait_for("a broker", (broker.state / "endpoints.json").exists)

    def call(self, *words: str) -> str:
        environment = {"TUTTI_STATE": str(self.leader.state)}
        return subprocess.check_output([self.tutti, *words], env=environment, text=True).strip()

    def order(self, line: str) -> Any:
        assert self.agents.stdin and self.agents.stdout
        print(line, file=self.agents.stdin, flush=True)
        if answer := self.agents.stdout.readline():
            return json.loads(answer)
        raise SystemExit((self.rig.folder / "agents.log").read_text()[-2000:])

    def wait_until(self, what: str, holds: Callable[[Any], bool]) -> Any:
        deadline = time.monotonic() + PATIENCE_S
        while not holds(status := self.order("status")):
            if time.monotonic() > deadline:
                raise SystemExit(f"gave up waiting for {what}, at {status}")
            time.sleep(0.1)
        return status

    def wait_for_registrations(self, before: Any) -> float:
        wanted = before["registrations"] + self.hosts
        status = self.wait_until(
            "the agents", lambda now: now["registrations"] >= wanted and now["up"] == self.hosts
        )
        return float(status["registered_at"])

    def connect(self) -> dict[str, float]:
        began, cpu_before = time.monotonic(), self.leader.cpu_s()
        ended = self.wait_for_registrations(self.order("connect"))
        return {
            "All connect at once, s": ended - began,
            "The broker's CPU for that, s": self.leader.cpu_s() - cpu_before,
        }

    def fill(self) -> None:
        """Leaves one slot, for the job that follows a failover."""
        for left in range(self.slots - 1, 0, -ARRAY_JOBS):
            self.call("submit", f"--array=1-{min(left, ARRAY_JOBS)}", "--", "sleep", "infinity")
        self.wait_until("the jobs", lambda status: status["members"] == self.slots - 1)

    def watch(self, seconds: float) -> dict[str, float]:
        time.sleep(2)
        before = self.order(f"watch {self.leader.state}")
        began, cpu_before = time.monotonic(), self.leader.cpu_s()
        time.sleep(seconds)
        status = self.order("status")
        taken_s, cpu_s = time.monotonic() - began, self.leader.cpu_s() - cpu_before
        delays = self.order("delays")
        samples = status["samples"] / taken_s
        return {
            "Values that change, thousands a second": VALUES_A_SAMPLE * samples / 1000,
            "CPU, % of a core": 100 * cpu_s / taken_s,
            "Memory, MiB": self.leader.resident_mib(),
            "Median age when first read, ms": statistics.median(delays),
            "P99 age when first read, ms": statistics.quantiles(delays, n=100, method="inclusive")[
                98
            ],
            "Greatest age when first read, ms": max(delays),
            "Slowest answer to any sample, ms": status["slowest_answer_ms"],
            "Reconnections, agents": status["registrations"] - before["registrations"],
        }

    def fail_over(self) -> dict[str, float]:
        self.standby.state.mkdir(mode=0o700, exist_ok=True)
        shutil.copy(self.leader.state / "cluster.key", self.standby.state)
        self.start(self.standby)
        before = self.wait_until("the standby", lambda _: self.standby.is_at_rest(self.hosts))
        began = time.monotonic()
        os.kill(self.leader.pid, signal.SIGKILL)
        self.leader, self.standby = self.standby, self.leader
        job = self.call("submit", "--", "true")
        registered_at = self.wait_for_registrations(before)
        after = self.wait_until("the job", lambda status: status["launched_at"] > began)
        assert after["members"] == before["members"] + 1, "jobs were stopped, or started twice"
        self.call("cancel", job)
        return {
            "Failover until all have registered, s": registered_at - began,
            "Failover until a job is launched, s": after["launched_at"] - began,
        }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--hosts", type=int, default=5000)
    parser.add_argument("--slots", type=int, default=128000, help="in all")
    parser.add_argument("--seconds", type=float, default=15, help="to watch each steady state")
    options = parser.parse_args()
    enter_private_network()
    figures: dict[str, dict[str, list[float]]] = collections.defaultdict(dict)

    def note(case: str, measured: dict[str, float]) -> None:
        print(f"{case}: {measured}", file=sys.stderr)
        for heading, figure in measured.items():
            figures[heading][case] = [round(figure, 3)]

    with open_rig() as rig:
        store = start_etcd(rig, options.etcd) if options.etcd else "sqlite"
        site = Site(rig, options.tutti, options.hosts, options.slots, store)
        connecting = site.connect()
        note("no jobs", site.watch(options.seconds) | connecting)
        site.fill()
        note("slots full", site.watch(options.seconds))
        if options.etcd:
            note("slots full", site.fail_over())
    for heading, cases in figures.items():
        title, unit = heading.rsplit(", ", 1)
        report(title, unit, cases)


if __name__ == "__main__":
    main()
