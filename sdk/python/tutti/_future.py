"""A Future that costs little until somebody waits for it.

The standard one makes a Condition, which takes longer than the rest of a task. This sets the fields
that concurrent.futures.wait() reads, and makes that only on demand.
"""

import threading
from concurrent.futures import Future
from concurrent.futures._base import FINISHED, RUNNING
from typing import Any, TypeVar

Value = TypeVar("Value")

_making = threading.Lock()  # so that none is looked at halfway through finishing


class RunningFuture(Future[Value]):
    _state = RUNNING
    _result: Any = None
    _exception = None
    _is_watched = False
    is_wanted = True

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        with _making:
            if not self._is_watched:
                self._is_watched = True
                for field, value in vars(Future()).items():
                    if not hasattr(RunningFuture, field):
                        setattr(self, field, value)
        return object.__getattribute__(self, name)

    def set_result(self, result: Value) -> None:
        with _making:
            if not self._is_watched and self._state is RUNNING:
                self._result = result
                self._state = FINISHED
                return
        super().set_result(result)

    def result(self, timeout: float | None = None) -> Value:
        if self._state is FINISHED and self._exception is None:
            value: Value = self._result
            return value
        return super().result(timeout)

    def cancel(self) -> bool:
        return False


class MapFuture(RunningFuture[Value]):
    """Only Executor.map() has it, and cancels it when nobody will look any more."""

    def cancel(self) -> bool:
        self.is_wanted = False
        return False
