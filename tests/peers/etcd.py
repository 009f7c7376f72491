"""A real etcd cluster, with its default timings. `etcd` and `etcdctl` must be on the PATH.

with Etcd(folder, ["127.0.0.1"] * 3) as etcd:
    config = {"store": {"endpoints": etcd.endpoints}}
    etcd.leader().kill()
"""

import json
import os
import signal
import socket
import subprocess
import time


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [held.getsockname()[1] for held in sockets]
    for held in sockets:
        held.close()
    return ports


class Member:
    def __init__(self, cluster, name, host, ports, prefix):
        self.cluster, self.name, self.prefix = cluster, name, [str(word) for word in prefix]
        self.url = f"{cluster.scheme}://{host}:{ports[0]}"
        self.peer_url = f"http://{host}:{ports[1]}"
        self.log = cluster.folder / f"{name}.log"
        self.process = None

    def start(self):
        """Also starts it again, with its data. It does not wait: see Etcd.wait()."""
        peers = ",".join(f"{member.name}={member.peer_url}" for member in self.cluster.members)
        command = [
            "etcd",
            f"--name={self.name}",
            f"--data-dir={self.cluster.folder / self.name}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={self.peer_url}",
            f"--initial-advertise-peer-urls={self.peer_url}",
            f"--initial-cluster={peers}",
            *self.cluster.flags,
        ]
        with self.log.open("ab") as out:
            self.process = subprocess.Popen(
                [*self.prefix, *command], stdin=subprocess.DEVNULL, stdout=out, stderr=out
            )

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def ctl(self, *args, check=True):
        """What etcdctl prints, when it is run beside this member and asks only it."""
        done = subprocess.run(
            [*self.prefix, "etcdctl", f"--endpoints={self.url}", *self.cluster.ctl_flags, *args],
            env={**os.environ, "ETCDCTL_API": "3"},
            capture_output=True,
            text=True,
            timeout=30,
            check=False,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def status(self):
        """None unless it answers."""
        brief = ["--dial-timeout=500ms", "--command-timeout=500ms", "--write-out=json"]
        rows = json.loads(self.ctl(*brief, "endpoint", "status", check=False) or "null")
        return rows[0]["Status"] if rows else None


class Etcd:
    """A member on each of `hosts`. Each may run under its own of `prefixes`, a command that ends by
    executing its arguments, such as nsenter. `tls` is the paths of an authority, and of a
    certificate and its key that serve both the members and etcdctl."""

    def __init__(self, folder, hosts=("127.0.0.1",), prefixes=None, flags=(), tls=None):
        self.folder, self.flags, self.ctl_flags = folder, list(flags), []
        self.scheme = "https" if tls else "http"
        if tls:
            authority, certificate, key = tls
            self.flags += [f"--trusted-ca-file={authority}", "--client-cert-auth"]
            self.flags += [f"--cert-file={certificate}", f"--key-file={key}"]
            self.ctl_flags = [f"--cacert={authority}", f"--cert={certificate}", f"--key={key}"]
        ports = free_ports(2 * len(hosts))
        self.members = [
            Member(self, f"etcd{i}", host, ports[2 * i :], prefixes[i] if prefixes else ())
            for i, host in enumerate(hosts)
        ]
        self.endpoints = [member.url for member in self.members]

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            for member in self.members:
                member.start()
            self.wait()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for member in self.members:
            member.kill()

    def wait(self, seconds=30):
        """Until every member knows of a leader."""
        deadline = time.monotonic() + seconds
        for member in self.members:
            while not (member.status() or {}).get("leader"):
                assert member.process.poll() is None, member.log.read_text()
                assert time.monotonic() < deadline, member.log.read_text()
                time.sleep(0.05)

    def leader(self, seconds=10):
        """The member that leads etcd's own consensus."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for member in self.members:
                status = member.status()
                if status and status.get("leader") == status["header"]["member_id"]:
                    return member
        raise AssertionError(f"etcd has had no leader for {seconds} s")
