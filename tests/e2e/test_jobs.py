"""Real processes on this host, through `tutti up`."""

import json
import os
import signal
import subprocess
import sys

import pytest
from harness import BINARY, CPUS, alive, eventually

AFFINITY = [sys.executable, "-c", "import os; print(sorted(os.sched_getaffinity(0)))"]


@pytest.fixture(autouse=True)
def running(cluster):
    cluster.up(consumers={"/brief": {"grace": "300ms"}})


def test_a_job_has_the_submitters_folder_environment_and_umask(tutti):
    script = 'echo "$PWD $MINE $TUTTI_JOB.$TUTTI_ATTEMPT.$TUTTI_RANK/$TUTTI_SIZE"; umask; exit 7'
    old = os.umask(0o027)
    try:
        done = tutti("run", "--", "sh", "-c", script, env={"MINE": "a=b", "TUTTI_RANK": "9"})
    finally:
        os.umask(old)
    assert (done.returncode, done.stdout, done.stderr) == (
        7,
        f"{tutti.dir} a=b 1.1.0/1\n0027\n",
        "",
    )


def test_bytes_pass_unchanged_both_ways(tutti):
    word = b"\xff\xfe a\n$(b) \x1b"
    job = tutti.spawn("run", "sh", "-c", 'printf "%s\\0" "$0"; printf e >&2', word)
    assert job.communicate(timeout=20) == (word + b"\0", b"e")
    assert "\x1b" not in tutti("job", "last").stdout
    assert tutti.json("job", "last")["request"]["command"][-1].startswith("\ufffd\ufffd a\n")


def test_a_job_starts_with_nothing_of_tuttis(tutti):
    assert tutti("run", "ls", "/proc/self/fd").stdout.split() == ["0", "1", "2", "3"]
    masks = tutti("run", "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status").stdout.split()[1::2]
    assert [int(mask, 16) & 0x7FFFFFFF for mask in masks] == [0, 0]


def test_output_keeps_its_streams_and_survives_reopening(tutti):
    tutti("run", "sh", "-c", "echo 1; echo 2 >/dev/stdout; echo e >/dev/stderr; printf 3")
    logs = tutti("logs", "last")
    assert (logs.stdout, logs.stderr) == ("1\n2\n3", "e\n")


def test_output_streams_while_the_job_runs(tutti):
    job = tutti.submit("echo early; until [ -e go ]; do sleep 0.02; done; echo late")
    follower = tutti.spawn("logs", "-f", job)
    assert follower.stdout.readline() == b"early\n"
    (tutti.dir / "go").touch()
    assert follower.communicate(timeout=20)[0] == b"late\n"


def test_a_slow_reader_holds_up_neither_the_job_nor_other_calls(tutti):
    reader = tutti.spawn("run", "head", "-c", "30000000", "/dev/zero")
    eventually(lambda: [job["state"] for job in tutti.json("jobs")] == ["done"], 20)
    assert len(reader.communicate(timeout=30)[0]) == 30000000


def test_a_closed_pipe_stops_the_job(tutti):
    job = tutti.spawn("run", "sh", "-c", "while echo y; do sleep 0.01; done")
    job.stdout.readline()
    job.stdout.close()
    assert job.wait(20) == 128 + signal.SIGPIPE
    assert tutti.json("job", "last")["state"] == "cancelled"


@pytest.mark.parametrize(
    "command, status, mention",
    [
        (["no-such-program"], 127, "no-such-program: command not found"),
        (["/etc/passwd"], 126, "Permission denied"),
        (["sh", "-c", "kill -SEGV $$"], 139, "SIGSEGV"),
        (["--time", "100ms", "sh", "-c", "trap 'exit 0' TERM; sleep 60 & wait"], 143, "time limit"),
        (["--cpus", "4096", "true"], 125, "4096 cpus"),
        (["--consumer", "/breif", "true"], 125, "/brief"),
    ],
)
def test_each_failure_has_its_status_and_is_said_once(tutti, command, status, mention):
    done = tutti("run", *command)
    assert done.returncode == status
    assert done.stderr.count(mention) == 1


def test_ctrl_c_reaches_the_job_and_a_second_kills_it(tutti):
    script = "trap 'echo caught' INT; echo ready; while :; do sleep 0.05; done"
    job = tutti.spawn("run", "sh", "-c", script)
    assert job.stdout.readline() == b"ready\n"
    job.send_signal(signal.SIGINT)
    assert job.stdout.readline() == b"caught\n"
    job.send_signal(signal.SIGINT)
    assert job.wait(20) == 137


def test_a_reader_that_has_stalled_does_not_make_run_deaf(tutti):
    job = tutti.spawn("run", "sh", "-c", "head -c 3000000 /dev/zero; echo > full; exec sleep 60")
    job.stdout.read(1)
    tutti.read("full")
    job.terminate()
    assert job.wait(20) == 143
    assert tutti.json("job", "last")["state"] == "cancelled"


def test_a_second_ctrl_c_skips_the_backlog_of_output(tutti):
    job = tutti.spawn("run", "head", "-c", "30000000", "/dev/zero")
    job.stdout.read(1)
    tutti("wait", "last")
    shown = 0
    while piece := job.stdout.read(65536):
        shown += len(piece)
        job.send_signal(signal.SIGINT if shown < 1000000 else 0)
    assert shown < 3000000
    assert job.wait(20) != 0


def test_a_third_ctrl_c_leaves_a_broker_that_is_suspended(cluster, tutti):
    job = tutti.spawn("run", "sh", "-c", "echo ready; exec sleep 60")
    job.stdout.readline()
    cluster.process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: job.send_signal(signal.SIGINT) or job.poll() is not None)
    finally:
        cluster.process.send_signal(signal.SIGCONT)
    assert job.returncode == 125
    assert b"told to stop" in job.stderr.read()


def test_closed_standard_streams_are_harmless(tutti):
    script = '"$0" run sh -c "echo out; echo err >&2; exit 3" <&- >&- 2>&-'
    assert subprocess.call(["sh", "-c", script, BINARY], env=tutti.env, timeout=20) == 3


def test_ctrl_c_takes_a_waiting_job_out_of_the_queue(tutti):
    tutti.submit("exec sleep 60", "--cpus", CPUS)
    job = tutti.spawn("run", "true")
    assert b"is waiting" in job.stderr.readline()
    job.send_signal(signal.SIGINT)
    assert job.wait(20) == 130
    assert tutti.json("job", "last")["state"] == "cancelled"


def test_the_chosen_signal_reaches_children_which_get_the_grace(tutti):
    tutti.write("train", "trap 'sleep 0.3; echo saved; exit' USR1; echo > ready; sleep 60 & wait")
    job = tutti.submit("sh train; echo not reached", "--signal", "usr1")
    tutti.read("ready")
    tutti("cancel", job)
    assert tutti("wait", job).returncode == 128 + signal.SIGUSR1
    assert tutti("logs", job).stdout == "saved\n"


ESCAPE = """(env -i setsid sh -c 'trap "" TERM; echo $$ > stray; exec sleep 60' &)
    until [ -s stray ]; do sleep 0.02; done"""


@pytest.mark.parametrize("ending", ["exit", "cancel", "time"])
def test_no_process_outlives_its_job(tutti, ending):
    flags = ["--consumer", "/brief", *(["--time", "1s"] if ending == "time" else [])]
    job = tutti.submit(ESCAPE + ("" if ending == "exit" else "; sleep 60"), *flags)
    stray = int(tutti.read("stray"))
    if ending == "cancel":
        tutti("cancel", job)
    tutti("wait", job)
    assert not alive(stray)


def test_a_killed_shim_fails_its_job_and_leaves_no_process(tutti):
    job = tutti.submit("setsid sleep 60 & echo $PPID $$ $! > pids; wait")
    shim, *others = map(int, tutti.read("pids").split())
    os.kill(shim, signal.SIGKILL)
    assert tutti("wait", job).returncode == 137
    eventually(lambda: not any(map(alive, others)))


def test_a_job_stopped_from_outside_is_not_done(tutti):
    job = tutti.submit("trap 'exit 0' TERM; echo $PPID > shim; sleep 60 & wait")
    os.kill(int(tutti.read("shim")), signal.SIGTERM)
    assert tutti("wait", job).returncode == 143
    assert "failed: was stopped from outside" in tutti("why", job).stdout


@pytest.mark.skipif(CPUS < 2, reason="needs two CPUs")
def test_unbound_work_keeps_off_bound_cpus_and_gets_them_back(tutti):
    everything = os.sched_getaffinity(0)
    tutti.submit("echo $$ > unbound; exec sleep 60")
    unbound = int(tutti.read("unbound"))
    bound = tutti.submit("echo $$ > bound; exec sleep 60", "--cpus", "1")
    held = os.sched_getaffinity(int(tutti.read("bound")))
    assert sorted(held) == tutti.json("job", bound)["members"][0]["cpus"]
    eventually(lambda: os.sched_getaffinity(unbound) == everything - held)
    assert json.loads(tutti("run", "--cpus", "0.1", *AFFINITY).stdout) == sorted(everything - held)
    tutti("cancel", bound)
    eventually(lambda: os.sched_getaffinity(unbound) == everything)


def test_a_gangs_members_find_each_other(tutti):
    tutti.write(
        "meet.py",
        """import os, socket, time
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    server = socket.create_server(address)
    print(sorted(server.accept()[0].recv(9) for _ in range(int(os.environ["WORLD_SIZE"]) - 1)))
else:
    while (peer := socket.socket()).connect_ex(address):
        time.sleep(0.02)
    peer.send(os.environ["PET_NODE_RANK"].encode())
    print("sent")
""",
    )
    done = tutti("run", "--members", "3", "--cpus", "0.1", sys.executable, "meet.py")
    assert sorted(done.stdout.splitlines()) == ["[b'1', b'2']", "sent", "sent"]
    assert tutti("logs", "--rank", "2", "last").stdout == "sent\n"
    assert tutti("logs", "--rank", "3", "last").returncode == 2


def test_one_failed_rank_stops_the_gang(tutti):
    job = tutti.submit('[ "$RANK" = 1 ] && exit 9; exec sleep 60', "--members", "3")
    assert tutti("wait", job).returncode == 9
    assert tutti.json("job", job)["reason"] == "rank 1 exited with status 9"


def test_now_or_never(tutti):
    tutti.submit("exec sleep 60", "--cpus", CPUS)
    refused = tutti("submit", "--wait-limit", "0s", "true")
    assert (refused.returncode, refused.stdout) == (3, "")
    assert "short of cpus" in refused.stderr
    assert tutti("run", "--wait-limit", "200ms", "true").returncode == 125


def test_a_resreq_is_checked(tutti):
    typo = tutti("submit", "-R", "select(maxmen > 1)", "true")
    assert typo.returncode == 2
    assert "maxmem" in typo.stderr
    done = tutti("run", "-R", "select[maxmem > 1] span[hosts=1]", "true")
    assert (done.returncode, done.stderr) == (0, "")


def test_cancel_with_one_bad_id_cancels_nothing(tutti):
    job = tutti.submit("exec sleep 60")
    assert tutti("cancel", job, "99").returncode == 2
    assert tutti.json("job", job)["state"] == "running"


def test_many_clients_at_once_each_get_their_own_job(tutti):
    runs = [
        tutti.spawn("run", "--cpus", "0.2", "echo", i, stderr=subprocess.DEVNULL) for i in range(40)
    ]
    assert [int(run.communicate(timeout=60)[0]) for run in runs] == list(range(40))
    eventually(lambda: not list((tutti.dir / "state" / "members").iterdir()))
