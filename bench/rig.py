"""What the benchmarks share: a private network, daemons that are always stopped, and rounds."""

import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path


def enter_private_network() -> None:
    """Starts this script again with only loopback, so that no peer can reach anything else."""
    if [name for _, name in socket.if_nameindex()] != ["lo"] or "BENCH_ISOLATED" not in os.environ:
        environment = {**os.environ, "BENCH_ISOLATED": "1"}
        os.execvpe("unshare", ["unshare", "--net", sys.executable, *sys.argv], environment)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # With 127.0.0.1 alone, getaddrinfo(AI_ADDRCONFIG) believes that there is no IPv4.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)


class Rig:
    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        self.folder = folder
        self.stack = stack

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text)
        return str(self.folder / name)

    def start(self, *command: str, cpu: int | None = None) -> int:
        """Starts a daemon, on one CPU if asked, and returns its process id."""
        pin = [] if cpu is None else ["taskset", "--cpu-list", str(cpu)]
        log = self.stack.enter_context((self.folder / "log").open("ab"))
        daemon = self.stack.enter_context(
            subprocess.Popen([*pin, *command], stdout=log, stderr=log)
        )
        self.stack.callback(daemon.terminate)
        return daemon.pid

    def wait_for(self, what: str, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 30
        while not is_ready():
            if time.monotonic() > deadline:
                raise SystemExit(f"{what} did not start:\n{(self.folder / 'log').read_text()}")
            time.sleep(0.1)


@contextlib.contextmanager
def open_rig() -> Iterator[Rig]:
    """The folder is under /var/tmp, which is on a disk where /tmp may be in memory."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, contextlib.ExitStack() as stack:
        yield Rig(Path(folder), stack)


def compare(unit: str, contenders: Mapping[str, Callable[[], float]], rounds: int) -> None:
    """Prints medians over rounds in which they take turns, and tutti's ratio to the best peer."""
    figures: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            figures[name].append(round(measure(), 2))
    medians = {name: statistics.median(values) for name, values in figures.items()}
    best_peer = min(median for name, median in medians.items() if name != "tutti")
    ratio = round(medians["tutti"] / best_peer, 2)
    print(json.dumps({"unit": unit, "median": medians, "ratio": ratio, "rounds": figures}))
