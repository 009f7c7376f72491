"""Tasks, services and jobs on a tutti cluster."""

from typing import TYPE_CHECKING, Any

from tutti._cluster import Cluster, Entity, Job
from tutti._codecs import BYTES, JSON, PICKLE, Codec
from tutti._errors import (
    Denied,
    Empty,
    Error,
    Full,
    Invalid,
    NotFound,
    TaskError,
    Timeout,
    Unavailable,
    Unplaceable,
)
from tutti._executor import Executor
from tutti._service import Fatal, Reply, Service, Task, Visit
from tutti._session import Result, Session

if TYPE_CHECKING:
    from tutti._aio import AsyncSession
    from tutti._dask import DaskCluster as DaskCluster  # not in __all__, since Dask is optional
else:

    def __getattr__(name: str) -> Any:
        """Importing asyncio would double the time that an instance takes to start."""
        if name == "DaskCluster":
            try:
                from tutti._dask import DaskCluster
            except ModuleNotFoundError as error:
                fix = "DaskCluster needs Dask; run `pip install distributed cryptography`"
                raise ModuleNotFoundError(fix, name=error.name) from error
            return DaskCluster
        if name != "AsyncSession":
            raise AttributeError(f"module 'tutti' has no attribute {name!r}")
        from tutti._aio import AsyncSession

        return AsyncSession


__all__ = [
    "BYTES",
    "JSON",
    "PICKLE",
    "AsyncSession",
    "Cluster",
    "Codec",
    "Denied",
    "Empty",
    "Entity",
    "Error",
    "Executor",
    "Fatal",
    "Full",
    "Invalid",
    "Job",
    "NotFound",
    "Reply",
    "Result",
    "Service",
    "Session",
    "Task",
    "TaskError",
    "Timeout",
    "Unavailable",
    "Unplaceable",
    "Visit",
]
