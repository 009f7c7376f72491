#!/usr/bin/env python3
"""Times an owner's job from its submission to its start, on a machine that is wholly borrowed.

Run as root, with the package iproute2.
"""

import functools
import json
import os
import subprocess
import time

from rig import Rig, compare, enter_private_network, make_parser, open_rig, start_up

CPUS = len(os.sched_getaffinity(0))


def reclaim_ms(tutti: str, rig: Rig, borrowers: int) -> float:
    def call(*words: str) -> str:
        return subprocess.run([tutti, *words], capture_output=True, text=True, check=True).stdout

    marks = rig.folder / f"marks-{time.monotonic_ns()}"
    marks.mkdir()
    flags = ["--consumer=/guest", f"--cpus={CPUS / borrowers}", "--"]
    script = f'touch "{marks}/$TUTTI_JOB"; exec sleep 600'
    guests = [call("submit", *flags, "sh", "-c", script).strip() for _ in range(borrowers)]
    rig.wait_for("the guests", lambda: len(list(marks.iterdir())) == borrowers)
    began_ns = time.time_ns()
    owner = call("submit", "--consumer=/owner", f"--cpus={CPUS}", "--", "date", "+%s%N").strip()
    call("wait", owner)
    started_ns = int(call("logs", owner))
    assert all(json.loads(call("job", "--json", guest))["evictions"] == 1 for guest in guests)
    call("cancel", *guests)
    rig.wait_for("the end", lambda: all(j["ended_at"] for j in json.loads(call("jobs", "--json"))))
    return (started_ns - began_ns) / 1e6


def main() -> None:
    options = make_parser(__doc__).parse_args()
    enter_private_network()
    with open_rig() as rig:
        config = {"consumers": {"/owner": {"own": {"cpu": "100%"}}, "/guest": {}}}
        os.environ["TUTTI_STATE"] = start_up(rig, options.tutti, config)
        cases = {
            f"{count} borrowers": functools.partial(reclaim_ms, options.tutti, rig, count)
            for count in (2, 8, 100)
        }
        compare("Until the owner's job runs", "ms", cases, options.rounds)


if __name__ == "__main__":
    main()
