"""The example of a search with Optuna."""

import re
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/optuna/search.py"


def test_the_search_prunes_and_finds_the_noise_floor(cluster, stage, tutti):
    cluster.up()
    output = stage.output(sys.executable, EXAMPLE)
    assert int(re.search(r"pruned (\d+) of 40 trials", output)[1]) > 0
    assert float(re.search(r"least error (\S+)", output)[1]) < 0.12  # the noise is 0.1
    assert tutti.json("jobs")
