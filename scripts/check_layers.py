#!/usr/bin/env python3
"""Checks that each folder of src/ includes only those before it, and that decisions are pure."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PURE = [
    "base",
    "wire",
    "ontology",
    "request",
    "govern",
    "place",
    "schedule",
    "federate",
    "ledger",
    "cloud",
    "classify",
    "route",
    "dispatch",
    "config",
    "kube",
]
EDGES = ["os", "net", "auth", "client", "store", "sense", "embed", "substrate", "operator", "exec"]
PROGRAMS = ["broker", "agent", "gateway", "dispatcher", "demo", "sim"]
ORDER = [*PURE, *EDGES, *PROGRAMS, "cli"]

# Mapping anonymous memory is as pure as malloc.
IMPURE_HEADER = re.compile(
    r"(uv|unistd|fcntl|time|poll|netdb|dirent|dlfcn|spawn|sqlite3|hwloc)\.h|sys/(?!mman)|openssl/"
)
IMPURE_CALL = re.compile(r"(?<![\w.>])(fopen|getenv|printf|fprintf|puts|rand|random|system)\(")
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


def line_fault(folder: str, line: str) -> str | None:
    include = INCLUDE.match(line)
    if include and include[1] == '"':
        other = include[2].partition("/")[0]
        if other not in ORDER[: ORDER.index(folder) + 1]:
            return f"{folder}/ may include only the folders before it, not {include[2]}"
        if other != folder and other in PROGRAMS and folder != "cli":
            return f"only cli/ may include another program, such as {other}/"
    elif folder in [*PURE, "sim"]:
        if include and IMPURE_HEADER.match(include[2]):
            return f"{folder}/ is pure, so it may not include <{include[2]}>"
        if call := IMPURE_CALL.search(line):
            return f"{folder}/ is pure, so it may not call {call[1]}()"
    return None


def faults(source: Path) -> Iterator[str]:
    for path in sorted(source.rglob("*.[ch]")):
        folder = path.relative_to(source).parts[0]
        if folder not in ORDER:
            yield f"{path}: {folder} has no place among the layers; add it to {Path(__file__).name}"
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if fault := line_fault(folder, line):
                yield f"{path}:{number}: {fault}"


def main() -> int:
    source = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent / "src"
    found = list(faults(source))
    print("\n".join(found) or "the layers are in order")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
