"""Sessions and tasks that overflow to a service's twin at a peer."""

import pytest
from harness import eventually
from sites import ME
from troupe import ask, sdk


def policy(**terms):
    return {"overflow": {"services": {"puppet": {"backlog": 1, **terms}}}}


def backlog(site):
    return site.json("service", "puppet")["pending"]


def test_a_whole_session_overflows_and_is_run_from_home(tutti, sites):
    east, west = sites(east=policy(tasks=False), west={})
    east.deploy(replicas=1)
    west.deploy("-R", "ncpus > 0", replicas=1)
    with east.open(name="first") as first:
        assert ask(first, "where")[0] == "east"
        first.submit(("wait", "go"))
        first.submit(0)
        eventually(lambda: backlog(east))
        with east.open(name="kept"):
            assert "peer" not in east.session("kept")
        assert "has another user, consumer, resreq or spec" in east.daemon.log

        west.deploy(replicas={"min": 0, "max": 4})
        with east.open(name="durable", recoverable=True):
            assert "peer" not in east.session("durable")
        second = east.open(name="second", common="c")
        assert ask(second, "where") == ("west", 0, "second", "c", [])
        assert (east.session("second")["peer"], east.session("second")["user"]) == ("west", ME)
        assert west.session("second")["user"] == f"east:{ME}"
        with west.open(name="theirs"):
            assert not east.session("theirs")
            assert "belongs to" in east("session", "cancel", "puppet", "theirs").stderr
        assert east("session", "cancel", "puppet", "second").returncode == 0
        with pytest.raises(sdk.Error, match="cancelled"), second:
            ask(second, "where")
        tutti.write("go", "")


def test_single_tasks_overflow_and_come_back_if_the_twin_is_lost(tutti, sites):
    east, west = sites(east=policy(sessions=False), west=policy())
    east.deploy(replicas=1)
    west.deploy(replicas=2)
    east.await_instance()
    with east.open(name="s", common="c", recoverable=True) as session:
        session.submit(("wait", "go"))
        session.sync()
        eventually(lambda: "wait" in tutti.read("diary"), 15)
        session.update("u")
        for _ in range(500):
            session.submit(("where",))
        results = [session.receive(30) for _ in range(500)]
        assert {r.task for r in results} == set(range(1, 501))
        # Where each ran is all that it can tell, and west's own policy sends none back.
        abroad = [r for r in results if r.value[0] == "west"]
        assert all(r.value[1:] == (r.task, "s", "c", ["u"]) for r in results)
        assert east.session("s")["overflowed"] >= len(abroad) > 0
        assert not any("overflowed" in row for row in west.json("sessions") if "peer" not in row)

        for _ in range(2):
            session.submit(("wait", "go"))
        eventually(lambda: tutti.read("diary").count("wait") == 3, 15)
        (branch,) = (row["name"] for row in west.json("sessions") if "peer" not in row)
        assert west("session", "cancel", "puppet", branch).returncode == 0
        eventually(lambda: east.session("s")["recalled"] == 2)
        tutti.write("go", "")
        last = [session.receive(30) for _ in range(3)]
        assert sorted((r.task, r.error) for r in last) == [(0, None), (501, None), (502, None)]


@pytest.mark.parametrize("change", ["terms", "shut out", "no section"])
def test_tasks_stop_crossing_when_they_no_longer_may(sites, change):
    east, west = sites(east=policy(sessions=False), west={})
    east.deploy(replicas=1)
    west.deploy(replicas=1)
    east.await_instance()
    with east.open(name="s") as session:

        def places():
            for _ in range(20):
                session.submit(("where", 0.02))
            return {session.receive(30).value[0] for _ in range(20)}

        eventually(lambda: "west" in places(), 20)
        if change == "terms":
            east.deploy("-R", "ncpus > 0", replicas=1)
        elif change == "shut out":
            del west.config["overflow"]["peers"]
            west.apply()
        else:
            del east.config["overflow"]
            east.apply()
        eventually(lambda: not west.json("sessions"))
        assert places() == {"east"}
