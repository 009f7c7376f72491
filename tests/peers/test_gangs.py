"""Real all-reduces by torchrun, in gangs that have no wrapper."""

import itertools
import re

import pytest
from harness import CPUS, eventually

SMALL = ("--cpus", "0.1")
QUIET = {"GLOO_SOCKET_IFNAME": "lo", "PET_LOCAL_ADDR": "127.0.0.1"}
TRAIN = """
import os, pathlib, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
while True:
    total = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(total)
    print(f"rank {dist.get_rank()} of {dist.get_world_size()}: {total.item()}", flush=True)
    size = dist.get_world_size()
    if "TUTTI_MIN_SIZE" not in os.environ or (size == 1 and os.path.exists("size2")):
        break
    pathlib.Path(f"size{size}").touch()
    time.sleep(0.2)
dist.destroy_process_group()
"""


@pytest.fixture(autouse=True)
def up(cluster, tutti):
    tutti.env.update(QUIET)
    cluster.up()


def test_torchrun_finds_its_peers(tutti):
    tutti.write("train.py", TRAIN)
    done = tutti("run", "--members", 2, *SMALL, "--", "torchrun", "train.py", timeout=120)
    assert done.returncode == 0, done.stderr
    assert sorted(line for line in done.stdout.splitlines() if line.startswith("rank")) == [
        "rank 0 of 2: 3",
        "rank 1 of 2: 3",
    ]


def test_elastic_torchrun_grows_and_shrinks(tutti):
    tutti.write("train.py", TRAIN)
    tutti.env["PET_RDZV_CONF"] = "last_call_timeout=1,keep_alive_interval=1"
    half = ("--cpus", f"{CPUS / 2 - 0.01:.2f}")
    blocker = tutti.submit("exec sleep 600", *half)
    job = tutti.submit("exec torchrun train.py", "--members", 2, "--min-members", 1, *half)
    eventually((tutti.dir / "size1").exists, 120)
    tutti("cancel", blocker)
    eventually((tutti.dir / "size2").exists, 120)
    tutti.submit("exec sleep 600", "--priority", "high", *half)
    assert tutti("wait", job, timeout=120).returncode == 0, tutti("logs", job).stderr
    lines = [line for line in tutti("logs", job).stdout.splitlines() if line.startswith("rank")]
    assert [re.sub(r"rank \d ", "", line) for line, _ in itertools.groupby(lines)] == [
        "of 1: 1",
        "of 2: 3",
        "of 1: 1",
        "of 2: 3",  # the other member's output
    ]
    assert [tutti.json("job", job)[key] for key in ("attempt", "shrinks")] == [1, 1]
