#!/usr/bin/env python3
"""The Python side of tasks.py: one contender's tasks that do nothing, on two workers.

Prints what `tutti ping --json` does. tasks.py runs it inside its private network.
"""

import argparse
import contextlib
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import tutti

WORKERS = 2
Run = Callable[[int], object]  # sends so many, and waits for all of their results


def nothing(_: object = None) -> None:
    return None


class Idler(tutti.Service):
    def invoke(self, task: tutti.Task) -> None:
        return None


def await_workers(service: str) -> None:
    while (
        sum(row["state"] == "idle" for row in tutti.Cluster().service_instances(service)) < WORKERS
    ):
        time.sleep(0.05)


@contextlib.contextmanager
def session(recoverable: bool = False) -> Iterator[Run]:
    name = f"idler-{time.monotonic_ns()}"
    tutti.Cluster().deploy(name, [sys.executable, __file__, "serve"], service={"replicas": WORKERS})
    with tutti.Session(name, recoverable=recoverable) as opened:
        await_workers(name)
        yield lambda count: list(opened.map(range(count)))
    tutti.Cluster().undeploy(name)


@contextlib.contextmanager
def executor() -> Iterator[Run]:
    with tutti.Executor(service={"replicas": WORKERS}) as pool:
        await_workers(pool.name)
        yield lambda count: [f.result() for f in [pool.submit(nothing) for _ in range(count)]]


@contextlib.contextmanager
def with_ray(has_actors: bool) -> Iterator[Run]:
    import ray

    class Actor:
        def call(self) -> None:
            return None

    ray.init(
        num_cpus=WORKERS, include_dashboard=False, _node_ip_address="127.0.0.1", log_to_driver=False
    )
    calls: list[Any] = (
        [ray.remote(Actor).remote().call for _ in range(WORKERS)]
        if has_actors
        else WORKERS * [ray.remote(nothing)]
    )
    yield lambda count: ray.get([calls[i % WORKERS].remote() for i in range(count)])
    ray.shutdown()


@contextlib.contextmanager
def with_dask() -> Iterator[Run]:
    from distributed import Client

    with Client(
        n_workers=WORKERS, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
    ) as client:
        yield lambda count: client.gather(client.map(nothing, range(count), pure=False))


@contextlib.contextmanager
def with_hyperqueue() -> Iterator[Run]:
    """Each of its tasks is a process, and `true` is the least that it can run."""
    import hyperqueue

    def run(count: int) -> None:
        job = hyperqueue.Job()
        for _ in range(count):
            job.program(["/bin/true"], stdout=None, stderr=None)
        client.wait_for_jobs([client.submit(job)])

    with hyperqueue.LocalCluster() as cluster:
        for _ in range(WORKERS):
            cluster.start_worker(hyperqueue.cluster.WorkerConfig(cores=1))
        client = cluster.client()
        yield run


CONTENDERS: dict[str, Callable[[], contextlib.AbstractContextManager[Run]]] = {
    "session": session,
    "recoverable": lambda: session(recoverable=True),
    "executor": executor,
    "ray-actors": lambda: with_ray(has_actors=True),
    "ray-tasks": lambda: with_ray(has_actors=False),
    "dask": with_dask,
    "hyperqueue": with_hyperqueue,
}


def seconds_for(run: Run, count: int) -> float:
    began = time.perf_counter()
    run(count)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contender", choices=["serve", *CONTENDERS])
    parser.add_argument("--tasks", type=int, default=10000)
    options = parser.parse_args()
    if options.contender == "serve":
        Idler().serve()
        return
    with CONTENDERS[options.contender]() as run:
        run(options.tasks // 10)
        trips, until = list[float](), time.monotonic() + 1
        while len(trips) < 1000 and (time.monotonic() < until or len(trips) < 5):
            trips.append(1000 * seconds_for(run, 1))
        rate = options.tasks / seconds_for(run, options.tasks)
    print(json.dumps({"tasks_per_second": rate, "round_trip_ms": statistics.median(trips)}))


if __name__ == "__main__":
    main()
