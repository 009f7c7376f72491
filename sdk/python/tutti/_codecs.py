"""How values become bytes. A client and its service must use the same."""

import io
import json
import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class Codec(NamedTuple):
    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]


def _pickle(value: Any) -> bytes:
    """Plain pickle is several times as fast, but another process lacks what is in __main__."""
    try:
        data = pickle.dumps(value, 5)
        if data.find(b"__main__") < 0:
            return data
    except (pickle.PicklingError, AttributeError, TypeError):
        pass
    import cloudpickle

    return bytes(cloudpickle.dumps(value, 5))


class _Unpickler(pickle.Unpickler):
    """cloudpickle would put another process's copy of a script's class back on the original."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name != "_class_setstate":
            return found
        own = vars(sys.modules["__main__"])
        return lambda kind, state: kind if own.get(kind.__name__) is kind else found(kind, state)


def _unpickle(data: bytes) -> Any:
    if data.find(b"_class_setstate") >= 0:
        return _Unpickler(io.BytesIO(data)).load()
    return pickle.loads(data) if data else None


def _copy(value: Any) -> bytes:
    return value if type(value) is bytes else b"" if value is None else bytes(memoryview(value))


# With the first two, no bytes at all are None, which is what absent common data is.
PICKLE = Codec(_pickle, _unpickle)
JSON = Codec(
    lambda value: json.dumps(value).encode(), lambda data: json.loads(data) if data else None
)
BYTES = Codec(_copy, bytes)
