"""One Spark worker, as a job. This runs by itself, without the rest of the package."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

SILENCE_SECONDS = 60  # as Spark's master allows a worker
PROBE_SECONDS = 2


def daemon_command(home: str, name: str, *arguments: object) -> list[str]:
    """Its pages need no secret, so they stay on loopback whatever spark-env.sh says."""
    script = '. "$0/bin/load-spark-env.sh"; SPARK_LOCAL_IP=127.0.0.1 exec "$0/bin/spark-class" "$@"'
    return ["bash", "-c", script, home, f"org.apache.spark.deploy.{name}", *map(str, arguments)]


def properties(settings: Mapping[str, object]) -> str:
    return "".join(f"{key} {value}\n" for key, value in settings.items())


def has_executors(pid: int) -> bool:
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            is_child = stat.read_bytes().rpartition(b")")[2].split()[1] == b"%d" % pid
            if is_child and b"\0--executor-id\0" in stat.with_name("cmdline").read_bytes():
                return True
    return False


def start(order: dict[str, Any], folder: Path, address: str) -> subprocess.Popen[bytes]:
    # Its pages serve executors' logs and cannot be turned off, but no request is this short.
    settings: dict[str, object] = {"spark.ui.requestHeaderSize": "1b"}
    if order["gpus"]:  # CUDA counts the visible ones from 0
        gpus = {
            "id": {"componentName": "spark.worker", "resourceName": "gpu"},
            "addresses": [str(n) for n in range(order["gpus"])],
        }
        (folder / "gpus.json").write_text(json.dumps([gpus]))
        settings["spark.worker.resource.gpu.amount"] = order["gpus"]
        settings["spark.worker.resourcesFile"] = folder / "gpus.json"
    (folder / "worker.conf").write_text(order["properties"] + properties(settings))
    command = daemon_command(
        order["home"],
        "worker.Worker",
        *("--host", address, "--port", 0, "--webui-port", 0, "--cores", order["cores"]),
        *(("--memory", f"{order['heap_mib']}m") if order["heap_mib"] else ()),
        *("--work-dir", folder / "work", "--properties-file", folder / "worker.conf"),
        "spark://{}:{}".format(*order["master"]),
    )
    own = {
        "SPARK_HOME": order["home"],
        "SPARK_PUBLIC_DNS": f"job-{os.environ['TUTTI_JOB']}",  # by which the master's list names it
    }
    return subprocess.Popen(command, env={"SPARK_LOCAL_DIRS": str(folder)} | os.environ | own)


def relay_logs(folder: Path, offsets: dict[Path, int]) -> None:
    """Executors write to files, which go with the worker. The job's log stays."""
    for path in folder.glob("work/*/*/std???"):
        with contextlib.suppress(OSError), path.open("rb") as log:
            log.seek(offsets.get(path, 0))
            while chunk := log.read(1 << 16):
                sys.stderr.buffer.write(chunk)
            offsets[path] = log.tell()
    sys.stderr.buffer.flush()


def work(order: dict[str, Any], folder: Path) -> int:
    stops: list[int] = []
    for number in signal.SIGURG, signal.SIGTERM:
        signal.signal(number, lambda number, _: stops.append(number))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGURG])
    master = tuple(order["master"])
    try:
        with socket.create_connection(master, 30) as probe:
            address = probe.getsockname()[0]
    except OSError as error:
        sys.exit("cannot reach the Spark master at {}:{}: {}".format(*master, error))
    worker = start(order, folder, address)
    heard_at = probed_at = time.monotonic()
    is_retiring = False
    offsets: dict[Path, int] = {}
    try:
        while worker.poll() is None:
            time.sleep(0.2)
            relay_logs(folder, offsets)
            if stops and not has_executors(worker.pid):
                return 0
            if stops and not is_retiring:  # executors finish their tasks, move their blocks and end
                is_retiring = True
                worker.send_signal(signal.SIGPWR)
            if time.monotonic() - probed_at < PROBE_SECONDS:
                continue
            probed_at = time.monotonic()
            try:
                socket.create_connection(master, PROBE_SECONDS).close()
                heard_at = probed_at
            except OSError as error:
                is_gone = isinstance(error, ConnectionRefusedError)
                if is_gone or probed_at - heard_at > SILENCE_SECONDS:
                    print("the Spark master has gone", file=sys.stderr)
                    return 0
        return 1
    finally:
        worker.terminate()
        try:
            worker.wait(15)
        except subprocess.TimeoutExpired:
            worker.kill()
        relay_logs(folder, offsets)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="tutti-spark-", ignore_cleanup_errors=True) as scratch:
        sys.exit(work(json.loads(os.environ.pop("TUTTI_SPARK")), Path(scratch)))
