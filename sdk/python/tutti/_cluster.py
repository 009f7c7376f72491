"""Jobs, services and queries, as the `tutti` command has them."""

import ctypes
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, cast

from tutti import _native
from tutti._errors import Invalid, Timeout, Unavailable, Unplaceable

Command = Sequence[str | os.PathLike[str]]
Record = dict[str, Any]

MOST_CALL_BYTES = (8 << 20) - 1024
RESUBMIT_SECONDS = 30


class Entity(TypedDict):
    name: str
    values: dict[str, float | str | bool]


class Job(TypedDict):
    id: str
    name: str
    consumer: str
    user: str
    group: str | None
    state: str
    reason: str | None
    exit_code: int | None
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    evictions: int
    members: list[Record]


def _umask() -> int:
    """os.umask() would change it for a moment, under other threads."""
    with open("/proc/self/status") as status:
        return next((int(line.split()[1], 8) for line in status if line.startswith("Umask:")), 0o22)


def _launch(command: Command, env: Mapping[str, str] | None, request: Record) -> Record:
    if isinstance(command, str):
        raise Invalid(f"give the command as a list of words, such as {command.split()}")
    inherited = {name: value for name, value in os.environ.items() if name != "TUTTI_TOKEN"}
    own = {
        "command": [os.fspath(word) for word in command],
        "workdir": os.path.abspath(request.get("workdir") or "."),
    }
    return {"request": {"umask": _umask()} | request | own, "env": inherited | dict(env or {})}


class Cluster:
    """A broker: the one in `state`, at `address`, or else the one that the environment names.

    A request's keywords are the keys of the HTTP API: cpus=2, mem="4GiB", spec={...}, and so on.
    """

    def __init__(
        self,
        *,
        state: str | os.PathLike[str] | None = None,
        address: str | None = None,
        token: str | None = None,
    ) -> None:
        self._target = _native.text(state), _native.text(address), _native.text(token)

    def _options(self) -> _native.Options:
        return _native.Options(*self._target)

    def _call(self, method: str, **params: Any) -> list[Any]:
        """Its items, and then its result."""
        import msgpack

        given = {key: value for key, value in params.items() if value is not None}
        packed = msgpack.packb(given, unicode_errors="surrogateescape")
        if len(packed) > MOST_CALL_BYTES:
            raise Invalid("the request passes the limit of 8 MiB")
        values = msgpack.Unpacker(unicode_errors="surrogateescape", max_buffer_size=0)
        values.feed(_native.interruptibly(lambda: self._exchange(method, packed)))
        return list(values)

    def _exchange(self, method: str, params: bytes) -> bytes:
        answer, sent = _native.Answer(), _native.Bytes(params, len(params))
        try:
            _native.check(_native.call, self._options(), method.encode(), sent, answer)
            return ctypes.string_at(answer.data, answer.size)
        finally:
            _native.free(answer.data)

    def hosts(self, resreq: str | None = None) -> list[Entity]:
        return self._call("hosts.list", resreq=resreq)[:-1]

    def devices(self, resreq: str | None = None) -> list[Entity]:
        return self._call("devices.list", resreq=resreq)[:-1]

    def instances(self, resreq: str | None = None) -> list[Entity]:
        """Model servers. Those of a service are in service_instances()."""
        return self._call("instances.list", resreq=resreq)[:-1]

    def consumers(self) -> list[Record]:
        return self._call("consumers.list")[:-1]

    def jobs(self) -> list[Job]:
        return self._call("jobs.list")[:-1]

    def job(self, id: str) -> Job:
        return cast(Job, self._call("jobs.get", id=id)[-1])

    def plan(self, **request: Any) -> Record:
        return cast(Record, self._call("jobs.plan", request={"command": ["plan"]} | request)[-1])

    def submit(
        self, command: Command, *, env: Mapping[str, str] | None = None, **request: Any
    ) -> Job:
        """Queues a job, in this process's folder and environment."""
        params = _launch(command, env, request) | {"key": os.urandom(32).hex()}
        self._call("ping")  # a broker that is not there at all is not waited for
        job: Job = self._insist(time.monotonic() + RESUBMIT_SECONDS, "jobs.submit", **params)
        if job["state"] == "refused":
            raise Unplaceable(job["reason"])
        return job

    def _insist(self, deadline: float, method: str, **params: Any) -> Any:
        while True:
            try:
                return self._call(method, **params)[-1]
            except Unavailable:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.2)

    def wait(self, id: str, timeout: float | None = None) -> Job:
        """The job once it has ended. This outlasts a restart of the broker."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        job, pause = self.job(id), 0.005
        while job["ended_at"] is None:
            if (left := deadline - time.monotonic()) <= 0:
                raise Timeout(f"job {job['id']} is still {job['state']}")
            time.sleep(min(pause, left))
            job, pause = self._insist(deadline, "jobs.get", id=job["id"]), min(1.5 * pause, 1)
        return job

    def cancel(self, id: str) -> Job:
        return cast(Job, self._call("jobs.cancel", id=id)[-1])

    def logs(self, id: str, *, rank: int | None = None, attempt: int | None = None) -> str:
        output: bytes = self._call("jobs.output", id=id, rank=rank, attempt=attempt)[0]
        return output.decode(errors="replace")

    def deploy(
        self,
        name: str,
        command: Command,
        *,
        service: Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
        **request: Any,
    ) -> Record:
        """Starts or updates a service. `service` is that section of a request."""
        params = _launch(command, env, request | {"name": name})
        return cast(Record, self._call("services.deploy", service=service, **params)[-1])

    def undeploy(self, name: str) -> None:
        """Returns once the removal has begun."""
        self._call("services.undeploy", id=name)

    def services(self) -> list[Record]:
        return self._call("services.list")[:-1]

    def service_instances(self, service: str, resreq: str | None = None) -> list[Record]:
        return self._call("services.instances", id=service, resreq=resreq)[:-1]

    def sessions(self, service: str) -> list[Record]:
        return self._call("sessions.list", id=service)[:-1]

    def suspend_session(self, service: str, name: str) -> None:
        self._call("sessions.suspend", id=service, session=name)

    def resume_session(self, service: str, name: str) -> None:
        self._call("sessions.resume", id=service, session=name)

    def cancel_session(self, service: str, name: str) -> None:
        self._call("sessions.cancel", id=service, session=name)
