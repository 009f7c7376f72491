"""Hosts as network namespaces on one bridge. It takes root, `ip`, `unshare` and `nsenter`."""

import ctypes
import os
import subprocess

from harness import eventually

CLONE_NEWNET = 0x40000000
LIBC = ctypes.CDLL(None, use_errno=True)


def ip(words, prefix=()):
    subprocess.run([*prefix, "ip", *words.split()], check=True)


class Host:
    def __init__(self, number):
        self.address, self.port = f"10.99.0.{number}", f"port{number}"
        self.holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        path = f"/proc/{self.holder.pid}/ns/net"
        eventually(lambda: os.readlink(path) != os.readlink("/proc/thread-self/ns/net"))
        self.prefix = ["nsenter", f"--net={path}"]
        ip(f"link add {self.port} up type veth peer name eth0 netns {self.holder.pid}")
        for words in ("link set lo up", f"addr add {self.address}/24 dev eth0", "link set eth0 up"):
            ip(words, self.prefix)
        self.reconnect()

    def cut_off(self):
        """Its link stays up, and its packets vanish."""
        ip(f"link set {self.port} nomaster")

    def reconnect(self):
        ip(f"link set {self.port} master hub")


class Network:
    """Meanwhile the calling thread, and all that it starts, is on the bridge's own host."""

    def __enter__(self):
        self.hosts = []
        self.home = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        assert LIBC.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        ip("link set lo up")
        ip("link add hub address 02:00:00:00:00:01 up type bridge")
        ip("addr add 10.99.0.254/24 dev hub")
        return self

    def host(self):
        self.hosts.append(Host(len(self.hosts) + 1))
        return self.hosts[-1]

    def __exit__(self, *_):
        for host in self.hosts:
            host.holder.communicate()
        assert LIBC.setns(self.home, CLONE_NEWNET) == 0
        os.close(self.home)
