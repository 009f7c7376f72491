"""What surrounds a member and needs no privileges: hooks, logs, leases and the doctor."""

import json
import os
import pwd
import signal
import time

import pytest
from harness import alive, eventually
from shims import Shim

SMALL = ("--cpus", "0.1")
ME = pwd.getpwuid(os.geteuid()).pw_name
NUMBERS = "".join(f"{n}\n" for n in range(1, 400001))  # 2.6 MB


def hook(tutti, name, script):
    return tutti.write(name, f"#!/bin/sh\ncd {tutti.dir}\n{script}\n", 0o700).name


def test_a_job_without_an_environment_gets_its_accounts(cluster, tutti):
    cluster.up()
    command = ["sh", "-c", "echo $USER $LOGNAME $HOME; printenv PATH"]
    user = "nobody" if ME == "root" else ME
    token = tutti("token", "create", "--role", "user", "--user", user).stdout.strip()
    status, _ = cluster.call_api("POST", "/api/v1/jobs", {"request": {"command": command}}, token)
    assert (status, tutti("wait", 1).returncode) == (200, 0)
    account, path = tutti("logs", 1).stdout.splitlines()
    assert account == f"{user} {user} {pwd.getpwnam(user).pw_dir}"
    assert "/usr/bin" in path.split(":")


def test_a_user_that_cannot_be_had_fails_the_member_by_name(tutti):
    touch = ["touch", tutti.dir / "ran"]
    assert "has no such account" in Shim(tutti, touch, user="no-such-user").end()
    assert "has no such account" in Shim(tutti, touch, 1, user="").end()
    assert "another name for root" in Shim(tutti, touch, 2, user="0").end()
    assert os.geteuid() == 0 or "needs root" in Shim(tutti, touch, 3, user="root").end()
    assert not (tutti.dir / "ran").exists()


def test_hooks_surround_a_member_and_get_only_its_facts(cluster, tutti):
    facts = "$TUTTI_HOOK $TUTTI_JOB.$TUTTI_RANK $TUTTI_USER $TUTTI_NAME ${MINE:-clean}"
    daemon = "sleep 60 >/dev/null 2>&1 & echo $! > daemon"
    prolog = hook(tutti, "prolog", f'echo "{facts}" >> trail; {daemon}')
    epilog = hook(tutti, "epilog", f'echo "{facts} $TUTTI_EXIT_CODE" >> trail')
    cluster.up(execution={"hooks": {"prolog": prolog, "epilog": epilog}})
    script = "echo job >> trail; exit 3"
    done = tutti("run", "--name", "$(id)", "sh", "-c", script, env={"MINE": "dirty"})
    left = int(tutti.read("daemon"))
    survived = alive(left)
    os.kill(left, signal.SIGKILL)
    assert (done.returncode, survived) == (3, True)
    assert tutti.read("trail") == (
        f"prolog 1.0 {ME} $(id) clean\njob\nepilog 1.0 {ME} $(id) clean 3\n"
    )


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo checking; echo no scratch >&2; exit 4", "exited with status 4: no scratch"),
        ("sleep 60", "did not end within 500ms"),
    ],
)
def test_a_failed_prolog_requeues_the_job_and_drains_the_host(cluster, tutti, script, cause):
    hooks = {"prolog": hook(tutti, "prolog", script), "timeout": "500ms"}
    cluster.up(execution={"hooks": hooks})
    job = tutti.submit("touch ran")
    requeued = eventually(lambda: tutti.json("job", job).get("requeued"), 15)
    assert f"prolog {cause}" in requeued[0]["reason"]
    assert tutti.json("job", job)["state"] == "waiting"
    assert not (tutti.dir / "ran").exists()


def test_a_failed_epilog_drains_the_host_and_leaves_the_job_done(cluster, tutti):
    cluster.up(execution={"hooks": {"epilog": hook(tutti, "epilog", "echo dirty; false")}})
    assert tutti("run", "true").returncode == 0
    assert b"epilog exited with status 1: dirty" in cluster.call_api("GET", "/api/v1/drains")[1]


def test_a_prolog_ends_with_its_job_or_its_shim_and_the_epilog_still_runs(cluster, tutti):
    prolog = hook(tutti, "prolog", "[ -e go ] || { sleep 600 & echo $! $PPID > $TUTTI_JOB; wait; }")
    epilog = hook(tutti, "epilog", "echo $TUTTI_JOB $TUTTI_EXIT_CODE >> ends")
    cluster.up(execution={"hooks": {"prolog": prolog, "epilog": epilog}})
    first = tutti.submit("touch ran")
    cancelled, _ = map(int, tutti.read(first).split())
    tutti("cancel", first)
    assert tutti("wait", first).returncode == 143
    second = tutti.submit("touch ran")
    orphaned, shim = map(int, tutti.read(second).split())
    os.kill(shim, signal.SIGKILL)
    assert tutti("wait", second).returncode == 137
    eventually(lambda: not alive(cancelled) and not alive(orphaned))
    assert not (tutti.dir / "ran").exists()
    tutti.write("go", "")
    third = tutti.submit("echo $PPID > shim; exec sleep 60")
    os.kill(int(tutti.read("shim")), signal.SIGKILL)
    assert tutti("wait", third).returncode == 137
    assert tutti.read("ends") == "1 143\n2 137\n3 137\n"


def test_a_long_log_keeps_its_end_and_says_what_was_dropped(cluster, tutti):
    cluster.up(execution={"logs": {"member_limit": "1MiB"}})
    tutti("wait", tutti.submit("seq 400000"))
    logs = tutti("logs", 1)
    assert 400_000 < len(logs.stdout) <= 1 << 20 and NUMBERS.endswith(logs.stdout)
    assert "of output at the start was dropped" in logs.stderr
    assert sum(file.stat().st_size for file in (tutti.dir / "state/logs").iterdir()) <= 1 << 20
    assert cluster.call_api("GET", "/api/v1/jobs/1/logs")[1].decode() == logs.stderr + logs.stdout


def test_a_follower_misses_nothing_across_rotations_and_a_crash(cluster, tutti):
    execution = {"logs": {"member_limit": "1MiB"}}
    cluster.up(execution=execution)
    script = "for i in 0 1 2 3 4 5 6 7; do seq $((i*50000+1)) $((i*50000+50000)); "
    script += "until [ -e go$i ]; do sleep 0.01; done; done"
    follower = tutti.spawn("logs", "-f", tutti.submit(script))
    seen = b""
    for i in range(8):
        while not seen.endswith(b"\n%d\n" % (i * 50000 + 50000)):
            seen += follower.stdout.read(1 << 20) or pytest.fail("it ended early")
        if i == 5:
            cluster.crash()
            cluster.up(execution=execution)
        tutti.write(f"go{i}", "")
    assert (follower.wait(15), seen.decode()) == (0, NUMBERS)


def test_logs_of_ended_members_expire(cluster, tutti):
    cluster.up(execution={"logs": {"keep": "200ms"}})
    running = tutti.submit("echo early; echo > began; exec sleep 60")
    tutti.read("began")
    tutti("run", *SMALL, "echo", "gone")
    eventually(lambda: "no longer has its output" in tutti("logs", 2).stderr)
    assert tutti("logs", running).stdout == "early\n"


def test_only_a_job_that_must_not_overlap_stops_when_cut_off(cluster, tutti):
    config = {"lost_after": "3s"}
    cluster.up(**config)
    script = "echo try $TUTTI_ATTEMPT; echo $$ > pid$TUTTI_JOB; [ $TUTTI_ATTEMPT = 2 ] || "
    script += "{ trap '' TERM; exec sleep 60; }"
    once, plain = tutti.submit(script, "--no-overlap"), tutti.submit("echo $$ >pid2; exec sleep 60")
    pids = [int(tutti.read(f"pid{job}")) for job in (once, plain)]
    time.sleep(2.2)
    assert alive(pids[0])  # while the broker answers
    cluster.crash()
    eventually(lambda: not alive(pids[0]), 3.5)
    assert alive(pids[1])
    cluster.up(**config)
    assert tutti("wait", once).returncode == 0
    assert "never to run twice" in tutti.json("job", once)["requeued"][0]["reason"]

    assert [tutti("logs", once, "--attempt", n).stdout for n in (1, 2)] == ["try 1\n", "try 2\n"]
    assert tutti("logs", "-f", once, "--attempt", 1, "--rank", 0).stdout == "try 1\n"
    assert cluster.call_api("GET", "/api/v1/jobs/1/logs?attempt=1") == (200, b"try 1\n")
    assert "from 1 to 2" in tutti("logs", once, "--attempt", 3).stderr


def findings(done):
    return {row["check"]: row for row in json.loads(done.stdout)}


def test_the_doctor_needs_no_broker_and_names_each_fix(cluster, tutti):
    execution = {
        "cgroups": {"enabled": False},
        "hooks": {"prolog": "absent"},
        "containers": {"program": "/no/podman"},
        "conda": {"program": "none"},
    }
    done = tutti("doctor", "--json", "-c", tutti.write("bad.yaml", {"execution": execution}))
    found = findings(done)
    checks = "broker", "cgroup_memory", "conda", "containers", "prolog"
    assert [found[check]["state"] for check in checks] == ["missing"] * 3 + ["broken"] * 2
    assert (done.returncode, found["containers"]["fix"]) == (
        1,
        "correct execution.containers.program",
    )
    cluster.up()
    found = findings(tutti("doctor", "--json"))
    assert found["broker"]["state"] == found["state_folder"]["state"] == "ok"
    (tutti.dir / "state/logs").chmod(0o755)
    assert "chmod go=" in tutti("doctor").stdout


def test_the_doctor_judges_a_joined_host_by_its_clusters_settings(fleet, tutti):
    fleet.broker(execution={"hooks": {"prolog": "/etc"}})
    done = tutti("doctor", "--json", "--state", fleet.agent("n1").state)
    assert findings(done)["prolog"]["detail"].startswith("/etc is not a file")
    assert done.returncode == 1 and "tutti up" not in done.stdout


def test_a_host_says_which_boundary_its_memory_is_below(cluster, tutti):
    shares = {"proactive": "100%", "severe": "100%", "critical": 0, "halt": 0}
    cluster.up(execution={"memory_boundaries": shares, "conda": {"program": "none"}})
    assert cluster.values("hosts")["mem_boundary"] == "severe"
    assert tutti("submit", "--conda", "any", "true").returncode == 3


@pytest.mark.parametrize(
    ("execution", "mention"),
    [
        ({"memory_boundaries": {"halt": "30%"}}, "halt (30%) is above critical (25%)"),
        ({"memory_boundaries": {"halt": 0.15}}, "from 0% to 100%"),
        ({"logs": {"member_limit": "1KiB"}}, "1MiB or more"),
        ({"hooks": {"timeout": "0s"}}, "above 0"),
        ({"cgroups": {"parent": "/sys/fs/cgroup/tutti"}}, "as /proc/self/cgroup would"),
    ],
)
def test_bad_settings_are_refused(tutti, execution, mention):
    done = tutti("validate", tutti.write("bad.yaml", {"execution": execution}))
    assert done.returncode == 2 and mention in done.stderr


def test_members_join_their_classes_in_a_stand_in_for_resctrl(cluster, tutti):
    folder = tutti.write("resctrl/schemata", "MB:0=100\n").parent
    cluster.up(execution={"resctrl": str(folder)})
    tutti("run", "true")
    assert [path.parent.name.rpartition("-")[2] for path in folder.glob("*/tasks")] == ["others"]
    others = next(folder.glob("*-others/schemata"))
    job = tutti.submit("sleep 60", "--cpus", 1, "--set", "noisy_neighbor_mitigation=low")
    eventually(lambda: list(folder.glob("*-guarded/tasks")))
    eventually(lambda: others.read_text() not in ("", "MB:0=100\n"))
    tutti("cancel", job)
    eventually(lambda: others.read_text() == "MB:0=100\n")


def test_the_doctor_knows_what_podman_needs(tutti):
    tutti.write("bin/podman", "", 0o700)
    found = findings(tutti("doctor", "--json", env={"PATH": str(tutti.dir / "bin")}))
    assert found["containers"]["state"] == "ok" and "crun" in found["podman"]["detail"]
