"""What an agent sends its broker, and how old that makes the values."""

import select
import signal
import socket
import threading
import time

import pytest
from harness import eventually
from test_gpu import machine  # noqa: F401


class Tap(threading.Thread):
    """Relays connections to an address, and notes the size of each piece on its way there."""

    def __init__(self, address):
        super().__init__(daemon=True)
        host, port = address.rsplit(":", 1)
        self.target = (host, int(port))
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.pieces, self.others, self.callers, self.is_over = [], {}, set(), False

    def run(self):
        while not self.is_over:
            for end in select.select([self.listener, *self.others], [], [], 0.05)[0][:1]:
                self.relay(end) if end in self.others else self.accept()
        for end in [self.listener, *self.others]:
            end.close()

    def accept(self):
        caller, callee = self.listener.accept()[0], socket.create_connection(self.target)
        self.others |= {caller: callee, callee: caller}
        self.callers.add(caller)

    def relay(self, end):
        try:
            piece = end.recv(1 << 16)
            self.others[end].sendall(piece)
        except ConnectionError:
            piece = b""
        if not piece:
            for gone in (self.others.pop(self.others[end]), self.others.pop(end)):
                gone.close()
        elif end in self.callers:
            self.pieces.append(len(piece))


@pytest.fixture
def tap_broker(fleet):
    taps = []

    def start():
        taps.append(Tap(fleet.address))
        taps[-1].start()
        fleet.address = taps[-1].address
        return taps[-1]

    yield start
    for tap in taps:
        tap.is_over = True
        tap.join()


def start_with_elim(tutti, fleet, script, kind):
    tutti.write("elim/elim.mark", f"#!/bin/sh\n{script}\n", 0o700)
    return fleet.broker(resources={"mark": {"type": kind, "interval": "1s"}}, elim_dirs="elim")


def test_an_idle_agent_sends_little_and_its_values_age_only_in_silence(tutti, fleet, tap_broker):
    record = "100 " + " ".join(f"mark@npu{index} 7" for index in range(100))
    start_with_elim(tutti, fleet, f"while :; do echo '{record}'; sleep 0.1; done", "numeric")
    tap = tap_broker()
    agent = fleet.agent("n1")

    def ages():
        return [device["ages"]["mark"] for device in tutti.json("devices", "mark == 7")]

    eventually(lambda: len(ages()) == 100)
    before, began = len(tap.pieces), time.monotonic()
    eventually(lambda: len(tap.pieces) >= before + 3, 15)
    assert time.monotonic() - began > 1
    assert sum(tap.pieces[before : before + 3]) < 600  # with TLS, and the machine's real load
    eventually(lambda: max(ages()) < 0.5)
    agent.process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: min(ages()) > 1.5)
    finally:
        agent.process.send_signal(signal.SIGCONT)
    eventually(lambda: max(ages()) < 1)


def test_a_host_can_make_the_broker_hold_only_so_much(tutti, fleet):
    def record(kind):
        return f"1000 {' '.join(f'mark@{kind}{index} x' for index in range(1000))}"

    tutti.write("elim/elim.more", f"#!/bin/sh\necho '{record('qpu')}'\nexec sleep 60\n", 0o700)
    broker = start_with_elim(tutti, fleet, f"echo '{record('npu')}'\nexec sleep 60", "string")
    fleet.agent("n1")
    eventually(lambda: "at most 1024 devices" in broker.log)
    eventually(lambda: len(tutti.json("devices", "device_type != 'gpu'")) > 1000)
    assert len(tutti.json("devices")) == 1024
    assert broker.log.count("skipping values") == 1


def test_the_values_of_a_probe_that_is_late_age_alone(machine):  # noqa: F811
    def ages():
        return machine.tutti.json("hosts")[0]["ages"]

    machine.cluster.up()
    machine.set("hang", 1)
    eventually(lambda: (now := ages())["gpu_util"] > 2.5 and now["mem"] < 1.5, 15)
    machine.set("hang", 0)
    eventually(lambda: ages().get("gpu_util", 1) < 1)
