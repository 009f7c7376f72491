#!/usr/bin/env python3
"""Measures the CPU that tutti takes to watch 100 vLLM servers, with no requests to route.

Each serves a page captured from vLLM, in which every count grows from one scrape to the next. Run
as root, with the package iproute2.
"""

import re
import time
from pathlib import Path

from engines import Engine, start_engines
from proxies import Site, start_tutti
from rig import compare, cpu_ns, enter_private_network, make_parser, open_rig, split_cpus

CAPTURE = Path(__file__).parent.parent / "tests/fixtures/metrics/vllm-0.32.0.txt"
COUNT = re.compile(rb"(?m)^(vllm:\w+_(?:total|bucket|count|sum|running|waiting)\{.*\}) (\S+)$")
SCRAPES_PER_SECOND = 4
ROUND_S = 2
SETTLE_S = 2


def page_at(step: int) -> bytes:
    """The capture as it would be if the same work had been done `step` more times."""

    def grown(sample: re.Match[bytes]) -> bytes:
        is_gauge = sample[1].startswith(b"vllm:num_requests")
        return b"%s %r" % (
            sample[1],
            float(step % 7) if is_gauge else float(sample[2]) * (step + 1),
        )

    return COUNT.sub(grown, CAPTURE.read_bytes())


class Busy(Engine):
    def __init__(self, pages: list[bytes]) -> None:
        self.pages = pages
        self.scrapes = 0

    def metrics(self) -> bytes:
        self.scrapes += 1
        return self.pages[self.scrapes % len(self.pages)]


def percent_of_core(pid: int, engines: list[Busy]) -> float:
    def totals() -> tuple[int, int, int]:
        return time.monotonic_ns(), cpu_ns(pid), sum(engine.scrapes for engine in engines)

    before = totals()
    time.sleep(ROUND_S)
    elapsed_ns, spent_ns, scrapes = (now - then for now, then in zip(totals(), before, strict=True))
    due = len(engines) * SCRAPES_PER_SECOND * elapsed_ns / 1e9
    if scrapes < 0.95 * due:
        raise SystemExit(f"only {scrapes} of {due:.0f} pages were read; is the machine busy?")
    return 100 * spent_ns / elapsed_ns


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--servers", type=int, default=100)
    options = parser.parse_args()
    enter_private_network()
    site = Site(7500, range(8000, 8000 + options.servers), split_cpus())
    seconds = 10 + SETTLE_S + ROUND_S * options.rounds
    pages = [page_at(step) for step in range(SCRAPES_PER_SECOND * seconds)]
    engines = {port: Busy(pages) for port in site.upstreams}
    start_engines(engines)
    with open_rig() as rig:
        pid = start_tutti(rig, site, options.tutti)
        time.sleep(SETTLE_S)
        contenders = {"tutti": lambda: percent_of_core(pid, list(engines.values()))}
        compare(f"CPU for {options.servers} servers", "% of a core", contenders, options.rounds)


if __name__ == "__main__":
    main()
