#!/usr/bin/env python3
"""Measures how many GPUs `tutti sim` leaves idle when it is flooded with Alibaba's openb pods.

The method is that of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023). The pods arrive in
a random order, and then more are drawn from the list, until they have asked for 130% of the GPUs.
Each starts at once or never, and none ends. A figure is the mean over the seeds.
"""

import csv
import itertools
import json
import random
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from rig import make_parser, report

Row = dict[str, str]
NODE_LIST, POD_LIST_PREFIX = "openb_node_list_gpu_node.csv", "openb_pod_list_"
DEMANDS_PCT = (100, 130)


def read_rows(path: Path) -> list[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def gpu_milli(pod: Row) -> int:
    return int(pod["num_gpu"]) * int(pod["gpu_milli"])


def draw_pods(pods: list[Row], enough_milli: float, seed: int) -> list[Row]:
    chance = random.Random(seed)
    again = (chance.choice(pods) for _ in itertools.count())
    drawn = []
    for pod in itertools.chain(chance.sample(pods, len(pods)), again):
        drawn.append(pod)
        enough_milli -= gpu_milli(pod)
        if enough_milli <= 0:
            break
    return drawn


def describe_host(node: Row) -> dict[str, object]:
    return {
        "cpus": int(node["cpu_milli"]) // 1000,
        "mem": node["memory_mib"] + "MiB",
        "gpus": int(node["gpu"]),
        "gpu_model": node["model"],
        "gpu_mem": "16GiB",  # the trace does not say, and no pod asks
    }


def describe_job(number: int, pod: Row) -> dict[str, object]:
    models = sorted(set(pod.get("gpu_spec", "").split("|")) - {""})
    milli, mib = gpu_milli(pod), int(pod["memory_mib"] or 0)
    needs = {
        "cpus": int(pod["cpu_milli"]) / 1000,
        "mem": mib and f"{mib}MiB",
        "gpus": milli / 1000 if milli % 1000 else milli // 1000,
        "resreq": " || ".join(f"gpu_model == '{model}'" for model in models),
    }
    stated = {key: value for key, value in needs.items() if value}
    return {"name": f"pod{number}", "preemptible": False, "wait_limit": "0s", **stated}


def simulate(tutti: str, nodes: list[Row], pods: list[Row]) -> tuple[list[Any], float]:
    """Each pod's member, or None if it did not start; and the seconds that it all took."""
    scenario = {
        "hosts": {node["sn"]: describe_host(node) for node in nodes},
        "jobs": [describe_job(number, pod) for number, pod in enumerate(pods)],
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scenario.yaml")
        path.write_text(json.dumps(scenario, indent=0))
        began = time.monotonic()
        output = subprocess.check_output([tutti, "sim", "--json", path])
        seconds = time.monotonic() - began
    jobs = json.loads(output)["jobs"]
    members = {job["name"]: job["members"][0] for job in jobs if job["state"] == "running"}
    return [members.get(f"pod{number}") for number in range(len(pods))], seconds


def check_fit(nodes: list[Row], pods: list[Row], members: list[Any]) -> None:
    room: Counter[tuple[str, str | int]] = Counter()
    for node in nodes:
        room.update({(node["sn"], key): int(node[key]) for key in ("cpu_milli", "memory_mib")})
        room.update({(node["sn"], gpu): 1000 for gpu in range(int(node["gpu"]))})
    for pod, member in zip(pods, members, strict=True):
        if member:
            host, gpus = member["host"], member.get("gpus") or []
            room.subtract({(host, key): int(pod[key] or 0) for key in ("cpu_milli", "memory_mib")})
            room.subtract({(host, gpu): gpu_milli(pod) // len(gpus) for gpu in gpus})
    if overdrawn := -room:
        raise SystemExit(f"more was given out than there is: {overdrawn}")


def measure(tutti: str, nodes: list[Row], pod_list: list[Row], seed: int) -> list[float]:
    """The percentage of GPUs that is idle at each demand, and then the seconds."""
    capacity = sum(1000 * int(node["gpu"]) for node in nodes)
    pods = draw_pods(pod_list, capacity * max(DEMANDS_PCT) / 100, seed)
    members, seconds = simulate(tutti, nodes, pods)
    check_fit(nodes, pods, members)
    asked = itertools.accumulate(map(gpu_milli, pods))
    given = [(sum_, gpu_milli(p)) for sum_, p, m in zip(asked, pods, members, strict=True) if m]
    idle = [
        capacity - sum(milli for so_far, milli in given if 100 * so_far <= demand * capacity)
        for demand in DEMANDS_PCT
    ]
    return [*(100 * milli / capacity for milli in idle), seconds]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    folder = Path(options.openb or ".")
    lists = sorted(folder.glob(f"{POD_LIST_PREFIX}*.csv"))
    if not lists or not (folder / NODE_LIST).exists():
        parser.error(f"--openb must name a folder with {NODE_LIST} and {POD_LIST_PREFIX}*.csv")
    nodes = read_rows(folder / NODE_LIST)
    means = {}
    for path in lists:
        pods = read_rows(path)
        if not any(map(gpu_milli, pods)):
            parser.error(f"no pod in {path} asks for a GPU")
        runs = [measure(options.tutti, nodes, pods, seed) for seed in range(options.seeds)]
        name = path.stem.removeprefix(POD_LIST_PREFIX)
        means[name] = [statistics.mean(figures) for figures in zip(*runs, strict=True)]
    columns = [*((f"GPUs idle at {demand}% demand", "%") for demand in DEMANDS_PCT), ("A run", "s")]
    for index, (title, unit) in enumerate(columns):
        report(title, unit, {name: [round(row[index], 3)] for name, row in means.items()})


if __name__ == "__main__":
    main()
