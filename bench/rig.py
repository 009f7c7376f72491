"""What the benchmarks share: a private network, daemons that are always stopped, and rounds."""

import argparse
import contextlib
import json
import os
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """Every benchmark takes these flags, so that all.py can pass them on."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--tutti", type=os.path.abspath, default="build/tutti")
    parser.add_argument("--vllm-router", metavar="EXECUTABLE", help="left out unless given")
    parser.add_argument("--smg", metavar="EXECUTABLE", help="left out unless given")
    parser.add_argument(
        "--kube",
        metavar="FOLDER",
        help="with etcd, kube-apiserver and kube-scheduler; left out unless given",
    )
    parser.add_argument("--etcd", metavar="EXECUTABLE", help="left out unless given")
    parser.add_argument(
        "--task-peers",
        type=os.path.abspath,
        metavar="PYTHON",
        help="with ray, distributed and hyperqueue; left out unless given",
    )
    parser.add_argument("--openb", metavar="FOLDER", help="with the openb node and pod lists")
    parser.add_argument("--trace", help="in Mooncake's format")
    parser.add_argument("--azure", metavar="FILE", help="a trace of Azure's LLM inference")
    parser.add_argument("--prompts", metavar="FOLDER", help="with HumanEval, GSM8K, Self-Instruct")
    for flag, file in (
        ("--minilm", "its ONNX file"),
        ("--onnxruntime", "libonnxruntime.so"),
        ("--llama", "llama-server"),
        ("--smollm", "the folder of SmolLM2-135M-Instruct"),
        ("--larger-smollm", "that of SmolLM2-360M-Instruct"),
    ):
        parser.add_argument(flag, type=os.path.abspath, metavar="FILE", help=file)
    parser.add_argument("--rounds", type=int, default=5)
    return parser


def enter_private_network() -> None:
    """Starts this script again with only loopback, so that no peer can reach anything else."""
    if [name for _, name in socket.if_nameindex()] != ["lo"] or "BENCH_ISOLATED" not in os.environ:
        environment = {**os.environ, "BENCH_ISOLATED": "1"}
        os.execvpe("unshare", ["unshare", "--net", sys.executable, *sys.argv], environment)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # With 127.0.0.1 alone, getaddrinfo(AI_ADDRCONFIG) believes that there is no IPv4.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)


def split_cpus() -> int:
    """Keeps this process and its load on one CPU, and returns another for what is measured."""
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        raise SystemExit("this benchmark needs two CPUs")
    os.sched_setaffinity(0, cpus[:1])
    return cpus[1]


def cpu_ns(pid: int) -> int:
    """The time that all of a process's threads have run, in the kernel too."""
    return time.clock_gettime_ns(~pid << 3 | 2)  # the id that clock_getcpuclockid() gives


def find_program(tutti: str, name: str) -> str:
    program = Path(tutti).with_name(name)
    if not program.exists():
        raise SystemExit(f"first run: cmake --build {program.parent} --target {name}")
    return str(program)


def run_program(tutti: str, name: str, *arguments: str, text: str = "") -> float:
    """Runs a program that was built beside tutti, and returns the one figure that it prints."""
    command = [find_program(tutti, name), *arguments]
    return float(subprocess.check_output(command, input=text, text=True))


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def stop(daemon: subprocess.Popen[bytes]) -> None:
    daemon.terminate()
    try:
        daemon.wait(2)
    except subprocess.TimeoutExpired:  # a router may be waiting for streams that never end
        daemon.kill()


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
        self.stack.callback(stop, daemon)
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
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, contextlib.ExitStack() as stack:
        yield Rig(Path(folder), stack)


def start_up(rig: Rig, tutti: str, config: object) -> str:
    """Starts `tutti up` on free ports, and returns its state folder."""
    os.environ.pop("TUTTI_ADDR", None)
    state, file = rig.folder / "tutti", rig.write("tutti.yaml", json.dumps(config))
    rig.start(
        tutti, "up", "-c", file, f"--state={state}", "--listen=127.0.0.1:0", "--gateway=127.0.0.1:0"
    )
    rig.wait_for("tutti", (state / "endpoints.json").exists)
    return str(state)


def start_fleet(rig: Rig, tutti: str, label: str, port: int, store: object) -> str:
    """A broker, and an agent that joins it. Returns the broker's state folder."""
    state, address = rig.folder / label, f"127.0.0.1:{port}"

    def call(*words: str) -> str:
        return subprocess.check_output([tutti, *words], env={"TUTTI_STATE": str(state)}, text=True)

    config = rig.write(f"{label}.yaml", json.dumps({"store": store}))
    rig.start(tutti, "broker", "-c", config, f"--state={state}", f"--listen={address}")
    rig.wait_for("the broker", (state / "endpoints.json").exists)
    token = rig.write(f"{label}.token", call("token", "create", "--role=agent", "--hosts=n1"))
    flags = [f"--join={address}", f"--token-file={token}", "--name=n1", f"--state={state}-agent"]
    rig.start(tutti, "agent", *flags)
    rig.wait_for("the agent", lambda: json.loads(call("hosts", "--json")) != [])
    return str(state)


def start_etcd(rig: Rig, executable: str) -> dict[str, list[str]]:
    """Starts a cluster of one member, and returns the `store` section that names it."""
    rig.start(executable, f"--data-dir={rig.folder / 'etcd'}", "--log-level=error")
    rig.wait_for("etcd", lambda: is_listening(2379))
    return {"endpoints": ["http://127.0.0.1:2379"]}


def report(title: str, unit: str, rounds: Mapping[str, list[float]]) -> None:
    """Prints one column of a benchmark's table, as a line of JSON."""
    medians = {name: statistics.median(values) for name, values in rounds.items()}
    print(
        json.dumps({"title": title, "unit": unit, "median": medians, "rounds": rounds}), flush=True
    )


def compare(
    title: str, unit: str, contenders: Mapping[str, Callable[[], float]], rounds: int
) -> list[float]:
    """Reports on rounds in which the contenders take turns, and returns each one's median."""
    figures: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            figures[name].append(round(measure(), 3))
    report(title, unit, figures)
    return [statistics.median(values) for values in figures.values()]
