"""Three members of etcd, two brokers and three agents, each on a host of its own."""

import contextlib
import json
import shutil
import time

import pytest
from etcd import Etcd
from fake_engine import DONE, TOKEN, Engine
from fleet import Fleet
from harness import eventually
from network import Network

TOKENS = 30


def slow_stream(call):
    call.start_stream()
    for _ in range(TOKENS):
        call.chunk(TOKEN)
        time.sleep(0.05)
    call.chunk(DONE)
    call.chunk(b"")


class Spread:
    def __init__(self, tutti, network, etcd, fleet, engine):
        self.tutti, self.etcd, self.fleet = tutti, etcd, fleet
        self.hosts = dict(zip(etcd.members, network.hosts, strict=True))
        config = {"store": {"endpoints": etcd.endpoints}, "instances": {"e": {"url": engine.url}}}
        file = tutti.write("tutti.yaml", config)
        self.brokers = []
        for label in ("state", "second"):
            host = network.host()
            if self.brokers:
                (tutti.dir / label).mkdir()
                shutil.copy(tutti.dir / "state/cluster.key", tutti.dir / label)
            flags = ("-c", file, "--root-token", "--listen", f"{host.address}:7400")
            broker = fleet.add(label, "broker", *flags, prefix=host.prefix)
            broker.address = broker.url("api").netloc
            eventually(lambda: tutti("fleet").returncode == 0, 15)
            self.hosts[broker] = host
            self.brokers.append(broker)
        fleet.address = self.brokers[0].address  # the rest must learn of the second
        self.agents = []
        for name in ("n1", "n2", "n3"):
            host = network.host()
            self.agents.append(fleet.agent(name, prefix=host.prefix))
            self.hosts[self.agents[-1]] = host
        self.gateway = fleet.gateway("g1")
        addresses = ",".join(broker.address for broker in self.brokers)
        tutti.env |= {"TUTTI_TOKEN": fleet.token("admin"), "TUTTI_ADDR": addresses}

    def roll(self):
        done = self.tutti("fleet", "--json")
        return json.loads(done.stdout) if done.returncode == 0 else []

    def settle(self):
        self.etcd.wait()
        whole = ["connected"] * 4 + ["leader", "standby"]
        eventually(lambda: sorted(row["state"] for row in self.roll()) == whole, 30)

    def leader(self):
        address = eventually(self.roll, 15)[0]["name"]
        return next(broker for broker in self.brokers if broker.address == address)

    def victims(self):
        """Each process in turn, and for how long. Leaders go first, and so each broker as one."""
        first = self.etcd.leader()
        for member in sorted(self.etcd.members, key=lambda member: member is not first):
            yield member.name, member, 2.5
        for _ in self.brokers:
            yield "the leading broker", self.leader(), 0
        for agent, seconds in zip(self.agents, (7, 1, 1), strict=True):
            yield agent.label, agent, seconds

    @contextlib.contextmanager
    def killed(self, victim):
        victim.process.kill()
        victim.process.wait()
        try:
            yield
        finally:
            victim.start()

    @contextlib.contextmanager
    def cut_off(self, victim):
        self.hosts[victim].cut_off()
        try:
            yield
        finally:
            self.hosts[victim].reconnect()


@pytest.fixture
def spread(tutti):
    with Network() as network:
        hosts = [network.host() for _ in range(3)]
        places = [host.address for host in hosts], [host.prefix for host in hosts]
        with (
            Etcd(tutti.dir / "etcd", *places, flags=["--pre-vote"]) as etcd,
            contextlib.closing(Engine("e", behave=slow_stream)) as engine,
            contextlib.closing(Fleet(tutti)) as fleet,
        ):
            yield Spread(tutti, network, etcd, fleet, engine)
