#!/usr/bin/env python3
"""Times `tutti run -- true` beside Slurm's `srun true`, each on an idle one-host cluster.

Run as root, with the packages slurm-wlm, munge and iproute2.
"""

import os
import statistics
import subprocess
import time

from rig import Rig, compare, enter_private_network, make_parser, open_rig
from slurm import start_slurm

NO_DELAYS = "SchedulerParameters=sched_min_interval=0,batch_sched_delay=0"


def start_tutti(rig: Rig, tutti: str) -> list[str]:
    os.environ["TUTTI_STATE"] = str(rig.folder / "tutti")
    os.environ.pop("TUTTI_ADDR", None)
    rig.start(tutti, "up")
    rig.wait_for("tutti", (rig.folder / "tutti" / "endpoints.json").exists)
    return [tutti, "run", "--", "true"]


def median_ms(command: list[str], runs: int) -> float:
    times = []
    for _ in range(runs):
        time.sleep(0.05)  # so that neither is timed while it clears up after the last job
        start = time.perf_counter()
        subprocess.run(command, stdin=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--runs", type=int, default=40, help="in each round")
    options = parser.parse_args()
    enter_private_network()
    with open_rig() as rig:
        start_slurm(rig, os.cpu_count() or 1, NO_DELAYS)
        tutti = start_tutti(rig, options.tutti)
        contenders = {
            "tutti": lambda: median_ms(tutti, options.runs),
            "Slurm": lambda: median_ms(["srun", "true"], options.runs),
        }
        compare("A job that does nothing", "ms", contenders, options.rounds)


if __name__ == "__main__":
    main()
