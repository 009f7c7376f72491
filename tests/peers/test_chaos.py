"""Three members of etcd, two brokers and three agents, each on a host of its own. Each is killed
and cut off in turn, under a stream of jobs and requests. The evidence is what the jobs write."""

import collections
import contextlib
import http.client
import json
import shutil
import threading
import time

import pytest
from etcd import Etcd
from fake_engine import DONE, TOKEN, Engine
from fleet import Fleet
from harness import chat, eventually
from network import Network

RESUMES_WITHIN = 5
TOKENS = 30

# A job locks a file that stands for the core it was bound to, on the host that it finds itself on.
JOB = """
core=$(sed -n 's/^Cpus_allowed_list:.//p' /proc/self/status)
host=$(readlink /proc/self/ns/net)
exec 9> "cores/$host.$core"
flock -n 9 || echo "clash $0 $host.$core" >> diary
echo "start $0 $(date +%s.%N) $core" >> diary
sleep 0.2
echo "end $0" >> diary
"""


def slow_stream(call):
    call.start_stream()
    for _ in range(TOKENS):
        call.chunk(TOKEN)
        time.sleep(0.05)
    call.chunk(DONE)
    call.chunk(b"")


class Load:
    def __init__(self, tutti, gateway):
        self.tutti, self.gateway = tutti, gateway
        self.submitted, self.acknowledged, self.streams = {}, {}, []
        self.stopping = threading.Event()
        (tutti.dir / "cores").mkdir()
        (tutti.dir / "diary").touch()
        self.threads = [threading.Thread(target=work) for work in (self.submit, *[self.ask] * 3)]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        for thread in self.threads:
            thread.join()

    def submit(self):
        while not self.stopping.wait(0.1):
            name = f"j{len(self.submitted)}"
            self.submitted[name] = time.time()
            done = self.tutti("submit", "--name", name, "--cpus", "1", "--", "sh", "-c", JOB, name)
            if done.returncode == 0:
                self.acknowledged[name] = done.stdout.strip()

    def ask(self):
        while not self.stopping.is_set():
            connection = http.client.HTTPConnection(self.gateway.netloc, timeout=10)
            with contextlib.closing(connection):
                try:
                    connection.request(
                        "POST", "/v1/chat/completions", json.dumps(chat(stream=True))
                    )
                    self.streams.append(connection.getresponse().read())
                except (OSError, http.client.HTTPException) as error:
                    self.streams.append(error)

    def diary(self, event):
        lines = (self.tutti.dir / "diary").read_text().split("\n")[:-1]
        return [words[1:] for words in map(str.split, lines) if words[0] == event]

    def first_start_since(self, moment):
        """Of a job that was submitted since."""
        starts = self.diary("start")
        return min(
            (float(at) for name, at, _ in starts if self.submitted[name] > moment), default=None
        )


class Site:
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
def site(tutti):
    with Network() as network:
        hosts = [network.host() for _ in range(3)]
        places = [host.address for host in hosts], [host.prefix for host in hosts]
        with (
            Etcd(tutti.dir / "etcd", *places, flags=["--pre-vote"]) as etcd,
            contextlib.closing(Engine("e", behave=slow_stream)) as engine,
            contextlib.closing(Fleet(tutti)) as fleet,
        ):
            yield Site(tutti, network, etcd, fleet, engine)


def test_no_fault_loses_a_job_shares_a_core_or_breaks_a_stream(tutti, site):
    site.settle()
    steady = tutti.submit("echo $$ >> steady; until [ -e over ]; do sleep 0.2; done")
    pauses = {}
    with Load(tutti, site.gateway.address) as load:
        for fault in (site.killed, site.cut_off):
            for label, victim, seconds in site.victims():
                began = time.time()
                with fault(victim):
                    struck = time.time()
                    resumed = eventually(lambda struck=struck: load.first_start_since(struck), 30)
                    time.sleep(max(0, struck + seconds - time.time()))
                pauses[len(pauses), label, fault.__name__] = round(resumed - began, 2)
                site.settle()
    tutti.write("over", "")
    assert tutti("wait", steady, *load.acknowledged.values(), timeout=60).returncode == 0

    starts = load.diary("start")
    times = sorted(float(at) for _, at, _ in starts)
    longest = max(later - earlier for earlier, later in zip(times, times[1:], strict=False))
    print(f"{len(load.acknowledged)} of {len(load.submitted)} submissions were acknowledged;")
    print(
        f"{len(load.streams)} streams; longest gap between starts {longest:.2f} s",
        *pauses.items(),
        sep="\n",
    )
    assert {name for (name,) in load.diary("end")} >= set(load.acknowledged)
    assert set(collections.Counter(name for name, _, _ in starts).values()) == {1}
    assert all(core.isdigit() for _, _, core in starts)
    assert load.diary("clash") == []
    assert len(tutti.read("steady").split()) == 1
    assert set(load.streams) == {TOKEN * TOKENS + DONE}
    assert max(*pauses.values(), longest) < RESUMES_WITHIN
