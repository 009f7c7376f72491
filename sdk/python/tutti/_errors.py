"""What can go wrong."""


class Error(Exception):
    """Any failure of tutti's."""


class Invalid(Error, ValueError):
    """The input is wrong."""


class Unplaceable(Error):
    """No host could run it."""


class NotFound(Error, LookupError):
    """There is no such service, session or job."""


class Denied(Error):
    """This user may not."""


class Unavailable(Error):
    """The broker or the dispatcher is away."""


class Timeout(Error, TimeoutError):
    """The time was up. Nothing has changed."""


class Full(Error):
    """Too many results wait. Receive some, and then try again."""


class Empty(Error):
    """Every task's result has been received."""


class TaskError(Error):
    """A task has failed for good. The message is its traceback, or says what killed it."""


BY_CODE: dict[int, type[Error]] = {
    2: Invalid,
    3: Unplaceable,
    4: NotFound,
    5: Denied,
    6: Unavailable,
    64: Timeout,
    65: Full,
    66: Empty,
}
