"""Real all-reduces, by MPICH and Open MPI, in gangs that have no wrapper."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import eventually
from shims import Shim, free_port, pmix_servers

HERE = Path(__file__).parent
TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tutti-ci"
SMALL = ("--cpus", "0.1")
# Ranks outnumber the CPUs here, and none of this needs a network.
QUIET = {
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "UCX_TLS": "self,sm",
}
# Debian's Open MPI 4 uses the system's libpmix. conda-forge's has PMIx 3 inside a plug-in.
COMMANDS = {
    "mpich": "{}.mpich",
    "mpich5": f"{TOOLS}/mpich5/bin/{{}}",
    "debian4": "{}.openmpi",
    "conda4": f"{TOOLS}/openmpi4/bin/{{}}",
    "conda5": f"{TOOLS}/openmpi5/bin/{{}}",
}


@dataclass
class Mpi:
    program: Path
    mpirun: str


@pytest.fixture(scope="module", params=COMMANDS)
def mpi(request, tmp_path_factory):
    command = COMMANDS[request.param]
    mpicc = Path(command.format("mpicc"))
    runpath = [f"-Wl,-rpath,{mpicc.parent.parent}/lib"] if mpicc.is_absolute() else []
    path = tmp_path_factory.mktemp(request.param) / "allreduce"
    subprocess.run(
        [mpicc, *runpath, "-o", path, "-x", "c", HERE / "allreduce.c.in"],
        env=os.environ | {"OMPI_CC": "cc", "MPICH_CC": "cc"},
        check=True,
    )
    return Mpi(path, command.format("mpirun"))


def only(*names):
    return pytest.mark.parametrize("mpi", names, indirect=True)


@pytest.fixture(autouse=True)
def leaves_nothing(cluster, tutti):
    scratch = tutti.dir / "tmp"
    scratch.mkdir()
    tutti.env |= QUIET | {"TMPDIR": str(scratch)}
    shared_memory = set(os.listdir("/dev/shm"))
    cluster.up()
    yield
    eventually(lambda: not pmix_servers(tutti))
    assert not list(scratch.glob("tutti-*"))
    assert set(os.listdir("/dev/shm")) <= shared_memory


def gang(tutti, members, *command):
    return tutti("run", "--members", members, *SMALL, "--", *command)


def sums(size):
    return [f"rank {rank} of {size}, {size} here: {size * (size + 1) // 2}" for rank in range(size)]


def assert_prints(done, lines):
    assert (done.returncode, sorted(done.stdout.splitlines())) == (0, sorted(lines)), done.stderr


def test_ranks_are_one_world(tutti, mpi):
    assert_prints(gang(tutti, 4, mpi.program), sums(4))


@only("debian4")
def test_open_mpi_4_can_do_without_pmix(tutti, mpi):
    tutti.env |= {"OMPI_MCA_pmix": "flux", "PMIX_MCA_ptl": "none_such"}
    assert_prints(gang(tutti, 2, mpi.program), sums(2))
    assert gang(tutti, 2, mpi.program, "abort").returncode == 7
    assert os.listdir(tutti.env["TMPDIR"]) == []


@only("mpich", "debian4")
def test_a_members_command_may_be_mpirun(tutti, mpi):
    assert_prints(gang(tutti, 2, mpi.mpirun, "-np", 1, mpi.program), sums(1) * 2)


def test_a_script_may_call_mpirun_and_then_be_a_rank(tutti, mpi):
    own = f"{mpi.mpirun} --bind-to none -host localhost:3 -np 3 {mpi.program}"
    script = f"if [ $RANK = 1 ]; then {own} || exit; fi; {mpi.program}"
    assert_prints(gang(tutti, 2, "sh", "-c", script), sums(3) + sums(2))


@only("debian4", "conda5")
def test_a_script_may_run_one_program_after_another(tutti, mpi):
    assert_prints(gang(tutti, 2, "sh", "-c", f"{mpi.program} && {mpi.program}"), sums(2) * 2)


@only("mpich", "conda5")
def test_ranks_meet_while_tutti_up_is_away(tutti, cluster, mpi):
    wait = "echo >ready$RANK; until [ -e go ]; do sleep 0.02; done"
    job = tutti.submit(f"{wait}; {mpi.program} && echo >end$RANK", "--members", 2)
    tutti.read("ready0"), tutti.read("ready1")
    cluster.crash()
    tutti.write("go", "")
    tutti.read("end0"), tutti.read("end1")
    cluster.up()
    assert tutti("wait", job).returncode == 0
    assert tutti("logs", job).stdout.splitlines() == sums(2)


def test_a_world_spans_hosts_whose_ranks_alternate(tutti, mpi):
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
        shims.insert(0, Shim(tutti, [mpi.program], rank, pmi=pmi, variables=variables))
    for rank, shim in enumerate(shims):
        assert f"rank {rank} of 4, 2 here: 10" in shim.end()


@only("mpich", "debian4", "conda4", "conda5")
@pytest.mark.parametrize(
    ("how", "status", "reason"),
    [
        ("abort", 7, "rank 1 called MPI_Abort with status 7"),
        ("leave", 1, "rank 1 exited without calling MPI_Finalize"),
        ("die", 137, "rank 1 was killed by SIGKILL"),
    ],
)
def test_a_rank_that_gives_up_stops_the_gang(tutti, mpi, how, status, reason):
    done = gang(tutti, 2, mpi.program, how)
    assert (done.returncode, tutti.json("job", "last")["reason"]) == (status, reason)
    assert os.listdir(tutti.env["TMPDIR"]) == []


@only("conda5")
def test_what_the_library_tells_the_user_is_shown(tutti, mpi):
    assert "MPI_ABORT was invoked on rank 1" in gang(tutti, 2, mpi.program, "abort").stderr


@only("mpich", "debian4", "conda5")
def test_a_gang_is_cancelled_in_an_all_reduce(tutti, mpi):
    job = tutti.submit(f"exec {mpi.program} stall", "--members", 2)
    eventually(lambda: "stalled" in tutti("logs", job).stdout, 30)
    tutti("cancel", job)
    assert tutti("wait", job).returncode == 143
    assert tutti.json("job", job)["state"] == "cancelled"


@only("conda5")
def test_a_server_that_cannot_start_fails_the_gang(tutti, mpi):
    done = tutti("run", "--members", 2, *SMALL, mpi.program, env={"TMPDIR": "/no/such"})
    assert (done.returncode, done.stdout) == (125, "")
    assert "could not use MPI: cannot make a folder in /no/such" in done.stderr


def test_libpmix_is_declared_as_its_header_has_it():
    theirs = subprocess.check_output(["pkg-config", "--cflags", "pmix"], text=True).split()
    flags = ["-fsyntax-only", f"-I{HERE.parent.parent / 'src'}", *theirs]
    done = subprocess.run(
        ["cc", *flags, "-x", "c", HERE / "pmix_layout.c.in"], capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr.decode()
