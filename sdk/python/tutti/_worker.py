"""The service behind an Executor. A fault in pickling is the function's, so that is done here."""

import pickle

from tutti._codecs import BYTES, PICKLE
from tutti._executor import RAISED
from tutti._functions import Caller
from tutti._service import Reply, Service, Task, Visit, traceback_of


def _pickle_exception(error: BaseException) -> bytes:
    try:
        return PICKLE.encode(error)
    except Exception:
        return b""


class Worker(Service):
    codec = BYTES

    def enter(self, session: Visit) -> None:
        session.state = Caller(*pickle.loads(session.common))

    def invoke(self, task: Task) -> bytes | Reply:
        """What a function raises is its answer, and is not tried again."""
        try:
            return PICKLE.encode(task.session.state.call(task.input))
        except BaseException as error:
            return Reply(PICKLE.encode((_pickle_exception(error), traceback_of(error))), RAISED)


if __name__ == "__main__":
    Worker().serve()
