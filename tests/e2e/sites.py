"""Clusters that peer with one another, each a `tutti up` with a state folder of its own."""

import contextlib
import json
import os
import pwd
import sys
import time
from pathlib import Path

import pytest
from fleet import Daemon
from harness import CPUS, eventually
from troupe import BUILD, sdk

ME = pwd.getpwuid(os.geteuid()).pw_name
HOST = os.uname().nodename


class Site:
    """`host` is a network namespace to run in, or None for loopback."""

    def __init__(self, tutti, name, config, host=None):
        self.tutti, self.name, self.config = tutti, name, config
        config["overflow"] = {"name": name, "after": "0s", **config.get("overflow", {})}
        listen = f"{host.address}:7400" if host else "127.0.0.1:0"
        gateway = f"{host.address}:7401" if host else "127.0.0.1:0"
        self.daemon = Daemon(
            tutti,
            name,
            *("up", "-c", self.write(), "--listen", listen, "--gateway", gateway),
            prefix=host.prefix if host else (),
        ).start()
        self.env = {"TUTTI_STATE": str(self.daemon.state)}

    def settle(self):
        """It keeps its port from now on, so it can be started again."""
        self.address = self.daemon.url("api").netloc
        self.daemon.args[self.daemon.args.index("--listen") + 1] = self.address
        self.identity = self.sees(self)["cluster_identity"]

    def __call__(self, *args, **options):
        return self.tutti(*args, env={**self.env, **options.pop("env", {})}, **options)

    def write(self):
        return self.tutti.write(f"{self.name}.yaml", self.config)

    def apply(self):
        """It may just be applying its head's tree."""
        while "is being applied" in (done := self("apply", "--yes", self.write())).stderr:
            time.sleep(0.05)
        assert done.returncode == 0, done.stderr

    def start(self):
        self.daemon.start().url("api")

    def json(self, command, *args):
        done = self(command, "--json", *args)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def sees(self, other):
        return next(row["values"] for row in self.json("clusters") if row["name"] == other.name)

    def awaits(self, other, state="up"):
        eventually(lambda: self.sees(other)["cluster_state"] == state, 20)

    def list_peers(self, *others, **terms):
        self.config["overflow"].setdefault("peers", {}).update(
            {
                other.name: {"address": other.address, "identity": other.identity, "users": [ME]}
                | terms
                for other in others
            }
        )
        self.apply()

    def deploy(self, *flags, **service):
        command = [sys.executable, str(Path(__file__).with_name("twin.py")), self.name]
        request = {"metadata": {"name": "puppet"}, "run": {"command": command}, "service": service}
        file = self.tutti.write("service.yaml", request)
        done = self(
            "deploy", "--cpus", "0.1", *flags, "-f", file, env={"PYTHONPATH": str(BUILD / "python")}
        )
        assert done.returncode == 0, done.stderr

    def await_instance(self):
        """Until its broker has heard that one is ready, with nothing to do."""

        def is_idle():
            row = self.json("service", "puppet")
            return row.get("ready") and not row["pending"] and not row["running"]

        eventually(is_idle, 30)

    def open(self, **options):
        return sdk.Session("puppet", cluster=sdk.Cluster(state=self.daemon.state), **options)

    def session(self, name):
        return next((row for row in self.json("sessions") if row["name"] == name), {})

    def submit(self, script, *flags):
        cpus = [] if "--cpus" in flags else ["--cpus", "0.1"]
        done = self("submit", *cpus, *flags, "--", "sh", "-c", script)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def fill(self):
        """Takes all its CPUs."""
        blocker = self.submit("sleep 600", "--cpus", CPUS, "--no-preempt")
        self.until(blocker, "running")
        return blocker

    def job(self, job):
        return next(row for row in self.json("jobs") if row["id"] == job)

    def until(self, job, state=None, reason=""):
        def probe():
            row = self.job(job)
            return state in (None, row["state"]) and reason in (row["reason"] or "") and row

        try:
            return eventually(probe, 20)
        except AssertionError as error:
            raise AssertionError(f"{self.job(job)}\n{self.daemon.log}") from error

    def consumers(self):
        return {row["consumer"]: row for row in self.json("consumers")}

    def visitors(self):
        return [row for row in self.json("jobs") if "origin" in row]

    def cancel_all(self):
        self("undeploy", "puppet")
        done = self("jobs", "--json")
        rows = json.loads(done.stdout) if done.returncode == 0 else []
        if live := [row["id"] for row in rows if not row["ended_at"] and "peer" not in row]:
            self("cancel", *live)


def region(name, **more):
    """A configuration that puts the site's one host there."""
    return {"hosts": {HOST: {"values": {"region": name}}}, **more}


def bound_to(tutti, name, script):
    """The file of a request that must stay in a region."""
    spec = {"security": {"compliance": {"data_residency": {"region": [name]}}}}
    request = {**spec, "run": {"command": ["sh", "-c", script]}}
    return tutti.write(f"in-{name}.yaml", request)


@pytest.fixture
def sites(tutti):
    """sites(east={...}, west={...}) starts clusters of those configurations, as peers of all."""
    started = []

    def start(hosts=None, peered=True, **configs):
        group = [Site(tutti, name, c, hosts and hosts[name]) for name, c in configs.items()]
        started.extend(group)
        for site in group:
            site.settle()
        for site in group if peered else ():
            site.list_peers(*(other for other in group if other is not site))
        for site in group if peered else ():
            for other in group:
                site.awaits(other, "self" if other is site else "up")
        return group

    yield start
    tutti.write("go", "")  # for any task that waits
    with contextlib.ExitStack() as stack:
        for site in started:
            stack.callback(site.daemon.crash)
        for site in started:
            site.cancel_all()
        for site in started:
            if site.daemon.process.returncode is None:
                site.daemon.stop()
