"""Starts shims by hand, with orders that one host would never get; and commands on terminals."""

import contextlib
import fcntl
import os
import select
import socket
import struct
import subprocess
import termios
from pathlib import Path

from harness import BINARY


def pack(value):
    """As MessagePack."""
    if isinstance(value, int):
        return struct.pack(">Bq", 0xD3, value)
    if isinstance(value, str):
        return struct.pack(">BI", 0xDB, len(value.encode())) + value.encode()
    if isinstance(value, list):
        return struct.pack(">BI", 0xDD, len(value)) + b"".join(map(pack, value))
    pairs = b"".join(pack(key) + pack(item) for key, item in value.items())
    return struct.pack(">BI", 0xDF, len(value)) + pairs


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def pmix_servers(tutti, state=None):
    """The process ids of those that this test's shims have started."""
    ours = f"TUTTI_STATE={state or tutti.env['TUTTI_STATE']}\0".encode()
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_server = (process / "comm").read_bytes() == b"tutti-pmix\n"
            if is_server and ours in (process / "environ").read_bytes():
                found.append(int(process.name))
    return found


class Shim:
    def __init__(self, tutti, command, rank=0, job=1, **launch):
        self.name = f"{job}.1.{rank}"
        self.dir = tutti.dir
        for folder in "members", "logs", "hatches":
            (self.dir / folder).mkdir(exist_ok=True)
        launch |= {"job": job, "attempt": 1, "rank": rank, "command": list(map(str, command))}
        launch |= {"workdir": str(self.dir), "env": tutti.env, "time_limit_ms": 30000}
        launch.setdefault("user", "root" if os.geteuid() == 0 else str(os.geteuid()))
        order = tutti.write(
            f"order{self.name}", pack({"state_dir": str(self.dir), "launch": launch})
        )
        with order.open("rb") as stdin:
            self.process = subprocess.Popen(
                [BINARY, "shim"], stdin=stdin, stdout=subprocess.DEVNULL, env=tutti.env
            )
        tutti.spawned.append(self.process)

    def end(self):
        """Its output and then its report, with their framing."""
        assert self.process.wait(40) == 0
        files = self.dir / "logs" / self.name, self.dir / "members" / f"{self.name}.end"
        return "".join(path.read_bytes().decode("latin-1") for path in files)


class Terminal:
    """A tutti command on a terminal of 30 rows and 100 columns."""

    def __init__(self, tutti, *args, env=None):
        self.fd, self.inner = os.openpty()
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
        self.unread = ""
        self.process = subprocess.Popen(
            [BINARY, *map(str, args)],
            cwd=tutti.dir,
            env=tutti.env | {"TERM": "vt100"} | (env or {}),
            stdin=self.inner,
            stdout=self.inner,
            stderr=self.inner,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)
        os.close(self.inner)

    def type(self, text):
        os.write(self.fd, text.encode())

    def expect(self, text):
        while text not in self.unread:
            assert select.select([self.fd], [], [], 20)[0], f"no {text!r} in {self.unread!r}"
            self.unread += os.read(self.fd, 4096).decode(errors="replace")
        self.unread = self.unread.partition(text)[2]

    def is_raw(self):
        return not termios.tcgetattr(self.inner)[3] & termios.ICANON
