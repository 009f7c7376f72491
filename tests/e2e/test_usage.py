"""The ledger and `tutti usage`, with real processes."""

import csv
import datetime
import io
import json
import os
import pwd
import resource
import sqlite3
import subprocess
import time

import pytest
from fake_engine import counted_stream
from harness import BINARY, alive, apply, chat, eventually
from test_gpu import machine  # noqa: F401

HOST = os.uname().nodename
USER = pwd.getpwuid(os.geteuid()).pw_name
SLEEP = "exec sleep 300"


def priced(price):
    return {HOST: {"values": {"cost_per_hour": price}}}


def attempts(tutti):
    return tutti.json("usage", "--attempts")


def seconds(row, key="gpu_hours"):
    return row[key] * 3600


def lasted(attempt):
    return attempt["ended_at"] - attempt["started_at"]


def finish(tutti, job):
    tutti("cancel", job)
    tutti("wait", job)


@pytest.mark.usefixtures("machine")
def test_an_evicted_borrower_and_the_owner_are_each_charged(cluster, tutti):
    cluster.up(hosts=priced(3600), consumers={"/owner": {"own": {"gpu": 2}}, "/guest": {}})
    guest = tutti.submit(
        "echo x > began; " + SLEEP, "--gpus", 1, "--consumer", "/guest", "--label", "team=a"
    )
    tutti.read("began")
    owner = tutti.submit("sleep 0.2", "--gpus", 2, "--consumer", "/owner")
    assert tutti("wait", owner).returncode == 0
    evicted, running, done = attempts(tutti)
    assert [a["outcome"] for a in (evicted, running, done)] == ["evicted", "running", "done"]
    assert (evicted["user"], evicted["labels"]) == (USER, {"team": "a"})
    assert seconds(evicted, "borrowed_gpu_hours") == pytest.approx(lasted(evicted), abs=1e-3)
    assert evicted["cost"] == pytest.approx(lasted(evicted) / 2, abs=1e-3)
    assert seconds(done, "owned_gpu_hours") == pytest.approx(2 * lasted(done), abs=1e-3)
    assert done["cost"] == pytest.approx(lasted(done), abs=1e-3)
    assert evicted["owned_gpu_hours"] == done["borrowed_gpu_hours"] == 0
    eventually(lambda: attempts(tutti)[1]["gpu_hours"] > running["gpu_hours"])
    finish(tutti, guest)
    rows = tutti.json("usage", "--by", "label:team", "--by", "user,group")
    assert [(r["label:team"], r["user"], r["group"]) for r in rows] == [
        ("a", USER, "default"),
        (None, USER, "default"),
    ]
    assert rows[0]["cost"] == pytest.approx(sum(a["cost"] for a in attempts(tutti)[:2]))
    assert json.loads(cluster.call_api("GET", "/api/v1/usage?by=label:team,user,group")[1]) == rows
    table = [line.split() for line in tutti("usage").stdout.splitlines()]
    assert table[0] == ["CONSUMER", "GPU-H", "OWNED", "BORROWED", "CPU-H", "COST"]
    assert [line[0] for line in table[1:]] == ["/guest", "/owner", "total"]


@pytest.mark.usefixtures("machine")
def test_a_killed_broker_loses_no_earlier_price_or_ownership(cluster, tutti):
    cluster.up(hosts=priced(3600), consumers={"/a": {"own": {"gpu": 2}}})
    long = tutti.submit("echo x > began; " + SLEEP, "--gpus", 1, "--consumer", "/a")
    script = "echo $$ > pid; until [ -e go ]; do sleep 0.02; done"
    short = tutti.submit(script, "--gpus", 1, "--consumer", "/a")
    pid = int(tutti.read("began") and tutti.read("pid"))
    cluster.crash()
    tutti.write("go", "")
    eventually(lambda: not alive(pid))
    time.sleep(0.5)
    before = time.time()
    cluster.up(hosts=priced(36000), consumers={"/a": {}})
    assert tutti("wait", short).returncode == 0
    after = time.time()
    time.sleep(0.3)
    finish(tutti, long)
    first, second = attempts(tutti)
    assert second["ended_at"] < before
    assert second["cost"] == pytest.approx(lasted(second) / 2, abs=1e-3)
    assert second["borrowed_gpu_hours"] == 0
    repriced_at = first["ended_at"] - (2 * first["cost"] - lasted(first)) / 9
    disowned_at = first["started_at"] + seconds(first, "owned_gpu_hours")
    assert before <= repriced_at <= after
    assert before <= disowned_at <= after
    cluster.crash()
    cluster.up()
    assert attempts(tutti) == [first, second]


@pytest.mark.usefixtures("machine")
def test_a_price_that_is_applied_holds_from_then_on(cluster, tutti):
    cluster.up()
    job = tutti.submit("echo x > began; " + SLEEP, "--gpus", 2)
    tutti.read("began")
    before = time.time()
    apply(tutti, hosts=priced(3600))
    after = time.time()
    finish(tutti, job)
    [attempt] = attempts(tutti)
    unpriced = seconds(attempt, "unpriced_hours")
    assert before - 1e-3 <= attempt["started_at"] + unpriced <= after
    assert attempt["cost"] == pytest.approx(lasted(attempt) - unpriced, abs=1e-3)
    assert seconds(attempt, "unpriced_gpu_hours") == pytest.approx(2 * unpriced, abs=1e-3)


def test_the_ledger_needs_nothing_of_the_jobs_records(cluster, tutti):
    cluster.up()
    tutti("wait", tutti.submit("sleep 0.05; exit 3", "--label", "a=b"))
    [attempt] = attempts(tutti)
    assert (attempt["outcome"], attempt["exit_code"], attempt["cost"]) == ("failed", 3, None)
    assert seconds(attempt, "unpriced_hours") == pytest.approx(lasted(attempt), abs=1e-3)
    assert "without a cost_per_hour" in tutti("usage").stderr
    cluster.stop()
    store = sqlite3.connect(tutti.dir / "state" / "tutti.db")
    with store:
        assert store.execute("DELETE FROM records WHERE key LIKE 'job/%'").rowcount
    store.close()
    cluster.up()
    assert tutti.json("jobs") == []
    assert attempts(tutti) == [attempt]


def test_tokens_are_counted_once_across_a_stop_and_a_kill(cluster, engines, tutti):
    [engine] = engines("a", behave=counted_stream)
    keys = [{"key_file": str(tutti.write("key", "sk-x")), "consumer": "/x"}]
    config = {
        "instances": {"a": {"url": engine.url}},
        "consumers": {"/x": {}},
        "gateway": {"keys": keys, "routes": {"any": {}}},
    }

    def post(model):
        body = chat(model=model, stream=True)
        return cluster.post(body, headers={"authorization": "Bearer sk-x"}).status

    def counts():
        names = ("consumer", "model", "requests", "input_tokens", "output_tokens", "cost")
        return [[row[n] for n in names] for row in tutti.json("usage", "--by", "consumer,model")]

    cluster.up(**config)
    assert [post("m"), post("any"), post("unknown")] == [200, 200, 404]
    eventually(lambda: counts() == [["/x", "any", 1, 11, 2, None], ["/x", "m", 1, 11, 2, None]], 15)
    assert post("m") == 200
    cluster.stop()
    spool = tutti.dir / "state" / "tokens.unsent"
    unsent = spool.read_bytes() if spool.exists() else b""
    for _ in range(2):
        cluster.up(**config)
        assert counts() == [["/x", "any", 1, 11, 2, None], ["/x", "m", 2, 22, 4, None]]
        eventually(lambda: not spool.exists())
        cluster.crash()
        spool.write_bytes(unsent)


def test_what_ends_while_the_store_fails_is_counted_once(cluster, engines, tutti):
    cluster.serve(engines("a", behave=counted_stream))
    job = tutti.submit("echo x > began; until [ -e go ]; do sleep 0.02; done")
    tutti.read("began")
    asked = chat(stream=True, stream_options={"include_usage": True})
    _, most = resource.prlimit(cluster.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(cluster.process.pid, resource.RLIMIT_FSIZE, (8192, most))
    assert cluster.post(asked).status == 200
    eventually(lambda: "a write failed" in (tutti.dir / "up.log").read_text(), 15)
    tutti.write("go", "")
    assert cluster.post(asked).status == 200
    resource.prlimit(cluster.process.pid, resource.RLIMIT_FSIZE, (most, most))
    eventually(lambda: tutti("wait", job).returncode == 0, 15)
    eventually(lambda: tutti.json("usage")[0]["requests"] >= 2, 15)
    cluster.crash()
    cluster.up()
    [row], [attempt] = tutti.json("usage"), attempts(tutti)
    assert (row["requests"], row["input_tokens"], attempt["outcome"]) == (2, 22, "done")
    assert seconds(row, "cpu_hours") == pytest.approx(lasted(attempt) / 10, abs=1e-3)


def test_csv_keeps_users_text_as_text(cluster, tutti):
    cluster.up()
    values = ["=SUM(1,2)", 'say "hi"', " @x", "-1", "plain"]
    for value in values:
        tutti("wait", tutti.submit("sleep 0.01", "--label", f"k={value}", "--name=+n"))

    def read(*flags):
        done = subprocess.run(
            [BINARY, "usage", "--csv", *flags], env=tutti.env, capture_output=True, check=True
        )
        assert done.stdout.count(b"\r\n") == done.stdout.count(b"\n") == 1 + len(values)
        return list(csv.DictReader(io.StringIO(done.stdout.decode(), newline=""), strict=True))

    rows = read("--by", "label:k")
    assert [r["label:k"] for r in rows] == ["' @x", "'-1", "'=SUM(1,2)", "plain", 'say "hi"']
    expected = tutti.json("usage", "--by", "label:k")
    assert list(rows[0]) == list(expected[0])
    assert (float(rows[0]["cpu_hours"]), rows[0]["cost"]) == (expected[0]["cpu_hours"], "")
    rows = read("--attempts")
    assert [json.loads(r["labels"]) for r in rows] == [{"k": value} for value in values]
    first = attempts(tutti)[0]
    assert (list(rows[0]), rows[0]["name"]) == (list(first), "'+n")
    started = datetime.datetime.fromisoformat(rows[0]["started_at"].replace("Z", "+00:00"))
    assert started.timestamp() == pytest.approx(first["started_at"], abs=1e-4)
    assert tutti.json("usage", "--until", "2001-01") == []


def test_labels_are_shown_and_the_user_is_not_the_clients_to_say(cluster, tutti):
    cluster.up("--root-token")
    tutti.env["USER"] = tutti.env["LOGNAME"] = "another"
    job = tutti.submit("true", "--label", "z=1", "--label", "a=x=y")
    assert "a=x=y, z=1" in tutti("job", job).stdout
    assert tutti.json("job", job)["user"] == USER
    request = {"command": ["true"], "labels": {"k": "v"}}
    shown = json.loads(cluster.call_api("POST", "/api/v1/jobs", {"request": request})[1])
    assert (shown["labels"], shown["user"]) == ({"k": "v"}, USER)
    for more in ({"user": "another"}, {"labels": {"k": 1}}, {"labels": "k=v"}):
        assert cluster.call_api("POST", "/api/v1/jobs", {"request": request | more})[0] == 400


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["usage", "--by", "usr"], "did you mean 'user'"),
        (["usage", "--by", "day,month"], "only one of"),
        (["usage", "--by", "user", "--by", "user"], "given twice"),
        (["usage", "--by", "label:"], "cannot be a label's key"),
        (["usage", "--since", "2026-02-30"], "is not a day"),
        (["usage", "--since", "2026-03", "--until", "2026-02"], "since is after until"),
        (["usage", "--consumer", "research"], "begins with a slash"),
        (["usage", "--csv", "--json"], "not both"),
        (["usage", "--attempts", "--by", "user"], "cannot go with --by"),
        (["submit", "--label", "k", "true"], "write KEY=VALUE"),
        (["submit", "--label", "k=a\nb", "true"], "one line of printable text"),
        (["submit", "--label", "k=1", "--label", "k=2", "true"], "given twice"),
        (["submit", *(f"--label=k{i}=v" for i in range(33)), "true"], "at most 32 labels"),
    ],
)
def test_bad_input_is_refused_before_any_broker_is_asked(tutti, words, message):
    done = tutti(*words)
    assert done.returncode == 2
    assert message in done.stderr
