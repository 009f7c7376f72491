#!/usr/bin/env python3
"""Measures how a saturated gateway divides tokens between consumers whose shares are 3 and 1.

Run as root, with the package iproute2.
"""

import asyncio
import functools
import json
import os
import random
from dataclasses import dataclass
from typing import Any

from engines import Engine, event, start_engines
from proxies import MODEL
from rig import compare, enter_private_network, make_parser, open_rig

PORT = 7500
UPSTREAM_PORTS = range(8000, 8004)
PLACES = 4  # on each instance
SECONDS_PER_TOKEN = 50e-6
SHARES = {"a": 3, "b": 1}


@dataclass(frozen=True)
class Load:
    """Each client sends its next request when the last has ended."""

    clients: int = 48
    prompt: int = 100
    reply: int = 100


CASES = {
    "alike": (Load(), Load()),
    "a: 10× prompts": (Load(prompt=1000), Load()),
    "b: 10× prompts": (Load(), Load(prompt=1000)),
    "a: 10× replies": (Load(reply=1000), Load()),
    "b: 10× replies": (Load(), Load(reply=1000)),
    "b: 10× clients": (Load(clients=16), Load(clients=160)),
}


class Worker(Engine):
    """Takes time roughly in proportion to a request's tokens, and states them at the end."""

    async def stream(self, request: dict[str, Any], writer: asyncio.StreamWriter) -> None:
        prompt, reply = len(request["prompt"].split()), request["max_tokens"]
        await asyncio.sleep((prompt + reply) * SECONDS_PER_TOKEN * random.uniform(0.5, 1.5))
        usage = {"prompt_tokens": prompt, "completion_tokens": reply}
        writer.write(event(json.dumps({"choices": [{"text": "..."}], "usage": usage})))


async def served_ratio(loads: tuple[Load, Load], seconds: float) -> float:
    """Counts the replies that clients receive, after half a second in which the queue fills."""
    tokens = dict.fromkeys(SHARES, 0)

    async def client(name: str, load: Load) -> None:
        fields = {"prompt": "words " * load.prompt, "max_tokens": load.reply, "stream": True}
        body = json.dumps({"model": MODEL, **fields})
        head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
        reader, writer = await asyncio.open_connection("127.0.0.1", PORT)
        try:
            while True:
                writer.write(f"{head}\r\nAuthorization: Bearer sk-{name}\r\n\r\n{body}".encode())
                if b" 200 " not in (status := await reader.readline()):
                    raise RuntimeError(f"the gateway answered {status!r}")
                await reader.readuntil(b"\r\n0\r\n\r\n")
                tokens[name] += load.prompt + load.reply
        finally:
            writer.close()

    async with asyncio.TaskGroup() as group:
        clients = [
            group.create_task(client(name, load))
            for name, load in zip(SHARES, loads, strict=True)
            for _ in range(load.clients)
        ]
        await asyncio.sleep(0.5)
        tokens.update(dict.fromkeys(SHARES, 0))
        await asyncio.sleep(seconds)
        for each in clients:
            each.cancel()
    return tokens["a"] / tokens["b"]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="of each measurement")
    options = parser.parse_args()
    enter_private_network()
    os.umask(0o077)  # for the keys
    stage = start_engines({port: Worker() for port in UPSTREAM_PORTS})

    def measure(loads: tuple[Load, Load]) -> float:
        with open_rig() as rig:
            keys = [{"key_file": rig.write(n, f"sk-{n}"), "consumer": f"/{n}"} for n in SHARES]
            config = {
                "consumers": {f"/{name}": {"share": share} for name, share in SHARES.items()},
                "instances": {f"i{p}": {"url": f"http://127.0.0.1:{p}"} for p in UPSTREAM_PORTS},
                "gateway": {"keys": keys, "max_requests": PLACES},
            }
            state = rig.folder / "state"
            flags = [f"--state={state}", f"--gateway=127.0.0.1:{PORT}", "--listen=127.0.0.1:0"]
            flags += ["--threads=3", "--config", rig.write("tutti.yaml", json.dumps(config))]
            rig.start(options.tutti, "up", *flags)
            rig.wait_for("tutti", (state / "endpoints.json").exists)
            return stage.run(served_ratio(loads, options.seconds), options.seconds + 60)

    cases = {name: functools.partial(measure, loads) for name, loads in CASES.items()}
    compare("Tokens served", "a to b", cases, options.rounds)


if __name__ == "__main__":
    main()
