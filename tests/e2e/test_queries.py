"""Queries answered from a file, with no broker."""

import shlex
from pathlib import Path

import pytest
from harness import host

ROOT = Path(__file__).resolve().parents[2]
FLEET = ROOT / "examples/cluster.yaml"


def names(tutti, kind, resreq, site=FLEET):
    return [row["name"] for row in tutti.json(kind, "--cluster", site, resreq)]


@pytest.mark.parametrize(
    "kind, resreq, expected",
    [
        ("hosts", "pci_dss && hname != train05", ["train06", "train07", "train08"]),
        (
            "hosts",
            "select[batch2 || serve3 || train01] order[-cost_per_hour]",
            ["train01", "serve3", "batch2"],
        ),
        ("hosts", "gpu_model != H100 && scratch_free > 1T", []),
        ("devices", "serve2 && device_index >= 2", ["serve2/gpu2", "serve2/gpu3"]),
        ("instances", "order(llm_score_code)", ["chat-large", "chat-small"]),
        ("instances", "gpu_model == L4 && ngpus == 1 && rack == r3", ["chat-small"]),
    ],
)
def test_a_query_selects_and_orders(tutti, kind, resreq, expected):
    assert names(tutti, kind, resreq) == expected


def test_values_are_typed_and_unknown_ones_left_out(tutti):
    [row] = tutti.json("hosts", "--cluster", FLEET, "batch1")
    values = row["values"]
    assert (values["ncpus"], values["maxmem"], values["ngpus"]) == (128, 512 * 1024, 0)
    assert (values["spot"], values["region"], values["cost_per_hour"]) == (True, "us-east", 1.9)
    assert "gpu_model" not in values


def test_a_fault_is_shown_with_a_caret(tutti):
    done = tutti("hosts", "--cluster", FLEET, "select(ngpus > 1 && fabrik == ethernet)")
    assert done.returncode == 2
    message, text, caret = done.stderr.splitlines()[-3:]
    assert "did you mean 'fabric'?" in message
    assert caret.index("^") == text.index("fabrik")


def test_a_large_range_is_queried(tutti):
    site = tutti.write("site.yaml", {"hosts": {"n[00001-50000]": host(1), "n31337": {"cpus": 256}}})
    assert names(tutti, "hosts", "ncpus > 128 && ngpus == 1", site) == ["n31337"]


def documented_queries():
    lines = (FLEET.read_text() + (ROOT / "docs/resreq.md").read_text()).splitlines()
    return sorted({line.lstrip("# ") for line in lines if line.lstrip("# ").startswith("tutti ")})


@pytest.mark.parametrize("command", documented_queries())
def test_a_documented_query_finds_something(tutti, command):
    _, kind, _, site, resreq = shlex.split(command)
    assert names(tutti, kind, resreq, ROOT / site)
