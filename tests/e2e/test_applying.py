"""Changing policy under running jobs: previews, refusals, revisions and restarts."""

import getpass
import json
import os
import resource
import socket

import pytest
from harness import alive, apply, chat, eventually

# One CPU, however many the host has, and a job takes a quarter of it.
POOL = {"pool": {"per_host": {"cpu": 1}}}


def policy(**consumers):
    """Each consumer's policy in the pool."""
    return {
        "groups": POOL,
        "consumers": {f"/{name}": {"groups": {"pool": keys}} for name, keys in consumers.items()},
    }


OPEN = policy(a={}, b={})
CAPPED = policy(a={"limit": {"cpu": 0.5}}, b={})


def submit(tutti, consumer, count=1, *flags):
    place = ("--cpus", "0.25", "--group", "pool", "--consumer", consumer)
    script = "echo $$ > pid$TUTTI_JOB; exec sleep 600"
    return [tutti.submit(script, *place, *flags) for _ in range(count)]


def running(tutti):
    return [job["id"] for job in tutti.json("jobs") if job["state"] == "running"]


def numbers(tutti):
    return [row["revision"] for row in tutti.json("revisions")]


def actions(report):
    return [(job["action"], job["id"], job["anyway"]) for job in report["jobs"]]


def preview(tutti, **config):
    return tutti.json("apply", "--dry-run", tutti.write("next.yaml", config))


def test_an_eviction_is_shown_then_refused_then_done_as_shown(cluster, tutti):
    cluster.up(**OPEN)
    borrowers = submit(tutti, "/a", 4)
    pids = {job: int(tutti.read(f"pid{job}")) for job in borrowers}
    [late] = submit(tutti, "/a")
    report = preview(tutti, **CAPPED)
    assert actions(report) == [("evict", "3", False), ("evict", "4", False)]
    assert "over a cap" in report["jobs"][0]["reason"]
    assert (report["applied"], report["victims"], report["sections"]) == (False, 2, ["consumers"])
    [row] = report["consumers"]
    assert (row["consumer"], row["group"]) == ("/a", "pool")
    assert (row["before"]["entitled"]["cpu"], row["after"]["entitled"]["cpu"]) == (1, 0.5)

    refused = tutti("apply", "next.yaml")
    assert refused.returncode == 1
    assert "evict or shrink 2 running jobs; add --yes" in refused.stderr
    assert "loses cpu 1 -> 0.5" in refused.stdout
    assert json.loads(tutti("apply", "--json", "next.yaml").stdout) == report
    assert (running(tutti), numbers(tutti)) == (borrowers, [1])

    assert tutti.json("apply", "--yes", "next.yaml") == {**report, "applied": True, "revision": 2}
    eventually(lambda: [job for job, pid in pids.items() if alive(pid)] == ["1", "2"])
    assert tutti.json("job", late)["state"] == "waiting"
    assert b'tutti_evictions_total{consumer="/a"} 2' in cluster.call_api("GET", "/metrics")[1]


def test_a_new_owner_is_shown_to_start_in_the_room_of_its_victim(cluster, tutti):
    cluster.up(**policy(a={}, b={"share": 0}))
    submit(tutti, "/a", 4)
    [owner] = submit(tutti, "/b")
    report = preview(tutti, **policy(a={}, b={"own": {"cpu": 0.25}}))
    assert actions(report) == [("evict", "4", False), ("start", owner, False)]
    assert f"by job {owner} of /b" in report["jobs"][0]["reason"]
    assert "gains cpu 0 -> 0.25" in tutti("apply", "-y", "next.yaml").stdout
    eventually(lambda: running(tutti) == ["1", "2", "3", owner])


def test_a_shrink_needs_yes_and_growth_does_not(cluster, tutti):
    cluster.up(**OPEN)
    [job] = submit(tutti, "/a", 1, "--members", "4", "--min-members", "1")
    [change] = preview(tutti, **CAPPED)["jobs"]
    assert (change["action"], change["members"]) == ("shrink", 2)
    assert tutti("apply", "next.yaml").returncode == 1
    tutti.json("apply", "--yes", "next.yaml")
    assert actions(apply(tutti, **OPEN)) == [("grow", job, False)]


def test_a_stop_that_is_under_way_is_not_blamed_on_the_change(cluster, tutti):
    owned = policy(a={}, b={"own": {"cpu": 1}})
    cluster.up(**owned)
    flags = ("--cpus", "1", "--group", "pool", "--consumer", "/a")
    tutti.submit("trap '' TERM; echo > ready; until [ -e go ]; do sleep 0.05; done", *flags)
    tutti.read("ready")
    [owner] = submit(tutti, "/b")
    report = apply(tutti, **owned, fairshare={"half_life": "1h"})
    (tutti.dir / "go").touch()
    assert (actions(report), report["victims"]) == ([("start", owner, True)], 0)


@pytest.mark.parametrize(
    "config, mention",
    [
        (policy(b={}), "/a cannot be removed while it has jobs: 1, 2, 3, 4, 5"),
        (policy(**{"a/x": {}}), "/a cannot be given children while it has jobs: 1, 2, 3, 4, 5"),
        ({"consumers": {"/a": {}}}, "pool cannot be removed while jobs wait for it: 5;"),
        (policy(a={"own": {"cpu": -1}}), "next.yaml:"),
        (policy(a={"own": {"cpu": 1e30}}), "next.yaml:"),
        (policy(a={"own": {"cpu": 1}, "limit": {"cpu": 0.5}}), "next.yaml:"),
    ],
)
def test_a_refused_policy_leaves_the_old_one_whole(cluster, engines, tutti, config, mention):
    [engine] = engines("e")
    cluster.up(**OPEN)
    submit(tutti, "/a", 5)
    before = tutti.json("consumers")
    path = tutti.write("next.yaml", {**config, "instances": {"e": {"url": engine.url}}})
    for flag in ("--dry-run", "--yes"):
        done = tutti("apply", flag, path)
        assert (done.returncode, mention in done.stderr) == (2, True), done.stderr
    assert (tutti.json("instances"), numbers(tutti)) == ([], [1])
    assert [row["cap"] for row in tutti.json("consumers")] == [row["cap"] for row in before]
    assert len(running(tutti)) == 4


@pytest.mark.parametrize("path", ["/dev/stdin", "/dev/fd/0", "pipe", "link"])
def test_a_stream_is_refused_since_the_broker_would_read_its_own(cluster, tutti, path):
    cluster.up(**OPEN)
    os.mkfifo(tutti.dir / "pipe")
    (tutti.dir / "link").symlink_to("/dev/stdin")
    done = tutti("apply", path)
    assert (done.returncode, "save it to a file" in done.stderr) == (2, True)
    assert numbers(tutti) == [1]
    assert tutti.json("apply", "/dev/null")["sections"] == ["groups", "consumers"]


def test_running_work_moves_when_its_group_goes(cluster, tutti):
    cluster.up(**OPEN)
    [job] = submit(tutti, "/a")
    report = apply(tutti, consumers={"/a": {}})
    assert actions(report) == [("move", job, False)]
    assert "name the group pool" in report["warnings"][0]
    assert [group["group"] for group in report["groups"]] == ["default", "pool"]
    assert tutti.json("job", job)["group"] == "default"


def test_hosts_values_change_live_and_a_lifted_pin_shows_the_report_again(cluster, tutti):
    name = socket.gethostname()
    groups = {"r2": {"select": "rack == 'r2'"}}
    cluster.up(hosts={name: {"values": {"rack": "r1", "cost_per_hour": 2}}}, groups=groups)
    sensed = cluster.values("hosts")["arch"]
    apply(tutti, hosts={name: {"values": {"rack": "r2", "arch": "other"}}}, groups=groups)
    values = cluster.values("hosts")
    assert (values["rack"], values["arch"], "cost_per_hour" in values) == ("r2", "other", False)
    assert tutti("run", "--group", "r2", "true").returncode == 0
    apply(tutti)
    assert cluster.values("hosts")["arch"] == sensed


def test_routing_sees_a_hosts_new_values(cluster, engines, tutti):
    [engine] = engines("e")
    cluster.serve([engine])
    wish = {"x-tutti-resreq": "region == 'eu'"}
    assert cluster.post(chat(), headers=wish).status == 503
    hosts = {socket.gethostname(): {"values": {"region": "eu"}}}
    apply(tutti, hosts=hosts, instances={"e": {"url": engine.url}})
    assert cluster.post(chat(), headers=wish).status == 200


def test_a_change_to_a_plan_that_is_not_in_force_is_pointed_out(cluster, tutti):
    def plans(share):
        # The first plan holds all week, so the second never does.
        return {
            "always": {"consumers": {"/default": {"share": 2}}},
            "night": {"from": "20:00", "to": "08:00", "consumers": {"/default": {"share": share}}},
        }

    cluster.up(plans=plans(3))
    assert preview(tutti, plans=plans(3))["plans"] == []
    assert preview(tutti, plans=plans(4))["plans"] == [
        {"name": "night", "change": "changed", "in_force": False}
    ]
    assert "night is changed; it is not in force now" in tutti("apply", "next.yaml").stdout


@pytest.mark.parametrize(
    "config, mention",
    [(policy(b={}), b"/a cannot be removed"), (CAPPED, b"add --yes")],
)
def test_jobs_that_arrive_while_the_gateway_prepares_can_still_stop_a_change(
    cluster, engines, tutti, config, mention
):
    [engine] = engines("e")
    cluster.up(**OPEN, instances={"e": {"url": engine.url}})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(10)
        instances = {"silent": {"url": f"http://127.0.0.1:{silent.getsockname()[1]}"}}
        first = tutti.spawn("apply", tutti.write("next.yaml", {**config, "instances": instances}))
        with silent.accept()[0]:
            submit(tutti, "/a", 1, "--members", "4")
            assert "another configuration is being applied" in tutti("apply", "tutti.yaml").stderr
        silent.close()
        assert mention in first.communicate(timeout=20)[1]
    assert (running(tutti), numbers(tutti)) == (["1"], [1])
    assert [row["name"] for row in tutti.json("instances")] == [cluster.post(chat()).instance]
    assert tutti("apply", "tutti.yaml").returncode == 0


def test_a_revision_is_listed_printed_and_restored_under_the_same_rules(cluster, tutti):
    cluster.up(**CAPPED)
    text = tutti.read("tutti.yaml")
    apply(tutti, **OPEN)
    assert apply(tutti, **OPEN)["revision"] == 2
    submit(tutti, "/a", 4)
    (tutti.dir / "tutti.yaml").unlink()
    assert tutti("revisions", 1).stdout == tutti.json("revisions", 1)["text"] == text
    assert tutti.json("apply", "--dry-run", "--revision", 1)["victims"] == 2
    assert tutti("apply", "--revision", 1).returncode == 1
    assert "in force, as revision 3" in tutti("apply", "--revision", 1, "--yes").stdout
    rows = tutti.json("revisions")
    assert [(row["origin"], row["restores"], row["path"]) for row in rows] == [
        ("up", None, str(tutti.dir / "tutti.yaml")),
        ("apply", None, str(tutti.dir / "next.yaml")),
        ("restore", 1, str(tutti.dir / "tutti.yaml")),
    ]
    assert {row["user"] for row in rows} == {getpass.getuser()}
    assert json.loads(cluster.call_api("GET", "/api/v1/revisions")[1]) == rows
    assert "3 (in force)" in tutti("revisions").stdout
    for words in (["revisions", 9], ["apply", "--revision", "x"], ["apply"]):
        assert tutti(*words).returncode == 2


def test_only_the_last_hundred_revisions_are_kept(cluster, tutti):
    cluster.up()
    for share in range(1, 103):
        apply(tutti, consumers={"/a": {"share": share}})
    cluster.crash()
    cluster.up()
    assert numbers(tutti) == list(range(4, 104))


def test_a_file_larger_than_a_frame_is_applied_and_kept(cluster, engines, tutti):
    [engine] = engines("e")
    cluster.up()
    text = ("#" * 999 + "\n") * 9000 + f"instances: {{e: {{url: '{engine.url}'}}}}\n"
    assert tutti.json("apply", tutti.write("next.yaml", text))["added"] == ["e"]
    cluster.crash()
    cluster.up()
    assert cluster.post(chat()).status == 200
    assert tutti("revisions", 2).stdout == text


def test_a_crash_goes_on_with_what_was_applied_until_the_file_is_edited(cluster, tutti):
    cluster.up(**CAPPED)
    apply(tutti, **OPEN)
    jobs = submit(tutti, "/a", 4)
    cluster.crash()
    cluster.up(**CAPPED)
    assert "going on with revision 2" in tutti.read("up.log")
    assert (running(tutti), numbers(tutti)) == (jobs, [1, 2])
    cluster.crash()
    cluster.up(**CAPPED, fairshare={"half_life": "1h"})
    assert "becomes revision 3" in tutti.read("up.log")
    eventually(lambda: running(tutti) == jobs[:2])


def test_a_restore_outlasts_the_file_that_was_edited_and_applied_before_it(cluster, tutti):
    cluster.up(**OPEN)
    tutti.json("apply", tutti.write("tutti.yaml", CAPPED))
    tutti.json("apply", "--revision", 1)
    cluster.crash()
    cluster.up(**CAPPED)
    assert numbers(tutti) == [1, 2, 3]


def test_up_with_no_file_goes_on_and_reads_key_files_anew(cluster, tutti):
    cluster.up()
    key = tutti.write("key", "sk-never-stored\n")
    apply(tutti, **OPEN, gateway={"keys": [{"key_file": "key"}]})
    cluster.crash()
    assert all(b"never-stored" not in f.read_bytes() for f in tutti.dir.glob("state/tutti.db*"))
    up = ("up", "--listen", "127.0.0.1:0", "--gateway", "127.0.0.1:0")
    key.unlink()
    assert "cannot go on with revision 2" in tutti(*up).stderr
    tutti.write("key", "sk-another\n")
    assert b"going on with revision 2" in tutti.spawn(*up).stderr.readline()
    eventually(lambda: '"/b"' in tutti("consumers", "--json").stdout)


def test_a_policy_outlasts_a_failed_write_and_is_stored_once_it_can_be(cluster, tutti):
    cluster.up()
    apply(tutti, **OPEN)
    _, most = resource.prlimit(cluster.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(cluster.process.pid, resource.RLIMIT_FSIZE, (8192, most))
    assert "store" in tutti("apply", tutti.write("next.yaml", policy(c={}))).stderr
    resource.prlimit(cluster.process.pid, resource.RLIMIT_FSIZE, (most, most))
    eventually(lambda: tutti("run", "--consumer", "/c", "true").returncode == 0, 15)
    cluster.crash()
    cluster.up()
    assert numbers(tutti) == [1, 2, 3]


def test_the_gateway_keeps_step_with_a_change_whose_write_failed(cluster, engines, tutti):
    cluster.up()
    apply(tutti, **OPEN)
    _, most = resource.prlimit(cluster.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(cluster.process.pid, resource.RLIMIT_FSIZE, (8192, most))
    config = {"instances": {"e": {"url": engines("e")[0].url}}}
    assert "store" in tutti("apply", tutti.write("next.yaml", config)).stderr
    resource.prlimit(cluster.process.pid, resource.RLIMIT_FSIZE, (most, most))
    eventually(lambda: cluster.post(chat()).instance == "e")


def test_the_defaults_are_a_revision_that_can_be_restored(tutti):
    up = ("up", "--listen", "127.0.0.1:0", "--gateway", "127.0.0.1:0")
    for _ in range(2):
        process = tutti.spawn(*up)
        assert any(b"is up" in line for line in process.stderr)
        assert [row["path"] for row in tutti.json("revisions")] == [None]
        process.terminate()
        process.wait()
    assert any(b"is up" in line for line in tutti.spawn(*up).stderr)
    apply(tutti, **OPEN)
    assert tutti.json("apply", "--revision", 1)["sections"] == ["groups", "consumers"]
    assert tutti("revisions", 3).stdout == ""
