"""ELIMs as people really write them, good and bad."""

import sys

import pytest
from harness import alive, eventually

RESOURCES = {
    "scratch": {"type": "numeric", "higher": "capacity", "interval": "1s"},
    "mark": {"type": "numeric", "higher": "load", "interval": "1s"},
    "lease": {"type": "numeric", "higher": "load", "interval": "1s", "expires": "1s"},
    "firmware": {"type": "string", "interval": "1s"},
    "fast": {"type": "boolean", "interval": "1s"},
    "disk_iops": {"type": "numeric"},  # built in as well
}
STAY = "exec sleep 60"


class Site:
    """A cluster with a folder of ELIMs."""

    def __init__(self, cluster):
        self.cluster, self.dir = cluster, cluster.tutti.dir

    def write(self, name, content, mode=0o755):
        self.cluster.tutti.write(f"elim/{name}", content, mode)

    def up(self, **scripts):
        for name, text in scripts.items():
            self.write(f"elim.{name}", f"#!/bin/sh\n{text}\n")
        self.cluster.up(resources=RESOURCES, elim_dirs=["elim"])

    def get(self, name):
        return self.cluster.values("hosts").get(name)

    def shows(self, name, value):
        eventually(lambda: self.get(name) == value, 10)

    def log(self):
        return (self.dir / "up.log").read_text()

    def logs(self, text):
        eventually(lambda: text in self.log(), 10)

    def pids(self):
        return [int(word) for word in (self.dir / "pids").read_text().split()]


@pytest.fixture
def site(cluster):
    return Site(cluster)


def until(name):
    return f"until [ -e {name} ]; do sleep 0.05; done"


def test_words_of_every_type(site):
    site.up(
        a=f"""printf '0 \\r\\n4 scratch 4'; sleep 0.2; printf '7.5e1\\nfast 1 '
        echo 'firmware "v 1.3" mark -'; {STAY}"""
    )
    site.shows("firmware", "v 1.3")
    assert [site.get(name) for name in ("scratch", "fast", "mark")] == [475, True, None]


def test_the_environment_is_lsfs(site):
    site.cluster.tutti.env["LSF_ENVDIR"] = "/opt/lsf/conf"
    words = "$LSF_MASTER $ELIM_ABORT_VALUE $LSF_ENVDIR ${LSF_SERVERDIR##*/} $LSF_RESOURCES"
    site.up(a=f'echo "1 firmware \\"{words}\\""; {STAY}')
    site.shows("firmware", "Y 97 /opt/lsf/conf elim disk_iops scratch mark lease firmware fast")


PYTHON = f"#!{sys.executable} -E\nimport time\nprint('1 scratch 7')\ntime.sleep(60)\n"
SHELL = f'if [ "${{0##*/}}" = elim.a ]; then\n  echo 1 scratch 7\nfi\n{STAY}\n'


@pytest.mark.parametrize(
    "text",
    [
        PYTHON,
        PYTHON.replace("\n", "\r\n"),
        SHELL,
        SHELL.replace("\n", "\r\n"),
        f"#!/bin/sh -e\n{SHELL}".replace("\n", "\r\n"),
        f"\ufeff#!/usr/bin/env bash\n{SHELL}",
    ],
    ids=["no flush", "python crlf", "no #!", "no #! crlf", "sh crlf", "bom"],
)
def test_scripts_run_as_they_were_saved(site, text):
    site.write("elim.a", text)
    site.up()
    site.shows("scratch", 7)


def test_what_cannot_run_is_explained(site):
    site.write("elim.plain", "#!/bin/sh\n", 0o644)
    site.write("elim.old", "#!/no/such/python2\n")
    site.write("notes.txt", "#!/bin/sh\ntouch ran\n")
    site.up()
    site.logs("elim.plain is not executable")
    site.logs("elim.old: cannot be run: it is gone, or the interpreter on its #! line is missing")
    assert not (site.dir / "ran").exists()


def test_the_latest_elim_wins_and_falls_back_to_the_built_in_value(site):
    site.up(
        a=f"echo 1 tmp -1; {until('a_ends')}; exit 97",
        b=f"{until('b_starts')}; echo 1 tmp -2; {until('b_ends')}; echo 1 tmp -; {STAY}",
    )
    site.shows("tmp", -1)
    (site.dir / "b_starts").touch()
    site.shows("tmp", -2)
    (site.dir / "b_ends").touch()
    site.shows("tmp", -1)
    (site.dir / "a_ends").touch()
    eventually(lambda: site.get("tmp") >= 0)


def test_bad_pairs_are_logged_once_and_the_rest_stands(site):
    pairs = "scrach 1 scratch N/A pci_dss 1 mark@a/b 1 firmware $(printf '\\377') fast maybe"
    site.up(a=f"echo 1 scratch 5; for i in 1 2 3; do echo 7 {pairs} lease $i; done; {STAY}")
    site.logs("'fast maybe'")
    assert [site.get(name) for name in ("scratch", "firmware", "fast")] == [None] * 3
    assert not site.get("pci_dss")
    assert site.cluster.tutti.json("devices", "defined(mark)") == []
    for part in (
        "'scrach', which is not declared; did you mean 'scratch'?",
        "'scratch N/A': the value must be a plain number",
        "'pci_dss 1': only the configuration may set it",
        "'mark@a/b 1': after the @",
        "must be text in UTF-8",
    ):
        assert site.log().count(part) == 1


def test_only_a_value_that_expires_does(site):
    site.up(a=f"echo 1 scratch 7; until [ -e quiet ]; do echo 1 lease 1; sleep 0.1; done; {STAY}")
    site.shows("lease", 1)
    (site.dir / "quiet").touch()
    site.shows("lease", None)
    assert site.get("scratch") == 7


def test_devices_come_and_go_and_are_bounded(site):
    pairs = "$(seq -f 'mark@npu%g 1' 1100)"
    site.up(a=f"echo 1101 {pairs} scratch 1; {until('stop')}; exit 97")
    site.shows("scratch", 1)
    assert len(site.cluster.tutti.json("devices", "defined(mark)")) == 1024
    site.logs("at most 1024 devices")
    (site.dir / "stop").touch()
    eventually(lambda: site.cluster.tutti.json("devices", "defined(mark)") == [])


def test_restarts_back_off_and_the_abort_value_ends_them(site):
    site.up(crash="echo 1 scratch 7; printf oops >&2; exit 3", done="echo $$ >> pids; exit 97")
    site.logs("elim.crash: oops")
    site.logs("elim.crash: exited with status 3; starting it again in 1s")
    site.logs("elim.crash: exited with status 3; starting it again in 2s")
    site.shows("scratch", None)
    site.logs("elim.done: exited with ELIM_ABORT_VALUE")
    assert len(site.pids()) == 1


@pytest.mark.parametrize(
    "fault, complaint",
    [
        ("echo cannot open device", "it printed 'cannot open device'"),
        ("echo 3 mark 1; while sleep 0.2; do echo; done", "a record stopped after 1 of its 3"),
        ("printf '1 mark '; cat /dev/zero", "a record is larger than the limit of 1MiB"),
    ],
    ids=["prose", "stall", "endless word"],
)
def test_a_broken_stream_restarts_only_its_elim(site, fault, complaint):
    site.cluster.tutti.env["LSF_ELIM_BLOCKTIME"] = "1"
    site.up(
        bad=f"""[ -e pids ] && {{ echo 1 mark 2; {STAY}; }}
        trap '' TERM; echo $$ > pids; echo 1 fast 1; {fault}; {STAY}""",
        good=f"echo 1 scratch 7; {STAY}",
    )
    site.logs(f"elim.bad: {complaint}")
    site.shows("mark", 2)
    assert not alive(site.pids()[0])
    assert (site.get("scratch"), site.get("fast")) == (7, None)


def test_a_last_word_needs_no_space_after_it(site):
    site.cluster.tutti.env["LSF_ELIM_BLOCKTIME"] = "1"
    site.up(a=f"printf '1 scratch 7'; {STAY}")
    site.shows("scratch", 7)


def test_floods_are_bounded(site):
    site.up(
        records="exec yes 1 mark 1",
        messages="exec yes noise >&2",
        names="seq -f '1 name%.0f 1' 100000000",
        good=f"{until('go')}; echo 1 scratch 7; {STAY}",
    )
    site.logs("elim.messages: dropping its messages")
    site.logs("'name100'")
    (site.dir / "go").touch()
    site.shows("scratch", 7)
    site.shows("mark", 1)
    assert site.log().count("noise") == 20
    assert site.log().count("not declared") == 100


def test_an_eslim_runs_once_and_its_values_stay(site):
    site.write("eslim.a", "#!/bin/sh\necho $$ >> pids; printf '1 firmware 1.3.29'\n")
    site.up(clock="exit 1")
    site.logs("starting it again in 2s")
    assert site.get("firmware") == "1.3.29"
    assert len(site.pids()) == 1


FAMILY = "sleep 60 & echo $$ $! > pids; timeout 60 sleep 60 & echo $! >> pids; echo 1 mark 1"


def test_a_stop_leaves_nothing_behind(site):
    site.up(
        deaf=f"trap '' TERM HUP; {FAMILY}; wait",
        tidy="trap 'touch tidied; exit' TERM; echo 1 scratch 1; sleep 60 & wait",
    )
    site.shows("mark", 1)
    site.shows("scratch", 1)
    site.cluster.down()
    eventually(lambda: not any(map(alive, site.pids())))
    assert (site.dir / "tidied").exists()


def test_children_end_with_their_elim(site):
    site.up(a=f"trap '' HUP; {FAMILY}; exit 97")
    site.logs("ELIM_ABORT_VALUE")
    eventually(lambda: not any(map(alive, site.pids())))


def test_an_elim_does_not_outlive_a_crash(site):
    site.up(a="sleep 60 & echo $$ $! > pids; trap '' TERM HUP; echo 1 mark 1; wait")
    site.shows("mark", 1)
    site.cluster.crash()
    eventually(lambda: not any(map(alive, site.pids())))
