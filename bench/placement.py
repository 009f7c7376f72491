#!/usr/bin/env python3
"""Measures the CPU time for a placement, in tutti's scheduler and in kube-scheduler.

Run as root, with the packages iproute2 and openssl, after building the target bench_placement.
"""

import functools
import random

import kube
from rig import (
    compare,
    cpu_ns,
    enter_private_network,
    make_parser,
    open_rig,
    run_program,
    split_cpus,
)

Shape = tuple[int, int, int]  # GPUs, CPUs and GiB

HOST: Shape = (8, 128, 1024)  # as in placement.c
GPU_COUNTS = [1, 1, 1, 1, 2, 2, 4, 8]
JOBS_PER_HOST = 2.5


def make_requests(hosts: int) -> list[Shape]:
    """Those of 4 and 8 GPUs come first, so that all fit even in a scheduler that spreads."""
    chance = random.Random(0)
    counts = [GPU_COUNTS[i % len(GPU_COUNTS)] for i in range(int(hosts * JOBS_PER_HOST))]
    chance.shuffle(counts)
    counts.sort(key=lambda gpus: gpus < 4)
    return [(n, n * chance.choice([8, 12]), n * chance.choice([64, 96])) for n in counts]


def tutti_us(tutti: str, hosts: int) -> float:
    lines = "".join(f"{gpus} {cpus} {gib}\n" for gpus, cpus, gib in make_requests(hosts))
    return run_program(tutti, "bench_placement", "jobs", str(hosts), text=lines)


def resources(shape: Shape) -> dict[str, str]:
    gpus, cpus, gib = shape
    return {"nvidia.com/gpu": str(gpus), "cpu": str(cpus), "memory": f"{gib}Gi"}


def kube_us(programs: str, hosts: int, cpu: int) -> float:
    """The clock starts once a first pod is bound, and so the scheduler has read every node."""
    requests = make_requests(hosts)
    with open_rig() as rig:
        cluster = kube.Cluster(rig, programs)
        for number in range(hosts):
            cluster.add_node(f"n{number}", resources(HOST))
        scheduler = cluster.start_scheduler(cpu)
        cluster.add_pod("first", {})
        rig.wait_for("the first pod", cluster.all_are_bound)
        before_ns = cpu_ns(scheduler)
        for number, shape in enumerate(requests):
            cluster.add_pod(f"p{number}", resources(shape))
        rig.wait_for("the last pod", cluster.all_are_bound)
        return (cpu_ns(scheduler) - before_ns) / 1000 / len(requests)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--hosts",
        type=int,
        nargs="+",
        default=[1000, 5000, 50000],
        help="kube-scheduler gets only the first",
    )
    options = parser.parse_args()
    contenders = {
        f"tutti, {hosts} hosts": functools.partial(tutti_us, options.tutti, hosts)
        for hosts in options.hosts
    }
    if options.kube:
        enter_private_network()
        hosts = options.hosts[0]
        contenders[f"kube-scheduler, {hosts}"] = functools.partial(
            kube_us, options.kube, hosts, split_cpus()
        )
    compare("CPU for a placement", "µs", contenders, options.rounds)


if __name__ == "__main__":
    main()
