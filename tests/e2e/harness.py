"""Drives the tutti executable from outside: its commands, and a running cluster."""

import contextlib
import http.client
import json
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
import urllib.parse
from pathlib import Path

import pytest
from fake_engine import Engine

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
BINARY = str(Path(os.environ.get("TUTTI", "build/tutti")).resolve())
CPUS = len(os.sched_getaffinity(0))


def eventually(probe, seconds=5):
    """The first true result of probe(), within the time given."""
    began = time.monotonic()
    while not (result := probe()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still false after {seconds} s"
        time.sleep(min(0.02 + waited / 10, 0.2))  # a probe is often a process
    return result


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def host(gpus=8, **more):
    gpu = {"gpus": gpus, "gpu_model": "H100", "gpu_mem": "80GiB"} if gpus else {}
    return {"cpus": 128, "mem": "1TiB", **gpu, **more}


class Tutti:
    def __init__(self, folder):
        self.dir = folder
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("TUTTI_")}
        self.env["TUTTI_STATE"] = str(folder / "state")
        self.spawned = []

    def __call__(self, *args, timeout=30, env=None):
        return subprocess.run(
            [BINARY, *map(str, args)],
            cwd=self.dir,
            env={**self.env, **(env or {})},
            timeout=timeout,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )

    def spawn(self, *args, stderr=subprocess.PIPE):
        """Starts a command whose output is read as bytes. It is killed when the test ends."""
        process = subprocess.Popen(
            [BINARY, *(arg if isinstance(arg, bytes) else str(arg) for arg in args)],
            cwd=self.dir,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            bufsize=0,
            # A shell ignores SIGINT in what it runs in the background, and that would be inherited.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.spawned.append(process)
        return process

    def submit(self, script, *flags):
        """Submits a shell script, on a tenth of a CPU unless told otherwise, and returns its id."""
        cpus = [] if "--cpus" in flags else ["--cpus", "0.1"]
        done = self("submit", *cpus, *flags, "--", "sh", "-c", script)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def read(self, name):
        """A file's text, once a job has written some."""
        path = self.dir / name
        return eventually(lambda: path.exists() and path.read_text(), 15)

    def json(self, command, *args):
        done = self(command, "--json", *args)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def clear(self):
        """Removes the services and cancels the jobs, if there is a broker."""
        for listing, verb, key in (("services", "undeploy", "name"), ("jobs", "cancel", "id")):
            done = self(listing, "--json")
            rows = json.loads(done.stdout) if done.returncode == 0 else []
            if live := [r[key] for r in rows if not r.get("ended_at") and r["state"] != "removing"]:
                self(verb, *live)

    def write(self, name, content, mode=0o600):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, (str, bytes)):
            content = json.dumps(content, indent=1)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(mode)
        return path


class Cluster:
    """`tutti up` on free loopback ports."""

    def __init__(self, tutti):
        self.tutti = tutti
        self.process = self.api = self.gateway = self.token = None

    def up(self, *flags, **config):
        endpoints = self.tutti.dir / "state" / "endpoints.json"
        endpoints.unlink(missing_ok=True)
        log = self.tutti.dir / "up.log"
        with log.open("ab") as out:
            self.process = subprocess.Popen(
                [
                    BINARY,
                    "up",
                    "-c",
                    self.tutti.write("tutti.yaml", config),
                    "--listen",
                    "127.0.0.1:0",
                    "--gateway",
                    "127.0.0.1:0",
                    *map(str, flags),
                ],
                cwd=self.tutti.dir,
                env=self.tutti.env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
            )
        eventually(lambda: endpoints.exists() or self.process.poll() is not None, 15)
        assert self.process.poll() is None, log.read_text()
        urls = json.loads(endpoints.read_text())
        self.api, self.gateway = (urllib.parse.urlsplit(urls[k]) for k in ("api", "gateway"))
        self.token = (self.tutti.dir / "state" / "token").read_text().strip()

    def serve(self, fleet, *flags, **gateway):
        instances = {
            e.name: {"url": e.url, **({"values": e.values} if e.values else {})} for e in fleet
        }
        self.up(*flags, instances=instances, **({"gateway": gateway} if gateway else {}))

    def crash(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(15) == 0, (self.tutti.dir / "up.log").read_text()

    def down(self):
        if self.process is None or self.process.returncode is not None:
            return
        try:
            with contextlib.suppress(Exception):
                self.tutti.clear()
            self.stop()
        finally:
            self.process.kill()

    def values(self, kind, name=None):
        rows = [r for r in self.tutti.json(kind) if name is None or r["name"].endswith(name)]
        return rows[0]["values"] if rows else {}

    def connect(self, url=None):
        url = url or self.gateway
        return http.client.HTTPConnection(url.hostname, url.port, timeout=10)

    def call_api(self, method, path, body=None, token=None):
        """The status and body of a call to the broker, with its token unless given another."""
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {"authorization": f"Bearer {self.token if token is None else token}"}
        with contextlib.closing(self.connect(self.api)) as connection:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

    def gateway_metrics(self, headers=None):
        """The samples on the gateway's page, by name and labels."""
        with contextlib.closing(self.connect()) as connection:
            connection.request("GET", "/metrics", headers=headers or {})
            lines = connection.getresponse().read().decode().splitlines()
        samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
        return {name: float(number) for name, _, number in samples}

    def send(self, body, path="/v1/chat/completions", headers=None):
        """Sends a request and returns its connection, with the reply still to be read."""
        connection = self.connect()
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(
            "POST", path, body, {"content-type": "application/json", **(headers or {})}
        )
        return connection

    def post(self, body, path="/v1/chat/completions", headers=None):
        with contextlib.closing(self.send(body, path, headers)) as connection:
            reply = connection.getresponse()
            reply.body = reply.read()
            reply.instance = reply.getheader("x-tutti-instance")
            return reply


def chat(*turns, model="m", **more):
    messages = [
        {"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(turns or ["hi"])
    ]
    return {"model": model, "messages": messages, **more}


@pytest.fixture
def tutti():
    tutti = Tutti(Path(tempfile.mkdtemp(prefix="tutti-")).resolve())
    yield tutti
    for process in tutti.spawned:
        with process:
            process.kill()
    shutil.rmtree(tutti.dir, ignore_errors=True)


@pytest.fixture
def cluster(tutti):
    running = Cluster(tutti)
    yield running
    running.down()


@pytest.fixture
def engines():
    """engines("a", "b", model="m") starts one fake model server for each name."""
    started = []

    def start(*names, **options):
        fleet = [Engine(name, **options) for name in names]
        started.extend(fleet)
        return fleet

    yield start
    for engine in started:
        engine.close()


def prose(seed, words=1500):
    rng = random.Random(seed)
    return " ".join(f"w{rng.randrange(9999)}" for _ in range(words))


def explain(cluster, body, **headers):
    return json.loads(cluster.post(body, headers={"x-tutti-explain": "true", **headers}).body)


def apply(tutti, **config):
    return tutti.json("apply", tutti.write("next.yaml", config))
