"""A broker with no hosts of its own, and the local provider behind scripts that a test can hook."""

import json
import subprocess
from pathlib import Path

import pytest
from harness import eventually

ROOT = Path(__file__).parents[2]

SCRIPTS = [
    "getAvailableTemplates",
    "requestMachines",
    "requestReturnMachines",
    "getRequestStatus",
    "getReturnRequests",
    "join",
]
QUICK = {"after": "100ms", "idle_for": "300ms", "poll": "100ms"}
WRAPPER = """#!/bin/sh
cd {folder}
echo "{script} $(cat "$2")" >> calls
real() {{ {root}/providers/{kind}/scripts/{script}.sh "$@"; }}
if [ -e hooks/{script} ]; then . hooks/{script}; else real "$@"; fi
"""


class Cloud:
    def __init__(self, fleet):
        self.fleet, self.tutti = fleet, fleet.tutti
        self.work = self.tutti.dir / "state/cloud/work/p"
        self.broker = None
        (self.tutti.dir / "hooks").mkdir()
        self.plug("local")
        self.tutti.write(
            "local.json", {"templates": {"small": {}, "large": {}, "scarce": {"maxNumber": 1}}}
        )

    def plug(self, kind):
        for script in SCRIPTS:
            text = WRAPPER.format(folder=self.tutti.dir, script=script, root=ROOT, kind=kind)
            self.tutti.write(f"plugin/scripts/{script}.sh", text, 0o755)

    def section(self, templates=None, provider=None, **settings):
        provider = {
            "plugin": "plugin",
            "conf": ".",
            "join": "plugin/scripts/join.sh",
            "templates": templates or {"small": {"cost_per_hour": 1}},
            **(provider or {}),
        }
        return {**QUICK, "budget": {"max_hosts": 8}, "providers": {"p": provider}, **settings}

    def up(self, templates=None, config=None, **settings):
        self.broker = self.fleet.broker(cloud=self.section(templates, **settings), **(config or {}))
        eventually(lambda: "yet to answer" not in str(self.tutti.json("cloud", "templates")))

    def restart(self):
        self.broker.crash()
        self.broker.start().url("api")

    def hook(self, script, text):
        path = self.tutti.dir / "hooks" / script
        path.unlink() if text is None else self.tutti.write("hooks/draft", text).rename(path)

    def calls(self, script):
        lines = (self.tutti.dir / "calls").read_text().splitlines()
        return [
            json.loads(line.partition(" ")[2] or "{}")
            for line in lines
            if line.startswith(f"{script} ")
        ]

    def bought(self):
        return [
            (each["template"]["templateId"], each["template"]["machineCount"])
            for each in self.calls("requestMachines")
        ]

    def machines(self):
        return self.tutti.json("cloud")

    def states(self):
        return [each["state"] for each in self.machines()]

    def out(self):
        """What the provider itself says that it has given out."""
        path = self.work / "books.json"
        return list(json.loads(path.read_text())["machines"]) if path.exists() else []

    def submit(self, *flags, script="true"):
        done = self.tutti("submit", *flags, "--", "sh", "-c", script)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def hold(self, *flags, name="end"):
        return self.submit(
            *flags, script=f"echo > {name}.began; until [ -e {name} ]; do sleep .02; done"
        )

    def job(self, job):
        return self.tutti.json("job", job)

    def await_reason(self, job, words):
        eventually(lambda: words in (self.job(job)["reason"] or ""), 15)

    def finish(self, *jobs):
        """They end well, and then nothing is left."""
        assert self.tutti("wait", *jobs).returncode == 0, self.broker.log
        eventually(lambda: not self.machines(), 15)
        assert self.out() == []

    def close(self):
        """Stops the agents that a failed test has left."""
        if not self.out() or (self.tutti.dir / "power.json").exists():
            return
        asked = self.tutti.write(
            "left.json", {"machines": [{"machineId": name} for name in self.out()]}
        )
        env = {
            **self.tutti.env,
            "HF_PROVIDER_WORKDIR": self.work,
            "HF_PROVIDER_CONFDIR": self.tutti.dir,
        }
        program = ROOT / "providers/local/scripts/requestReturnMachines.sh"
        subprocess.run([program, "-f", asked], env=env, capture_output=True, check=True)


@pytest.fixture
def cloud(fleet):
    running = Cloud(fleet)
    yield running
    fleet.close()
    running.close()
