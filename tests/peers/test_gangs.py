"""Real all-reduces, by MPICH, Open MPI and torchrun, in gangs that have no wrapper."""

import itertools
import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import CPUS, eventually
from shims import Shim, free_port

SMALL = ("--cpus", "0.1")
# Ranks outnumber the CPUs here, and none of this needs a network.
QUIET = {
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "UCX_TLS": "self,sm",
    "GLOO_SOCKET_IFNAME": "lo",
    "PET_LOCAL_ADDR": "127.0.0.1",
}
TRAIN = """
import os, pathlib, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
while True:
    total = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(total)
    print(f"rank {dist.get_rank()} of {dist.get_world_size()}: {total.item()}", flush=True)
    size = dist.get_world_size()
    if "TUTTI_MIN_SIZE" not in os.environ or (size == 1 and os.path.exists("size2")):
        break
    pathlib.Path(f"size{size}").touch()
    time.sleep(0.2)
dist.destroy_process_group()
"""


@pytest.fixture(scope="module", params=["mpich", "openmpi"])
def program(request, tmp_path_factory):
    path = tmp_path_factory.mktemp(request.param) / "allreduce"
    source = Path(__file__).with_name("allreduce.c.in")
    subprocess.run([f"mpicc.{request.param}", "-o", path, "-x", "c", source], check=True)
    return path


@pytest.fixture(autouse=True)
def up(cluster, tutti):
    tutti.env.update(QUIET)
    cluster.up()


def sums(size):
    return [f"rank {rank} of {size}, {size} here: {size * (size + 1) // 2}" for rank in range(size)]


def test_mpi_ranks_are_one_world(tutti, program):
    done = tutti("run", "--members", 4, *SMALL, "--", program)
    assert (done.returncode, sorted(done.stdout.splitlines())) == (0, sums(4)), done.stderr


def test_a_member_may_have_its_own_mpirun(tutti, program):
    tutti.env |= {
        f"OMPI_{name}": "1" for name in ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM")
    }
    mpirun = "mpirun.mpich" if "mpich" in program.parent.name else "mpirun.openmpi"
    done = tutti("run", "--members", 2, *SMALL, "--", mpirun, "-np", 1, program)
    assert (done.returncode, done.stdout.splitlines()) == (0, sums(1) * 2), done.stderr


def test_mpi_starts_while_tutti_up_is_away(tutti, cluster, program):
    script = f"echo >ready$RANK; until [ -e go ]; do sleep 0.02; done; {program} && echo >end$RANK"
    job = tutti.submit(script, "--members", 2)
    tutti.read("ready0"), tutti.read("ready1")
    cluster.crash()
    tutti.write("go", "")
    tutti.read("end0"), tutti.read("end1")
    cluster.up()
    assert tutti("wait", job).returncode == 0
    assert tutti("logs", job).stdout.splitlines() == sums(2)


def test_mpi_spans_hosts_whose_ranks_alternate(tutti, program):
    """Both hosts are this one, but the shims and the ranks are told otherwise, and use TCP."""
    tutti.env |= {"OMPI_MCA_btl": "self,vader,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
    pmi = {"size": 4, "secret": "a" * 64, "host": "localhost", "port": free_port()}
    pmi["mapping"] = "(vector,(0,2,1),(0,2,1))"
    shims = []
    for rank in reversed(range(4)):
        variables = {
            "TUTTI_LOCAL_RANKS": f"{rank % 2},{rank % 2 + 2}",
            "MPI_LOCALNRANKS": "2",
            "MPI_LOCALRANKID": str(rank // 2),
            "OMPI_MCA_btl_vader_backing_directory": str(tutti.write(f"{rank % 2}/x", "").parent),
        }
        shims.insert(0, Shim(tutti, [program], rank, pmi=pmi, variables=variables))
    for rank, shim in enumerate(shims):
        assert f"rank {rank} of 4, 2 here: 10" in shim.end()


@pytest.mark.parametrize(
    ("how", "status", "reason"),
    [
        ("abort", 7, "rank 1 called MPI_Abort with status 7"),
        ("leave", 1, "rank 1 exited without calling MPI_Finalize"),
    ],
)
def test_a_rank_that_gives_up_stops_the_gang_and_leaves_nothing(
    tutti, program, how, status, reason
):
    scratch = tutti.dir / "tmp"
    scratch.mkdir()
    tutti.env["TMPDIR"] = str(scratch)
    shared_memory = set(os.listdir("/dev/shm"))
    assert tutti("run", "--members", 2, *SMALL, "--", program, how).returncode == status
    assert tutti.json("job", "last")["reason"] == reason
    assert os.listdir(scratch) == []
    assert set(os.listdir("/dev/shm")) <= shared_memory


def test_torchrun_finds_its_peers(tutti):
    tutti.write("train.py", TRAIN)
    done = tutti("run", "--members", 2, *SMALL, "--", "torchrun", "train.py", timeout=120)
    assert done.returncode == 0, done.stderr
    assert sorted(line for line in done.stdout.splitlines() if line.startswith("rank")) == [
        "rank 0 of 2: 3",
        "rank 1 of 2: 3",
    ]


def test_elastic_torchrun_grows_and_shrinks(tutti):
    tutti.write("train.py", TRAIN)
    tutti.env["PET_RDZV_CONF"] = "last_call_timeout=1,keep_alive_interval=1"
    half = ("--cpus", f"{CPUS / 2 - 0.01:.2f}")
    blocker = tutti.submit("exec sleep 600", *half)
    job = tutti.submit("exec torchrun train.py", "--members", 2, "--min-members", 1, *half)
    eventually((tutti.dir / "size1").exists, 120)
    tutti("cancel", blocker)
    eventually((tutti.dir / "size2").exists, 120)
    tutti.submit("exec sleep 600", "--priority", "high", *half)
    assert tutti("wait", job, timeout=120).returncode == 0, tutti("logs", job).stderr
    lines = [line for line in tutti("logs", job).stdout.splitlines() if line.startswith("rank")]
    assert [re.sub(r"rank \d ", "", line) for line, _ in itertools.groupby(lines)] == [
        "of 1: 1",
        "of 2: 3",
        "of 1: 1",
        "of 2: 3",  # the other member's output
    ]
    assert [tutti.json("job", job)[key] for key in ("attempt", "shrinks")] == [1, 1]
