"""Lending and taking back, with real processes under `tutti up`."""

import pytest
from harness import CPUS, alive, eventually
from test_gpu import GPU_IS_LOST, machine  # noqa: F401

TREE = {"/owner": {"own": {"cpu": "100%"}}, "/guest": {"grace": "500ms"}}
HALF = ["--cpus", CPUS * 0.499]
ALL = ["--cpus", CPUS]
LINGER = 'echo $$ > "pid.$TUTTI_JOB.$TUTTI_ATTEMPT.$TUTTI_RANK"; exec sleep 600'


def pid_of(tutti, job, attempt=1, rank=0):
    return int(tutti.read(f"pid.{job}.{attempt}.{rank}"))


def test_an_owner_evicts_borrowers_who_then_run_again(cluster, tutti):
    cluster.up(consumers=TREE)
    done = tutti("submit", "--consumer", "/guest", *HALF, "--", "sh", "-c", LINGER)
    assert "borrowed capacity" in done.stderr
    guests = [done.stdout.strip(), tutti.submit(LINGER, "--consumer", "/guest", *HALF)]
    pids = [pid_of(tutti, guest) for guest in guests]
    owner = tutti.submit(LINGER, "--consumer", "/owner", *ALL)
    pid_of(tutti, owner)
    assert not any(map(alive, pids))
    why = tutti("why", guests[0]).stdout
    assert f"evicted by job {owner} of /owner" in why
    assert "larger than the entitlement of /guest" in why
    tutti("cancel", owner)
    assert all(alive(pid_of(tutti, guest, attempt=2)) for guest in guests)
    assert tutti.json("job", guests[1])["evictions"] == 1


def test_a_victim_that_ignores_its_signal_is_killed_after_its_grace(cluster, tutti):
    cluster.up(consumers=TREE)
    flags = ["--consumer", "/guest", "--no-requeue", *ALL]
    guest = tutti.submit(f"trap '' TERM; {LINGER}", *flags)
    pid_of(tutti, guest)
    assert tutti("run", "--consumer", "/owner", "--", "echo", "mine").stdout == "mine\n"
    job = tutti.json("job", guest)
    assert (job["state"], job["evictions"]) == ("failed", 1)


def test_room_stays_held_across_a_crash(cluster, tutti):
    tree = {**TREE, "/guest": {"grace": "10m"}}
    cluster.up(consumers=tree)
    slow = 'trap "touch told" TERM; echo $$ > pid; until [ -e go ]; do sleep 0.05; done'
    guest = tutti.submit(slow, "--consumer", "/guest", *ALL)
    tutti.read("pid")
    other = tutti.submit(LINGER, "--consumer", "/guest")
    owner = tutti.submit(LINGER, "--consumer", "/owner", *ALL)
    eventually((tutti.dir / "told").exists)
    cluster.crash()
    cluster.up(consumers=tree)
    assert (
        f"has room held for it on {cluster.values('hosts')['hname']}" in tutti("why", owner).stdout
    )
    tutti.write("go", "")
    pid_of(tutti, owner)
    assert [tutti.json("job", job)["state"] for job in (guest, other)] == ["waiting"] * 2


def test_an_elastic_gang_shrinks_and_grows_again(cluster, tutti):
    cluster.up(consumers=TREE)
    quarter = ["--cpus", CPUS * 0.249]
    gang = tutti.submit(LINGER, "--consumer=/guest", "--members=4", "--min-members=2", *quarter)
    pids = [pid_of(tutti, gang, rank=rank) for rank in range(4)]
    owner = tutti.submit(LINGER, "--consumer", "/owner", *HALF)
    pid_of(tutti, owner)
    assert list(map(alive, pids)) == [True, True, False, False]
    job = tutti.json("job", gang)
    assert (job["state"], job["attempt"], job["shrinks"]) == ("running", 1, 2)
    tutti("cancel", owner)
    assert alive(pid_of(tutti, gang, rank=4)) and alive(pid_of(tutti, gang, rank=5))
    assert [member["rank"] for member in tutti.json("job", gang)["members"]] == [0, 1, 4, 5]


def test_defaults_are_handed_down_and_ceilings_refuse(cluster, tutti):
    limits = {"defaults": {"time": "300ms", "priority": "low"}, "ceilings": {"time": "1h"}}
    cluster.up(consumers={"/lab": limits, "/lab/a": {}})
    assert tutti("run", "--consumer", "/lab/a", "--", "sleep", "600").returncode == 143
    assert tutti.json("job", "last")["request"]["priority"] == -10
    done = tutti("submit", "--consumer", "/lab/a", "--time", "2h", "--", "true")
    assert done.returncode == 3
    assert "above the ceiling of 1h that /lab sets" in done.stderr


@pytest.mark.parametrize(
    "flags, mention",
    [
        (["--group", "gpu"], "did you mean 'gpus'"),
        (["--group", "gpus,"], "commas"),
        (["--min-members", "2"], "above members"),
        (["--idle-limit", "1m"], "GPUs"),
    ],
)
def test_bad_flags_are_refused(cluster, tutti, flags, mention):
    cluster.up(groups={"gpus": {"select": "ngpus > 0"}})
    done = tutti("submit", *flags, "--", "true")
    assert (done.returncode, mention in done.stderr) == (2, True), done.stderr


def test_idle_gpus_end_a_job_and_a_failed_one_moves_it(machine, tutti):  # noqa: F811
    machine.set("gpu0.util", 0)
    machine.set("gpu1.util", 90)
    machine.cluster.up(consumers={"/default": {"ceilings": {"idle_limit": "1s"}}})
    idle, busy = (tutti.submit(LINGER, "--gpus", "1") for _ in range(2))
    tutti("wait", idle)
    assert "left its GPUs idle" in tutti("why", idle).stdout
    assert tutti.json("job", busy)["state"] == "running"
    machine.set("gpu0.util", 90)
    machine.set("gpu1.status", GPU_IS_LOST)
    pid_of(tutti, busy, attempt=2)
    assert tutti.json("job", busy)["members"][0]["gpus"] == [0]
