#!/usr/bin/env python3
"""Measures the CPU for each streamed event and the memory for open streams, beside HAProxy.

Run as root, with the packages haproxy and iproute2, where `ulimit -Hn` is at least 20,000.
"""

import asyncio
import contextlib
import functools
import json
import re
import socket
import struct
from collections.abc import AsyncIterator, Callable, Coroutine
from pathlib import Path
from typing import Any

from engines import Engine, event, open_stream, start_engines
from proxies import MODEL, Site, start_haproxy, start_tutti
from rig import Rig, compare, cpu_ns, enter_private_network, make_parser, open_rig, split_cpus

UPSTREAM_PORTS = range(8000, 8008)
FLOWING_STREAMS = 256
STEP_S = 0.025
STEPS = 40
OPENED_AT_ONCE = 100
CHAT = [{"role": "user", "content": "Tell me a long story. " * 93}]
TOKEN = event(
    json.dumps(
        {
            "id": "chatcmpl-" + "0" * 32,
            "object": "chat.completion.chunk",
            "created": 1800000000,
            "model": MODEL,
            "choices": [
                {"index": 0, "delta": {"content": " word"}, "logprobs": None, "finish_reason": None}
            ],
        },
        separators=(",", ":"),
    )
)


class Stepper(Engine):
    """Gives each stream a token at once, and another at each step. A stream never ends."""

    def __init__(self) -> None:
        self.writers: list[asyncio.StreamWriter] = []

    async def stream(self, request: dict[str, Any], writer: asyncio.StreamWriter) -> None:
        self.writers.append(writer)
        writer.write(TOKEN)
        await writer.wait_closed()

    def step(self) -> None:
        for writer in self.writers:
            writer.write(TOKEN)


def reset(writers: list[asyncio.StreamWriter]) -> None:
    """A plain close would hold the port for a minute, and the next rounds would run out."""
    for writer in writers:
        linger = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        writer.close()
    writers.clear()


@contextlib.asynccontextmanager
async def streaming(
    engines: list[Stepper], port: int, count: int
) -> AsyncIterator[list[asyncio.StreamReader]]:
    streams: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
    while len(streams) < count:
        batch = range(min(OPENED_AT_ONCE, count - len(streams)))
        streams += await asyncio.gather(
            *(open_stream(port, "/v1/chat/completions", messages=CHAT) for _ in batch)
        )
    yield [reader for reader, _ in streams]
    for writers in [[writer for _, writer in streams], *(engine.writers for engine in engines)]:
        reset(writers)
    await asyncio.sleep(0.1)


async def receive_token(readers: list[asyncio.StreamReader]) -> None:
    for reader in readers:
        await reader.readuntil(b"data:")


async def microseconds_each(engines: list[Stepper], port: int, pid: int) -> float:
    """The engines step in turn. Every token arrives before the next, so none share a read."""
    async with streaming(engines, port, FLOWING_STREAMS) as readers:
        before = cpu_ns(pid)
        for _ in range(STEPS):
            for engine in engines:
                engine.step()
                await asyncio.sleep(STEP_S / len(engines))
            await receive_token(readers)
        return (cpu_ns(pid) - before) / 1000 / (STEPS * len(readers))


async def resident_mib(engines: list[Stepper], port: int, pid: int, count: int) -> float:
    async with streaming(engines, port, count) as readers:
        for engine in engines:
            engine.step()
        await receive_token(readers)
        status = Path(f"/proc/{pid}/status").read_text()
        return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--streams", type=int, default=9000, help="open while memory is measured")
    options = parser.parse_args()
    enter_private_network()
    site = Site(7500, UPSTREAM_PORTS, split_cpus())
    engines = [Stepper() for _ in UPSTREAM_PORTS]
    stage = start_engines(dict(zip(UPSTREAM_PORTS, engines, strict=True)))
    starters: dict[str, Callable[[Rig], int]] = {
        "tutti": lambda rig: start_tutti(rig, site, options.tutti),
        "HAProxy": lambda rig: start_haproxy(rig, site, options.streams + 300, streams=True),
    }

    def afresh(name: str, measure: Callable[[int], Coroutine[Any, Any, float]]) -> float:
        with open_rig() as rig:
            return stage.run(measure(starters[name](rig)))

    cpu = functools.partial(microseconds_each, engines, site.port)
    memory = functools.partial(resident_mib, engines, site.port, count=options.streams)
    for title, unit, measure in (
        ("CPU for an event", "µs", cpu),
        (f"Memory with {options.streams:,} streams", "MiB", memory),
    ):
        contenders = {name: functools.partial(afresh, name, measure) for name in starters}
        compare(title, unit, contenders, options.rounds)


if __name__ == "__main__":
    main()
