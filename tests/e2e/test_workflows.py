"""Dependencies, arrays, and files of several requests."""

import contextlib
import json
import sqlite3

import pytest
from harness import apply, eventually, host

GATE = "until [ -e go ]; do sleep 0.02; done"
SMALL = ("--cpus", "0.01")


def states(tutti, *array):
    return [job["state"] for job in tutti.json("jobs", *array)]


def store(tutti):
    return contextlib.closing(sqlite3.connect(tutti.dir / "state" / "tutti.db"))


def keys(tutti, part):
    with store(tutti) as database:
        return [key for (key,) in database.execute("SELECT key FROM records") if part in key]


def document(name, script="true", env=None, **more):
    run = {"command": ["sh", "-c", script], **({"env": env} if env else {})}
    return {"metadata": {"name": name}, "run": run, **more}


def write_all(tutti, *documents):
    """One on each line."""
    return tutti.write("flow.yaml", "".join(f"--- {json.dumps(each)}\n" for each in documents)).name


def test_a_job_waits_for_others_across_a_restart_and_an_apply(cluster, tutti):
    cluster.up()
    first = tutti.submit(f"{GATE}; echo first >> ran", "--name", "prepare")
    second = tutti.submit("echo second >> ran", "--after", "last")
    third = tutti.submit("echo third >> ran", "--after", f"{first},{second}")
    cluster.crash()
    cluster.up()
    apply(tutti, consumers={"/default": {"share": 2}})
    assert tutti.json("job", third)["after"] == [first, second]
    assert (
        tutti("why", third).stdout
        == "job 3 is waiting: comes after job 1 (prepare, running), job 2 (sh, waiting)\n"
    )
    tutti.write("go", "")
    assert tutti("wait", third, first).returncode == 0
    assert tutti.read("ran").split() == ["first", "second", "third"]
    assert tutti("run", "--after", first, "true").returncode == 0


def test_a_failure_cancels_all_that_comes_after_it(cluster, tutti):
    cluster.up()
    tutti.submit(f"{GATE}; exit 4", "--name", "prepare")
    tutti.submit("true", "--after", "last")
    tutti.submit("true", "--after", "last")
    late = tutti("run", "--after", "last", "--wait-limit", "20ms", "true")
    assert "passed its wait limit of 20ms: it comes after job 3" in late.stderr
    tutti.write("go", "")
    assert tutti("wait", 1, 3).returncode == 4
    tutti.submit("true", "--after", 1)
    assert [(job["state"], job["reason"]) for job in tutti.json("jobs") if job["id"] in "235"] == [
        ("cancelled", "it comes after job 1 (prepare), which failed"),
        ("cancelled", "it comes after job 2 (sh), which was cancelled"),
        ("cancelled", "it comes after job 1 (prepare), which failed"),
    ]


def test_bad_ids_and_indexes_make_no_job(cluster, tutti):
    cluster.up()
    for flags, message in [
        (("--after", "9"), "there is no job '9'"),
        (("--after", "last"), "there is no job of yours"),
        (("--after", "a1"), "there is no job 'a1'"),
        (("--after", "prepare"), "'prepare' is not an id"),
        (("--array", "9-1"), "write 1-9"),
        (("--array", "1,"), "is not an index"),
        (("--array", "1-3:0"), "is not an index"),
        (("--array", "1-3,2"), "index 2 twice"),
        (("--array", "1-3%0"), "after the %"),
        (("--array", "0-10000"), "limit of 10000"),
        (("--array", "0-999999999"), "limit of 10000"),
        (("--array", "0-9999", "--", "echo", "x" * 8000), "limit of 64 MiB"),
    ]:
        done = tutti("submit", *flags, "true")
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert "tutti submit" in tutti("run", "--array", "0-1", "true").stderr
    assert states(tutti) == []


def test_an_array_keeps_to_its_limit_and_shares_one_environment(cluster, tutti):
    cluster.up()
    tutti.env["WORD"] = "hello"
    script = f"{GATE}; echo $WORD $TUTTI_ARRAY_JOB $TUTTI_ARRAY_INDEX"
    array = tutti.submit(script, "--name", "sweep", "--array", "1, 3,5-9:2%2", *SMALL)
    follower = tutti.submit("true", "--after", "last")
    cluster.crash()
    assert len(keys(tutti, "environment")) == 2
    cluster.up()
    assert [job["name"] for job in tutti.json("jobs", array)] == [f"sweep.{i}" for i in "13579"]
    assert states(tutti, array) == ["running"] * 2 + ["waiting"] * 3
    assert "runs at most 2 at once" in tutti("why", f"{array}.9").stdout
    assert "array a1 (5 of 5 jobs to go)" in tutti("why", follower).stdout
    assert tutti.json("job", array)["counts"] == {"waiting": 3, "running": 2}
    assert tutti("logs", array).returncode == 2
    waiting = tutti.spawn("wait", array)
    tutti.write("go", "")
    assert waiting.wait(15) == 0
    assert states(tutti, array) == ["done"] * 5
    assert tutti("logs", f"{array}.7").stdout == "hello a1 7\n"
    assert tutti("wait", follower).returncode == 0
    cluster.stop()
    assert keys(tutti, "environment") == []


def test_an_array_ends_as_its_first_failure_and_is_cancelled_whole(cluster, tutti):
    cluster.up()
    array = tutti.submit("exit $TUTTI_ARRAY_INDEX", "--array", "0,6,7%1")
    follower = tutti.submit("true", "--after", array)
    done = tutti("wait", array, follower)
    assert done.returncode == 6
    assert "array a1 failed: 1 done, 2 failed; job 2 (sh.6): exited with status 6" in done.stderr
    assert "job 4 was cancelled: it comes after job 2 (sh.6), which failed" in done.stderr
    array = tutti.submit("exec sleep 60", "--array", "0-199%1")
    assert tutti("cancel", "last").returncode == 0
    tutti("wait", array)
    assert states(tutti, array) == ["cancelled"] * 200
    assert sum(job["attempt"] for job in tutti.json("jobs", array)) == 1


def test_a_batch_that_a_crash_cut_short_is_forgotten(cluster, tutti):
    cluster.up()
    first = tutti.submit("exec sleep 60")
    tutti.submit("true", "--array", "0-4", "--after", first)
    cluster.stop()
    with store(tutti) as database:
        database.execute("DELETE FROM records WHERE key LIKE 'job/%6/state'")
        database.commit()
    cluster.up()
    assert states(tutti) == ["running"]
    assert tutti.submit("true") == "2"
    cluster.crash()
    cluster.up()
    eventually(lambda: states(tutti) == ["running", "done"])
    assert keys(tutti, "environment/") == []


def test_a_file_starts_in_the_order_of_its_names(cluster, tutti):
    cluster.up()
    tutti.env["WORD"] = "common"
    say = "echo $WORD$TUTTI_ARRAY_INDEX >> ran"
    dag = {"execution_model": {"task": {"dependencies": "dag"}}}
    flow = write_all(
        tutti,
        document("report", say, after=["train", "prepare"], workload=dag),
        document("prepare", say, {"WORD": "prepare"}),
        document("train", say, {"WORD": "train"}, after="prepare", array="0-1%1"),
    )
    assert "tutti submit -f" in tutti("run", "-f", flow).stderr
    ids = tutti("submit", "-f", flow, *SMALL).stdout.split()
    assert ids == ["1", "a2", "4"]
    assert tutti("wait", *ids).returncode == 0
    assert tutti.read("ran").split() == ["prepare", "train0", "train1", "common"]


@pytest.mark.parametrize(
    ("documents", "line", "message"),
    [
        ([document("one"), document("two", after="oen")], 2, "'one'"),
        ([document("one"), document("two", after="two")], 2, "cycle, two after two"),
        ([document("x", after="y"), document("y", after="x")], 1, "x after y after x"),
        ([document("x"), document("x"), document("y", after="x")], 3, "several are named 'x'"),
        ([document("x"), document("y", array="3-1")], 2, "runs backwards"),
    ],
)
def test_a_bad_file_is_refused_at_its_line(tutti, documents, line, message):
    flow = write_all(tutti, *documents)
    for done in tutti("validate", flow), tutti("submit", "-f", flow):
        assert done.returncode == 2
        assert done.stderr.startswith(f"flow.yaml:{line}:") and message in done.stderr


def test_a_file_is_taken_whole_or_not_at_all_and_only_once(cluster, tutti):
    cluster.up("--root-token")
    flow = write_all(tutti, document("x"), document("y", group="nowhere"))
    assert "request 2" in tutti("submit", "-f", flow).stderr
    assert states(tutti) == []
    flow = write_all(tutti, document("x"), document("y", resreq="ncpus > 99999"))
    done = tutti("submit", "-f", flow)
    assert (done.returncode, done.stdout) == (3, "")
    assert "job 2 was refused: no known host" in done.stderr
    assert states(tutti) == ["cancelled", "refused"]
    requests = [{"command": ["true"], "name": "x"}, {"command": ["true"], "after": "x"}]
    body = {"requests": [{"request": request} for request in requests], "key": "once"}
    for _ in range(2):
        answer = json.loads(cluster.call_api("POST", "/api/v1/jobs", body)[1])
        assert [job["id"] for job in answer["submitted"]] == ["3", "4"]
    assert len(states(tutti)) == 4


def play(tutti, jobs, **more):
    return tutti.json("sim", tutti.write("s.yaml", {"hosts": {"n": host()}, "jobs": jobs, **more}))


def test_a_scenarios_jobs_come_after_names(tutti):
    jobs = [
        {"name": "report", "after": ["sweep", "fetch"], "runs_for": "1s"},
        {"name": "fetch", "at": "5s", "copies": 2, "every": "5s", "runs_for": "10s"},
        {"name": "sweep", "after": "fetch", "array": "2-6:2%2", "runs_for": "30s"},
    ]
    assert {job["name"]: job["started_at"] for job in play(tutti, jobs)["jobs"]} == {
        "fetch.0": 5,
        "fetch.1": 10,
        "sweep.2": 20,
        "sweep.4": 20,
        "sweep.6": 50,
        "report": 80,
    }
    done = tutti("sim", tutti.write("s.yaml", "jobs:\n- name: x\n- {name: y, after: 1}\n").name)
    assert done.stderr.startswith("s.yaml:3:20: after: nothing here is named '1'")


def test_a_job_that_is_held_back_is_no_demand(tutti):
    jobs = [
        {"name": "gate", "consumer": "/a"},
        {"name": "held", "consumer": "/a", "gpus": 4, "after": "gate"},
        {"name": "busy", "consumer": "/b", "gpus": 8},
    ]
    result = play(tutti, jobs, consumers={"/a": {"own": {"gpu": 8}}, "/b": {}})
    assert [job["state"] for job in result["jobs"]] == ["running", "waiting", "running"]


def test_a_long_chain_is_cancelled_to_its_end(tutti):
    chain = [{"name": f"j{i}", "after": f"j{i + 1}"} for i in range(3000)] + [{"name": "j3000"}]
    jobs = play(tutti, chain, events=[{"at": "1s", "cancel": "j3000"}])["jobs"]
    assert {(job["state"], job["ended_at"]) for job in jobs} == {("cancelled", 1)}


def test_ids_are_printed_whenever_some_of_a_file_goes_on(cluster, tutti):
    cluster.up()
    flow = write_all(tutti, document("x", GATE), document("y", after="x", wait_limit="0s"))
    done = tutti("submit", "-f", flow)
    assert (done.returncode, done.stdout) == (0, "1\n2\n")
    assert "job 2 was refused" in done.stderr
    assert states(tutti) == ["running", "refused"]


def test_a_job_that_comes_after_a_failure_says_at_once_that_it_is_cancelled(cluster, tutti):
    cluster.up()
    assert tutti("run", "--", "false").returncode == 1
    assert "cancelled" in tutti("submit", "--after", 1, "--", "true").stderr


def test_an_unknown_id_is_blamed_on_where_it_was_written(cluster, tutti):
    cluster.up()
    one = write_all(tutti, document("x", after="998"))
    assert tutti("submit", "-f", one).stderr.startswith("flow.yaml:1:")
    assert "flow.yaml" not in tutti("submit", "-f", one, "--after", 999).stderr
    several = write_all(tutti, document("x"), document("y", after="999"))
    assert "request 2: after" in tutti("submit", "-f", several).stderr


@pytest.mark.parametrize("command", ["submit", "plan"])
@pytest.mark.parametrize(
    ("flags", "message"),
    [(("--min-members", 1), "an elastic gang"), (("--set", "gang_scheduled=false"), "together")],
)
def test_the_members_that_a_resreq_counts_are_checked_too(cluster, tutti, command, flags, message):
    cluster.up()
    done = tutti(command, *flags, "-R", "1*{rusage[mem=1]} + 1*{rusage[mem=2]}", "--", "true")
    assert (done.returncode, message in done.stderr) == (2, True)
    assert states(tutti) == []
