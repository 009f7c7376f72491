#!/usr/bin/env python3
"""Times the placing of 1,024 members of 8 GPUs each, in fleets that are half full.

First build the target bench_placement.
"""

import functools

from rig import compare, make_parser, run_program


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--hosts", type=int, nargs="+", default=[5000, 50000])
    options = parser.parse_args()
    fleets = {
        f"{hosts} hosts": functools.partial(
            run_program, options.tutti, "bench_placement", "gang", str(hosts)
        )
        for hosts in options.hosts
    }
    compare("CPU for a gang of 1,024", "ms", fleets, options.rounds)


if __name__ == "__main__":
    main()
