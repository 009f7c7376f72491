"""Runs store_driver.c.in, and puts a relay that misbehaves between it and etcd."""

import contextlib
import http.client
import http.server
import os
import queue
import shlex
import subprocess
import threading
import urllib.parse
from pathlib import Path

import pytest
from harness import BINARY, eventually

HERE = Path(__file__).resolve().parent


class Driver:
    def __init__(self, program, config, address, cluster, epochs):
        self.epochs = epochs  # that any driver has loaded
        self.process = subprocess.Popen(
            [program, config, address, cluster],
            cwd=config.parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )
        self.answers = queue.Queue()
        self.news = []  # of (leads, leader, brokers, fault)
        self.reader = threading.Thread(target=self.read)
        self.reader.start()

    def read(self):
        for line in self.process.stdout:
            if line.startswith("standing "):
                _, leads, leader, brokers, *fault = line.rstrip("\n").split(" ", 4)
                self.news.append((leads == "1", leader, brokers.split(",")[:-1], "".join(fault)))
            else:
                self.answers.put(line.strip())

    def send(self, line):
        self.process.stdin.write(line + "\n")

    def answer(self):
        return self.answers.get(timeout=30)

    def __call__(self, line):
        self.send(line)
        return self.answer()

    def leads(self):
        return bool(self.news) and self.news[-1][0]

    def fault(self):
        return eventually(lambda: self.news and self.news[-1][3], 15)

    def load(self):
        """Once it leads: the count and the size of the records. Each load has a later epoch."""
        eventually(self.leads, 15)
        word, *numbers = (answer := self("load")).split()
        assert word == "ok", answer
        epoch, count, size = map(int, numbers)
        assert epoch > max(self.epochs, default=0)
        self.epochs.append(epoch)
        return count, size

    def stop(self):
        self.process.stdin.close()
        assert self.process.wait(15) == 0


@pytest.fixture(scope="session")
def driver_program(tmp_path_factory):
    program = tmp_path_factory.mktemp("driver") / "store_driver"
    packages = ["libuv", "libcrypto", "sqlite3", "hwloc", "yaml-0.1", "jansson", "libxxhash"]
    libraries = subprocess.check_output(["pkg-config", "--libs", *packages], text=True).split()
    sources = ["-xc", HERE / "store_driver.c.in", "-xnone", Path(BINARY).parent / "libtutti_core.a"]
    flags = ["-D_GNU_SOURCE", "-fno-lto", *shlex.split(os.environ.get("CFLAGS", ""))]
    subprocess.run(
        [
            "cc",
            *flags,
            f"-I{HERE.parent.parent / 'src'}",
            "-o",
            program,
            *sources,
            *libraries,
            "-lm",
        ],
        check=True,
    )
    return program


@pytest.fixture
def drivers(tutti, driver_program):
    """drivers("a:1", endpoints=[...]) starts one, under a prefix that is this test's own. The
    lease is long, so that neither a busy machine nor a split vote in etcd ends a term."""
    started, epochs = [], []

    def start(address, cluster="ours", **store):
        config = {"store": {"prefix": f"/{tutti.dir.name}", "lease": "20s", **store}}
        path = tutti.write(f"driver{len(started)}.yaml", config)
        started.append(Driver(driver_program, path, address, cluster, epochs))
        return started[-1]

    yield start
    for driver in started:
        print(driver.process.args[2], "heard", driver.news)
        with driver.process:
            driver.process.kill()
            driver.reader.join()


class Relay(http.server.ThreadingHTTPServer):
    """Asks rule(path, body) about each request: "pass", "mute" to pass it on and lose the reply, or
    "hold" to keep it in `held` instead."""

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), Relaying)
        self.target = urllib.parse.urlsplit(url).netloc
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.rule = lambda path, body: "pass"
        self.edit = lambda line: line
        self.held = []
        self.seen = []
        self.connections = 0
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client hangs up on the attempts that it no longer needs."""

    def forward(self, path, body):
        with contextlib.closing(http.client.HTTPConnection(self.target, timeout=10)) as connection:
            connection.request("POST", path, body)
            reply = connection.getresponse()
            return reply.status, reply.read()


class Relaying(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections += 1

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        verdict = self.server.rule(self.path, body)
        self.server.seen.append((self.path, body))
        if verdict == "hold":
            self.server.held.append((self.path, body))
            return
        if self.path.endswith("/watch"):
            self.stream(body)
            return
        status, reply = self.server.forward(self.path, body)
        if verdict == "pass":
            self.send_response(status)
            self.send_header("content-length", len(reply))
            self.end_headers()
            self.wfile.write(reply)

    def stream(self, body):
        """Line by line, through the server's `edit`, until there is a pause."""
        self.close_connection = True
        self.send_response(200)
        self.end_headers()
        with contextlib.closing(http.client.HTTPConnection(self.server.target, timeout=2)) as etcd:
            etcd.request("POST", self.path, body)
            for line in etcd.getresponse():
                self.wfile.write(self.server.edit(line))

    def log_message(self, *_):
        pass
