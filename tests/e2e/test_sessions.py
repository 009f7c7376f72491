"""Sessions, their tasks and those tasks' children."""

import pytest
from harness import eventually
from troupe import DRILL, ask, sdk


@pytest.fixture(autouse=True)
def running(cluster, stage):
    cluster.up()
    stage.deploy(replicas=2)
    stage.await_idle(2)


def test_common_data_goes_once_and_updates_in_order(stage):
    with stage.open(common="market") as session:
        for update in range(20):
            session.update(update)
            for _ in range(5):
                session.submit(("who", 0.002))
        for result in session:
            seen = result.value["updates"]
            assert result.value["common"] == "market"
            assert seen == list(range(len(seen))) and len(seen) > result.task // 5
    assert stage.diary(1).count("session_enter") == stage.diary(2).count("session_enter") == 1


def test_suspend_resume_and_cancel(stage, tutti):
    with stage.open(name="risk") as session, stage.open() as other:
        assert tutti.json("session", "suspend", "puppet", "risk")["state"] == "suspended"
        session.submit(1), session.sync()
        assert list(other.map(range(1000))) == list(range(1000))
        with pytest.raises(sdk.Timeout):
            session.receive(0.2)
        assert stage.session("risk")["pending"] == 1
        assert "resume" not in tutti("session", "resume", "puppet", "risk").stderr
        assert session.receive(30).value == 1
        session.submit(("who", 0.5))
        stage.cluster.cancel_session("puppet", "risk")
        for attempt in (session.receive, lambda: session.submit(1)):
            with pytest.raises(sdk.Error, match="cancelled"):
                attempt()
        assert list(other.map([5])) == [5]
    eventually(lambda: tutti.json("sessions") == [])


def test_a_poison_task_fails_alone(stage):
    poison = {100: "failure", 2000: "exit", 3000: "fatal"}
    with stage.open() as session:
        for number in range(5000):
            session.submit(("end", poison[number]) if number in poison else number)
        results = {result.task: result for result in session}
    assert [n for n in range(5000) if results[n].error or results[n].value != n] == list(poison)
    assert "Traceback" in results[100].error and "puppet.py" in results[100].error
    assert results[100].error.endswith("RuntimeError: a planted failure\n")
    assert "exited; see `tutti logs" in results[2000].error
    assert stage.diary().count("task-100") == 4 <= stage.diary().count("task-2000") <= 5


def test_short_tasks_do_not_wait_behind_a_slow_one(stage, tutti):
    with stage.open() as session:
        list(session.map(range(5000)))
        for number in range(1000):
            session.submit(number if number != 3 else ("wait", "go"))
        assert len([session.receive(30) for _ in range(999)]) == 999
        tutti.write("go", "")
        assert session.receive(30).task == 5003


def test_another_client_collects_the_rest(stage):
    first = stage.open(name="night", recoverable=True)
    for number in range(3000):
        first.submit(number)
    seen = [first.receive(30).value for _ in range(1000)]
    first.detach()
    assert not stage.session("night")["attached"]
    with pytest.raises(sdk.Invalid, match="attach to it"):
        stage.open(name="night")
    with pytest.raises(sdk.Invalid, match="from 1000 to"):
        stage.attach("night", received=999)
    second = stage.attach("night", keep_results=True)
    assert (second.submitted, second.received, second.submit(3000)) == (3000, 1000, 3000)
    second.sync()
    assert len([second.receive(30) for _ in range(500)]) == 500
    with stage.attach("night") as third:
        assert sorted(seen + [result.value for result in third]) == list(range(3001))
        with pytest.raises(sdk.Denied, match="another client"):
            second.submit(0), second.sync()
    with pytest.raises(sdk.NotFound):
        stage.attach("night")


def test_an_exception_ends_only_a_session_that_is_not_recoverable(stage, tutti):
    for name in ("brief", "lasting"):
        with pytest.raises(KeyError), stage.open(name=name, recoverable=name == "lasting"):
            raise KeyError
    eventually(lambda: [row["name"] for row in tutti.json("sessions")] == ["lasting"])


def test_recursion_does_not_deadlock(stage):
    stage.deploy("lone", replicas=1)
    for service in ("puppet", "lone"):
        with stage.open(service) as session:
            shapes = [(3, 6), (1, 64), *30 * [(2, 4)]]
            sizes = session.map(("tree", *shape) for shape in shapes)
            assert list(sizes) == [1093, 65, *30 * [31]]
            with pytest.raises(sdk.TaskError, match="64 generations"):
                ask(session, "tree", 1, 65)


@pytest.mark.parametrize("way", ["service", "resreq"])
def test_recursion_between_particular_instances_does_not_deadlock(stage, way):
    stage.deploy("a", replicas=1), stage.deploy("b", replicas=1)
    stage.deploy("both", replicas=2, values={"side": "string"})
    if way == "service":
        sessions, options = [stage.open("a"), stage.open("b")], [{way: "b"}, {way: "a"}]
    else:
        options = [{way: "side == 'b'"}, {way: "side == 'a'"}]
        with stage.open("both") as session:
            for side in "ab":
                ask(session, "tell", "side", side, resreq="!defined(side)")
        sessions = [stage.open("both"), stage.open("both")]
    for _ in range(40):
        sessions[0].submit(("volley", 5, options)), sessions[1].submit(("volley", 5, options[::-1]))
    assert [result.value for session in sessions for result in session] == 80 * [63]


@pytest.mark.parametrize("detour", [False, True])
def test_a_child_that_kills_its_parents_instance_is_not_tried_for_ever(stage, detour):
    stage.deploy("lone", replicas=1, task_retries=1)
    task = ("relay", [("end", "exit")], {"service": "lone"})
    with stage.open("lone") as session, pytest.raises(sdk.TaskError, match="a child took it down"):
        ask(session, *(("relay", [task], {"service": "puppet"}) if detour else task))
    assert stage.diary().count("task-0") >= 2


def test_anothers_poison_costs_a_parent_no_retry(stage):
    stage.deploy("lone", replicas=1, task_retries=0, sharing="strict")
    with stage.open("lone") as family, stage.open("lone", priority=2) as poison:
        list(poison.map(range(1000)))
        family.submit(("relay", range(50000), {}))
        eventually(lambda: stage.cluster.service_instances("lone")[0]["tasks"] > 2, 30)
        poison.submit(("end", "exit"))
        assert poison.receive(30).error
        assert family.receive(120).value == list(range(50000))


def test_neither_a_pause_nor_a_join_earns_a_session_more_than_its_share(stage):
    stage.deploy("lone", replicas=1)
    with stage.open("lone", name="sly") as sly, stage.open("lone") as plain:
        stage.cluster.suspend_session("lone", "sly")
        for _ in range(400):
            sly.submit(("note", "sly", [1])), plain.submit(("note", "plain", []))
        sly.sync()
        eventually(lambda: stage.diary().count("plain") > 120, 60)
        stage.cluster.resume_session("lone", "sly")
        eventually(lambda: stage.diary().count("sly") > 100, 60)
    diary = stage.diary()
    assert diary[diary.index("sly") :].count("plain") > 40


def test_children_and_threads_in_c(stage):
    stage.deploy("count", command=[DRILL, "count"], replicas=3)
    with stage.open("count", codec=sdk.BYTES) as session:
        values = session.map(n.to_bytes(8, "little") for n in (0, 1, 10, 20))
        assert [int.from_bytes(value, "little") for value in values] == [0, 1, 55, 6765]
        session.update(b"x"), session.submit(bytes(8))
        with pytest.raises(sdk.Error, match="no handler for updates"):
            session.receive(30)
    stage.deploy("drill", command=[DRILL, "serve"], replicas=2)
    assert int(stage.output(DRILL, "threads", 50000)) == 3 * sum(n * n for n in range(50000))


def test_children_run_in_other_services_within_the_session(stage, tutti):
    stage.deploy("gpu")
    there, back = {"service": "gpu"}, {"service": "puppet"}
    with stage.open(common="market") as session:
        session.update("tick")
        who, failure, [home] = ask(
            session, "relay", [("who",), ("end", "fatal"), ("relay", [("who",)], back)], there
        )
        assert (who["label"], who["common"], who["updates"]) == ("gpu", "market", ["tick"])
        assert "a planted fatal" in failure and home["label"] == "puppet"
        assert ask(session, "relay", range(30000), there) == list(range(30000))
        assert "did you mean 'gpu'" in ask(session, "relay", [1], {"service": "gpo"})[0]
    eventually(lambda: tutti.json("sessions") == [])


def test_payloads_go_up_to_the_limit(stage):
    most = 7 << 20
    with stage.open(common=bytes(most - 100), recoverable=True) as session:
        assert len(ask(session, "swell", most - 100, bytes(most - 100))) == most - 100
        with pytest.raises(sdk.TaskError, match="output passes the limit of 7 MiB"):
            ask(session, "swell", most)
        for call in (session.submit, session.update, lambda data: stage.open(common=data)):
            with pytest.raises(sdk.Invalid, match="7 MiB"):
                call(bytes(most))
        assert list(session.map([1])) == [1]


@pytest.mark.parametrize(
    "options, words",
    [
        ({"priority": 0}, "from 1 to 10000"),
        ({"priority": 2**32 + 1}, "from 1 to 10000"),
        ({"name": "a\nb"}, "name"),
        ({"name": "a\0b"}, "NUL"),
        ({"resreq": "select("}, "resreq"),
        ({"keep_results": True}, "recoverable"),
    ],
)
def test_bad_options_are_named(stage, options, words):
    with pytest.raises(sdk.Invalid, match=words):
        stage.open(**options)
