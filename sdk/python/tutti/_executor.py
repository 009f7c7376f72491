"""Plain functions as tasks."""

import atexit
import concurrent.futures
import contextlib
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar, cast

from tutti._cluster import Cluster
from tutti._codecs import PICKLE, Codec
from tutti._errors import Error, TaskError
from tutti._functions import Pickled
from tutti._future import RunningFuture
from tutti._pump import Pump
from tutti._session import Result, Session

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

RAISED = 1  # the code of a task whose value is its exception, pickled, and its traceback


def _exception_of(pickled: bytes, story: str) -> BaseException:
    try:
        error: BaseException = pickle.loads(pickled)
    except Exception:
        return TaskError(story)
    error.__cause__ = TaskError(story)
    return error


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
        self._cluster = cluster or Cluster()
        self.name: str = request.pop("name", f"executor-{os.urandom(4).hex()}")
        self._cluster.deploy(
            self.name,
            [sys.executable, "-m", "tutti._worker"],
            service={"replicas": {"max": max_workers}, "expires_after": "30s", **(service or {})},
            env={"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), **(env or {})},
            **request,
        )
        try:
            session = Session(
                self.name, common=common, codec=Codec(bytes, pickle.loads), cluster=self._cluster
            )
        except BaseException:
            self._undeploy()
            raise
        self._pump = Pump(session, self._deliver)
        self._latest = Pickled(None)
        self._is_cancelled = False
        self._process = os.getpid()
        atexit.register(self._at_exit)

    def submit(
        self, fn: Callable[Arguments, Value], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Value]:
        if isinstance(fn, Pickled):
            pickled: Pickled = fn
        elif not (pickled := self._latest).stands_for(fn):
            pickled = self._latest = Pickled(fn)
        future: Future[Value] = RunningFuture()
        self._pump.submit(future, pickled.pack(args, kwargs))
        return future

    def map(
        self, fn: Callable[..., Value], *iterables: Iterable[Any], **options: Any
    ) -> Iterator[Value]:
        """The function is pickled once. Tasks are batched anyway, so `chunksize` has no effect."""
        return super().map(cast(Any, Pickled(fn)), *iterables, **options)

    def _deliver(self, future: Future[Any], outcome: Result | Error) -> None:
        if isinstance(outcome, Error):
            future.set_exception(
                concurrent.futures.CancelledError() if self._is_cancelled else outcome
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

    def _undeploy(self) -> None:
        with contextlib.suppress(Error):  # it expires anyway
            self._cluster.undeploy(self.name)

    def _end(self) -> None:
        self._pump.join()
        self._pump.session.close()
        self._undeploy()
        atexit.unregister(self._at_exit)

    def _at_exit(self) -> None:
        if self._process == os.getpid():
            self._pump.end()
            self._end()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """With cancel_futures, every future that is not done raises CancelledError."""
        if cancel_futures:
            self._is_cancelled = True
            self._pump.session.close()
        self._pump.end()
        if wait:
            self._end()
        else:
            threading.Thread(target=self._end, name="tutti-shutdown", daemon=True).start()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.shutdown(cancel_futures=kind is KeyboardInterrupt)
