"""Flags, help, and starting `tutti up`."""

import json
import re
import shlex
import socket

import pytest
from fake_engine import vllm_page
from harness import chat, eventually

FREE_PORTS = ["--listen", "127.0.0.1:0", "--gateway", "127.0.0.1:0"]


def test_every_command_has_help_whose_example_uses_its_own_flags(tutti):
    commands = re.findall(r"^  (\w+) ", tutti("--help").stdout, re.MULTILINE)
    assert {"up", "run", "hosts", "cancel"} <= set(commands)
    for command in commands:
        text = tutti(command, "--help").stdout
        _, name, *words = shlex.split(text.rpartition("Example:")[2].partition("|")[0])
        assert name == command
        assert tutti(command, "--help", *words).stdout == text


@pytest.mark.parametrize(
    "words, mention",
    [
        ("hsots", "hosts"),
        ("hosts --jsno", "--json"),
        ("hosts mem '>' 1", "quotes"),
        ("job", "ID"),
        ("submit", "COMMAND"),
        ("submit --cpus -- true", "needs a value"),
        ("submit --cpus 1 --cpus=2 true", "twice"),
        ("submit --cpus 0 true", "above 0"),
        ("submit --mem 64 true", "unit"),
        ("submit --gpus 1.5 true", "whole number"),
        ("submit --gpus 1 --gpu-mem 1G true", "not both"),
        ("submit --members 65537 true", "65536"),
        ("submit --time 1:30:00 true", "1h30m"),
        ("submit --signal STOP true", "TERM"),
        ("submit --name 'a\nb' true", "one line"),
        ("submit --image a --conda b true", "not both"),
        ("submit --image=-v true", "start with '-'"),
        ("submit -i true", "unknown flag"),
        ("logs --attempt 0 1", "--attempt"),
        ("up --threads 0", "--threads"),
        ("up --listen 7400", "HOST:PORT"),
        ("up --advertise a/b", "--advertise"),
        ("up --listen 127.0.0.1:0 --gateway [::]:0", "--insecure"),
        ("up --backend ftp://localhost:1", "http://"),
        ("up -c missing.yaml", "missing.yaml"),
    ],
)
def test_bad_usage_is_refused_before_anything_happens(tutti, words, mention):
    done = tutti(*shlex.split(words))
    assert (done.returncode, done.stdout) == (2, "")
    assert mention in done.stderr


def test_run_and_wait_keep_their_own_failures_apart(tutti):
    for words in (["run", "true"], ["wait", "last"], ["run", "--bogus"]):
        assert tutti(*words).returncode == 125
    assert tutti("jobs").returncode == 1


def test_a_port_in_use_is_named(tutti):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = tutti("up", "--listen", "127.0.0.1:0", "--gateway", address)
    assert done.returncode == 1
    assert address in done.stderr
    assert "--gateway" in done.stderr


def test_a_second_up_names_the_first(cluster, tutti):
    cluster.up()
    second = tutti("up", *FREE_PORTS)
    assert second.returncode == 1
    assert f"process {cluster.process.pid}" in second.stderr
    assert (tutti.dir / "state" / "endpoints.json").exists()


def test_a_state_folder_may_have_any_name(tutti):
    state = tutti.dir / ("long é " * 20) / "state"
    up = tutti.spawn("up", "--state", state, *FREE_PORTS)
    eventually((state / "endpoints.json").exists, 15)
    assert tutti("run", "--state", state, "echo", "hi").stdout == "hi\n"
    up.terminate()
    assert up.wait(15) == 0


def test_the_demo_says_that_it_is_simulated(cluster, tutti):
    cluster.up("--demo")
    assert [row["name"] for row in tutti.json("instances", "healthy")] == [
        "simulated-1",
        "simulated-2",
    ]
    whole = json.loads(cluster.post(chat(model="simulated")).body)["choices"][0]["message"][
        "content"
    ]
    *events, done, _ = cluster.post(chat(model="simulated", stream=True)).body.split(b"\n\n")
    assert "".join(json.loads(e[6:])["choices"][0]["delta"]["content"] for e in events) == whole
    assert "simulated server" in whole
    assert done == b"data: [DONE]"


def test_a_table_gains_the_columns_that_its_resreq_names(cluster, engines, tutti):
    [engine] = engines("a")
    engine.metrics = vllm_page(running=3, kv=0.5)
    cluster.serve([engine])
    eventually(lambda: "running_requests" in cluster.values("instances"))
    titles, cells = map(
        str.split, tutti("instances", "order(running_requests)").stdout.splitlines()
    )
    row = dict(zip(titles, cells, strict=True))
    assert (row["RUNNING_REQUESTS"], row["KV_CACHE_USAGE_PCT"], row["TTFT_P95"]) == (
        "3",
        "50%",
        "-",
    )
    assert tutti("instances", "--columns", "url").stdout.split() == ["NAME", "URL", "a", engine.url]
    assert "queue_depth" in tutti("instances", "--columns", "queue_dpeth").stderr
    assert re.search(r"running_requests +3 +\S+ ago", tutti("instances", "--all").stdout)


def test_only_hosts_that_have_joined_are_listed(cluster, tutti):
    here = socket.gethostname()
    cluster.up(hosts={"ghost[1-3]": {"values": {"rack": "r9"}}, here: {"values": {"rack": "r1"}}})
    assert [(row["name"], row["values"]["rack"]) for row in tutti.json("hosts")] == [(here, "r1")]


def test_the_gateway_routes_on_what_the_agent_senses(cluster, engines, tutti):
    tutti.write("elim/elim.heat", "#!/bin/sh\necho 2 heat@a 90 heat@b 40; exec sleep 60\n", 0o755)
    cluster.up(
        resources={"heat": {"type": "numeric", "higher": "load", "interval": "1s"}},
        elim_dirs=["elim"],
        instances={engine.name: {"url": engine.url} for engine in engines("a", "b")},
    )
    headers = {"x-tutti-resreq": "select(heat < 50 && ncpus > 0)"}
    eventually(lambda: cluster.post(chat(), headers=headers).status == 200)
    assert {cluster.post(chat(), headers=headers).instance for _ in range(4)} == {"b"}
