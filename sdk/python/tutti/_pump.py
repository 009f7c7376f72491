"""A thread that receives a session's results, and hands each to whoever waits for it."""

import collections
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from tutti._errors import Error, Full, Timeout
from tutti._session import Result, Session

Waiter = TypeVar("Waiter")

PAUSE_SECONDS = 0.002


class Pump(Generic[Waiter]):
    """`deliver` is called on that thread, once for each waiter."""

    def __init__(self, session: Session, deliver: Callable[[Waiter, Result | Error], None]) -> None:
        self.session = session
        self._deliver = deliver
        self._waiters: dict[int, Waiter] = {}
        # What `deliver` has submitted, and there was no room for: only its own thread makes room.
        self._backlog: collections.deque[tuple[Waiter, bytes, str | None]] = collections.deque()
        self._lock = threading.Lock()  # never held while waiting
        self._bell = threading.Event()
        self._is_idle = self._is_ending = self._is_closed = False
        self._verdict: Error | None = None
        self._thread = threading.Thread(target=self._run, name="tutti-results", daemon=True)
        self._thread.start()

    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def _send(self, waiter: Waiter, data: bytes, resreq: str | None) -> bool:
        try:
            self._waiters[self.session._submit(data, resreq, 0)] = waiter
        except (Full, Timeout):
            return False
        finally:
            if self._is_idle:
                self._bell.set()
                self._is_idle = False
        return True

    def offer(self, waiter: Waiter, data: bytes, resreq: str | None = None) -> bool:
        """False if there is no room yet."""
        with self._lock:
            if self._verdict or self._is_ending:
                raise self._verdict or RuntimeError("cannot schedule new futures after shutdown")
            if self._send(waiter, data, resreq):
                return True
            if is_own := self.is_current():
                self._backlog.append((waiter, data, resreq))
            return is_own

    def _send_backlog(self) -> None:
        with self._lock:
            while self._backlog and self._send(*self._backlog[0]):
                self._backlog.popleft()

    def _hand_over(self, result: Result) -> None:
        waiter = self._waiters.pop(result.task, None)
        if waiter is None:
            with self._lock:  # its submitter has yet to note it, or was interrupted
                waiter = self._waiters.pop(result.task, None)
        if waiter is not None:
            self._deliver(waiter, result)

    def _run(self) -> None:
        session = self.session
        try:
            while True:
                for result in session:
                    self._hand_over(result)
                    if self._backlog:
                        self._send_backlog()
                self._send_backlog()
                with self._lock:
                    if self._is_closed:
                        raise Error("the session is closed")
                    self._bell.clear()
                    self._is_idle = session.received >= session.submitted
                if self._is_idle:
                    self._bell.wait(PAUSE_SECONDS if self._backlog else None)
        except Error as error:
            with self._lock:
                self._verdict = None if self._is_ending else error
            for waiter in self.end():
                self._deliver(waiter, error)

    def end(self) -> list[Waiter]:
        """Takes no more, and gives those that still wait."""
        with self._lock:
            self._is_ending = True
            return [*self._waiters.copy().values(), *(entry[0] for entry in self._backlog)]

    def close(self, kind: type[BaseException] | None = None) -> None:
        """Ends the session as a `with` block would. Those that still wait are given an error."""
        try:
            self.session.__exit__(kind)
        finally:
            with self._lock:
                self._is_closed = True
                self._bell.set()
            if not self.is_current():
                self._thread.join()
