#!/usr/bin/env python3
"""Measures tasks that do nothing, on two workers: tutti's SDKs beside Ray, Dask and HyperQueue.

Run as root, with the package iproute2. Ray looks for a public address, so this stays on loopback.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from rig import (
    enter_private_network,
    make_parser,
    open_rig,
    report,
    start_etcd,
    start_fleet,
    start_up,
)

CLIENTS = str(Path(__file__).with_name("task_clients.py"))


def main() -> None:
    options = make_parser(__doc__).parse_args()
    enter_private_network()
    os.environ |= {
        "PYTHONPATH": str(Path(options.tutti).with_name("python")),
        "RAY_USAGE_STATS_ENABLED": "0",
    }

    def ping(tasks: int, *flags: str) -> list[str]:
        return [options.tutti, "ping", "--json", f"--tasks={tasks}", *flags]

    def python(contender: str, tasks: int) -> list[str]:
        return [options.task_peers or sys.executable, CLIENTS, contender, f"--tasks={tasks}"]

    with open_rig() as rig:
        commands = {
            "tutti, C": ping(10_000_000),
            "tutti, C, recoverable": ping(5_000_000, "--recoverable"),
        }
        if options.etcd:
            state = start_fleet(rig, options.tutti, "on-etcd", 7400, start_etcd(rig, options.etcd))
            commands["tutti, the same on etcd"] = ping(
                2_000_000, "--recoverable", f"--state={state}"
            )
        os.environ["TUTTI_STATE"] = start_up(rig, options.tutti, {})
        commands |= {
            "tutti, Python": python("session", 500_000),
            "tutti, Python, recoverable": python("recoverable", 500_000),
            "tutti, Executor": python("executor", 200_000),
        }
        if options.task_peers:
            commands |= {
                "Ray, actors": python("ray-actors", 20_000),
                "Ray, tasks": python("ray-tasks", 10_000),
                "Dask": python("dask", 5000),
                "HyperQueue": python("hyperqueue", 5000),
            }
        rounds: dict[str, list[dict[str, float]]] = {name: [] for name in commands}
        for _ in range(options.rounds):
            for name, command in commands.items():
                time.sleep(0.5)  # so that nobody is timed while another clears up
                done = subprocess.run(command, cwd=rig.folder, capture_output=True, text=True)
                if done.returncode:
                    raise SystemExit(f"{name} failed:\n{done.stderr}")
                rounds[name].append(json.loads(done.stdout.splitlines()[-1]))
    for title, unit, key, scale in (
        ("Tasks", "thousands a second", "tasks_per_second", 0.001),
        ("Round trip", "µs", "round_trip_ms", 1000),
    ):
        report(
            title, unit, {name: [scale * row[key] for row in rows] for name, rows in rounds.items()}
        )


if __name__ == "__main__":
    main()
