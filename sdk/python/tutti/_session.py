"""Sending tasks to a service, and receiving their results."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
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


class Session:
    """A session on a service. Threads may share it. Timeouts are in seconds.

    At the end of a `with` block it is closed. If an exception ends the block, it is left as if
    this process had died, so a recoverable one runs on.
    """

    _handle: c_void_p | None = None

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
        self._adopt(
            _native.check(_native.begin, _native.text(service), options), codec, keep_results
        )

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
        session._adopt(
            _native.check(_native.attach, _native.text(service), options, position),
            codec,
            keep_results,
        )
        return session

    def _adopt(self, handle: int, codec: Codec, keep_results: bool) -> None:
        self.name: str = _native.name(handle).decode()
        self.submitted: int = _native.submitted(handle)
        self.received: int = _native.received(handle)
        self._codec, self._keeps_results, self._process = codec, keep_results, os.getpid()
        self._sending, self._receiving = threading.Lock(), threading.Lock()
        self._send_fault, self._receive_fault = _native.Fault(), _native.Fault()
        self._outcome = _native.Outcome()
        self._outcome_pointer = byref(self._outcome)
        self._unwanted_below = self._unwanted = 0
        self._handle = c_void_p(handle)

    def _open_handle(self) -> c_void_p:
        if (handle := self._handle) is None:
            raise Error("the session is closed")
        return handle

    def _insist(
        self, attempt: Callable[[c_void_p, int], bool], fault: _native.Fault, timeout: float | None
    ) -> None:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            left_ms = max(1000 * (deadline - time.monotonic()), 0)
            if attempt(self._open_handle(), math.ceil(min(left_ms, PIECE_MS))):
                return
            if fault.code != _native.TIMEOUT or left_ms <= PIECE_MS:
                raise fault.exception()

    def submit(self, value: Any, *, resreq: str | None = None, timeout: float | None = None) -> int:
        """Returns the task's number. It waits only while the dispatcher holds the session back."""
        data = self._codec.encode(value)
        size = len(data)
        with self._sending:
            handle = self._handle
            if (
                handle is None
                or resreq
                or size > MOST_INT
                or not _native.submit_now(handle, data, size)
            ):
                self._submit_slowly(data, _native.text(resreq), timeout)
            self.submitted += 1
            return self.submitted - 1

    def _submit_slowly(self, data: bytes, resreq: bytes | None, timeout: float | None) -> None:
        fault = self._send_fault
        self._insist(
            lambda handle, ms: _native.submit(handle, data, len(data), resreq, ms, fault) >= 0,
            fault,
            timeout,
        )

    def update(self, value: Any, *, timeout: float | None = None) -> None:
        """Each instance gets this before it runs any task that is submitted later."""
        data, fault = self._codec.encode(value), self._send_fault
        with self._sending:
            self._insist(
                lambda handle, ms: _native.update(handle, data, len(data), ms, fault),
                fault,
                timeout,
            )

    def sync(self, timeout: float | None = None) -> None:
        """Waits until the dispatcher has everything, and for a recoverable session, on disk."""
        fault = self._send_fault
        with self._sending:
            self._insist(lambda handle, ms: _native.sync(handle, ms, fault), fault, timeout)

    def receive(self, timeout: float | None = None) -> Result:
        """The next result, in the order in which tasks end. Raises Empty if none is to come."""
        outcome = self._outcome
        with self._receiving:
            while True:
                handle = self._handle
                if handle is None or not _native.receive_now(handle, self._outcome_pointer):
                    self._receive_slowly(timeout)
                self.received += 1
                if not self._unwanted or outcome.task >= self._unwanted_below:
                    return Result(outcome, self._codec)
                self._unwanted -= 1

    def _receive_slowly(self, timeout: float | None) -> None:
        outcome, fault = self._outcome, self._receive_fault
        self._insist(lambda handle, ms: _native.receive(handle, outcome, ms, fault), fault, timeout)

    def __iter__(self) -> Iterator[Result]:
        """The results of all that has been submitted."""
        while self.received + self._unwanted < self.submitted:
            try:
                result = self.receive()
            except Empty:  # another thread has had it
                return
            yield result

    def map(self, values: Iterable[Any], *, resreq: str | None = None) -> Iterator[Any]:
        """Submits each value as it is iterated, and yields what the tasks return, in order.

        Nothing else may submit or receive meanwhile.
        """
        if self.received + self._unwanted < self.submitted:
            raise Invalid("receive the results of earlier tasks before calling map()")
        early: dict[int, Result] = {}
        turn = self.submitted

        def take_next() -> Any:
            nonlocal turn
            while turn not in early:
                result = self.receive()
                early[result.task] = result
                if self._keeps_results:
                    self.acknowledge()
            turn += 1
            return early.pop(turn - 1).value

        try:
            for value in values:
                while self.submitted - turn >= MAP_WINDOW or not self._offer(value, resreq, turn):
                    yield take_next()
            while turn < self.submitted:
                yield take_next()
        finally:
            self._unwanted_below, self._unwanted = self.submitted, self.submitted - self.received

    def _offer(self, value: Any, resreq: str | None, turn: int) -> bool:
        try:
            self.submit(value, resreq=resreq)
        except Full:
            if turn == self.submitted:
                raise
            return False
        return True

    def acknowledge(self) -> None:
        """Lets the dispatcher forget the results that have been received."""
        with self._receiving:
            _native.acknowledge(self._open_handle())

    def _part(self, how: Callable[[c_void_p], object]) -> None:
        handle = vars(self).pop("_handle", None)
        if handle is not None and self._process == os.getpid():
            with self._sending, self._receiving:
                how(handle)

    def close(self) -> None:
        """Ends the session, and cancels what is left of it."""
        self._part(lambda handle: _native.check(_native.close, handle))

    def detach(self) -> None:
        """Leaves a recoverable session running, for another client to attach to."""
        self._part(lambda handle: _native.check(_native.detach, handle))

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._part(_native.abandon)

    def __del__(self) -> None:
        self._part(_native.abandon)
