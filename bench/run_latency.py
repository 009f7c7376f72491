#!/usr/bin/env python3
"""Times `tutti run -- true` beside Slurm's `srun true`, each on an idle one-host cluster.

Run as root, with the packages slurm-wlm, munge and iproute2.
"""

import os
import socket
import statistics
import subprocess
import time

from rig import Rig, compare, enter_private_network, make_parser, open_rig

# Slurm is set up for speed: no accounting, cgroups, task plug-in or MPI, and no scheduling delay.
SLURM_CONF = """\
ClusterName=bench
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/slurmctld
SlurmdSpoolDir={folder}/slurmd
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldDebug=error
SlurmdDebug=error
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
JobAcctGatherType=jobacct_gather/none
SchedulerType=sched/builtin
SchedulerParameters=sched_min_interval=0,batch_sched_delay=0
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
NodeName={host} NodeAddr=127.0.0.1 CPUs={cpus}
PartitionName=all Nodes=ALL Default=YES
"""


def succeeds(command: list[str]) -> bool:
    return subprocess.run(command, capture_output=True, timeout=30).returncode == 0


def start_slurm(rig: Rig) -> list[str]:
    host = socket.gethostname().partition(".")[0]
    text = SLURM_CONF.format(host=host, folder=rig.folder, cpus=os.cpu_count())
    os.environ["SLURM_CONF"] = rig.write("slurm.conf", text)
    subprocess.run(["mungekey", "--keyfile", rig.folder / "munge.key"], check=True)
    files = [f"--{kind}-file={rig.folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    rig.start("munged", "--foreground", "--force", f"--socket={rig.folder}/munge.socket", *files)
    rig.wait_for("munged", (rig.folder / "munge.socket").exists)
    rig.start("slurmctld", "-D")
    rig.start("slurmd", "-D")
    rig.wait_for("Slurm", lambda: succeeds(["srun", "--immediate", "true"]))
    return ["srun", "true"]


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
        slurm = start_slurm(rig)
        tutti = start_tutti(rig, options.tutti)
        contenders = {
            "tutti": lambda: median_ms(tutti, options.runs),
            "Slurm": lambda: median_ms(slurm, options.runs),
        }
        compare("A job that does nothing", "ms", contenders, options.rounds)


if __name__ == "__main__":
    main()
