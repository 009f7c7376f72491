"""A cluster of Slurm on one host. It needs the packages slurm-wlm and munge."""

import os
import socket
import subprocess

from rig import Rig

# Slurm is set up for speed: no accounting, cgroups, task plug-in or MPI.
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
SlurmdParameters=config_overrides
{settings}
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
NodeName={host} NodeAddr=127.0.0.1 CPUs={cpus}
PartitionName=all Nodes=ALL Default=YES
"""


def succeeds(command: list[str]) -> bool:
    return subprocess.run(command, capture_output=True, timeout=30).returncode == 0


def start_slurm(rig: Rig, slots: int, settings: str) -> None:
    host = socket.gethostname().partition(".")[0]
    text = SLURM_CONF.format(host=host, folder=rig.folder, cpus=slots, settings=settings)
    os.environ["SLURM_CONF"] = rig.write("slurm.conf", text)
    subprocess.run(["mungekey", "--keyfile", rig.folder / "munge.key"], check=True)
    files = [f"--{kind}-file={rig.folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    rig.start("munged", "--foreground", "--force", f"--socket={rig.folder}/munge.socket", *files)
    rig.wait_for("munged", (rig.folder / "munge.socket").exists)
    rig.start("slurmctld", "-D")
    rig.start("slurmd", "-D")
    rig.wait_for("Slurm", lambda: succeeds(["srun", "--immediate", "true"]))
