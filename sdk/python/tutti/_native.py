"""tutti.h, for ctypes."""

import ctypes
import os
import threading
from collections.abc import Callable
from ctypes import (
    POINTER,
    Structure,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_void_p,
)
from typing import Any, TypeVar

from tutti import _errors

Value = TypeVar("Value")

TIMEOUT = 64
FAILURE, FATAL = -1, -2
HANG_UP, CLOSE, DETACH = range(3)


class Fault(Structure):
    _fields_ = [("code", c_int), ("message", c_char * 1024)]

    def exception(self) -> _errors.Error:
        return _errors.BY_CODE.get(self.code, _errors.Error)(self.message.decode(errors="replace"))


class Bytes(Structure):
    _fields_ = [("data", c_char_p), ("size", c_size_t)]


class Answer(Structure):
    _fields_ = [("data", c_void_p), ("size", c_size_t)]


class Outcome(Structure):
    _fields_ = [
        ("task", c_int64),
        ("has_failed", c_bool),
        ("code", c_int),
        ("data", c_void_p),
        ("size", c_size_t),
        ("reserved", c_int64 * 3),
    ]


class Options(Structure):
    _fields_ = [
        ("state", c_char_p),
        ("address", c_char_p),
        ("token", c_char_p),
        ("name", c_char_p),
        ("resreq", c_char_p),
        ("common", Bytes),
        ("priority", c_int),
        ("patience_ms", c_int),
        ("is_recoverable", c_bool),
        ("keeps_results", c_bool),
        ("reserved", c_void_p * 8),
    ]


class Call(Structure):
    _fields_ = [
        ("instance", c_void_p),
        ("context", c_void_p),
        ("session_context", c_size_t),
        ("session", c_char_p),
        ("common", Answer),
        ("input_data", c_void_p),
        ("input_size", c_size_t),
        ("task", c_int64),
        ("attempt", c_int),
    ]


Handler = ctypes.CFUNCTYPE(c_int, c_void_p)


class Handlers(Structure):
    _fields_ = [("phases", Handler * 7), ("context", c_void_p), ("reserved", c_void_p * 8)]


_PATH = os.path.join(os.path.dirname(__file__), "libtutti_python.so")
_WAITING = ctypes.CDLL(_PATH)
# Calls that never wait keep the interpreter's lock: getting it back from a busy thread takes 5 ms.
_QUICK = ctypes.PyDLL(_PATH)
_FAULT = POINTER(Fault)


def _bind(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = library["tutti_" + name]
    function.restype, function.argtypes = result, arguments
    return function


begin = _bind(_WAITING, "open", c_void_p, c_char_p, POINTER(Options), _FAULT)
attach = _bind(_WAITING, "attach", c_void_p, c_char_p, POINTER(Options), c_int64, _FAULT)
submit = _bind(_WAITING, "submit", c_int64, c_void_p, c_char_p, c_size_t, c_char_p, c_int, _FAULT)
await_result = _bind(_WAITING, "python_await", c_bool, c_void_p, c_int, _FAULT)
put_back = _bind(_QUICK, "python_put_back", None, c_void_p, c_int64)
submit_now, receive_now = _QUICK["tutti_python_submit"], _QUICK["tutti_python_receive"]
submit_now.restype = c_int64
update = _bind(_WAITING, "update", c_bool, c_void_p, c_char_p, c_size_t, c_int, _FAULT)
sync = _bind(_WAITING, "sync", c_bool, c_void_p, c_int, _FAULT)
acknowledge = _bind(_QUICK, "acknowledge", None, c_void_p)
submitted = _bind(_QUICK, "submitted", c_int64, c_void_p)
received = _bind(_QUICK, "received", c_int64, c_void_p)
name = _bind(_QUICK, "name", c_char_p, c_void_p)
part = _bind(_WAITING, "python_part", c_bool, c_void_p, c_int, _FAULT)
abandon = _bind(_WAITING, "abandon", None, c_void_p)

serve = _bind(_WAITING, "serve", c_bool, POINTER(Handlers), _FAULT)
reply = _bind(_QUICK, "reply", None, c_void_p, c_char_p, c_size_t)
spawn = _bind(_WAITING, "spawn", c_bool, c_void_p, c_char_p, c_size_t, c_char_p, c_char_p, _FAULT)
join = _bind(_WAITING, "join", POINTER(Outcome), c_void_p, POINTER(c_size_t), _FAULT)
publish_number = _bind(_WAITING, "publish_number", c_bool, c_void_p, c_char_p, c_double, _FAULT)
publish_text = _bind(_WAITING, "publish_text", c_bool, c_void_p, c_char_p, c_char_p, _FAULT)
publish_boolean = _bind(_WAITING, "publish_boolean", c_bool, c_void_p, c_char_p, c_bool, _FAULT)

call = _bind(
    _WAITING, "python_call", c_bool, POINTER(Options), c_char_p, Bytes, POINTER(Answer), _FAULT
)
free = ctypes.CDLL(None).free
free.restype, free.argtypes = None, [c_void_p]


def text(value: str | os.PathLike[str] | None) -> bytes | None:
    """For C, which would take a NUL as the end."""
    encoded = None if value is None else os.fsencode(value)
    if encoded and b"\0" in encoded:
        raise _errors.Invalid(f"{value!r} holds a NUL; remove it")
    return encoded


def check(function: Any, *arguments: Any) -> Any:
    fault = Fault()
    if answer := function(*arguments, fault):
        return answer
    raise fault.exception()


def interruptibly(work: Callable[[], Value]) -> Value:
    """Ctrl-C cannot end a call into C, so the main thread waits for another that makes it."""
    values: list[Value] = []
    errors: list[Exception] = []

    def run() -> None:
        try:
            values.append(work())
        except Exception as error:
            errors.append(error)

    main = threading.main_thread()
    is_exiting = not main.is_alive()
    if threading.current_thread() is not main or is_exiting:
        return work()
    thread = threading.Thread(target=run, name="tutti-call", daemon=True)
    thread.start()
    thread.join()
    if errors:
        raise errors.pop()
    return values.pop()
