"""A call of a function, as the input of a task:  | size: 4 | is_kept: 1 | function | arguments |

Pickling a script's own function takes many times as long as running a task, so it is done again
only if the result could differ.
"""

import functools
import pickle
import struct
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from tutti._codecs import PICKLE

HEAD = struct.Struct("<I?")
UNCHANGING = (type(None), bool, int, float, complex, str, bytes, ModuleType)

Binding = tuple[dict[str, Any], str, object]  # a global, and what it was


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_importable(value: Any) -> bool:
    """Then only its name is pickled."""
    return (
        isinstance(value, type | FunctionType | BuiltinFunctionType)
        and value.__module__ != "__main__"
        and getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value
    )


def _is_fixed(value: Any, bindings: list[Binding], seen: set[object]) -> bool:
    """Whether it pickles the same for as long as the bindings hold, which it adds to."""
    if type(value) in UNCHANGING or _is_importable(value):
        return True
    if type(value) is not FunctionType or value.__closure__ or value.__kwdefaults__ or vars(value):
        return False
    if value in seen:
        return True
    seen.add(value)
    scope = value.__globals__
    own = [(scope, name, scope.get(name)) for name in _names(value.__code__)]
    bindings += own
    parts = [*(value.__defaults__ or ()), *(binding[2] for binding in own)]
    return all(_is_fixed(part, bindings, seen) for part in parts)


class Pickled:
    """A function as it is now."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._bindings: list[Binding] = []
        self._is_fixed = _is_fixed(function, self._bindings, set())
        data = PICKLE.encode(function)
        self._head = HEAD.pack(len(data), self._is_fixed) + data

    def stands_for(self, function: Any) -> bool:
        if function is not self._function or not self._is_fixed:
            return False
        for scope, name, value in self._bindings:  # noqa: SIM110 (a generator is slower)
            if scope.get(name) is not value:
                return False
        return True

    def pack(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        return self._head + PICKLE.encode((args, kwargs))


_load_kept = functools.lru_cache(maxsize=64)(pickle.loads)


def call(packed: bytes) -> Any:
    size, is_kept = HEAD.unpack_from(packed)
    end = HEAD.size + size
    function = (_load_kept if is_kept else pickle.loads)(packed[HEAD.size : end])
    args, kwargs = pickle.loads(packed[end:])
    return function(*args, **kwargs)
