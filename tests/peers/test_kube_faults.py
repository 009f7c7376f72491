"""An API server that drops watches, throttles, refuses and goes away."""

import threading
import time

import pytest
from harness import eventually
from kube import gang, state_of, stays, wait_until_up
from kube_proxy import Proxy, status

RIGHTS = ("bind", "evict")


@pytest.fixture
def proxy(kube, govern):
    """tutti governs two nodes through it."""
    kube.add_node("n1")
    kube.add_node("n2")
    with Proxy(kube) as proxy:
        token = kube.mint(kube.account(RIGHTS))
        govern(*RIGHTS, kubeconfig=str(kube.write_kubeconfig("proxy", {"token": token}, proxy.url)))
        yield proxy


def running(tutti):
    return sorted(job["name"] for job in tutti.json("jobs") if job["state"] == "running")


def borrow(kube):
    for key in ("b/1", "b/2"):
        kube.add_pod(key, 8)
        eventually(lambda key=key: kube.node_of(key))


@pytest.mark.parametrize("event", [None, {"type": "ERROR", "object": status(410, "too old")}])
def test_what_a_lost_watch_missed_is_made_up(kube, proxy, tutti, event):
    borrow(kube)
    eventually(lambda: kube.told("b/2", "Scheduled"))
    proxy.mute_watches()
    kube.add_pod("a/owner", 8)
    kube.delete("pods", "b/1")
    proxy.end_watches(event)
    eventually(lambda: kube.node_of("a/owner"), 10)
    assert running(tutti) == ["a/owner", "b/2"]
    assert not proxy.count("/eviction")


def test_throttled_calls_wait_as_long_as_they_are_told(kube, proxy):
    times = []

    def refuse(_, path):
        if "/binding" in path:
            times.append(time.monotonic())
            return len(times) < 3 and status(429, "too many requests")

    proxy.refuse = refuse
    kube.add_pod("a/p")
    eventually(lambda: kube.node_of("a/p"), 10)
    assert len(times) == 3 and times[2] - times[0] > 1.9


def add_gang(kube):
    for rank in range(3):
        kube.add_pod(f"a/g{rank}", 2, **gang("g", 3))


def test_a_gang_that_admission_would_refuse_in_part_is_not_bound_at_all(kube, proxy):
    proxy.refuse = lambda _, path: "/g1/binding" in path and status(403, "denied by policy")
    add_gang(kube)
    assert "denied by policy" in eventually(lambda: kube.told("a/g0", "FailedScheduling"))
    assert not any(kube.node_of(f"a/g{rank}") for rank in range(3))
    proxy.refuse = lambda *_: None
    eventually(lambda: all(kube.node_of(f"a/g{rank}") for rank in range(3)), 15)


def test_a_bind_refused_in_the_middle_of_a_gang_undoes_the_others(kube, proxy, tutti):
    def refuse(_, path):
        if path.endswith("/g1/binding"):
            eventually(lambda: kube.node_of("a/g0") and kube.node_of("a/g2"))
            return status(403, "denied by policy")

    proxy.refuse = refuse
    add_gang(kube)
    for key in ("a/g0", "a/g2"):
        eventually(lambda key=key: kube.is_leaving(key))
    for key in ("a/g0", "a/g2"):
        kube.delete("pods", key)
    eventually(lambda: tutti.json("jobs")[0]["state"] == "failed")
    assert not running(tutti) and not kube.node_of("a/g1")
    proxy.refuse = lambda *_: None
    for key in ("a/g0", "a/g2"):  # as their controller would
        kube.add_pod(key, 2, **gang("g", 3))
    eventually(lambda: all(kube.node_of(f"a/g{rank}") for rank in range(3)), 15)


def hold_once(proxy, words):
    """Returns events for when such a call has come, and for letting it go on."""
    came, go = threading.Event(), threading.Event()

    def hold(_, path):
        if words in path and not came.is_set():
            came.set()
            go.wait(10)

    proxy.refuse = hold
    return came, go


def test_a_pod_that_is_being_bound_keeps_its_room_until_it_is_evicted(kube, proxy, tutti):
    kube.add_pod("b/1", 8)
    eventually(lambda: kube.node_of("b/1"))
    came, go = hold_once(proxy, "/2/binding")
    kube.add_pod("b/2", 8)
    assert came.wait(10)
    kube.add_pod("a/owner", 8)
    eventually(lambda: running(tutti) == ["b/1"])
    go.set()
    eventually(lambda: kube.is_leaving("b/2"))
    assert not kube.node_of("a/owner")


def test_a_gang_that_loses_a_node_before_it_is_bound_waits_whole(kube, proxy):
    came, go = hold_once(proxy, "dryRun")
    for rank in range(2):
        kube.add_pod(f"b/g{rank}", 8, **gang("g", 2))
    assert came.wait(10)
    kube.delete("nodes", "n2")
    eventually(lambda: kube.told("b/g0", "FailedScheduling"))
    go.set()
    stays(lambda: not kube.node_of("b/g0") and not kube.node_of("b/g1"))


def test_a_request_is_not_placed_before_the_pods_are_counted(kube, govern):
    kube.add_node("n1")
    kube.add_pod("b/full", 8, "other", nodeName="n1")
    token = kube.mint(kube.account(("run", "requests")))
    run = {"image": "example.com/work:1", "command": ["work"]}
    spec = {"hardware": {"compute": {"accelerator": {"count": 8}}}, "run": run}
    kube.create("resourcerequests", "a/r", kind="ResourceRequest", spec=spec)
    with Proxy(kube) as proxy:
        proxy.refuse = lambda _, path: "/pods?limit" in path and time.sleep(0.5)
        kubeconfig = kube.write_kubeconfig("proxy", {"token": token}, proxy.url)
        govern("run", "requests", kubeconfig=str(kubeconfig))
        told = eventually(lambda: kube.get("resourcerequests", "a/r").get("status"))
        assert told["state"] == "waiting"


def test_a_refused_eviction_leaves_its_pod_running_and_takes_another(kube, proxy, tutti):
    borrow(kube)
    budget = status(429, "Cannot evict pod as it would violate the pod's disruption budget.")
    proxy.refuse = lambda _, path: "/b/pods/2/eviction" in path and budget
    kube.add_pod("a/owner", 8)
    eventually(lambda: kube.is_leaving("b/1"), 10)
    assert "budget" in eventually(lambda: kube.told("b/2", "EvictionRefused"))
    assert running(tutti) == ["b/2"]


def test_nothing_is_evicted_by_what_was_known_before_a_silence(kube, proxy, tutti):
    borrow(kube)
    proxy.refuse = lambda _, path: "/eviction" in path and status(503, "not now")
    kube.add_pod("a/owner", 8)
    eventually(lambda: proxy.count("/eviction"))
    proxy.refuse = lambda *_: status(503, "not now")
    proxy.flowing.clear()
    eventually(lambda: state_of(tutti)["cluster_state"] == "away", 15)
    kube.delete("pods", "a/owner")
    proxy.mute_watches()
    proxy.flowing.set()
    time.sleep(0.5)
    proxy.refuse = lambda *_: None
    wait_until_up(tutti)
    eventually(lambda: running(tutti) == ["b/1", "b/2"])
    stays(lambda: not kube.is_leaving("b/1") and not kube.is_leaving("b/2"))


def test_an_outage_beyond_lost_after_requeues_only_tuttis_own_jobs(kube, govern, tutti):
    kube.add_node("n1")
    kube.add_node("n2")
    govern(*RIGHTS, "run", site={"lost_after": "4s"})
    kube.add_pod("b/guest", 8)
    eventually(lambda: kube.node_of("b/guest"))
    flags = ("--consumer", "/b", "--gpus", "8", "--image", "example.com/work:1")
    tutti.submit("true", "--name", "own", *flags)
    (own,) = eventually(lambda: kube.list("pods", "default"))
    kube.run_pod(f"default/{own['metadata']['name']}")
    kube.stop("kube-apiserver")
    try:
        eventually(lambda: state_of(tutti)["cluster_state"] == "away")
        assert "onnect" in eventually(lambda: state_of(tutti).get("cluster_problem"))
        time.sleep(5)
    finally:
        kube.start_api_server()
    wait_until_up(tutti, seconds=40)
    stale = f"default/{own['metadata']['name']}"
    eventually(lambda: kube.is_leaving(stale), 10)
    assert not kube.is_leaving("b/guest") and len(kube.list("pods", "default")) == 1
    kube.delete("pods", stale)
    eventually(lambda: running(tutti) == ["b/guest", "own"], 10)


def test_only_a_pod_that_changed_out_of_sight_is_queued_anew(kube, govern, cluster, tutti):
    def waiting():
        return {job["name"]: job["id"] for job in tutti.json("jobs") if job["state"] == "waiting"}

    for key in "a/same", "a/changed":
        kube.add_pod(key)
    govern("bind", "evict")
    eventually(lambda: len(waiting()) == 2)
    before = waiting()
    cluster.crash()
    kube.patch("pods", "a/changed", metadata={"annotations": {"tutti.dev/priority": "low"}})
    govern("bind", "evict")
    eventually(lambda: waiting().get("a/changed") not in (None, before["a/changed"]))
    assert waiting()["a/same"] == before["a/same"]


def test_a_missing_permission_is_named(kube, cluster, tutti):
    def problems(*allow):
        cluster.up(kubernetes={"k": {**kube.settings("bind"), "allow": allow}})
        problem = eventually(lambda: state_of(tutti).get("cluster_problem"))
        cluster.stop()
        return problem

    assert "permission is missing" in (problem := problems("bind", "evict"))
    assert "poddisruptionbudgets" in problem
    assert "permission is missing: create pods, in the namespace default" in problems("run")
