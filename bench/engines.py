"""Stand-ins for model servers, and a client of theirs, on an event loop in a second thread."""

import asyncio
import contextlib
import json
import re
import threading
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar

from proxies import MODEL, MODEL_LIST

Result = TypeVar("Result")

STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
)


def event(data: str) -> bytes:
    payload = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(payload), payload)


def whole_reply(status: str, body: bytes) -> bytes:
    return b"HTTP/1.1 %s\r\nContent-Length: %d\r\n\r\n%s" % (status.encode(), len(body), body)


class Engine:
    """Answers what routers ask of a vLLM server. A subclass gives it streams or metrics."""

    def metrics(self) -> bytes:
        return b"vllm:num_requests_waiting 0\n"

    async def stream(self, request: dict[str, Any], writer: asyncio.StreamWriter) -> None:
        """Writes the events that come before [DONE]."""

    def token_ids(self, prompt: str) -> list[int]:
        return [0]

    def page(self, path: bytes, request: dict[str, Any]) -> bytes:
        if path == b"/v1/completions/render":
            rendered = [{"token_ids": self.token_ids(request["prompt"])}]
            return whole_reply("200 OK", json.dumps(rendered).encode())
        if path == b"/metrics":
            return whole_reply("200 OK", self.metrics())
        if path == b"/v1/models":
            return whole_reply("200 OK", MODEL_LIST.encode())
        known = path == b"/health" or path.endswith(b"/completions")
        return whole_reply("200 OK" if known else "404 Not Found", b"{}")

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)\ncontent-length: *([1-9]\d*)", head)
                request = json.loads(await reader.readexactly(int(length[1]))) if length else {}
                path = head.split()[1]
                if request.get("stream") and path.endswith(b"/completions"):
                    writer.write(STREAM_HEAD)
                    await self.stream(request, writer)
                    writer.write(event("[DONE]") + b"0\r\n\r\n")
                else:
                    writer.write(self.page(path, request))


async def open_stream(
    port: int, path: str, **fields: object
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Returns once the first event has begun. Raises EOFError if none comes."""
    body = json.dumps({"model": MODEL, "stream": True, **fields})
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    await reader.readuntil(b"data:")
    return reader, writer


class Stage:
    """Runs coroutines beside the engines, which keep answering between them."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop

    def run(self, work: Coroutine[Any, Any, Result], timeout_s: float = 60) -> Result:
        return asyncio.run_coroutine_threadsafe(work, self.loop).result(timeout_s)


def start_engines(by_port: Mapping[int, Engine]) -> Stage:
    """They serve until the process ends."""
    stage = Stage(asyncio.new_event_loop())
    threading.Thread(target=stage.loop.run_forever, daemon=True).start()
    for port, engine in by_port.items():
        stage.run(asyncio.start_server(engine.converse, "127.0.0.1", port, backlog=1024))
    return stage
