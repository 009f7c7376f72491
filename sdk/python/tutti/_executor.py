"""Plain functions as tasks."""

import atexit
import concurrent.futures
import contextlib
import os
import pickle
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar, cast

from tutti._cluster import Cluster
from tutti._codecs import PICKLE, Codec
from tutti._errors import Error, TaskError
from tutti._functions import Pickled
from tutti._future import MapFuture, RunningFuture
from tutti._pump import PAUSE_SECONDS, Pump
from tutti._session import Result, Session

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

CANCEL_SECONDS = 0.1  # within which one shutdown notices that another has cancelled
RAISED = 1  # the code of a task whose value is its exception, pickled, and its traceback


def _exception_of(pickled: bytes, story: str) -> BaseException:
    try:
        error: BaseException = pickle.loads(pickled)
    except Exception:
        return TaskError(story)
    error.__cause__ = TaskError(story)
    return error


class _Pool:
    """What outlives an Executor, until its futures are done."""

    def __init__(self, cluster: Cluster, name: str, common: bytes) -> None:
        self.cluster, self.name, self.process = cluster, name, os.getpid()
        self.is_cancelled = False
        try:
            session = Session(
                name, common=common, codec=Codec(bytes, PICKLE.decode), cluster=cluster
            )
        except BaseException:
            self.undeploy()
            raise
        self.pump: Pump[RunningFuture[Any]] = Pump(session, self.deliver)
        atexit.register(self.end)

    def deliver(self, future: Future[Any], outcome: Result | Error) -> None:
        if isinstance(outcome, Error):
            future.set_exception(
                concurrent.futures.CancelledError() if self.is_cancelled else outcome
            )
            return
        try:
            value = outcome.value
        except Exception as error:
            future.set_exception(error)
            return
        if outcome.code == RAISED:
            future.set_exception(_exception_of(*value))
        else:
            future.set_result(value)

    def undeploy(self) -> None:
        with contextlib.suppress(Error):  # it expires anyway
            self.cluster.undeploy(self.name)

    def end(self) -> None:
        if self.process != os.getpid():
            return
        futures = self.pump.end()
        while futures and not self.is_cancelled:
            if not futures[-1].is_wanted or futures[-1].done():
                futures.pop()
            else:
                concurrent.futures.wait(futures[-1:], CANCEL_SECONDS)
        self.pump.close()
        self.undeploy()
        atexit.unregister(self.end)

    def end_soon(self) -> None:
        threading.Thread(target=self.end, name="tutti-shutdown", daemon=True).start()


class Executor(concurrent.futures.Executor):
    """Runs functions on up to `max_workers` processes of this Python, anywhere in the cluster.

    It deploys a service of its own, with this process's folder, environment and sys.path. Other
    keywords are each worker's request, as for Cluster.deploy(). A future is running once it is
    submitted, so it cannot be cancelled by itself.
    """

    def __init__(
        self,
        max_workers: int = 64,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        cluster: Cluster | None = None,
        service: Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
        **request: Any,
    ) -> None:
        if max_workers < 1:
            raise ValueError("max_workers must be greater than 0")
        common = PICKLE.encode((initializer, initargs))
        cluster = cluster or Cluster()
        self.name: str = request.pop("name", f"executor-{os.urandom(4).hex()}")
        cluster.deploy(
            self.name,
            [sys.executable, "-m", "tutti._worker"],
            service={"replicas": {"max": max_workers}, "expires_after": "30s", **(service or {})},
            env={"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), **(env or {})},
            **request,
        )
        self._pool = _Pool(cluster, self.name, common)
        self._latest = Pickled(None)
        self._when_dropped = weakref.finalize(self, self._pool.end_soon)
        self._when_dropped.atexit = False

    def submit(
        self, fn: Callable[Arguments, Value], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Value]:
        if self._pool.process != os.getpid():
            raise RuntimeError("this executor belongs to the process that forked this one")
        future: RunningFuture[Value] = RunningFuture()
        if isinstance(fn, Pickled):
            pickled: Pickled = fn
            future = MapFuture()
        elif not (pickled := self._latest).stands_for(fn):
            pickled = self._latest = Pickled(fn)
        data = pickled.pack(args, kwargs)
        while not self._pool.pump.offer(future, data):
            time.sleep(PAUSE_SECONDS)
        return future

    def map(
        self, fn: Callable[..., Value], *iterables: Iterable[Any], **options: Any
    ) -> Iterator[Value]:
        """The function is pickled once. Tasks are batched anyway, so `chunksize` has no effect."""
        return super().map(cast(Any, Pickled(fn)), *iterables, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """With cancel_futures, every future that is not done raises CancelledError."""
        self._when_dropped.detach()
        self._pool.is_cancelled |= cancel_futures
        if wait and not self._pool.pump.is_current():  # a callback would wait for itself
            self._pool.end()
        elif self._pool.process == os.getpid():
            self._pool.pump.end()
            self._pool.end_soon()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.shutdown(cancel_futures=kind is KeyboardInterrupt)
