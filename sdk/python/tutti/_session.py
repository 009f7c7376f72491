"""Sending tasks to a service, and receiving their results."""

import collections
import contextlib
import math
import os
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from ctypes import byref, c_void_p, string_at
from typing import Any

from tutti import _native
from tutti._cluster import Cluster
from tutti._codecs import PICKLE, Codec
from tutti._errors import Empty, Error, Full, Invalid, TaskError

# Waits are cut into pieces, so that Ctrl-C and close() are noticed.
PIECE_MS = 100
MAP_WINDOW = 100_000
MOST_INT = 2**31 - 1


class Result:
    """How a task ended. `error` is None unless it failed."""

    __slots__ = ("_codec", "_data", "code", "error", "task")

    def __init__(self, outcome: _native.Outcome, codec: Codec) -> None:
        self._codec = codec
        self._data = string_at(outcome.data, size) if (size := outcome.size) else b""
        self.task: int = outcome.task
        self.code: int = outcome.code
        self.error = self._data.decode(errors="replace") if outcome.has_failed else None

    @property
    def value(self) -> Any:
        """What it returned, decoded anew; or raises TaskError."""
        if self.error is not None:
            raise TaskError(self.error)
        return self._codec.decode(self._data)

    def __repr__(self) -> str:
        return f"<Result of task {self.task}: {self.error or f'code {self.code}'}>"


def _options(
    cluster: Cluster | None, name: str | None, keep_results: bool, patience: float
) -> _native.Options:
    options = (cluster or Cluster())._options()
    options.name = _native.text(name)
    options.keeps_results = keep_results
    options.patience_ms = math.ceil(min(max(1000 * patience, 1), MOST_INT))
    return options


def _deadline(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


class _Handle:
    """A session in C. Each call holds this, so it is freed only once none is under way."""

    process = 0

    def __init__(self, begin: Any, *arguments: Any) -> None:
        self.free, self.getpid = _native.abandon, os.getpid  # modules may have gone at exit
        self.pointer = c_void_p(_native.check(begin, *arguments))
        self.process = os.getpid()

    def __del__(self) -> None:
        if self.process == self.getpid():
            self.free(self.pointer)


class Session:
    """A session on a service. Threads may share it. Timeouts are in seconds.

    At the end of a `with` block it is closed. If an exception ends the block, it is left as if
    this process had died, so a recoverable one runs on.
    """

    _handle: _Handle | None = None

    def __init__(
        self,
        service: str,
        *,
        name: str | None = None,
        common: Any = None,
        priority: int = 1,
        resreq: str | None = None,
        recoverable: bool = False,
        keep_results: bool = False,
        codec: Codec = PICKLE,
        cluster: Cluster | None = None,
        patience: float = 120,
    ) -> None:
        options = _options(cluster, name, keep_results, patience)
        data = b"" if common is None else codec.encode(common)
        options.common = _native.Bytes(data, len(data))
        options.priority = priority if 0 < priority <= MOST_INT else -1
        options.resreq = _native.text(resreq)
        options.is_recoverable = recoverable
        self._begin(codec, keep_results, _native.begin, _native.text(service), options)

    @classmethod
    def attach(
        cls,
        service: str,
        name: str,
        *,
        received: int | None = None,
        keep_results: bool = False,
        codec: Codec = PICKLE,
        cluster: Cluster | None = None,
        patience: float = 120,
    ) -> "Session":
        """Takes over a recoverable session. Its results go on after the first `received`, or by
        default after the last that was acknowledged."""
        options = _options(cluster, name, keep_results, patience)
        position = -1 if received is None else received
        session = cls.__new__(cls)
        session._begin(
            codec, keep_results, _native.attach, _native.text(service), options, position
        )
        return session

    def _begin(self, codec: Codec, keep_results: bool, *call: Any) -> None:
        handle = _native.interruptibly(lambda: _Handle(*call))
        self.name: str = _native.name(handle.pointer).decode()
        self.received: int = _native.received(handle.pointer)
        self._submitted = 0  # as of its end
        self._codec, self._keeps_results = codec, keep_results
        self._receiving = threading.Lock()  # for the outcome, and never held while waiting
        self._outcome = _native.Outcome()
        self._outcome_pointer = byref(self._outcome)
        self._unwanted: set[int] = set()
        self._handle = handle
        _sessions.add(self)

    @property
    def submitted(self) -> int:
        handle = self._handle
        return _native.submitted(handle.pointer) if handle else self._submitted

    def _open_handle(self) -> _Handle:
        if (handle := self._handle) is None:
            raise Error("the session is closed, or belongs to the process that forked this one")
        return handle

    def _insist(self, function: Any, *arguments: Any, deadline: float) -> int:
        """For a function of tutti.h that ends with a timeout and an error."""
        fault = _native.Fault()
        while True:
            handle, left_ms = self._open_handle(), max(1000 * (deadline - time.monotonic()), 0)
            answer: int = function(
                handle.pointer, *arguments, math.ceil(min(left_ms, PIECE_MS)), fault
            )
            if answer is not False and answer >= 0:
                return answer
            if fault.code != _native.TIMEOUT or left_ms <= PIECE_MS:
                raise fault.exception()

    def submit(self, value: Any, *, resreq: str | None = None, timeout: float | None = None) -> int:
        """Returns the task's number. It waits only while the dispatcher holds the session back."""
        return self._submit(self._codec.encode(value), resreq, timeout)

    def _submit(self, data: bytes, resreq: str | None, timeout: float | None) -> int:
        handle, size = self._handle, len(data)
        if handle and not resreq and size <= MOST_INT:
            task: int = _native.submit_now(handle.pointer, data, size)
            if task >= 0:
                return task
        return self._insist(
            _native.submit, data, size, _native.text(resreq), deadline=_deadline(timeout)
        )

    def update(self, value: Any, *, timeout: float | None = None) -> None:
        """Each instance gets this before it runs any task that is submitted later."""
        data = self._codec.encode(value)
        self._insist(_native.update, data, len(data), deadline=_deadline(timeout))

    def sync(self, timeout: float | None = None) -> None:
        """Waits until the dispatcher has everything, and for a recoverable session, on disk."""
        self._insist(_native.sync, deadline=_deadline(timeout))

    def _take(self) -> Result | None:
        """If it is interrupted, the result is left for the next call."""
        with self._receiving:
            handle, received = self._handle, self.received
            try:
                if not handle or not _native.receive_now(handle.pointer, self._outcome_pointer):
                    return None
                result = Result(self._outcome, self._codec)
                self.received = received + 1
                return result
            except BaseException:
                if handle:
                    _native.put_back(handle.pointer, received)
                self.received = received
                raise

    def receive(self, timeout: float | None = None) -> Result:
        """The next result, in the order in which tasks end. Raises Empty if none is to come."""
        deadline = None
        while True:
            result = self._take()
            if result is None:
                deadline = deadline or _deadline(timeout)
                self._insist(_native.await_result, deadline=deadline)
            elif result.task in self._unwanted:
                self._unwanted.remove(result.task)
            else:
                return result

    def __iter__(self) -> Iterator[Result]:
        """The results of all that has been submitted."""
        try:
            while self.received + len(self._unwanted) < self.submitted:
                yield self.receive()
        except Empty:  # another thread has had it
            return

    def map(self, values: Iterable[Any], *, resreq: str | None = None) -> Iterator[Any]:
        """Submits each value as it is iterated, and yields what the tasks return, in order.

        Nothing else may submit or receive meanwhile. Results that come out of turn are held here,
        and are lost with this process, even in a recoverable session.
        """
        if self._keeps_results:
            raise Invalid("map() cannot keep results; use submit() and receive()")
        if self.received + len(self._unwanted) < self.submitted:
            raise Invalid("receive the results of earlier tasks before calling map()")
        turns: collections.deque[int] = collections.deque()
        early: dict[int, Result] = {}

        def take_next() -> Any:
            while turns[0] not in early:
                result = self.receive()
                early[result.task] = result
            return early.pop(turns.popleft()).value

        try:
            for value in values:
                if len(turns) >= MAP_WINDOW:
                    yield take_next()
                while True:
                    try:
                        turns.append(self._submit(self._codec.encode(value), resreq, None))
                        break
                    except Full:
                        if not turns:
                            with contextlib.suppress(Empty):
                                self.receive()  # which drops those of an abandoned map
                            continue
                    yield take_next()
            while turns:
                yield take_next()
        finally:
            self._unwanted.update(task for task in turns if task not in early)

    def acknowledge(self) -> None:
        """Lets the dispatcher forget the results that have been received."""
        handle = self._open_handle()
        with self._receiving:
            _native.acknowledge(handle.pointer)

    def _part(self, how: int) -> None:
        """It takes no lock, since a signal's handler may call it in the middle of anything."""
        handle = vars(self).pop("_handle", None)
        if handle:
            self._submitted = _native.submitted(handle.pointer)
            _native.put_back(handle.pointer, self.received)
            _native.interruptibly(lambda: _native.check(_native.part, handle.pointer, how))

    def close(self) -> None:
        """Ends the session, and cancels what is left of it."""
        self._part(_native.CLOSE)

    def detach(self) -> None:
        """Leaves a recoverable session running, for another client to attach to."""
        self._part(_native.DETACH)

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._part(_native.HANG_UP if kind else _native.CLOSE)


def _disown_all() -> None:
    """A forked child shares their connections with its parent, and must write nothing there."""
    for session in _sessions:
        session._handle, session._receiving = None, threading.Lock()


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_all)
