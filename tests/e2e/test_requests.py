"""Request files and --set, from the command line to the broker's store."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BINARY

ROOT = Path(__file__).resolve().parents[2]
GUARDED = {"security": {"compliance": {"data_residency": {"region": ["eu-west", "eu-north"]}}}}


@pytest.mark.parametrize("name", ["training.yaml", "sections.yaml"])
def test_the_examples_are_valid(tutti, name):
    site = ROOT / "examples/cluster.yaml"
    verdict = tutti.json("validate", "--cluster", site, ROOT / "examples" / name)
    assert verdict == {"valid": True, "warnings": []}


def test_the_reference_is_current():
    script = ROOT / "scripts/request_reference.py"
    subprocess.run([sys.executable, script, BINARY, "--check"], check=True)


def test_a_sites_names_are_warnings_until_the_site_is_given(tutti):
    file = tutti.write(
        "r.yaml", "security: {compliance: {certification: soc2}}\nresreq: fabric == ib\n"
    )
    first, second = tutti.json("validate", file)["warnings"]
    assert "r.yaml:1:40: certification: 'soc2'" in first
    assert "r.yaml:2:9: resreq: 'fabric'" in second
    resources = {"fabric": {"type": "string"}}
    done = tutti("validate", "--cluster", tutti.write("s.yaml", {"resources": resources}), file)
    assert (done.returncode, "'soc2' is not declared" in done.stderr) == (2, True)
    resources["soc2"] = {"type": "boolean", "administered": True}
    site = tutti.write("s.yaml", {"resources": resources})
    assert tutti.json("validate", "--cluster", site, file)["warnings"] == []


@pytest.mark.parametrize(
    "text, mention",
    [
        ("secuirty:\n  isolation: {level: shared}\n", "did you mean 'security'"),
        ("security: {compliance: {certification: hippa}}\n", "did you mean 'hipaa'"),
        ("resreq: select(mem >\n", "^"),
        ("resreq: rusage[ngpus=1.5]\n", "as for --gpus"),
        ("{resreq: 'rusage[ncpus=2]', hardware: {compute: {cpu: {cores: 8}}}}\n", "keep one"),
    ],
)
def test_validate_refuses_slips(tutti, text, mention):
    done = tutti("validate", tutti.write("r.yaml", text))
    assert done.returncode == 2
    assert "r.yaml:1:" in done.stderr
    assert mention in done.stderr


@pytest.mark.parametrize(
    "flags, mention",
    [
        (["--set", "bandwidth=1GB/s"], "hardware.memory.bandwidth, hardware.network.bandwidth"),
        (["--set", "cpu.ias=avx2"], "did you mean 'cpu.isa'"),
        (["--set", "numa=1"], "holds hardware.memory.numa.policy"),
        (["--set", "isa"], "FIELD=VALUE"),
        (["--set", "isa=avx", "--set", "cpu.isa=avx2"], "set twice"),
        (["--cpus", "1", "--set", "cores=2"], "say the same thing"),
        (["--set", "job.type=service"], "tutti deploy"),
        (["-f", "guarded.json", "--set", "region=us-east"], "never relaxed"),
        (["-f", "two.yaml"], "several requests"),
        (["-f", "missing.yaml"], "missing.yaml"),
    ],
)
def test_bad_flags_are_refused_before_a_broker_is_sought(tutti, flags, mention):
    tutti.write("guarded.json", GUARDED)
    tutti.write("two.yaml", "run: {command: a}\n---\nrun: {command: b}\n")
    done = tutti("submit", *flags, "--", "true")
    assert done.returncode == 2
    assert mention in done.stderr


def test_a_service_is_valid_but_cannot_be_submitted(tutti):
    file = tutti.write("s.yaml", {"run": {"command": "serve"}, "service": {"protocol": "http"}})
    assert tutti("validate", file).returncode == 0
    done = tutti("submit", "-f", file)
    assert (done.returncode, "tutti deploy" in done.stderr) == (2, True)


def test_a_name_that_only_the_broker_can_judge_is_refused_at_its_line(cluster, tutti):
    cluster.up()
    file = tutti.write("r.yaml", "security:\n  compliance:\n    certification: soc2\n")
    done = tutti("submit", "-f", file, "--", "true")
    assert done.returncode == 2
    assert "r.yaml:3:20: certification: 'soc2' is not declared" in done.stderr


def test_a_file_runs_under_its_flags_and_is_stored_whole(cluster, tutti):
    # The default time is below the job's estimate, which must not make its record unreadable.
    consumers = {"/bank/finance": {"defaults": {"time": "1h"}}}
    cluster.up(consumers=consumers)
    (tutti.dir / "jobs/data").mkdir(parents=True)
    job = {"lifetime": {"estimated_runtime": "2h"}}
    request = {
        "metadata": {"name": "a", "namespace": "finance", "labels": {"k": "1", "team": "x"}},
        "spec": {
            "hardware": {"compute": {"cpu": {"cores": 4096}}},
            "workload": {"execution_model": {"job": job}},
            "run": {
                "command": ["sh", "-c", 'echo "$A $B $(pwd -P)"'],
                "env": {"A": "file"},
                "workdir": "data",
            },
        },
    }
    tutti.write("jobs/a.json", request)
    flags = ["--cpus", "0.1", "--label", "k=2", "--set", "preferred_region=eu"]
    done = tutti("run", "-f", "jobs/a.json", *flags, env={"A": "mine", "B": "mine"})
    assert done.stdout == f"file mine {(tutti.dir / 'jobs/data').resolve()}\n", done.stderr
    cluster.stop()
    cluster.up(consumers=consumers)
    stored = tutti.json("job", "last")
    assert (stored["consumer"], stored["labels"]) == ("/bank/finance", {"k": "2", "team": "x"})
    assert stored["request"]["spec"] == {
        "workload": {"execution_model": {"job": job}},
        "policy": {"placement": {"preferred_region": "eu"}},
    }
    assert "--set placement.preferred_region=eu" in tutti("job", "last").stdout


def test_the_api_takes_a_spec_and_drops_none(cluster):
    def submit(**body):
        status, reply = cluster.call_api("POST", "/api/v1/jobs", body)
        return status, json.loads(reply)

    cluster.up("--root-token")
    status, job = submit(request={"command": ["true"], "spec": GUARDED})
    assert status < 300
    residency = job["request"]["spec"]["security"]["compliance"]["data_residency"]
    assert residency == {"region": ["eu-north", "eu-west"]}
    unknown = {"security": {"compliance": {"certification": "soc2"}}}
    status, reply = submit(request={"command": ["true"], "spec": unknown})
    assert (status, "soc2" in str(reply)) == (400, True)
    status, reply = submit(request={"command": ["true"]}, spec=GUARDED)
    assert (status, "spec" in str(reply)) == (400, True)
