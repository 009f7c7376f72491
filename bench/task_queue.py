#!/usr/bin/env python3
"""Measures a dispatcher's memory under a million waiting tasks, and reclaim from a busy service.

Run as root, with the package iproute2, and with cloudpickle and msgpack.
"""

import os
import re
import sys
import time
from pathlib import Path

from rig import compare, enter_private_network, make_parser, open_rig, start_up

CPUS = len(os.sched_getaffinity(0))
SLEEPER = """
import time, tutti
class Sleeper(tutti.Service):
    def invoke(self, task):
        time.sleep(task.input)
Sleeper().serve()
"""


def peak_mib(state: str, recoverable: bool) -> float:
    """With no instances, so that all of them wait."""
    import tutti

    cluster, name = tutti.Cluster(), f"queue-{time.monotonic_ns()}"
    cluster.deploy(name, ["true"], service={"replicas": 0})
    with tutti.Session(name, recoverable=recoverable, codec=tutti.BYTES) as session:
        for number in range(1_000_000):
            session.submit(number.to_bytes(64, "little"))
        session.sync()
        assert cluster.sessions(name)[0]["pending"] == 1_000_000
        pid = re.findall(r"as process (\d+)", Path(state, "services/dispatchers.log").read_text())[
            -1
        ]
        peak_kib = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
    cluster.undeploy(name)
    return int(peak_kib) / 1024


def reclaim_ms(task_seconds: float) -> float:
    """The service has every CPU, and the owner wants half."""
    import tutti

    cluster, name, count = tutti.Cluster(), f"busy-{time.monotonic_ns()}", round(3 / task_seconds)
    command = [sys.executable, "-c", SLEEPER]
    cluster.deploy(name, command, service={"replicas": 2}, consumer="/guest", cpus=CPUS / 2)
    with tutti.Session(name) as session:
        for _ in range(count):
            session.submit(task_seconds)
        results = [session.receive()]
        while any(row["state"] != "busy" for row in cluster.service_instances(name)):
            time.sleep(0.01)
        began_ns = time.time_ns()
        owner = cluster.submit(
            ["sh", "-c", "date +%s%N; exec sleep 600"], consumer="/owner", cpus=CPUS / 2
        )
        results += session
        assert sorted(result.task for result in results if not result.error) == list(range(count))
        assert sorted(row["state"] for row in cluster.service_instances(name)) == [
            "idle",
            "waiting",
        ]
    cluster.undeploy(name)
    cluster.wait(cluster.cancel(owner["id"])["id"])
    return (int(cluster.logs(owner["id"])) - began_ns) / 1e6


def main() -> None:
    options = make_parser(__doc__).parse_args()
    enter_private_network()
    os.environ["PYTHONPATH"] = str(Path(options.tutti).with_name("python"))
    sys.path.insert(0, os.environ["PYTHONPATH"])
    with open_rig() as rig:
        config = {"consumers": {"/owner": {"own": {"cpu": "100%"}}, "/guest": {}}}
        state = os.environ["TUTTI_STATE"] = start_up(rig, options.tutti, config)
        for title, unit, measure in (
            ("Memory with a million tasks of 64 bytes", "MiB", lambda: peak_mib(state, False)),
            ("The same, recoverable", "MiB", lambda: peak_mib(state, True)),
            ("Reclaim among tasks of 1 ms", "ms", lambda: reclaim_ms(0.001)),
            ("Reclaim among tasks of 100 ms", "ms", lambda: reclaim_ms(0.1)),
        ):
            compare(title, unit, {"tutti": measure}, options.rounds)


if __name__ == "__main__":
    main()
