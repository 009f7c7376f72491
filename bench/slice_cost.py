#!/usr/bin/env python3
"""Times a training step in a slice of a real GPU, with the preloaded library and without.

Needs PyTorch. Both trainers live throughout, and take turns.
"""

import functools
import os
import socket
import statistics
import sys
import time
from typing import TextIO

from rig import compare, make_parser, open_rig, start_up

ALLOCATORS = {"default": "", "asynchronous": "backend:cudaMallocAsync"}
STEPS = 20
MOST_COST = 0.01


def train(port: int) -> None:
    """Answers each line with the median time of some steps of a 100M-parameter transformer."""
    import torch

    layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 8).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(16, 512, 1024, device="cuda")

    def step() -> float:
        began = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        torch.cuda.synchronize()
        return 1000 * (time.perf_counter() - began)

    with socket.create_connection(("127.0.0.1", port)).makefile("rw") as line:
        for _ in line:
            print(statistics.median(step() for _ in range(STEPS)), file=line, flush=True)


def time_steps(line: TextIO) -> float:
    print(file=line, flush=True)
    return float(line.readline())


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--trainer", type=int, help="the port to report to; for the benchmark's use"
    )
    options = parser.parse_args()
    if options.trainer:
        return train(options.trainer)
    with open_rig() as rig:
        os.environ["TUTTI_STATE"] = start_up(rig, options.tutti, {})
        doors = {}
        for allocator, setting in ALLOCATORS.items():
            for name, words in (("with", []), ("without", ["-u", "LD_PRELOAD"])):
                door = doors[allocator, name] = socket.create_server(("127.0.0.1", 0))
                door.settimeout(120)
                rig.start(
                    *(options.tutti, "run", "--gpus=0.25", "--cpus=2", "--", "env", *words),
                    *(f"PYTORCH_CUDA_ALLOC_CONF={setting}", sys.executable, __file__),
                    f"--trainer={door.getsockname()[1]}",
                )
        lines = {key: door.accept()[0].makefile("rw") for key, door in doors.items()}
        for line in lines.values():
            rig.stack.enter_context(line)
            time_steps(line)
        costs = []
        for allocator in ALLOCATORS:
            contenders = {
                f"{name} the library": functools.partial(time_steps, lines[allocator, name])
                for name in ("with", "without")
            }
            title = f"A step, with the {allocator} allocator"
            limited, free = compare(title, "ms", contenders, options.rounds)
            costs.append(limited / free - 1)
    if max(costs) >= MOST_COST:
        sys.exit(f"the library slows a step by {max(costs):.1%}")


if __name__ == "__main__":
    main()
