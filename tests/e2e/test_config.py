"""`tutti validate`, and files as people save them."""

import json
import re
from pathlib import Path

import pytest
from harness import host

ROOT = Path(__file__).resolve().parents[2]
SITE = {"hosts": {"n[1-2]": host(1, values={"rack": "r\U0001f600", "region": "no"})}}
YAML = """\
hosts:
  n[1-2]:
    cpus: 128
    mem: 1 tib
    <<: {gpus: 1, gpu_model: H100, gpu_mem: 80Gi}
    values: {rack: r\U0001f600, region: no}
"""


@pytest.mark.parametrize("name", ["tutti.yaml", "cluster.yaml", "scenario.yaml"])
def test_an_example_is_valid(tutti, name):
    done = tutti("validate", ROOT / "examples" / name)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_manual_makes_one_valid_file(tutti):
    manual = (ROOT / "docs/configuration.md").read_text()
    tutti.write("keys/vision", "secret\n")
    text = "".join(re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL))
    done = tutti("validate", tutti.write("manual.yaml", text))
    assert done.returncode == 0, done.stderr
    assert done.stderr == ""


@pytest.mark.parametrize(
    "content",
    [
        YAML.encode(),
        YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        YAML.encode("utf-16"),
        json.dumps(SITE, indent="\t").encode(),
        json.dumps(SITE, separators=(",", ":"), ensure_ascii=False).encode(),
    ],
    ids=["yaml", "bom-crlf", "utf-16", "json-tabs", "json-compact"],
)
def test_every_spelling_gives_the_same_hosts(tutti, content):
    rows = tutti.json("hosts", "--cluster", tutti.write("saved", content))
    assert rows == tutti.json("hosts", "--cluster", tutti.write("clean.json", SITE))
    assert rows[1]["values"]["rack"] == "r\U0001f600"


def test_a_resource_file_is_found_beside_the_configuration_and_blamed(tutti):
    tutti.write("etc/lsf.shared", "Begin Resource\nRESOURCENAME TYPE\nx Float\nEnd Resource\n")
    done = tutti("validate", tutti.write("etc/tutti.yaml", "resource_files: lsf.shared"))
    assert done.returncode == 2
    assert "etc/lsf.shared:3:3: TYPE: 'Float' is not one of" in done.stderr


def test_a_broker_refuses_stated_hardware(tutti):
    site = tutti.write("site.yaml", "hosts:\n  n: {gpus: 8}\n")
    done = tutti("up", "-c", site, "--listen", "127.0.0.1:0", "--gateway", "127.0.0.1:0")
    assert done.returncode == 2
    assert "site.yaml:2:7: n: 'gpus' is for scenarios" in done.stderr


def test_an_endless_file_is_refused(tutti):
    done = tutti("validate", "/dev/zero")
    assert done.returncode == 2
    assert "64" in done.stderr
