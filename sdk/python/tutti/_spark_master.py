"""A Spark installation, its settings, and a standalone master that is a child of this process."""

import contextlib
import ctypes
import http.client
import importlib.util
import json
import math
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tutti._errors import Error, Invalid
from tutti._spark_worker import daemon_command, properties

START_SECONDS = 120
PR_SET_PDEATHSIG = 1
DAEMON_MIB = 256  # of a worker's memory, for its own JVM
HEAP_SHARE = 0.7  # of the rest; Python and the JVM's overhead get what is left
LEAST_HEAP_MIB = 450  # Spark refuses less
# The user's spark-defaults.conf goes over these.
DEFAULTS = {
    "spark.dynamicAllocation.enabled": "true",
    "spark.dynamicAllocation.shuffleTracking.enabled": "true",
    "spark.dynamicAllocation.shuffleTracking.timeout": "10min",
    "spark.storage.decommission.enabled": "true",
    "spark.storage.decommission.rddBlocks.enabled": "true",
    "spark.storage.decommission.shuffleBlocks.enabled": "true",
    "spark.storage.decommission.replicationReattemptInterval": "1s",
    "spark.ui.enabled": "false",
}
# And these over that.
RULES = {
    "spark.authenticate": "true",
    "spark.network.crypto.enabled": "true",
    "spark.decommission.enabled": "true",
}
MASTER_RULES = {
    "spark.master.rest.enabled": "false",
    "spark.master.ui.decommission.allow.mode": "DENY",
    "spark.ui.killEnabled": "false",
    "spark.ssl.standalone.enabled": "false",
    "spark.ui.filters": "",
    "spark.port.maxRetries": 0,
}


def find_home(given: str | None) -> Path:
    if stated := given or os.environ.get("SPARK_HOME"):
        home = Path(stated).absolute()
        if not (home / "bin/spark-class").exists():
            source = "--spark-home" if given else "SPARK_HOME"
            raise Invalid(f"{source}: {home} has no bin/spark-class; name the top folder of Spark")
        return home
    program, package = shutil.which("spark-submit"), importlib.util.find_spec("pyspark")
    homes = [Path(program).resolve().parents[1]] if program else []
    homes += [Path(package.origin).parent] if package and package.origin else []
    for home in homes:
        if (home / "jars").is_dir():
            return home
    raise Invalid("there is no Spark here; give --spark-home DIR, or run `pip install pyspark`")


@dataclass(frozen=True)
class Shape:
    """A worker holds one executor, or one for each GPU."""

    cores: int
    gpus: int
    heap_mib: int  # of all its executors; 0 if no memory was asked for

    @classmethod
    def of(cls, cpus: float, gpus: int, mem_bytes: int) -> "Shape":
        executors = max(1, gpus)
        heap_mib = int(((mem_bytes >> 20) - DAEMON_MIB) * HEAP_SHARE) if mem_bytes else 0
        if mem_bytes and heap_mib < LEAST_HEAP_MIB * executors:
            least = math.ceil(LEAST_HEAP_MIB * executors / HEAP_SHARE) + DAEMON_MIB
            raise Invalid(f"--mem: that is too little for Spark; give {least}MiB or more")
        return cls(max(math.ceil(cpus), executors), gpus, heap_mib)

    @property
    def executors(self) -> int:
        return max(1, self.gpus)

    def settings(self) -> dict[str, object]:
        cores = self.cores // self.executors
        settings: dict[str, object] = {"spark.executor.cores": cores}
        if self.heap_mib:
            settings["spark.executor.memory"] = f"{self.heap_mib // self.executors}m"
        if self.gpus:
            settings["spark.executor.resource.gpu.amount"] = 1
            settings["spark.task.resource.gpu.amount"] = f"{10**6 // cores / 10**6:f}"
        return settings


def end_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


def _free_port(address: str) -> int:
    with socket.create_server((address, 0)) as listener:
        return int(listener.getsockname()[1])


class Master:
    """`folder` must be private, since the cluster's secret is written there."""

    def __init__(self, home: Path, folder: Path, address: str, shape: Shape) -> None:
        self.address, self.port = address, _free_port(address)
        self.url = f"spark://{address}:{self.port}"
        self.page_port = _free_port("127.0.0.1")
        self.conf, self.log = folder / "conf", folder / "master.log"
        self.conf.mkdir()
        theirs = ""
        for path in Path(os.environ.get("SPARK_CONF_DIR") or home / "conf").absolute().glob("*"):
            if path.name == "spark-defaults.conf":
                theirs = path.read_text(errors="surrogateescape") + "\n\n"
            else:
                (self.conf / path.name).symlink_to(path)
        own = {"spark.master": self.url, "spark.authenticate.secret": secrets.token_hex(32)}
        self.properties = (
            properties(DEFAULTS | {"spark.driver.host": address})
            + theirs
            + properties({**RULES, **shape.settings(), **own})
        )
        for path, text in (
            (self.conf / "spark-defaults.conf", self.properties),
            (folder / "master.conf", self.properties + properties(MASTER_RULES)),
        ):
            path.touch(0o600)
            path.write_text(text, errors="surrogateescape")
        command = daemon_command(
            str(home),
            "master.Master",
            *("--host", address, "--port", self.port, "--webui-port", self.page_port),
            *("--properties-file", folder / "master.conf"),
        )
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                command,
                env=os.environ | {"SPARK_HOME": str(home)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=end_with_parent,
            )

    def _get(self, path: str) -> str:
        if self._process.poll() is not None:
            lines = self.log.read_text(errors="replace").splitlines()
            told = "\n".join([line for line in lines if not line.startswith("\t")][-8:])
            raise Error(f"Spark's master has ended. Is the Java that it needs here?\n{told}")
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.page_port, 10)) as web:
            try:
                web.request("GET", path)
                reply = web.getresponse()
                if reply.status == 200:
                    return reply.read().decode(errors="replace")
            except http.client.HTTPException:
                pass
        raise ConnectionError(f"the master did not serve {path}")

    def await_start(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if self.state()["status"] == "ALIVE":
                    return
            time.sleep(0.1)
        raise Error(f"Spark's master has not started within {START_SECONDS} seconds")

    def state(self) -> Any:
        """Raises OSError while the master does not answer, and Error once it has ended."""
        return json.loads(self._get("/json/"))

    def wanted_executors(self, application: str) -> float:
        """What its dynamic allocation asks for, which only the page for people tells."""
        page = self._get(f"/app/?appId={application}")
        limit = re.search(r"Executor Limit[^<]*</strong>\s*(\d+)", page)
        return int(limit[1]) if limit else math.inf

    def stop(self) -> None:
        self._process.kill()  # it keeps nothing
        self._process.wait()
