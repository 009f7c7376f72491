"""Prices a European call by Monte Carlo. One program is both the service and its client:

tutti deploy -f pricer.yaml
python3 price.py
"""

import math
import random
import statistics
import sys

import tutti

TASKS = 500
PATHS = 2000  # in each


class Pricer(tutti.Service):
    """The market is the session's common data, a task is a seed, and its value is a price."""

    def enter(self, session: tutti.Visit) -> None:
        session.state = dict(session.common)

    def update(self, session: tutti.Visit, data: dict[str, float]) -> None:
        session.state.update(data)

    def invoke(self, task: tutti.Task) -> float:
        market = task.session.state
        spread = market["volatility"] * math.sqrt(market["years"])
        growth = market["rate"] * market["years"]
        draw = random.Random(task.input).lognormvariate  # seeded, since a task may run twice
        ends = (market["spot"] * draw(growth - spread**2 / 2, spread) for _ in range(PATHS))
        return math.exp(-growth) * statistics.fmean(max(end - market["strike"], 0) for end in ends)


def ask() -> None:
    market = {"spot": 100, "strike": 100, "rate": 0.05, "volatility": 0.2, "years": 1}
    with tutti.Session("pricer", common=market) as session:
        print(f"at 100: {statistics.fmean(session.map(range(TASKS))):.4f}")
        session.update({"spot": 110})
        print(f"at 110: {statistics.fmean(session.map(range(TASKS))):.4f}")


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        Pricer().serve()
    else:
        ask()
