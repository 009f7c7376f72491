"""A thread that receives a session's results, and hands each to whoever waits for it."""

import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from tutti._errors import Error, Full
from tutti._session import Result, Session

Waiter = TypeVar("Waiter")

PAUSE_SECONDS = 0.002


class Pump(Generic[Waiter]):
    """`deliver` is called on that thread, once for each waiter."""

    def __init__(self, session: Session, deliver: Callable[[Waiter, Result | Error], None]) -> None:
        self.session = session
        self._deliver = deliver
        self._waiters: dict[int, Waiter] = {}
        self._lock = threading.Lock()
        self._bell = threading.Event()
        self._is_idle = self._is_ending = False
        self._verdict: Error | None = None
        self._thread = threading.Thread(target=self._run, name="tutti-results", daemon=True)
        self._thread.start()

    def submit(
        self, waiter: Waiter, value: Any, resreq: str | None = None, timeout: float | None = None
    ) -> None:
        session = self.session
        with self._lock:
            if self._verdict or self._is_ending:
                raise self._verdict or RuntimeError("cannot schedule new futures after shutdown")
            task = session.submitted
            self._waiters[task] = waiter
            try:
                while session.submitted == task:
                    try:
                        session.submit(value, resreq=resreq, timeout=timeout)
                    except Full:
                        if timeout is not None or threading.current_thread() is self._thread:
                            raise
                        time.sleep(PAUSE_SECONDS)
            except BaseException:
                self._waiters.pop(task, None)
                raise
            finally:
                if self._is_idle:
                    self._is_idle = False
                    self._bell.set()

    def _run(self) -> None:
        session = self.session
        try:
            while not self._is_ending or session.received < session.submitted:
                for result in session:
                    if (waiter := self._waiters.pop(result.task, None)) is not None:
                        self._deliver(waiter, result)
                self._is_idle = True
                if session.received >= session.submitted and not self._is_ending:
                    self._bell.wait()
                self._bell.clear()
        except Error as error:
            with self._lock:
                self._verdict = error
            for waiter in self._waiters.values():
                self._deliver(waiter, error)
            self._waiters.clear()

    def end(self) -> None:
        """Takes no more. The thread ends with the last result, or once the session is closed."""
        with self._lock:
            self._is_ending = True
        self._bell.set()

    def join(self) -> None:
        self._thread.join()
