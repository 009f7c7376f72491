"""A call of a function, as the input of a task:  | size: 4 | is_kept: 1 | function | arguments |

Pickling a script's own function takes many times as long as running a task, so it is done again
only if the result could differ.
"""

import functools
import io
import pickle
import struct
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from tutti._codecs import PICKLE

HEAD = struct.Struct("<I?")
UNCHANGING = (type(None), bool, int, float, complex, str, bytes, ModuleType)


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


class Pickled:
    """A function as it is now."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._globals: list[tuple[dict[str, Any], str, object]] = []
        self._functions: dict[FunctionType, tuple[object, object]] = {}
        self._is_fixed = self._pin(function)
        data = PICKLE.encode(function)
        self._head = HEAD.pack(len(data), self._is_fixed) + data

    def _pin(self, value: Any) -> bool:
        """Notes what its pickle depends on. False if that might change unseen."""
        if type(value) in UNCHANGING or _is_importable(value):
            return True
        if (
            type(value) is not FunctionType
            or value.__closure__
            or value.__kwdefaults__
            or vars(value)
        ):
            return False
        if value in self._functions:
            return True
        self._functions[value] = value.__code__, value.__defaults__
        scope = value.__globals__
        own = [(scope, name, scope.get(name)) for name in _names(value.__code__)]
        self._globals += own
        return all(map(self._pin, [*(value.__defaults__ or ()), *(found for _, _, found in own)]))

    def stands_for(self, function: Any) -> bool:
        is_same = function is self._function and self._is_fixed
        for scope, name, value in self._globals:
            is_same = is_same and scope.get(name) is value
        for each, (code, defaults) in self._functions.items():
            is_same = is_same and each.__code__ is code and each.__defaults__ is defaults
            is_same = is_same and not each.__kwdefaults__ and not each.__dict__
        return is_same

    def pack(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        return self._head + PICKLE.encode((args, kwargs))


class _Unpickler(pickle.Unpickler):
    """Gives a script's functions some globals in place of those that came with them."""

    shared: dict[str, Any]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)

        def complete(function: FunctionType, state: object) -> None:
            found(function, state)
            if function.__globals__.get("__name__") == "__main__":
                function.__globals__.update(self.shared)

        return complete if name == "_function_setstate" else found


class Caller:
    """Each pickle of a script's function has globals of its own, but for the initializer's."""

    def __init__(self, initializer: Any, arguments: tuple[Any, ...]) -> None:
        self._shared: dict[str, Any] = {}
        self._load_kept = functools.lru_cache(maxsize=64)(self._load)
        if initializer:
            initializer(*arguments)
        scope = getattr(getattr(initializer, "func", initializer), "__globals__", {})
        if scope.get("__name__") == "__main__":
            self._shared = {name: value for name, value in scope.items() if name[:2] != "__"}

    def _load(self, data: bytes) -> Any:
        if not self._shared or data.find(b"_function_setstate") < 0:
            return pickle.loads(data)
        unpickler = _Unpickler(io.BytesIO(data))
        unpickler.shared = self._shared
        return unpickler.load()

    def call(self, packed: bytes) -> Any:
        size, is_kept = HEAD.unpack_from(packed)
        end = HEAD.size + size
        function = (self._load_kept if is_kept else self._load)(packed[HEAD.size : end])
        args, kwargs = self._load(packed[end:])
        return function(*args, **kwargs)
