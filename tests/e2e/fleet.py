"""Brokers, agents and gateways as processes of their own."""

import json
import signal
import subprocess
import urllib.parse

import pytest
from harness import BINARY, eventually


class Daemon:
    """One role with a state folder of its own. `prefix` may put it in another namespace."""

    def __init__(self, tutti, label, *args, env=None, binary=BINARY, prefix=()):
        self.tutti, self.label, self.binary, self.prefix = tutti, label, binary, prefix
        self.state = tutti.dir / label
        self.args = [*map(str, args), "--state", str(self.state)]
        self.env = env or {}
        self.process = None

    def start(self):
        for name in ("endpoints.json", "gateway.json"):
            (self.state / name).unlink(missing_ok=True)
        with (self.tutti.dir / f"{self.label}.log").open("ab") as out:
            self.process = subprocess.Popen(
                [*self.prefix, self.binary, *self.args],
                cwd=self.tutti.dir,
                env={**self.tutti.env, **self.env},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
            )
        return self

    @property
    def log(self):
        return (self.tutti.dir / f"{self.label}.log").read_text()

    def url(self, key):
        path = self.state / ("endpoints.json" if key == "api" else "gateway.json")
        eventually(lambda: path.exists() or self.process.poll() is not None, 15)
        assert self.process.poll() is None, self.log
        return urllib.parse.urlsplit(json.loads(path.read_text())[key])

    def refusal(self):
        """Its last words, once it has given up."""
        assert self.process.wait(15) != 0
        return self.log.splitlines()[-1]

    def crash(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(15) == 0, self.log


class Fleet:
    """Commands go to the broker whose state folder is `state`."""

    def __init__(self, tutti):
        self.tutti = tutti
        self.daemons = []
        self.address = None

    def add(self, label, *args, **options):
        self.daemons.append(Daemon(self.tutti, label, *args, **options))
        return self.daemons[-1].start()

    def broker(self, *flags, label="state", binary=BINARY, **config):
        """Once it has a port it keeps that, so it can be started again."""
        file = self.tutti.write("tutti.yaml", config)
        args = ("broker", "-c", file, *flags, "--listen", "127.0.0.1:0")
        broker = self.add(label, *args, binary=binary)
        self.address = broker.address = broker.url("api").netloc
        broker.args[broker.args.index("127.0.0.1:0")] = broker.address
        return broker

    def token(self, role, *flags):
        done = self.tutti("token", "create", "--role", role, *flags)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def join(self, role, name, *flags, token=None, label=None, **options):
        """Starts an agent or a gateway, and does not wait for it."""
        env = {"TUTTI_TOKEN": self.token(role, "--hosts", name) if token is None else token}
        args = (role, "--join", self.address, "--name", name, *flags)
        return self.add(label or f"{role}-{name}", *args, env=env, **options)

    def agent(self, name, *flags, **options):
        agent = self.join("agent", name, *flags, **options)
        eventually(lambda: agent.process.poll() is not None or self.is_up(name), 15)
        assert agent.process.poll() is None, agent.log
        return agent

    def gateway(self, name, *flags, **options):
        gateway = self.join("gateway", name, "--gateway", "127.0.0.1:0", *flags, **options)
        gateway.address = gateway.url("gateway")
        eventually(lambda: "follows the broker" in gateway.log, 15)
        return gateway

    def is_up(self, name):
        done = self.tutti("hosts", "--json")
        hosts = json.loads(done.stdout) if done.returncode == 0 else []
        return any(host["name"] == name and "ncpus" in host["values"] for host in hosts)

    def member(self, name):
        return next(row for row in self.tutti.json("fleet") if row["name"] == name)

    def remote(self, token, *args):
        return self.tutti(*args, env={"TUTTI_ADDR": self.address, "TUTTI_TOKEN": token})

    def close(self):
        try:
            self.tutti.clear()
            for daemon in reversed(self.daemons):
                if daemon.process.returncode is None:
                    daemon.stop()
        finally:
            for daemon in self.daemons:
                daemon.crash()


@pytest.fixture
def fleet(tutti):
    running = Fleet(tutti)
    yield running
    running.close()
