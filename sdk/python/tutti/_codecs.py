"""How values become bytes. A client and its service must use the same."""

import json
import pickle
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


def _copy(value: Any) -> bytes:
    return value if type(value) is bytes else b"" if value is None else bytes(memoryview(value))


# With the first two, no bytes at all are None, which is what absent common data is.
PICKLE = Codec(_pickle, lambda data: pickle.loads(data) if data else None)
JSON = Codec(
    lambda value: json.dumps(value).encode(), lambda data: json.loads(data) if data else None
)
BYTES = Codec(_copy, bytes)
