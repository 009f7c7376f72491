"""`tutti backup` and `tutti restore`, with SQLite. tests/peers has them with etcd."""

import contextlib
import os
import shutil
import sqlite3

from harness import alive, eventually

KEY = "cluster.key"


def ok(done):
    assert done.returncode == 0, done.stderr
    return done


def query(tutti, sql):
    with contextlib.closing(sqlite3.connect(tutti.dir / "state/tutti.db")) as database:
        return database.execute(sql).fetchall()


def lose_the_store(tutti):
    for path in tutti.dir.glob("state/tutti.db*"):
        path.unlink()


def test_a_running_cluster_comes_back_from_its_backup(cluster, tutti):
    cluster.up()
    ended = tutti.submit("exit 3")
    assert tutti("wait", ended).returncode == 3
    running = tutti.submit("echo $$ >> pid; while [ ! -e go ]; do sleep 0.02; done")
    tutti.env["WORD"] = "sealed-away"
    waiting = tutti.submit("echo $WORD > word", "--after", running)
    pid = tutti.read("pid")
    assert "running broker" in ok(tutti("backup", "b")).stderr
    assert (tutti.dir / "b").stat().st_mode & 0o777 == 0o600
    assert b"sealed-away" not in (tutti.dir / "b").read_bytes()
    assert "stop it first" in tutti("restore", "b", "--replace").stderr
    cluster.stop()
    assert "add --replace" in tutti("restore", "b").stderr
    lose_the_store(tutti)
    ok(tutti("restore", "b"))
    cluster.up()
    assert tutti.json("job", ended)["exit_code"] == 3
    tutti.write("go", "")
    ok(tutti("wait", running, waiting))
    assert (tutti.read("pid"), tutti.read("word")) == (pid, "sealed-away\n")


def test_an_older_backup_replaces_a_store_under_a_later_epoch(cluster, tutti):
    cluster.up()
    ok(tutti("wait", tutti.submit("true")))
    cluster.stop()
    records = query(tutti, "SELECT * FROM records ORDER BY key")
    assert "SQLite in" in ok(tutti("backup", "b")).stderr
    cluster.up()
    ok(tutti("wait", tutti.submit("echo forgotten")))
    cluster.stop()
    for step in (lambda: None, lambda: lose_the_store(tutti)):
        seen = query(tutti, "SELECT epoch FROM leader")
        step()
        ok(tutti("restore", "b", "--replace"))
        assert query(tutti, "SELECT epoch FROM leader") > seen
        assert query(tutti, "SELECT * FROM records ORDER BY key") == records
    cluster.up()
    assert ok(tutti("run", "--cpus", "0.1", "--", "echo", "new")).stdout == "new\n"


def test_a_bad_file_or_key_is_refused_before_anything_is_written(cluster, tutti):
    assert "give a broker's state folder" in tutti("backup", "b").stderr
    cluster.up()
    assert "is not a backup" in tutti("backup", "state/tutti.db").stderr
    assert "No such file" in tutti("backup", "nowhere/b").stderr
    ok(tutti("backup", "b"))
    ok(tutti("backup", "b"))
    assert [path.name for path in tutti.dir.glob("b*")] == ["b"]
    good = (tutti.dir / "b").read_bytes()
    other = tutti.dir / "other"
    other.mkdir()
    assert f"other/{KEY}: No such file" in tutti("restore", "b", "--state", other).stderr
    tutti.write(f"other/{KEY}", "ab" * 32)
    assert "another cluster's" in tutti("restore", "b", "--state", other).stderr
    shutil.copy(tutti.dir / "state" / KEY, other)
    for bad, words in [
        (good[:-1], "damaged or cut short"),
        (good.replace(b"revision", b"revisioN"), "damaged or cut short"),
        (good.replace(b"backup 1", b"backup 2"), "newer release"),
        (b"", "not a backup"),
    ]:
        refused = tutti("restore", tutti.write("bad", bad), "--state", other)
        assert (refused.returncode, words in refused.stderr) == (2, True), refused.stderr
    assert "not a backup" in tutti("restore", "/dev/zero", "--state", other).stderr
    assert os.listdir(other) == [KEY]


def test_a_slow_reader_holds_up_nothing_and_gets_one_moment(cluster, tutti):
    cluster.up()
    for _ in range(4):
        ok(tutti("wait", tutti.submit("true #" + "x" * 100_000)))
    tutti.write("big.yaml", "# " + "x" * 3_000_000)
    ok(tutti("apply", "big.yaml"))
    slow, quitter = tutti.spawn("backup", "-"), tutti.spawn("backup", "-")
    start = slow.stdout.read(10)
    assert quitter.stdout.read(10) == start
    quitter.kill()
    ok(tutti("wait", tutti.submit("true # came later")))
    assert slow.poll() is None
    whole = start + slow.stdout.read()
    assert (slow.wait(), b"came later" in whole) == (0, False)
    cut_off = tutti.spawn("backup", "-")
    cut_off.stdout.read(10)
    cluster.stop()
    cut_off.stdout.read()
    assert cut_off.wait() == 1
    ok(tutti("restore", tutti.write("b", whole), "--replace"))


def test_what_followed_a_backup_is_forgotten(cluster, tutti):
    cluster.up()
    earlier = tutti.submit("echo ran >> starts; while [ ! -e go ]; do sleep 0.02; done")
    tutti.read("starts")
    ok(tutti("backup", "b"))
    tutti.write("go", "")
    ok(tutti("wait", earlier))
    later = tutti.submit("echo $$ > pid; exec sleep 600")
    pid = int(tutti.read("pid"))
    cluster.stop()
    ok(tutti("restore", "b", "--replace"))
    cluster.up()
    eventually(lambda: not alive(pid))
    ok(tutti("wait", earlier))
    assert tutti.read("starts") == "ran\nran\n"
    assert tutti.submit("true") == later
    ok(tutti("wait", later))
