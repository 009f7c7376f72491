"""The state folder on a small file system that really fills. It needs root, to mount that."""

import contextlib
import subprocess

import pytest
from harness import eventually

UNTIL_GO = "echo ran >> starts; while [ ! -e go ]; do sleep 0.02; done"


@pytest.fixture
def filler(tutti):
    """A file beside the store. Name this fixture before `cluster`, so that it outlasts it."""
    state = tutti.dir / "state"
    state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m,mode=700", "tutti", state], check=True)
    yield state / "filler"
    subprocess.run(["umount", "--lazy", state], check=True)


def fill(path):
    with path.open("ab", buffering=0) as out, contextlib.suppress(OSError):
        for _ in range(24 << 8):
            out.write(bytes(4096))


def refusal(tutti):
    done = tutti("submit", "touch", "unacknowledged")
    assert done.returncode == 1
    return done.stderr


def test_the_last_room_is_kept_for_work_that_has_been_accepted(filler, cluster, tutti):
    cluster.up()
    ending, cancelled = tutti.submit(UNTIL_GO), tutti.submit("sleep 600")
    tutti.read("starts")
    filler.write_bytes(bytes(12 << 20))
    assert "under 16 MiB free" in refusal(tutti)
    tutti.write("go", "")
    assert tutti("cancel", cancelled).returncode == 0
    assert tutti("wait", ending).returncode == 0
    cluster.stop()
    cluster.up()
    eventually(lambda: all(job["ended_at"] for job in tutti.json("jobs")), 15)
    assert len(tutti.json("jobs")) == 2
    filler.unlink()
    assert tutti("run", "true").returncode == 0
    assert "a write failed" not in (tutti.dir / "up.log").read_text()


def test_a_broker_outlasts_a_write_that_finds_no_room(filler, cluster, tutti):
    cluster.up()
    job = tutti.submit("echo ran >> starts; exec sleep 600")
    tutti.read("starts")
    fill(filler)
    assert "is full; make room" in tutti("cancel", job).stderr
    filler.unlink()
    eventually(lambda: tutti("cancel", job).returncode == 0, 15)
    assert tutti("run", "true").returncode == 0
    assert tutti.read("starts") == "ran\n"


def test_a_full_disk_refuses_work_harms_none_and_can_be_backed_up(filler, cluster, tutti):
    cluster.up()
    job = tutti.submit(UNTIL_GO)
    tutti.read("starts")
    fill(filler)
    assert "is full" in refusal(tutti)
    cluster.crash()
    fill(filler)
    assert tutti("backup", "b").returncode == 0
    fill(filler)
    assert "No space left" in tutti("backup", "state/b").stderr
    assert not list(tutti.dir.glob("state/b")) + list(tutti.dir.glob("state/b~*"))
    filler.unlink()
    cluster.up()
    tutti.write("go", "")
    eventually(lambda: tutti("wait", job).returncode == 0, 15)
    assert tutti("run", "true").returncode == 0
    assert tutti.read("starts") == "ran\n"
    assert not (tutti.dir / "unacknowledged").exists()
    cluster.stop()
    fill(filler)
    assert tutti("backup", "b").returncode == 0
    fill(filler)
    start = tutti("up", "--listen", "127.0.0.1:0", "--gateway", "127.0.0.1:0")
    assert "is full; make room" in start.stderr
