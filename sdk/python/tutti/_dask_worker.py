"""One Dask worker, as a job. This runs by itself, without the rest of the package."""

import asyncio
import json
import os
import signal
import sys
import tempfile
from typing import Any

import dask.config
from distributed import Security, Worker
from distributed.comm import get_address_host
from distributed.core import Status
from distributed.utils import get_ip


async def retire(worker: Any) -> None:
    """Results are copied out first, in case a task outlasts the grace, and again after it."""
    await worker.scheduler.retire_workers(workers=[worker.address], remove=False)
    while worker.state.executing or worker.state.long_running:
        worker.status = Status.closing_gracefully  # the scheduler undoes this if it is the last
        await asyncio.sleep(0.02)
    await asyncio.sleep(0.1)  # for the last result to be reported, which is done in batches
    await worker.scheduler.retire_workers(workers=[worker.address], remove=True)
    await worker.close(reason="tutti-retire")


async def work(order: dict[str, Any], scratch: str) -> None:
    is_stopped = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGURG, is_stopped.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGURG])
    options = {
        "local_directory": scratch,
        "protocol": "tls",
        "death_timeout": 30,
        "dashboard_address": "127.0.0.1:0",
        **order["options"],
    }
    if not options.keys() & {"host", "interface"}:  # or it would listen on all
        options["host"] = get_ip(get_address_host(order["address"]))
    security = Security(**order["security"])
    worker = Worker(order["address"], name=os.environ["TUTTI_JOB"], security=security, **options)
    started = asyncio.create_task(worker.start())
    stopped = asyncio.create_task(is_stopped.wait())
    await asyncio.wait([started, stopped], return_when=asyncio.FIRST_COMPLETED)
    if worker.status == Status.init and not started.done():
        return
    await started
    finished = asyncio.create_task(worker.finished())
    await asyncio.wait([finished, stopped], return_when=asyncio.FIRST_COMPLETED)
    if not finished.done():
        retired = asyncio.create_task(retire(worker))
        await asyncio.wait([finished, retired], return_when=asyncio.FIRST_COMPLETED)


if __name__ == "__main__":
    given = json.loads(os.environ.pop("TUTTI_DASK"))
    dask.config.set({"distributed.worker.http.routes": ["distributed.http.health"]})
    with tempfile.TemporaryDirectory(
        prefix="tutti-dask-", dir=dask.config.get("temporary-directory", None)
    ) as folder:
        asyncio.new_event_loop().run_until_complete(work(given, folder))
    sys.stdout.flush()
    os._exit(0)  # a task's thread may still run, with nobody to want its result
