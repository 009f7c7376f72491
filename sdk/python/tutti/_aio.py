"""Sessions for asyncio."""

import asyncio
import collections
import contextlib
from typing import Any

from tutti._codecs import PICKLE, Codec
from tutti._errors import Error, Full, Invalid, Timeout
from tutti._pump import PAUSE_SECONDS, Pump
from tutti._session import Result, Session


class AsyncSession:
    """Use it in `async with`. It takes what Session does."""

    def __init__(self, service: str, **options: Any) -> None:
        if options.get("keep_results"):
            raise Invalid("only a Session can keep results")
        self._codec: Codec = options.get("codec", PICKLE)
        self._open = lambda: Session(service, **options)
        self._turn = asyncio.Lock()
        self._arrived: collections.deque[tuple[asyncio.Future[Result], Result | Error]] = (
            collections.deque()
        )
        self._is_due = False

    async def __aenter__(self) -> "AsyncSession":
        self._loop = asyncio.get_running_loop()
        self._pump = Pump(await asyncio.to_thread(self._open), self._take)
        self.name = self._pump.session.name
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await asyncio.to_thread(self._pump.close, kind)

    def _take(self, future: "asyncio.Future[Result]", outcome: Result | Error) -> None:
        """Waking the loop is a system call, so one serves for all that arrive meanwhile."""
        self._arrived.append((future, outcome))
        if not self._is_due:
            self._is_due = True
            with contextlib.suppress(RuntimeError):  # the loop has been closed
                self._loop.call_soon_threadsafe(self._settle)

    def _settle(self) -> None:
        self._is_due = False
        while self._arrived:
            future, outcome = self._arrived.popleft()
            if future.done():
                continue
            if isinstance(outcome, Error):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)

    async def submit(self, value: Any, *, resreq: str | None = None) -> "asyncio.Future[Result]":
        """Waits only while the dispatcher holds the session back. Cancelling the future drops the
        result, and the task still runs."""
        future: asyncio.Future[Result] = self._loop.create_future()
        data = self._codec.encode(value)
        async with self._turn:
            while not self._pump.offer(future, data, resreq):
                await asyncio.sleep(PAUSE_SECONDS)
        return future

    async def call(self, value: Any, *, resreq: str | None = None) -> Any:
        """Runs a task, and returns its value or raises TaskError."""
        return (await (await self.submit(value, resreq=resreq))).value

    async def update(self, value: Any) -> None:
        async with self._turn:
            while True:
                with contextlib.suppress(Full, Timeout):
                    return self._pump.session.update(value, timeout=0)
                await asyncio.sleep(PAUSE_SECONDS)
