"""The service behind an Executor."""

import functools
import pickle
from typing import Any

from tutti._codecs import PICKLE, Codec
from tutti._executor import RAISED
from tutti._service import Reply, Service, Task, Visit, traceback_of

_load_constant = functools.lru_cache(maxsize=64)(pickle.loads)


def _pickle_exception(error: Exception) -> bytes:
    try:
        return PICKLE.encode(error)
    except Exception:
        return b""


class Worker(Service):
    codec = Codec(bytes, PICKLE.decode)  # a value that cannot be pickled is the function's fault

    def enter(self, session: Visit) -> None:
        initializer, arguments = session.common
        if initializer:
            initializer(*arguments)

    def invoke(self, task: Task) -> Any:
        """What a function raises is its answer, and is not tried again."""
        pickled, is_constant, args, kwargs = task.input
        try:
            function = _load_constant(pickled) if is_constant else pickle.loads(pickled)
            return PICKLE.encode(function(*args, **kwargs))
        except Exception as error:
            return Reply(PICKLE.encode((_pickle_exception(error), traceback_of(error))), RAISED)


if __name__ == "__main__":
    Worker().serve()
