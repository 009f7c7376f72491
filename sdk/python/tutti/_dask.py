"""A Dask cluster whose workers are jobs."""

import asyncio
import json
import math
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import dask.config
import distributed
from distributed.core import Status, rpc
from distributed.deploy import Cluster as BaseCluster

from tutti._cluster import Cluster
from tutti._crew import Crew, find_address
from tutti._errors import Invalid

WORKER_CREDENTIALS = ("require_encryption", "tls_ca_file", "tls_worker_cert", "tls_worker_key")
THREAD_POOLS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def _check_count(count: object) -> None:
    if not isinstance(count, int) or count < 0:
        raise Invalid(f"the number of workers must be a whole number from 0, not {count!r}")


class DaskCluster(BaseCluster):  # type: ignore[misc]
    """A scheduler in this process, and workers that are jobs. Give it to `distributed.Client`.

    Other keywords are each worker's request, as for Cluster.submit(). A worker has a thread for
    each of its `cpus`. `host` is this host's address for workers. `scheduler_options` and
    `worker_options` go to Dask's Scheduler and Worker; the latter must be JSON. Every connection
    uses mutual TLS, with a key that is made for this cluster.
    """

    def __init__(
        self,
        n_workers: int = 0,
        *,
        cluster: Cluster | None = None,
        host: str | None = None,
        env: Mapping[str, str] | None = None,
        scheduler_options: Mapping[str, Any] | None = None,
        worker_options: Mapping[str, Any] | None = None,
        **request: Any,
    ) -> None:
        _check_count(n_workers)
        cluster = cluster or Cluster()
        request = {"name": "dask-worker"} | request
        self._crew = Crew(cluster, "_dask_worker", self._present, request)
        address = find_address(cluster, host)
        self.security = distributed.Security.temporary()
        order = {
            "security": {key: getattr(self.security, key) for key in WORKER_CREDENTIALS},
            "options": {
                "nthreads": math.ceil(self._crew.cpus),
                "memory_limit": self._crew.mem_bytes or "auto",
                **(worker_options or {}),
            },
        }
        own = {name: os.environ.get(name, "1") for name in THREAD_POOLS}
        own["PYTHONHASHSEED"] = os.environ.get("PYTHONHASHSEED", "6640")  # as Dask's nanny sets
        if not request.get("conda") and not request.get("image"):
            own["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        self.scheduler: Any = None
        super().__init__()
        self._loop_runner.start()
        try:
            self.sync(self._start_scheduler, address, scheduler_options or {})
            order["address"] = self.scheduler_address
            self._crew.start(own | dict(env or {}) | {"TUTTI_DASK": json.dumps(order)})
        except BaseException:
            self.close()
            raise
        self.scale(n_workers)

    async def _start_scheduler(self, address: str, given: Mapping[str, Any]) -> None:
        """Its pages need no key, so without a dashboard there are none."""
        options = {"port": 0, "dashboard": False, "dashboard_address": "127.0.0.1:0", **given}
        routes = {"distributed.scheduler.http.routes": ["distributed.http.health"]}
        with dask.config.set({} if options["dashboard"] else routes):
            scheduler = distributed.Scheduler(
                host=address, protocol="tls", security=self.security, **options
            )
        self.scheduler = await scheduler
        self.scheduler_comm = rpc(
            scheduler.address, connection_args=self.security.get_connection_args("client")
        )
        await self._start()

    def _present(self) -> list[str]:
        workers = list(dict.values(self.scheduler.workers))  # one step, so no other thread intrudes
        workers.sort(key=lambda worker: (len(worker.processing), worker.nbytes))
        return [worker.name for worker in workers]

    def scale(self, n: int) -> None:
        """Asks for `n` workers, and returns at once. Those that go first hand on their results."""
        _check_count(n)
        if self.status != Status.running:
            raise Invalid("this cluster is closed; make another")
        self._crew.resize(n)

    def scale_down(self, workers: Iterable[str]) -> None:
        """Stops the workers with these names, which are their jobs' ids."""
        self._crew.dismiss(workers)

    @property
    def jobs(self) -> list[str]:
        """The ids of the workers' jobs, waiting ones too."""
        return self._crew.jobs

    @property
    def plan(self) -> set[str]:
        jobs = self._crew.jobs
        return {*jobs, *(f"unsubmitted-{n}" for n in range(len(jobs), self._crew.target))}

    @property
    def requested(self) -> set[str]:
        return self.plan

    @property
    def workers(self) -> set[str]:
        return self.plan

    async def _wait_for_workers(self, n_workers: int = 0, timeout: float | None = None) -> None:
        waiting = asyncio.ensure_future(super()._wait_for_workers(n_workers, timeout))
        while not (await asyncio.wait([waiting], timeout=0.1))[0]:
            if failure := self._crew.failure:
                waiting.cancel()
                raise failure
        waiting.result()

    async def _close(self) -> None:
        if self.status in (Status.closing, Status.closed):
            return
        self._crew.halt()
        await super()._close()
        if self.scheduler:
            await self.scheduler.close()
        self._crew.close()

    def close(self, timeout: float | None = None) -> Any:
        """Ends the scheduler, and cancels the workers."""
        if self.asynchronous:  # Client.shutdown() awaits this, on the scheduler's thread
            return super().close(timeout)
        try:
            return super().close(timeout)
        finally:
            self._crew.close()
            self._loop_runner.stop()
