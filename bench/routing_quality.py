#!/usr/bin/env python3
"""Replays a trace through tutti's policies and the inference routers, and times first tokens.

The trace is in Mooncake's format: a line of JSON for each request, with `timestamp` in ms,
`input_length` and `output_length` in tokens, and `hash_ids`, which name the prompt's blocks of 512
tokens. All contenders run at once, each with simulated servers of its own. Run as root, with the
package iproute2.
"""

import argparse
import asyncio
import itertools
import json
import statistics
import sys
import time
from dataclasses import dataclass, field
from typing import Any

import proxies
from engines import Engine, event, open_stream, start_engines
from proxies import Site
from rig import enter_private_network, make_parser, open_rig, report

POLICIES = ["cost", "weighted", "least_requests", "round_robin"]
BLOCK_TOKENS = 512
TOKEN_BYTES = 4
BLOCK_BYTES = BLOCK_TOKENS * TOKEN_BYTES
WORD_BYTES = 16  # a block's text is its id, over and over
DECODE_S_PER_TOKEN = 0.02
PATIENCE_S = 300


@dataclass
class Request:
    at_s: float
    blocks: list[int]
    input_tokens: int
    output_tokens: int

    def prompt(self) -> str:
        words = (f"{block:<{WORD_BYTES}}" for block in self.blocks)
        text = "".join(word * (BLOCK_BYTES // WORD_BYTES) for word in words)
        return text[: self.input_tokens * TOKEN_BYTES]


def read_trace(path: str, count: int) -> list[Request]:
    """Requests that share a timestamp are spread evenly until the next, as the clock is coarse."""
    with open(path) as lines:
        rows = [json.loads(line) for line in itertools.islice(filter(str.strip, lines), count)]
    ticks: dict[float, list[Any]] = {}
    for row in rows:
        ticks.setdefault(row["timestamp"] / 1000, []).append(row)
    times = sorted(ticks)
    return [
        Request(
            start - times[0] + (end - start) * index / len(ticks[start]),
            row["hash_ids"],
            row["input_length"],
            row["output_length"],
        )
        for start, end in itertools.pairwise(times + times[-1:])
        for index, row in enumerate(ticks[start])
    ]


@dataclass
class Clock:
    """The trace's time, which runs faster than the machine's."""

    speed: float

    def now(self) -> float:
        return time.monotonic() * self.speed

    async def sleep_until(self, moment: float) -> None:
        await asyncio.sleep((moment - self.now()) / self.speed)


@dataclass
class Simulated(Engine):
    """Prefills one request at a time, in order of arrival, but for the blocks in its cache."""

    clock: Clock
    tokens_per_s: float
    capacity: int  # in blocks
    cache: dict[str, None] = field(default_factory=dict)  # least recently used first
    idle_at: float = 0
    prefilling: int = 0
    decoding: int = 0
    tokens_asked: int = 0
    tokens_cached: int = 0
    first_token_s: float = 0  # summed over requests

    def use_cache(self, prompt: str) -> int:
        """Returns how many tokens were there. A prompt's end is evicted before its beginning."""
        starts = range(0, len(prompt) - BLOCK_BYTES + 1, BLOCK_BYTES)
        blocks = [prompt[start : start + WORD_BYTES] for start in starts]
        found = len(list(itertools.takewhile(self.cache.__contains__, blocks)))
        for block in blocks[::-1]:
            self.cache.pop(block, None)
            self.cache[block] = None
        for block in list(itertools.islice(self.cache, max(0, len(self.cache) - self.capacity))):
            del self.cache[block]
        return found * BLOCK_TOKENS

    async def stream(self, request: dict[str, Any], writer: asyncio.StreamWriter) -> None:
        now = self.clock.now()
        tokens, cached = len(request["prompt"]) // TOKEN_BYTES, self.use_cache(request["prompt"])
        self.tokens_asked += tokens
        self.tokens_cached += cached
        self.idle_at = prefilled_at = max(now, self.idle_at) + (tokens - cached) / self.tokens_per_s
        self.first_token_s += prefilled_at - now
        self.prefilling += 1
        await self.clock.sleep_until(prefilled_at)
        self.prefilling -= 1
        self.decoding += 1
        writer.write(event('{"choices":[{"index":0,"text":"Well"}]}'))
        await self.clock.sleep_until(prefilled_at + request["max_tokens"] * DECODE_S_PER_TOKEN)
        self.decoding -= 1

    def token_ids(self, prompt: str) -> list[int]:
        """For vllm-router, which needs only the share that matches: one stands for 128."""
        starts = range(0, len(prompt), 128 * TOKEN_BYTES)
        return [int(prompt[start : start + WORD_BYTES]) for start in starts]

    def metrics(self) -> bytes:
        started = min(1, self.prefilling)
        return (
            f"vllm:num_requests_running {self.decoding + started}\n"
            f"vllm:num_requests_waiting {self.prefilling - started}\n"
            f'vllm:cache_config_info{{block_size="{BLOCK_TOKENS}",'
            f'num_gpu_blocks="{self.capacity}"}} 1\n'
        ).encode()


async def first_token_s(clock: Clock, port: int, request: Request) -> float | None:
    """None if the request failed."""
    sent = clock.now()
    try:
        async with asyncio.timeout(PATIENCE_S / clock.speed):
            reader, writer = await open_stream(
                port, "/v1/completions", prompt=request.prompt(), max_tokens=request.output_tokens
            )
            waited = clock.now() - sent
            await reader.readuntil(b"[DONE]")
            await reader.read()
    except (EOFError, OSError) as error:
        print(f"a request to port {port} failed: {error!r}", file=sys.stderr)
        return None
    writer.close()
    return waited


async def replay(clock: Clock, trace: list[Request], ports: list[int]) -> list[list[float | None]]:
    """Each contender starts a little after the last, so that their bursts do not coincide."""

    async def through(port: int, start: float) -> list[float | None]:
        calls = []
        for request in trace:
            await clock.sleep_until(start + request.at_s)
            calls.append(asyncio.create_task(first_token_s(clock, port, request)))
        return await asyncio.gather(*calls)

    return await asyncio.gather(*(through(port, clock.now() + i) for i, port in enumerate(ports)))


def summarize(waits: list[float | None], servers: list[Simulated]) -> dict[tuple[str, str], float]:
    """A request that failed counts as having waited in vain."""
    times = [PATIENCE_S if wait is None else wait for wait in waits]
    asked = sum(server.tokens_asked for server in servers)
    inside_s = sum(server.first_token_s for server in servers)
    return {
        ("Mean time to first token", "s"): statistics.mean(times),
        ("P90 time to first token", "s"): statistics.quantiles(times, n=10)[-1],
        ("Tokens found in a cache", "%"): 100 * sum(s.tokens_cached for s in servers) / asked,
        ("Mean time outside the servers", "s"): (sum(times) - inside_s) / len(times),
        ("Failed", "requests"): waits.count(None),
    }


def read_options() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("--requests", type=int, default=3000, help="from the trace's start")
    parser.add_argument("--servers", type=int, default=8, help="for each contender")
    parser.add_argument("--cache", type=int, default=1000000, help="tokens in each server")
    parser.add_argument("--prefill", type=float, default=7000, help="tokens a second in each")
    parser.add_argument("--speed", type=float, default=15, help="how much faster than the trace")
    options = parser.parse_args()
    if not options.trace:
        parser.error("give the trace to replay with --trace")
    return options


def main() -> None:
    options = read_options()
    enter_private_network()
    trace, clock = read_trace(options.trace, options.requests), Clock(options.speed)
    policies = {f"tutti {policy}": policy for policy in POLICIES}
    routers = proxies.routers_given(options)
    free_ports = itertools.count(8000)
    sites = {
        name: Site(port, list(itertools.islice(free_ports, options.servers)))
        for port, name in enumerate([*policies, *routers], 7500)
    }
    servers = {
        port: Simulated(clock, options.prefill, options.cache // BLOCK_TOKENS)
        for site in sites.values()
        for port in site.upstreams
    }
    stage = start_engines(servers)
    with open_rig() as rig:
        for name, command in routers.items():
            proxies.start_router(rig, sites[name], command)
        for name, policy in policies.items():
            proxies.start_tutti(rig, sites[name], options.tutti, policy)
        time.sleep(2)  # each serves once it has found one server, and must find them all
        ports = [site.port for site in sites.values()]
        waits = stage.run(
            replay(clock, trace, ports), (trace[-1].at_s + PATIENCE_S) / clock.speed + 60
        )
    summaries = {
        name: summarize(own_waits, [servers[port] for port in site.upstreams])
        for (name, site), own_waits in zip(sites.items(), waits, strict=True)
    }
    for column in summaries["tutti cost"]:
        if any(summary[column] for summary in summaries.values()):
            report(*column, {name: [round(s[column], 3)] for name, s in summaries.items()})


if __name__ == "__main__":
    main()
