"""Tokens, what their holders may spend, and the audit log."""

import json
import os
import pwd

import pytest
from harness import eventually

ME = pwd.getpwuid(os.geteuid()).pw_name
CONSUMERS = {"/research/vision": {}, "/research/speech": {}, "/researchers": {}, "/prod": {}}


@pytest.fixture
def running(fleet):
    fleet.broker("--root-token", consumers=CONSUMERS)
    fleet.agent("n1")
    return fleet


def test_tokens_are_listed_without_their_secrets_and_outlive_the_broker(tutti, fleet):
    broker = fleet.broker()
    made = tutti.json("token", "create", "--role", "Viewer", "--note", "<b>grafana</b> é")
    assert made["expires_at"] - made["created_at"] == pytest.approx(90 * 86400)
    forever = tutti.json("token", "create", "--role", "admin", "--expires", "never")
    assert (forever["expires_at"], forever["user"]) == (None, ME)
    broker.crash()
    broker.start().url("api")
    secret = made["token"].split("_")[2]
    assert fleet.remote(f" {made['token']}\r\n", "hosts").returncode == 0
    assert tutti.json("token", "list")[0] == {k: v for k, v in made.items() if k != "token"}
    assert "<b>grafana</b> é" in tutti("token", "list").stdout
    for path in (*broker.state.glob("tutti.db*"), tutti.dir / "state.log"):
        assert secret.encode() not in path.read_bytes()


def test_a_job_is_not_given_its_submitters_token(running):
    done = running.remote(running.token("admin"), "run", "--", "env")
    assert "TUTTI_ADDR=" in done.stdout and "TUTTI_TOKEN" not in done.stdout


def test_tokens_count_only_under_the_key_that_they_were_made_under(tutti, cluster):
    cluster.up()
    token = tutti.json("token", "create", "--role", "admin")["token"]
    key, away = tutti.dir / "state/cluster.key", tutti.dir / "away.key"
    for source, target, status in (key, away, 401), (away, key, 200):
        cluster.stop()
        source.replace(target)
        cluster.up()
        assert cluster.call_api("GET", "/api/v1/tokens", token=token)[0] == status
        assert len(tutti.json("token", "list")) == (status == 200)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("create", "role: write viewer"),
        ("create --role user", "user: name the Unix account"),
        ("create --role user --user a:b", "cannot name a Unix account"),
        (f"create --role user --user {ME} --consumers /prd", "did you mean '/prod'"),
        ("create --role viewer --consumers /prod", "only a token with the role user"),
        ("create --role agent", "hosts: say which names"),
        ("create --role agent --hosts n[3-1]", "runs backwards"),
        ("create --role agent --hosts gpu0?", "no host can be named"),
        ("create --role admin --hosts n1", "only a token with the role agent"),
        ("create --role admin --expires 30", "expires: write a time"),
        ("list --role admin", "only for `tutti token create`"),
        ("revoke", "tutti token revoke ID"),
        ("revoke 123", "no token has that id"),
    ],
)
def test_bad_terms_make_no_token(tutti, fleet, words, message):
    fleet.broker(consumers=CONSUMERS)
    done = tutti("token", *words.split())
    assert done.returncode == 2 and message in done.stderr, done.stderr
    assert tutti.json("token", "list") == []


def test_a_user_spends_only_their_own_consumers(tutti, running):
    def submit(token, *flags):
        return running.remote(token, "submit", "--json", *flags, "--", "true")

    branch = running.token("user", "--user", ME, "--consumers", "/research")
    assert submit(branch, "--consumer", "/research/speech").returncode == 0
    for flags in ((), ("--consumer", "/prod"), ("--consumer", "/researchers")):
        assert "may not use the share" in submit(branch, *flags).stderr
    file = tutti.write(
        "job.yaml",
        {
            "kind": "ResourceRequest",
            "apiVersion": "v1",
            "metadata": {"namespace": "prod"},
            "spec": {},
        },
    )
    assert "may not use the share of /prod" in submit(branch, "-f", file).stderr
    assert "may not use" in running.remote(branch, "plan", "--consumer", "/prod").stderr
    leaf = running.token("user", "--user", ME, "--consumers", "/prod")
    assert json.loads(submit(leaf).stdout)["consumer"] == "/prod"
    assert len(tutti.json("jobs")) == 2


def test_a_command_is_shown_only_to_its_user(tutti, running):
    job = tutti.submit("true hunter2")
    array = tutti.submit("true hunter2", "--array", "1-2")
    viewer = running.token("viewer")
    for name in (job, array):
        assert "hunter2" in tutti("job", name).stdout
        for words in (("job", name), ("job", "--json", name), ("wait", "--json", name), ("jobs",)):
            done = running.remote(viewer, *words)
            assert done.returncode == 0 and "hunter2" not in done.stdout + done.stderr, words


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_a_token_that_ends_ends_its_open_calls(tutti, running, ending):
    job = tutti.submit("echo begun; sleep 60")
    expiry = "3s" if ending == "expired" else "1h"
    made = tutti.json("token", "create", "--role", "admin", "--expires", expiry)
    tutti.env |= {"TUTTI_ADDR": running.address, "TUTTI_TOKEN": made["token"]}
    follower = tutti.spawn("logs", "-f", job)
    del tutti.env["TUTTI_ADDR"]
    assert follower.stdout.readline() == b"begun\n"
    if ending == "revoked":
        tutti.json("token", "revoke", made["id"])
    assert follower.wait(10) == 1
    assert ending.encode() in follower.stderr.read()


def test_a_broker_without_privileges_serves_only_its_own_user(tutti, fleet):
    fleet.broker()
    done = tutti("token", "create", "--role", "user", "--user", "daemon")
    assert ("serves only" in done.stderr) == (os.geteuid() != 0)


def test_the_audit_log_says_who_changed_what(tutti, running):
    made = tutti.json("token", "create", "--role", "user", "--user", ME)
    job = running.remote(
        made["token"], "submit", "--name", "nap", "--", "sleep", "60"
    ).stdout.strip()
    running.remote(made["token"], "cancel", "last")
    running.remote(made["token"], "drain", "n1")
    tutti("drain", "n1")
    tutti.json("token", "revoke", made["id"])
    broker = running.daemons[0]
    broker.crash()
    broker.start().url("api")
    entries = tutti.json("audit", "--after", "2")
    assert [(e["action"], e["via"], e["token"]) for e in entries] == [
        ("tokens.create", "socket", None),
        ("jobs.submit", "token", made["id"]),
        ("jobs.cancel", "token", made["id"]),
        ("hosts.drain", "socket", None),
        ("tokens.revoke", "socket", None),
    ]
    assert {entry["user"] for entry in entries} == {ME}
    assert entries[1]["subject"] == f"job {job} (nap), in /default"
    assert tutti.json("audit", "--user", "someone") == []


def test_jobs_push_no_other_entries_out_of_the_audit_log(tutti, fleet):
    broker = fleet.broker(broker={"audit_entries": 2})
    fleet.token("viewer")
    for _ in range(4):
        tutti.submit("true")
    broker.stop()
    broker.start()
    eventually(lambda: tutti("audit").returncode == 0)
    assert [entry["number"] for entry in tutti.json("audit")] == [1, 4, 5]
