"""Backups that go into a real etcd, and come out of it."""

import contextlib
import sqlite3

from etcd import Etcd
from harness import eventually
from store_rig import Relay, driver_program, drivers  # noqa: F401

# ruff: noqa: F811


def records(state):
    with contextlib.closing(sqlite3.connect(state / "tutti.db")) as database:
        return database.execute("SELECT * FROM records ORDER BY key").fetchall()


def share_key(tutti, folder):
    tutti.write(f"{folder}/cluster.key", (tutti.dir / "state/cluster.key").read_text())


def has_noted(daemon, address):
    with contextlib.suppress(FileNotFoundError):
        return any(
            f.is_file() and address.encode() in f.read_bytes() for f in daemon.state.iterdir()
        )


def ok(done):
    assert done.returncode == 0, done.stderr
    return done


def test_a_cluster_moves_to_etcd_fails_over_and_moves_back_under_a_running_job(fleet, tutti):
    first = fleet.broker()
    agent = fleet.agent("n1")
    job = tutti.submit("echo ran >> starts; while [ ! -e go ]; do sleep 0.02; done")
    tutti.read("starts")
    first.stop()
    ok(tutti("backup", "from-sqlite"))
    with Etcd(tutti.dir / "etcd") as etcd:
        config = tutti.write("tutti.yaml", {"store": {"endpoints": etcd.endpoints}})
        ok(tutti("restore", "from-sqlite", "-c", config))
        first.start().url("api")
        eventually(lambda: fleet.is_up("n1"), 15)
        share_key(tutti, "second")
        second = fleet.add("second", "broker", "-c", config, "--listen", "127.0.0.1:0")
        eventually(lambda: has_noted(agent, second.url("api").netloc), 15)
        ok(tutti("run", "--cpus", "0.1", "true"))
        first.stop()
        eventually(lambda: "now leads" in second.log, 15)
        ok(tutti("run", "--state", "second", "--cpus", "0.1", "true"))
        assert "running broker" in ok(tutti("backup", "from-etcd", "--state", "second")).stderr
        assert "store.backup" in ok(tutti("audit", "--state", "second")).stdout
        second.stop()
        assert "name its configuration with -c" in tutti("backup", "x", "--state", "second").stderr
    ok(tutti("restore", "from-etcd", "--replace"))
    tutti.write("tutti.yaml", {})
    first.start().url("api")
    tutti.write("go", "")
    ok(tutti("wait", job))
    assert (tutti.read("starts"), len(tutti.json("jobs"))) == ("ran\n", 3)


def test_a_restore_waits_for_brokers_to_go_and_is_refused_until_it_is_whole(
    cluster, tutti, drivers
):
    cluster.up()
    assert tutti("apply", tutti.write("big.yaml", "# " + "x" * 3_000_000)).returncode == 0
    cluster.stop()
    before = records(tutti.dir / "state")
    assert tutti("backup", "b").returncode == 0
    share_key(tutti, "second")
    with Etcd(tutti.dir / "etcd") as etcd, Relay(etcd.endpoints[0]) as relay:
        store = {"endpoints": [relay.url], "prefix": "p", "lease": "2s"}
        config = tutti.write("etcd.yaml", {"store": store})
        other = drivers("a:1", **store)
        other.load()
        assert other("put theirs 200 1") == "ok"
        assert "using this store, at a:1" in tutti("restore", "b", "-c", config, "--replace").stderr
        other.stop()
        assert "add --replace" in tutti("restore", "b", "-c", config).stderr

        relay.rule = lambda path, body: "hold" if len(body) > 500_000 else "pass"
        cut = tutti.spawn("restore", "b", "-c", config, "--replace")
        eventually(lambda: relay.held, 15)
        assert "another restore" in tutti("restore", "b", "-c", config, "--state", "second").stderr
        cut.kill()
        relay.rule = lambda path, body: "pass"
        assert "did not finish" in tutti("backup", "partial", "-c", config).stderr
        eventually(lambda: tutti("restore", "b", "-c", config).returncode == 0, 15)

        assert "another cluster" in drivers("a:1", **store).fault()
        assert "p/ in etcd" in tutti("backup", "back", "-c", config).stderr
    assert tutti("restore", "back", "--replace").returncode == 0
    assert records(tutti.dir / "state") == before
