"""Dask's own scheduler and workers, on tutti.DaskCluster."""

import os
import ssl
import sys
import time
from pathlib import Path

import distributed
import pytest
from data_rig import TREE, WORKER_CPUS, assert_is_private, await_no_jobs, jobs, processes, reclaim
from harness import eventually
from troupe import sdk


@pytest.fixture
def dask(cluster, stage, tutti, monkeypatch):
    cluster.up(consumers=TREE)
    monkeypatch.chdir(tutti.dir)
    monkeypatch.setenv("TUTTI_STATE", tutti.env["TUTTI_STATE"])
    return lambda *count, **more: sdk.DaskCluster(
        *count, **{"consumer": "/guest", "cpus": WORKER_CPUS, **more}
    )


def test_an_owner_reclaims_half_the_workers_and_no_work_is_lost(dask, tutti):
    def square(n):
        with open("runs", "a") as runs:
            runs.write(f"{n}\n")
        while n >= 8 and not Path("go").exists():
            time.sleep(0.02)
        return n * n

    def runs():
        return sorted(map(int, tutti.read("runs").split()))

    with dask(4, mem="1GB") as cluster, distributed.Client(cluster) as client:
        cluster.wait_for_workers(4, 60)
        workers = client.scheduler_info()["workers"].values()
        assert {(each["nthreads"], each["memory_limit"]) for each in workers} == {(1, 10**9)}
        scattered = client.scatter(list(range(1000, 1012)))  # which nothing could compute again
        early = client.map(square, range(8))
        distributed.wait(early)
        total = client.submit(sum, [*scattered, *early, *client.map(square, range(8, 60))])
        eventually(lambda: len(runs()) == 12, 30)  # each worker is inside a task
        assert_is_private(tutti, cluster.security.tls_worker_key.splitlines()[1])
        owner = reclaim(tutti, leaving=2)
        states = cluster.scheduler.workers.values
        eventually(lambda: sum(w.status.name == "closing_gracefully" for w in states()) == 2, 30)
        tutti.write("go", "")
        assert total.result(60) == sum(range(1000, 1012)) + sum(n * n for n in range(60))
        assert runs() == list(range(60))
        eventually(lambda: tutti.json("job", owner)["state"] == "running", 20)  # within the grace
        assert [job["evictions"] for job in jobs(tutti, "waiting")] == [1, 1]
        tutti("cancel", owner)
        cluster.wait_for_workers(4, 60)
        cluster.scale(1)
        eventually(lambda: len(jobs(tutti, "running", "stopping")) == 1, 20)
        assert client.gather(scattered) == list(range(1000, 1012))
    await_no_jobs(tutti)


def test_it_adapts_to_the_backlog_and_admits_no_stranger(dask, tutti):
    def job_of(_):
        time.sleep(0.1)
        return os.environ["TUTTI_JOB"]

    with dask() as cluster, distributed.Client(cluster) as client:
        stranger = distributed.Security.temporary()
        with pytest.raises((OSError, ssl.SSLError, distributed.comm.core.FatalCommClosedError)):
            distributed.Client(cluster.scheduler_address, security=stranger, timeout=2)
        cluster.adapt(maximum=2, interval="100ms", target_duration="100ms")
        assert not tutti.json("jobs")
        futures = client.map(job_of, range(1000))
        cluster.wait_for_workers(2, 60)
        assert len(cluster.jobs) == 2 and futures[0].result() in cluster.jobs
        client.cancel(futures)
        await_no_jobs(tutti)


def test_no_job_outlives_a_killed_client(dask, stage, tutti):
    reclaim(tutti, leaving=1)
    script = f"""
import time, tutti
cluster = tutti.DaskCluster(2, consumer="/guest", cpus={WORKER_CPUS})
cluster.wait_for_workers(1)
print(flush=True)
time.sleep(600)"""
    client = stage.run(sys.executable, "-c", script)
    assert client.stdout.readline() and len(jobs(tutti, "waiting")) == 1
    client.kill()
    eventually(lambda: len(jobs(tutti, "waiting", "running", "stopping")) == 1, 20)


def test_mistakes_are_told(dask, tutti):
    for request, error, words in (
        ({"cpus": 100000}, sdk.Unplaceable, "cpu"),
        ({"cpu": 1}, sdk.Invalid, "cpus"),
        ({"members": 2}, sdk.Invalid, "a job of its own"),
        ({"host": "0.0.0.0"}, sdk.Invalid, "one address"),
    ):
        with pytest.raises(error, match=words):
            dask(**request)
    assert not tutti.json("jobs")
    tutti.write("broken/dask.py", "raise ImportError('not installed here')")
    cluster = dask(1, env={"PYTHONPATH": str(tutti.dir / "broken")})
    with cluster, pytest.raises(sdk.Error, match="not installed here; see `tutti logs 3`"):
        cluster.wait_for_workers(1, 60)


def test_a_worker_that_is_stopped_as_it_starts_does_not_use_its_grace(dask, tutti):
    with dask(1) as cluster:
        eventually(lambda: [line for line in processes(tutti).values() if "SIGURG" in line])
        time.sleep(0.2)  # Python has begun, and is importing Dask
        cluster.scale(0)
        await_no_jobs(tutti, 20)


def test_a_spec_sizes_the_workers_and_a_client_can_shut_them_down(dask, tutti):
    spec = {"hardware": {"compute": {"cpu": {"cores": 1.5}}, "memory": {"capacity": "1.5 Gi"}}}
    with dask(1, cpus=None, spec=spec) as cluster, distributed.Client(cluster) as client:
        cluster.wait_for_workers(1, 60)
        [worker] = client.scheduler_info()["workers"].values()
        assert (worker["nthreads"], worker["memory_limit"]) == (2, 3 << 29)
        client.shutdown()
        await_no_jobs(tutti)
