#!/usr/bin/env python3
"""Counts the jobs that do nothing which tutti and Slurm get through in a second, on one host.

Run as root, with the packages slurm-wlm, munge and iproute2.
"""

import functools
import os
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from rig import (
    Rig,
    compare,
    enter_private_network,
    make_parser,
    open_rig,
    run_program,
    start_etcd,
    start_fleet,
)
from slurm import start_slurm

CPUS = len(os.sched_getaffinity(0))
AHEAD = 16  # submissions that may be unanswered at once

# After SchedMD's guide to high throughput. The file of completions saves polling the controller.
SLURM_SETTINGS = """\
SchedulerParameters={scheduling}
MinJobAge=2
MaxArraySize=100000
JobCompType=jobcomp/filetxt
JobCompLoc={completions}
"""
SCHEDULING = "sched_min_interval=0,batch_sched_delay=0,default_queue_depth=1000"


def tutti_rate(tutti: str, state: str, slots: int, jobs: int) -> float:
    time.sleep(1)  # so that nobody is timed while another clears up
    arguments = (state, str(jobs), str(AHEAD), f"{CPUS / slots:.3f}")
    return jobs / run_program(tutti, "bench_job_rate", *arguments)


def sbatch(*flags: str) -> None:
    command = ["sbatch", "--quiet", "--output=/dev/null", "--chdir=/", *flags, "--wrap=true"]
    subprocess.run(command, check=True)


def submit_each(jobs: int) -> None:
    with ThreadPoolExecutor(AHEAD) as pool:
        list(pool.map(lambda _: sbatch(), range(jobs)))


def submit_array(jobs: int) -> None:
    sbatch(f"--array=1-{jobs}")


def slurm_rate(rig: Rig, submit: Callable[[int], None], jobs: int) -> float:
    time.sleep(1)
    with (rig.folder / "completions").open() as completions:
        completions.read()
        began, text = time.monotonic(), ""
        submit(jobs)
        while (text := text + completions.read()).count("\n") < jobs:
            assert time.monotonic() < began + 300, "Slurm's jobs did not end"
            time.sleep(0.01)
    assert text.count("JobState=COMPLETED") == jobs, text
    return jobs / (time.monotonic() - began)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--jobs", type=int, default=1000, help="in each round")
    parser.add_argument("--slots", type=int, default=200)
    parser.add_argument("--scheduling", default=SCHEDULING, help="Slurm's SchedulerParameters")
    options = parser.parse_args()
    enter_private_network()
    with open_rig() as rig:
        stores: dict[str, object] = {"SQLite": "sqlite"}
        if options.etcd:
            stores["etcd"] = start_etcd(rig, options.etcd)
        contenders: dict[str, Callable[[], float]] = {}
        for port, (name, store) in enumerate(stores.items(), 7400):
            state = start_fleet(rig, options.tutti, f"on-{name}", port, store)
            contenders[f"tutti, {name}"] = functools.partial(
                tutti_rate, options.tutti, state, options.slots, options.jobs
            )
        completions = rig.write("completions", "")
        settings = SLURM_SETTINGS.format(scheduling=options.scheduling, completions=completions)
        start_slurm(rig, options.slots, settings)
        rig.wait_for("Slurm", lambda: os.path.getsize(completions) > 0)
        contenders["Slurm"] = lambda: slurm_rate(rig, submit_each, options.jobs)
        contenders["Slurm, one array"] = lambda: slurm_rate(rig, submit_array, options.jobs)
        compare("Jobs that do nothing", "a second", contenders, options.rounds)


if __name__ == "__main__":
    main()
