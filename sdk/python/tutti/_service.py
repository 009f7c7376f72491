"""Serving tasks."""

import itertools
import os
import sys
import threading
import traceback
from collections.abc import Callable
from ctypes import c_size_t, string_at
from typing import Any, NamedTuple

from tutti import _native
from tutti._codecs import PICKLE, Codec
from tutti._errors import Invalid
from tutti._session import MOST_INT, Result

MOST_TRACEBACK_BYTES = 1 << 20
FRAMES_PER_JOIN = 50

_publishing = threading.Lock()


class Fatal(Exception):
    """Raise it from a method of a service when trying again would not help."""


class Reply(NamedTuple):
    """Return it from a method of a service to give a code other than 0."""

    value: Any = None
    code: int = 0


class Visit:
    """A session, as one instance knows it. `state` is for the service to use."""

    def __init__(self, name: str, common: Any) -> None:
        self.name = name
        self.common = common
        self.state: Any = None


class Task:
    """One run of a task."""

    __slots__ = ("_call", "_codec", "attempt", "input", "number", "session")

    def __init__(self, address: int, call: _native.Call, session: Visit, codec: Codec) -> None:
        self._call: int | None = address
        self._codec = codec
        self.input = codec.decode(_input_of(call))
        self.number: int = call.task
        self.attempt: int = call.attempt
        self.session = session

    def _running_call(self) -> int:
        if self._call is None:
            raise Invalid("only the task that is running can spawn and join")
        return self._call

    def spawn(self, value: Any, *, service: str | None = None, resreq: str | None = None) -> None:
        """Starts a child in the same session, on this service or another."""
        data = self._codec.encode(value)
        _native.check(
            _native.spawn,
            self._running_call(),
            data,
            len(data),
            _native.text(service),
            _native.text(resreq),
        )

    def join(self) -> list[Result]:
        """Waits for the children since the last join, and gives their results in order.

        Meanwhile this thread runs other tasks, so hold no lock across it.
        """
        count, limit = c_size_t(), sys.getrecursionlimit()
        sys.setrecursionlimit(limit + FRAMES_PER_JOIN)  # other tasks do not pay for this one's
        try:
            outcomes = _native.check(_native.join, self._running_call(), count)
        finally:
            sys.setrecursionlimit(limit)
        return [Result(outcomes[i], self._codec) for i in range(count.value)]


class Service:
    """Subclass it, define the methods that you need, and call serve().

    An exception is a failure, which by default is tried again.
    """

    codec: Codec = PICKLE
    _instance: int | None = None

    def create(self) -> Reply | None:
        """Once, before anything else."""
        return None

    def enter(self, session: Visit) -> Reply | None:
        """Before this instance's first task of a session."""
        return None

    def update(self, session: Visit, data: Any) -> Reply | None:
        raise Fatal("the service has no update() method")

    def invoke(self, task: Task) -> Any:
        """Returns the task's value."""
        raise Fatal("the service has no invoke() method")

    def leave(self, session: Visit) -> Reply | None:
        return None

    def destroy(self) -> Reply | None:
        return None

    def publish(self, name: str, value: float | str | bool) -> None:
        """Sets a value that the service's request declares. Any thread may do so."""
        call: tuple[Any, object] = (
            (_native.publish_text, _native.text(value))
            if isinstance(value, str)
            else (_native.publish_boolean, value)
            if isinstance(value, bool)
            else (_native.publish_number, float(value))
        )
        with _publishing:
            if self._instance is None:
                raise Invalid("a service can publish only from create() until destroy()")
            _native.check(call[0], self._instance, _native.text(name), call[1])

    def serve(self) -> None:
        """Returns when this instance is no longer needed."""
        phases = _Phases(self)
        steps = (
            phases.create,
            phases.enter,
            phases.update,
            phases.invoke,
            phases.leave,
            phases.destroy,
            phases.forget,
        )
        _native.check(_native.serve, _native.Handlers(tuple(map(_handler, steps))))


def _input_of(call: _native.Call) -> bytes:
    return string_at(call.input_data, size) if (size := call.input_size) else b""


def _code_of(answer: Any) -> int:
    code = answer.code if type(answer) is Reply else 0
    if not 0 <= code <= MOST_INT:
        raise Fatal(f"a code is from 0 to {MOST_INT}, and not {code}")
    return code


class _Phases:
    """Between the library's calls and a service's methods."""

    def __init__(self, service: Service) -> None:
        self.service, self.codec = service, service.codec
        self.visits: dict[int, Visit] = {}
        self.keys = itertools.count(1)

    def create(self, address: int, call: _native.Call) -> int:
        self.service._instance = call.instance
        try:
            return _code_of(self.service.create())
        except BaseException:
            self.end_publishing()
            raise

    def end_publishing(self) -> None:
        with _publishing:
            self.service._instance = None

    def enter(self, address: int, call: _native.Call) -> int:
        self.service._instance = call.instance
        common = self.codec.decode(string_at(call.common.data, call.common.size))
        call.session_context = next(self.keys)
        visit = self.visits[call.session_context] = Visit(call.session.decode(), common)
        return _code_of(self.service.enter(visit))

    def update(self, address: int, call: _native.Call) -> int:
        data = self.codec.decode(_input_of(call))
        return _code_of(self.service.update(self.visits[call.session_context], data))

    def invoke(self, address: int, call: _native.Call) -> int:
        task = Task(address, call, self.visits[call.session_context], self.codec)
        try:
            value, code = self.service.invoke(task), 0
        finally:
            task._call = None
        if type(value) is Reply:
            value, code = value.value, _code_of(value)
        if data := self.codec.encode(value):
            _native.reply(address, data, len(data))
        return code

    def leave(self, address: int, call: _native.Call) -> int:
        return _code_of(self.service.leave(self.visits.pop(call.session_context)))

    def destroy(self, address: int, call: _native.Call) -> int:
        try:
            return _code_of(self.service.destroy())
        finally:
            self.end_publishing()

    def forget(self, address: int, call: _native.Call) -> int:
        self.visits.pop(call.session_context, None)
        return 0


def _exit_now(request: SystemExit) -> None:
    """No exception can pass through the library."""
    if not isinstance(request.code, int | None):
        print(request.code, file=sys.stderr)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(request.code if isinstance(request.code, int) else request.code is not None)


def traceback_of(error: BaseException) -> str:
    """From the user's first frame."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _handler(step: Callable[[int, _native.Call], int]) -> Any:
    view = _native.Call.from_address

    def handle(address: int) -> int:
        try:
            return step(address, view(address))
        except BaseException as error:
            if isinstance(error, SystemExit):
                _exit_now(error)
            story = traceback_of(error)
            if step.__name__ != "invoke":
                print(story, end="", file=sys.stderr, flush=True)
            data = story.encode(errors="backslashreplace")[-MOST_TRACEBACK_BYTES:]
            _native.reply(address, data, len(data))
            return _native.FATAL if isinstance(error, Fatal) else _native.FAILURE

    return _native.Handler(handle)
