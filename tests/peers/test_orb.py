"""The real Open Resource Broker, unchanged, against moto's EC2.

All of it runs in a network namespace that has only loopback, with dummy keys and no instance
metadata. moto's instances run nothing, so a local agent stands in for each. It starts only
one for each call, so the gang's order is half filled, and the rest is bought by another.
"""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import CPUS, eventually

ORB = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tutti-ci/orb"
AWS = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:5000",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
JOIN = """#!/bin/sh
cd "$HF_PROVIDER_WORKDIR"
setsid "$TUTTI_PROGRAM" agent --join "$TUTTI_JOIN" --name "$TUTTI_HOST" \\
    --state "$TUTTI_MACHINE_ID" >/dev/null 2>&1 &
echo $! > "$TUTTI_MACHINE_ID.pid"
"""


class Account:
    def __init__(self, tutti):
        assert (ORB / "bin/orb").exists(), f"install orb-py and moto[server] in {ORB}"
        self.tutti = tutti
        self.env = {**AWS, "HOME": str(tutti.dir), "PATH": f"{ORB}/bin:{os.environ['PATH']}"}
        script = "ip link set lo up; echo > apart; exec moto_server -H 127.0.0.1 -p 5000"
        self.moto = subprocess.Popen(
            ["unshare", "--net", "sh", "-ec", script],
            cwd=tutti.dir,
            env=self.env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        tutti.read("apart")
        self.inside = ("nsenter", f"--net=/proc/{self.moto.pid}/ns/net")

    def run(self, *words):
        done = subprocess.run(
            [*self.inside, *words], cwd=self.tutti.dir, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def ask(self, expression):
        script = "import boto3, botocore.config as c, json; "
        script += "ec2 = boto3.client('ec2', config=c.Config(retries={'max_attempts': 8})); "
        return json.loads(self.run("python", "-c", f"{script}print(json.dumps({expression}))"))

    def instances(self):
        each = "for r in ec2.describe_instances()['Reservations'] for i in r['Instances']"
        return self.ask(f"{{i['InstanceId']: [i['InstanceType'], i['State']['Name']] {each}}}")


@pytest.fixture
def account(tutti):
    running = Account(tutti)
    yield running
    for path in tutti.dir.glob("state/cloud/work/aws/*.pid"):
        if Path(f"/proc/{path.read_text().strip()}/cwd").resolve() == path.parent:
            os.kill(int(path.read_text()), signal.SIGKILL)
    running.moto.kill()
    running.moto.wait()


def set_up_orb(account, tutti):
    subnet, group, image = account.ask(
        "[ec2.describe_subnets()['Subnets'][0]['SubnetId'], "
        "ec2.describe_security_groups()['SecurityGroups'][0]['GroupId'], "
        "ec2.describe_images()['Images'][0]['ImageId']]"
    )
    places = "--config-dir", tutti.dir / "orb/config", "--scripts-dir", tutti.dir / "orb/scripts"
    account.env["ORB_ROOT_DIR"] = str(tutti.dir / "orb")
    choices = "--scheduler=hostfactory", "--provider-type=aws", "--aws-region=us-east-1"
    account.run("orb", "init", "--non-interactive", *choices, *places)
    common = {
        "providerApi": "RunInstances",
        "maxNumber": 4,
        "imageId": image,
        "subnetIds": [subnet],
        "securityGroupIds": [group],
        "priceType": "ondemand",
    }
    kinds = {"tiny": "t3.nano", "medium": "m5.xlarge"}
    templates = [
        {"templateId": name, "vmTypes": {kind: 1}, **common} for name, kind in kinds.items()
    ]
    tutti.write(
        "orb/config/aws_templates.json", {"scheduler_type": "hostfactory", "templates": templates}
    )


def test_machines_are_rented_from_orb_and_returned(account, tutti, fleet):
    set_up_orb(account, tutti)
    provider = {
        "plugin": "orb",
        "conf": "orb/config",
        "join": str(tutti.write("join", JOIN, 0o755)),
        "env": account.env,
        "templates": {
            "tiny": {"cost_per_hour": 0.005},
            "medium": {"cost_per_hour": 0.19, "cpus": CPUS, "mem": "2GiB"},
        },
    }
    cloud = {
        "after": "100ms",
        "idle_for": "30s",
        "poll": "1500ms",
        "budget": {"max_hosts": 2},
        "providers": {"aws": provider},
    }
    file = tutti.write("tutti.yaml", {"cloud": cloud})
    broker = fleet.add(
        "state", "broker", "-c", file, "--listen", "127.0.0.1:7400", prefix=account.inside
    )
    broker.url("api")
    job = tutti(
        "submit",
        "--members",
        2,
        "--cpus",
        CPUS,
        "--mem",
        "1GiB",
        "-R",
        "span[ptile=1]",
        "--",
        "true",
    ).stdout.strip()
    eventually(lambda: list(tutti.dir.glob("state/cloud/calls/requestMachines-*/started")), 40)
    broker.crash()
    broker.start().url("api")
    assert tutti("wait", job, timeout=120).returncode == 0
    tutti("drain", *(each["host"] for each in tutti.json("cloud")), "--no-wait")
    eventually(lambda: not tutti.json("cloud"), 60)
    assert list(account.instances().values()) == [["m5.xlarge", "terminated"]] * 2
