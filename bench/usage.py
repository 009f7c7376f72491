#!/usr/bin/env python3
"""Times `tutti usage`, and the broker's start, on a store with a year of made-up attempts.

bench/usage.py build/tutti [COUNT]
"""

import contextlib
import os
import sqlite3
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

DAY_MS = 86_400_000
FIRST_MS = 20_089 * DAY_MS  # 2025-01-01
CONSUMERS = 5000
REPORTS = [
    "--by consumer",
    "--by label:project,month --csv",
    "--by consumer,month --csv",
    "--by user --since 2025-12",
    "--attempts --csv",
]


def pack(value: object) -> bytes:
    """As much of MessagePack as a ledger's record needs."""
    if isinstance(value, dict):
        return bytes([0x80 | len(value)]) + b"".join(pack(k) + pack(v) for k, v in value.items())
    if isinstance(value, list):
        return bytes([0x90 | len(value)]) + b"".join(map(pack, value))
    if isinstance(value, str):
        return bytes([0xA0 | len(value)]) + value.encode()
    return (
        struct.pack(">Bd", 0xCB, value)
        if isinstance(value, float)
        else struct.pack(">Bq", 0xD3, value)
    )


def records(count: int) -> Iterator[tuple[str, bytes]]:
    alike = {
        "members": 1,
        "outcome": "done",
        "exit_code": 0,
        "days": [[1.0, 0.5, 8.0, 64.0, 3.75, 0.0, 0.0]],
    }
    heads = [
        pack(
            {
                "name": "train",
                "consumer": f"/d{i % 50}/t{i % CONSUMERS}",
                "user": f"u{i % 2000}",
                "group": "default",
                "labels": {"project": f"p{i % 499}"},
            }
        )[1:]
        for i in range(4 * CONSUMERS)
    ]
    tail = pack(alike)[1:]
    for job in range(1, count + 1):
        began_ms = FIRST_MS + (job - 1) * 365 // count * DAY_MS
        ids = pack({"job": job, "attempt": 1})[1:]
        times = pack({"started_at_ms": began_ms, "ended_at_ms": began_ms + 3_600_000})[1:]
        record = b"w\x8d" + ids + heads[job * 7919 % len(heads)] + times + tail
        yield f"usage/attempt/{job:016}/{1:010}", record


def memory_mib(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


@contextlib.contextmanager
def broker(binary: str, state: Path) -> Iterator[int]:
    addresses = ["--listen", "127.0.0.1:0", "--gateway", "127.0.0.1:0"]
    began = time.monotonic()
    command = [binary, "up", "--state", str(state), *addresses]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while not (state / "endpoints.json").exists():
                if process.poll() is not None:
                    sys.exit("tutti up failed")
                time.sleep(0.005)
            took = time.monotonic() - began
            print(f"{'up':40} {took:6.2f} s  broker {memory_mib(process.pid, 'VmRSS'):.0f} MiB")
            yield process.pid
        finally:
            process.terminate()


def main() -> None:
    binary = os.path.abspath(sys.argv[1])
    count = int(sys.argv[2]) if len(sys.argv) > 2 else 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder)
        with broker(binary, state):
            pass
        with contextlib.closing(sqlite3.connect(state / "tutti.db")) as store, store:
            store.executemany("INSERT INTO records VALUES (?, ?)", records(count))
        print(f"{count} attempts, {(state / 'tutti.db').stat().st_size >> 20} MiB on disk")
        with broker(binary, state) as pid:
            for flags in REPORTS:
                began = time.monotonic()
                command = [binary, "usage", "--state", folder, *flags.split()]
                lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.count(
                    b"\n"
                )
                took = time.monotonic() - began
                peak = memory_mib(pid, "VmHWM")
                print(
                    f"usage {flags:34} {took:6.2f} s  {lines} lines, broker's peak {peak:.0f} MiB"
                )


if __name__ == "__main__":
    main()
