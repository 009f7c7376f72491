"""`tutti sim`: its clock, its stand-ins for the executors, its events and its reports."""

import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from harness import host

ROOT = Path(__file__).resolve().parents[2]
HOUR, DAY = 3600, 86400
OWNER = {"/owner": {"own": {"gpu": 8}}, "/guest": {"grace": "20s"}}
SHIFTS = {
    "consumers": {"/day": {"priority": 1}, "/night": {}},
    "plans": {"night": {"from": "20:00", "to": "08:00", "consumers": {"/night": {"priority": 2}}}},
}


@pytest.fixture
def sim(tutti):
    """Plays jobs on one host, unless others are given. The report's jobs are by name."""

    def play(*jobs, **more):
        scenario = {"hosts": {"n": host()}, "jobs": jobs, **more}
        report = tutti.json("sim", tutti.write("scenario.yaml", scenario))
        return {**report, "jobs": {job["name"]: job for job in report["jobs"]}}

    return play


def job(name, consumer="/default", gpus=8, **more):
    return {"name": name, "consumer": consumer, "gpus": gpus, **more}


def life(end, name):
    return tuple(end["jobs"][name][key] for key in ("state", "started_at", "ended_at"))


def states(end):
    return {name: job["state"] for name, job in end["jobs"].items()}


def test_jobs_arrive_by_time_and_then_in_file_order(sim):
    end = sim(job("late", at="2s"), job("c", copies=3, every="1s"), job("first"))
    arrivals = [(name, job["submitted_at"]) for name, job in end["jobs"].items()]
    assert arrivals == [("c.0", 0), ("first", 0), ("c.1", 1), ("late", 2), ("c.2", 2)]
    assert life(end, "c.0") == ("running", 0, None)
    assert (end["ending"], end["ended_at"]) == ("at_rest", 2)


def test_an_instant_has_ends_then_events_then_arrivals(sim):
    end = sim(
        job("ends", runs_for="1m"),
        job("queued"),
        job("arrives", at="1m"),
        events=[{"at": "1m", "host": "n", "state": "down"}],
    )
    assert life(end, "ends") == ("done", 0, 60)
    assert life(end, "queued") == life(end, "arrives") == ("waiting", None, None)


@pytest.mark.parametrize("until, state", [("59999ms", "running"), ("1m", "done")])
def test_until_is_inclusive(sim, until, state):
    end = sim(job("j", runs_for="1m"), job("never", at="2m"), until=until)
    assert (states(end), end["ending"]) == ({"j": state}, "until")


@pytest.mark.parametrize("stops_in, starts_at", [("0s", 10), ("5s", 15), ("1h", 30)])
def test_a_victim_stops_within_its_grace_and_starts_afresh(sim, stops_in, starts_at):
    end = sim(
        job("guest", "/guest", runs_for="100s", stops_in=stops_in),
        job("owner", "/owner", at="10s", runs_for="1m"),
        consumers=OWNER,
    )
    assert life(end, "owner") == ("done", starts_at, starts_at + 60)
    assert life(end, "guest") == ("done", starts_at + 60, starts_at + 160)
    assert end["jobs"]["guest"]["waited"] == 60
    assert end["lost_hours"]["gpu"] == pytest.approx(8 * starts_at / HOUR, abs=1e-6)


@pytest.mark.parametrize(
    "script, expected, exit_code",
    [
        ({"runs_for": "1m"}, ("done", 0, 60), 0),
        ({"stops_in": "5s"}, ("failed", 0, 65), 143),
        ({"stops_in": "1h"}, ("failed", 0, 90), 137),
    ],
)
def test_a_time_limit_is_enforced(sim, script, expected, exit_code):
    end = sim(job("j", time="1m", **script))
    assert (life(end, "j"), end["jobs"]["j"]["exit_code"]) == (expected, exit_code)
    assert ("time limit of 1m" in end["jobs"]["j"]["reason"]) == bool(exit_code)


def test_wait_and_idle_limits_end_jobs_on_time(sim):
    end = sim(
        job("idle", idle_limit="10m"),
        job("impatient", wait_limit="90s"),
        events=[{"at": "1h", "host": "n", "values": {"gpu_util": 0}}],
    )
    assert life(end, "impatient") == ("refused", None, 90)
    assert life(end, "idle") == ("failed", 0, HOUR + 600)


def test_an_elastic_job_runs_for_its_time_whatever_its_size(sim):
    end = sim(
        job("half", gpus=4, runs_for="30m"),
        job("elastic", gpus=2, members=4, min_members=1, runs_for="1h"),
    )
    assert life(end, "elastic") == ("done", 0, HOUR)
    assert end["used_hours"]["gpu"] == 8


def test_a_lost_host_requeues_its_work_at_once(sim):
    end = sim(
        job("gang", members=2, runs_for="2h"),
        hosts={"n[1-3]": host()},
        events=[
            {"at": "3h", "host": "n2", "state": "up"},
            {"at": "1h", "host": "n[1-2]", "state": "down"},
            {"at": "4h", "host": ["n2", "n3"], "state": "up"},
        ],
    )
    assert life(end, "gang") == ("done", 3 * HOUR, 5 * HOUR)
    assert (end["evictions"], end["lost_hours"]["gpu"]) == (0, 16)
    assert end["capacity_hours"]["gpu"] == 24 + 2 * 8 + 2 * 16


def test_the_hours_of_a_lost_job_are_lost_though_it_is_not_requeued(sim):
    end = sim(job("once", requeue=False), events=[{"at": "2h", "host": "n", "state": "down"}])
    assert (states(end), end["lost_hours"]["gpu"]) == ({"once": "failed"}, 16)


def test_each_copy_is_reported_with_its_labels(sim):
    labels = {"project": "a=b", "team": "vision"}
    end = sim(job("sweep", copies=2, labels=labels))
    assert [job["labels"] for job in end["jobs"].values()] == [labels, labels]


def test_new_values_are_acted_on(sim):
    end = sim(
        job("picky", resreq="rack == r2"),
        hosts={"a": host(values={"rack": "r2"}), "b": host()},
        events=[
            {"at": "1m", "host": "a", "values": {"gpu_healthy": False}},
            {"at": "2m", "host": "b", "values": {"rack": "r2"}},
        ],
    )
    assert life(end, "picky") == ("running", 120, None)
    assert end["jobs"]["picky"]["members"][0]["host"] == "b"


def test_a_cancel_covers_copies_and_withdraws_those_to_come(sim):
    end = sim(
        job("c", copies=100, every="10s", stops_in="3s"),
        job("other"),
        events=[{"at": "15s", "cancel": "c.1"}, {"at": "25s", "cancel": "c"}],
    )
    ends = {name: job["ended_at"] for name, job in end["jobs"].items()}
    assert ends == {"c.0": 28, "other": None, "c.1": 15, "c.2": 25}
    assert life(end, "other") == ("running", 28, None)


def test_an_event_replaces_a_policy_and_may_add_a_consumer(sim):
    end = sim(
        job("a", "/a", 1, copies=8),
        job("new", "/new", 1, copies=8, at="2m"),
        consumers={"/a": {"limit": {"gpu": 1}}},
        events=[
            {"at": "1m", "consumers": {"/a": {"share": 3}}},
            {"at": "2m", "consumers": {"/new": {}}},
        ],
    )
    assert [row["states"]["running"] for row in end["consumers"]] == [6, 2]


@pytest.mark.parametrize("start, hours", [({}, 0), ({"start": "fri 17:00"}, 3)])
def test_plans_go_by_the_start(sim, start, hours):
    end = sim(job("d", "/day"), job("n", "/night"), until="4h", **SHIFTS, **start)
    assert life(end, "n") == ("running", hours * HOUR, None)


def test_a_run_waits_for_a_plan_that_lets_a_job_start(sim):
    end = sim(
        job("j", "/a", runs_for="1h"),
        consumers={"/a": {"limit": {"gpu": 1}}},
        plans={"sunday": {"days": "sun", "consumers": {"/a": {"limit": {"gpu": 8}}}}},
    )
    assert life(end, "j") == ("done", 6 * DAY, 6 * DAY + HOUR)
    assert (end["ending"], end["ended_at"]) == ("at_rest", 6 * DAY + HOUR)


def test_a_run_that_never_rests_is_cut_off(sim):
    end = sim(job("d", "/day", runs_for="20h"), job("n", "/night"), **SHIFTS)
    assert end["ending"] == "cut_off"
    assert end["evictions"] > 28


def test_a_slow_run_is_not_cut_off(sim):
    end = sim(
        job("a", "/a", 1, copies=8),
        job("b", "/b", 1, at="1s", runs_for="300d"),
        consumers={"/a": {"min_runtime": "300d"}, "/b": {}},
    )
    assert (life(end, "b"), end["ending"]) == (("done", 300 * DAY, 600 * DAY), "at_rest")


@pytest.mark.parametrize("until, ended_at", [({}, 0), ({"until": "36500d"}, 36500 * DAY)])
def test_fading_history_does_not_keep_a_run_going(sim, until, ended_at):
    end = sim(job("j", copies=2), fairshare={"half_life": "1m"}, **until)
    assert end["ended_at"] == ended_at


def test_the_summary_counts_waits_and_use(sim):
    end = sim(job("j", copies=40, runs_for="1h"), job("giant", gpus=9), until="50h")
    assert end["waits"] == {"mean": 19.5 * HOUR, "p95": 37 * HOUR, "longest": 39 * HOUR}
    assert (end["states"]["done"], end["states"]["refused"]) == (40, 1)
    assert end["used_hours"] == end["groups"][0]["used_hours"] == {"gpu": 320, "cpu": 40}
    assert end["share_of_capacity"]["gpu"] == 0.8


def test_plain_output_gives_a_bounded_list_of_reasons(tutti):
    jobs = [job("c", gpus=0, cpus=128, copies=50), *(job(f"big{i}", gpus=9) for i in range(25))]
    done = tutti("sim", tutti.write("s.yaml", {"hosts": {"n": host()}, "jobs": jobs}))
    assert (done.returncode, done.stderr) == (0, "")
    assert "CPU-HOURS" in done.stdout
    assert "c.1 (job 2, /default) and 48 more of its copies: needs 128 cpus" in done.stdout
    assert done.stdout.count("no known host") == 10
    assert "and 15 more" in done.stdout


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_the_page_draws_each_group_and_asks_for_nothing(tutti):
    first, second = (tutti("sim", ROOT / "examples/scenario.yaml", "--html", "p") for _ in "12")
    assert (first.returncode, first.stderr, first.stdout) == (0, "", second.stdout)
    page = Page(tutti.dir / "p")
    assert [tag for tag, _ in page.tags].count("svg") == 2
    assert {"area s0", "area s2", "capacity", "mark"} <= {a.get("class") for _, a in page.tags}
    assert not re.search(r"<script|src=|url\(|http:|https:", (tutti.dir / "p").read_text())


def test_many_consumers_are_drawn_as_their_branches(tutti):
    paths = [f"/site/{org}/team{team}" for org in "ab" for team in range(6)]
    jobs = [job("j", path, 0.5) for path in paths]
    site = {"hosts": {"n": host()}, "consumers": {path: {} for path in paths}, "jobs": jobs}
    assert tutti("sim", tutti.write("s.yaml", site), "--html", "p").returncode == 0
    assert re.findall("<span>(.*?)</span>", (tutti.dir / "p").read_text()) == ["/site/a", "/site/b"]


def test_names_stay_text_in_the_page(tutti):
    name = "<script>x</script>&amp;"
    path = tutti.write("<b>.yaml", {"hosts": {"n": host()}, "jobs": [job(name, gpus=9)]})
    assert tutti("sim", path, "--html", "p").returncode == 0
    page = Page(tutti.dir / "p")
    assert name in page.text
    assert not {"script", "b"} & {tag for tag, _ in page.tags}


@pytest.mark.parametrize("page, cause", [("s.yaml", "itself"), ("no/p", "no/p"), (".", "folder")])
def test_a_bad_path_for_the_page_is_found_first(tutti, page, cause):
    path = tutti.write("s.yaml", {"hosts": {"n": host()}, "jobs": [job("j")]})
    before = path.read_text()
    done = tutti("sim", path, "--html", page)
    assert (bool(done.returncode), done.stdout, path.read_text()) == (True, "", before)
    assert cause in done.stderr


@pytest.mark.parametrize("command", ["sim", "validate"])
def test_a_bad_job_is_an_error_at_its_line(tutti, command):
    tutti.write("s.yaml", "hosts: {n: {cpus: 1}}\njobs:\n  - {consumer: /nobody, at: 9d}\n")
    done = tutti(command, "s.yaml")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("s.yaml:3:16: consumer: there is no consumer '/nobody'")


def test_the_manual_plays(tutti):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/simulating.md").read_text(), re.S)
    done = tutti("sim", tutti.write("s.yaml", "".join(blocks)))
    assert (done.returncode, done.stderr) == (0, "")
