#!/usr/bin/env python3
"""Prints a large scenario for `tutti sim`: jobs of mixed sizes from 50 teams, on 8-GPU hosts."""

import argparse
import json
import random
import statistics

TEAMS = [f"/org{org}/team{team}" for org in range(5) for team in range(10)]
SHAPES = [(1, 1), (1, 2), (1, 4), (1, 8), (4, 8)]  # members, and the GPUs of each
ODDS = [60, 15, 10, 13, 2]
MEAN_RUN_S = 7200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--hosts", type=int, default=1000)
    parser.add_argument("--load", type=float, default=0.9, help="demand over capacity")
    options = parser.parse_args()
    dice = random.Random(1)
    shapes = dice.choices(SHAPES, ODDS, k=options.jobs)
    mean_gpus = statistics.mean(members * gpus for members, gpus in shapes)
    per_second = options.load * 8 * options.hosts / (mean_gpus * MEAN_RUN_S)
    print(f"hosts:\n  n[1-{options.hosts}]: {{cpus: 128, mem: 1TiB, gpus: 8, gpu_mem: 80GiB}}")
    print("consumers:")
    for index, team in enumerate(TEAMS):
        print(f"  {team}: {{own: {{gpu: 1%}}, share: {1 + index % 3}}}")
    print("jobs:")
    at = 0.0
    for index, (members, gpus) in enumerate(shapes):
        at += dice.expovariate(per_second)
        job = {
            "name": f"j{index}",
            "consumer": dice.choice(TEAMS),
            "members": members,
            "gpus": gpus,
            "at": f"{at:.3f}s",
            "runs_for": f"{dice.expovariate(1 / MEAN_RUN_S):.3f}s",
        }
        print(f"  - {json.dumps(job)}")


if __name__ == "__main__":
    main()
