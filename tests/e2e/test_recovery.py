"""Crashes, restarts and a failing disk."""

import os
import resource
import signal
import sqlite3
import stat
import time

import pytest
from harness import CPUS, alive, eventually

UNTIL_GO = "echo $$ >> starts; echo before; until [ -e go ]; do sleep 0.02; done; echo after"


def test_run_rides_out_a_crash_with_each_byte_once(cluster, tutti):
    cluster.up()
    run = tutti.spawn("run", "sh", "-c", UNTIL_GO + "; exit 4")
    assert run.stdout.readline() == b"before\n"
    cluster.crash()
    cluster.up()
    (tutti.dir / "go").touch()
    assert (run.communicate(timeout=20)[0], run.returncode) == (b"after\n", 4)
    assert len(tutti.read("starts").split()) == 1


def test_an_adopted_job_keeps_its_cpus_and_can_be_cancelled(cluster, tutti):
    cluster.up()
    job = tutti.submit(UNTIL_GO, "--cpus", CPUS)
    pid = int(tutti.read("starts"))
    cluster.stop()
    assert not (tutti.dir / "state" / "endpoints.json").exists()
    cluster.up()
    later = tutti.submit("true")
    assert tutti.json("job", later)["state"] == "waiting"
    tutti("cancel", job)
    assert tutti("wait", later).returncode == 0
    assert not alive(pid)


def test_the_time_limit_holds_with_no_broker(cluster, tutti):
    cluster.up()
    job = tutti.submit(UNTIL_GO, "--time", "1s")
    pid = int(tutti.read("starts"))
    cluster.crash()
    eventually(lambda: not alive(pid), 10)
    cluster.up()
    tutti("wait", job)
    assert "time limit of 1s" in tutti("why", job).stdout


@pytest.mark.parametrize("shutdown", [signal.SIGKILL, signal.SIGTERM])
def test_a_reboot_requeues_unless_the_job_said_not_to(cluster, tutti, shutdown):
    cluster.up()
    script = 'echo $PPID > shim$TUTTI_JOB; [ "$TUTTI_ATTEMPT" = 2 ] || exec sleep 60'
    again, once = tutti.submit(script), tutti.submit(script, "--no-requeue")
    shims = [int(tutti.read(f"shim{job}")) for job in (again, once)]
    cluster.crash()
    for shim in shims:
        os.kill(shim, shutdown)
    eventually(lambda: not any(map(alive, shims)))
    with open("/proc/sys/kernel/random/boot_id", "rb") as file:
        boot_id = file.read().strip()
    for claim in (tutti.dir / "state" / "members").iterdir():
        claim.write_bytes(claim.read_bytes().replace(boot_id, b"0" * len(boot_id)))
    cluster.up()
    assert tutti("wait", again).returncode == 0
    assert tutti("wait", once).returncode == 125
    assert "restarted" in tutti("why", once).stdout


def test_crashes_under_a_stream_of_submissions_lose_and_repeat_nothing(cluster, tutti):
    cluster.up()
    clients = []
    for turn in range(8):
        for _ in range(6):
            script = f"echo {len(clients)} $TUTTI_JOB >> ran"
            clients.append(tutti.spawn("submit", "--cpus", "0.3", "sh", "-c", script))
        time.sleep(0.004 * turn)
        cluster.crash()
        cluster.up()
    acknowledged = {
        i: client.communicate(timeout=60)[0].decode().strip() for i, client in enumerate(clients)
    }
    acknowledged = {str(i): job for i, job in acknowledged.items() if job}
    acknowledged[str(len(clients))] = tutti.submit(f"echo {len(clients)} $TUTTI_JOB >> ran")
    eventually(lambda: {job["state"] for job in tutti.json("jobs")} == {"done"}, 60)
    ran = sorted(tuple(line.split()) for line in tutti.read("ran").splitlines())
    assert ran == sorted(acknowledged.items())


def test_a_large_environment_is_stored_sealed_and_then_erased(cluster, tutti):
    def records():
        database = sqlite3.connect(tutti.dir / "state" / "tutti.db")
        try:
            return [key for (key,) in database.execute("SELECT key FROM records")]
        finally:
            database.close()

    cluster.up()
    blocker = tutti.submit("exec sleep 60", "--cpus", CPUS)
    secrets = {f"SECRET{i}": "hunter2 " * 12500 for i in range(8)}
    job = tutti("submit", "sh", "-c", "echo ${#SECRET7}", env=secrets).stdout.strip()
    cluster.crash()
    for path in (tutti.dir / "state").rglob("*"):
        if path.is_file():
            assert b"hunter2" not in path.read_bytes()
            assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert any(key.startswith("#") for key in records())
    cluster.up()
    tutti("cancel", blocker)
    tutti("wait", job)
    assert tutti("logs", job).stdout == "100000\n"
    cluster.stop()
    assert not any("environment" in key for key in records())


def test_a_lost_key_fails_the_waiting_job_by_name(cluster, tutti):
    cluster.up()
    blocker = tutti.submit("exec sleep 60", "--cpus", CPUS)
    job = tutti.submit("true")
    cluster.stop()
    (tutti.dir / "state" / "cluster.key").unlink()
    cluster.up()
    tutti("cancel", blocker)
    assert "cluster.key" in tutti("wait", job).stderr


def test_a_full_disk_refuses_new_work_and_harms_none(cluster, tutti):
    cluster.up()
    job = tutti.submit(UNTIL_GO)
    tutti.read("starts")
    _, most = resource.prlimit(cluster.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(cluster.process.pid, resource.RLIMIT_FSIZE, (8192, most))
    for _ in range(2):
        refused = tutti("submit", "touch", "unacknowledged", timeout=20)
        assert refused.returncode == 1
        assert "store" in refused.stderr
    (tutti.dir / "go").touch()
    resource.prlimit(cluster.process.pid, resource.RLIMIT_FSIZE, (most, most))
    eventually(lambda: tutti("wait", job).returncode == 0, 15)
    assert tutti("run", "true").returncode == 0
    assert not (tutti.dir / "unacknowledged").exists()
    assert len(tutti.read("starts").split()) == 1


def test_run_rides_out_a_failure_to_store_its_jobs_end(cluster, tutti):
    cluster.up()
    run = tutti.spawn("run", "sh", "-c", UNTIL_GO + "; exit 4")
    assert run.stdout.readline() == b"before\n"
    _, most = resource.prlimit(cluster.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(cluster.process.pid, resource.RLIMIT_FSIZE, (8192, most))
    # Once it goes on, the broker finds the end of the job and of its output together.
    cluster.process.send_signal(signal.SIGSTOP)
    (tutti.dir / "go").touch()
    eventually(lambda: list((tutti.dir / "state" / "members").glob("*.end")))
    cluster.process.send_signal(signal.SIGCONT)
    assert b"waiting for the broker" in run.stderr.readline()
    resource.prlimit(cluster.process.pid, resource.RLIMIT_FSIZE, (most, most))
    assert (run.communicate(timeout=20)[0], run.returncode) == (b"after\n", 4)


def test_a_damaged_store_is_refused_and_left_as_it_was(tutti):
    database = tutti.write("state/tutti.db", "not a database, " * 100)
    done = tutti("up", "--listen", "127.0.0.1:0", "--gateway", "127.0.0.1:0")
    assert done.returncode == 1
    assert "tutti.db" in done.stderr
    assert database.read_text() == "not a database, " * 100
