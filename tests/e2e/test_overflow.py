"""Jobs that overflow between clusters on loopback. tests/peers has the partitions."""

import json
import time

import pytest
from harness import CPUS, eventually
from sites import ME, bound_to, region

IDENTITY = f"{'a' * 64}-{'b' * 64}"
WEST = {"address": "127.0.0.1:1", "identity": IDENTITY}


@pytest.mark.parametrize(
    ("section", "complaint"),
    [
        ({"peers": {"west": WEST | {"identity": "abc"}}}, "copy cluster_identity"),
        ({"peers": {"west": WEST | {"address": "https://w/x"}}}, "HOST:PORT"),
        ({"peers": {"east": WEST}}, "this cluster's own name"),
        ({"resreq": "order(gpu_util)"}, "a peer has no gpu_util"),
        ({"consumers": ["/nobody"]}, "/nobody"),
        ({"tree_from": "west"}, "name one of the peers"),
        ({"services": {"pricer": {"backlog": 0}}}, "backlog"),
    ],
)
def test_a_faulty_section_is_refused(tutti, section, complaint):
    done = tutti("validate", tutti.write("t.yaml", {"overflow": {"name": "east", **section}}))
    assert done.returncode == 2 and complaint in done.stderr


def test_jobs_overflow_and_are_run_from_home(tutti, sites):
    east, west = sites(east=region("us"), west=region("eu"))
    seen = east.sees(west)
    assert (seen["cluster_cpus_free"], seen["cluster_regions"]) == (CPUS, "eu")
    assert east.until(east.submit("true"), "done").get("peer") is None

    nowhere = east("submit", "--gpus", 64, "--", "true").stdout.strip()
    only_there = east("submit", "-f", bound_to(tutti, "eu", "echo there")).stdout.strip()
    blocker = east.fill()
    only_here = east("submit", "-f", bound_to(tutti, "us", "true")).stdout.strip()
    array = east.submit("echo $TUTTI_ARRAY_INDEX", "--array", "4-6")
    follower = east.submit("true", "--after", array)
    long = east.submit("echo begun; sleep 600")
    script = "echo $WORD; echo oops >&2; exit 7"
    done = east("run", "--cpus", "0.1", "--", "sh", "-c", script, env={"WORD": "hello"})
    assert (done.returncode, done.stdout) == (7, "hello\n") and "oops" in done.stderr

    assert "west says that no known host" in east.until(nowhere, "refused")["reason"]
    assert east.until(only_there, "done")["peer"] == "west"
    assert east("logs", only_there).stdout == "there\n"
    east.until(follower, "done")
    assert [east("logs", f"{array}.{i}").stdout for i in (4, 5, 6)] == ["4\n", "5\n", "6\n"]

    there = east.until(long, "running", "overflowed to west")["peer_job"]
    assert (west.job(there)["origin"], west.job(there)["origin_job"]) == ("east", long)
    assert east.sees(west)["cluster_jobs_sent"] == 1
    assert "has overflowed to west" in east("exec", long, "--", "true").stderr
    assert east("cancel", long).returncode == 0
    east.until(long, "cancelled")
    assert west.job(there)["state"] == "cancelled"

    assert east.job(only_here)["state"] == "waiting"
    assert only_here not in [row["origin_job"] for row in west.visitors()]
    east("cancel", blocker)
    assert "peer" not in east.until(only_here, "done")


def test_a_job_runs_once_through_crashes_of_either_broker(tutti, sites):
    east, west = sites(east={}, west={})
    east.fill()
    script = "echo $TUTTI_ARRAY_INDEX >> ran; until [ -e go ]; do sleep 0.05; done"
    array = east.submit(script, "--array", "1-8")
    doomed = east.submit("sleep 600")
    eventually(west.visitors)
    east.daemon.crash()
    east.start()
    eventually(lambda: len(west.visitors()) == 9, 20)
    east.until(doomed, "running")

    west.daemon.crash()
    east.until(doomed, "running", "west is out of reach")
    assert "out of reach" in east("logs", doomed).stderr
    canceller = tutti.spawn("cancel", "--state", east.daemon.state, doomed)
    east.until(doomed, "stopping", "has yet to be stopped")
    canceller.kill()
    east.daemon.crash()
    tutti.write("go", "")
    east.start()
    west.start()
    east.until(doomed, "cancelled")
    assert east("wait", array).returncode == 0
    assert sorted(tutti.read("ran").split()) == list("12345678")
    assert len(west.visitors()) == 9


def test_a_peer_is_let_in_only_by_its_identity_and_for_listed_users(sites):
    east, west = sites(peered=False, east={}, west={})
    west.list_peers(east, identity=west.identity, send=False)
    east.list_peers(west)
    eventually(lambda: "does not list east" in east.sees(west).get("cluster_problem", ""))
    eventually(lambda: "certificate" in west.sees(east).get("cluster_problem", ""))

    west.list_peers(east, users=["somebody"], send=False)
    east.fill()
    job = east.submit("true")
    east.until(job, "waiting", f"west says that it takes no work of {ME} from east")
    assert west("submit", "--gpus", 64, "--", "true").returncode == 3

    east.config["overflow"]["resreq"] = f"select(cluster_cpus_free > {CPUS})"
    east.apply()
    west.list_peers(east, send=False)
    east.awaits(west)
    assert east("run", "--wait-limit", "1500ms", "--", "true").returncode != 0
    assert not west.visitors()
    del east.config["overflow"]["resreq"]
    east.apply()
    assert east.until(job, "done")["peer"] == "west"
    assert "peer.tend" in json.dumps(west.json("audit"))


def test_one_tree_governs_all_with_use_summed(sites):
    tree = {"/lab": {"limit": {"cpu": 0.5}}, "/lab/a": {}, "/lab/b": {}}
    head, west = sites(head={"consumers": tree}, west={"consumers": {"/local": {}}})
    west.config["overflow"]["tree_from"] = "head"
    west.apply()
    eventually(lambda: "/lab/b" in west.consumers() and "/local" not in west.consumers())
    assert west.json("revisions")[-1]["user"] == "head"
    assert "stay as they are" in west("apply", west.write()).stderr

    there = west.submit("sleep 600", "--consumer", "/lab/b", "--cpus", 0.3)
    eventually(lambda: head.consumers()["/lab"].get("elsewhere", {}).get("cpu") == 0.3)
    here = head.submit("sleep 600", "--consumer", "/lab/a", "--cpus", 0.3)
    head.until(here, "waiting", "capped at 0.5 cpu, and uses 0 cpu here and 0.3 cpu at its peers")

    # Out of touch, both take the last of it. Then only one gives way.
    west.daemon.crash()
    head.daemon.stop()
    head.start()
    head.until(here, "running")
    west.start()
    west.until(there, "waiting", "at its peers")
    assert head.job(here)["evictions"] == 0

    tree["/lab"]["limit"]["cpu"] = 0.6
    head.apply()
    assert west.until(there, "running")["evictions"] == 1


def test_a_cluster_says_why_it_cannot_take_the_tree(sites):
    groups = {"groups": {"fast": {"select": "ncpus > 0"}}}
    tree = {"consumers": {"/lab": {"groups": {"fast": {"share": 2}}}}}
    _, west = sites(head=groups | tree, west={})
    west.config["overflow"]["tree_from"] = "head"
    west.apply()
    eventually(lambda: "fast" in west.sees(west).get("cluster_problem", ""), 15)
    west.config |= groups
    west.apply()
    eventually(lambda: "/lab" in west.consumers(), 15)
    assert "cluster_problem" not in west.sees(west)


def test_a_peer_is_held_to_its_consumers_and_its_waiting_jobs_go_when_it_is_shut_out(tutti, sites):
    tree = {"consumers": {"/a": {}, "/b": {}}}
    east, west = sites(east=region("us", **tree), west=region("eu", **tree))
    west.list_peers(east, consumers=["/a"])
    east.awaits(west)
    west.fill()
    file = bound_to(tutti, "eu", "true")
    a, b = (east("submit", "--consumer", path, "-f", file).stdout.strip() for path in ("/a", "/b"))
    east.until(b, "refused", "takes no work in /b from east")
    (visitor,) = eventually(west.visitors, 10)
    west.list_peers(east, users=[])
    west.until(visitor["id"], "refused", "no longer taken from east")
    del east.config["overflow"]
    east.until(a, reason="no longer taken from east")
    east.apply()
    east.until(a, "refused", "could ever run it")


def test_a_tree_that_is_only_written_differently_is_taken_once(tutti, sites):
    _, west = sites(head={"consumers": {"/a": {}}}, west={})
    section = json.dumps(west.config["overflow"] | {"tree_from": "head"})
    file = tutti.write("plain.yaml", f"overflow: {section}\nconsumers:\n  /a: {{}}\n")
    assert west("apply", "--yes", file).returncode == 0
    time.sleep(3.2)
    assert west.daemon.log.count("applied ") <= 3  # its peers, that file, and the head's tree
