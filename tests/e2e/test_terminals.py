"""`tutti run -i` and `tutti exec`, on a real terminal and on pipes."""

import fcntl
import hashlib
import os
import random
import struct
import subprocess
import termios

import pytest
from harness import BINARY, alive, eventually
from shims import Terminal

SMALL = ("--cpus", "0.1")


@pytest.fixture(autouse=True)
def running(cluster):
    cluster.up()


def piped(tutti, data, *args):
    return subprocess.run(
        [BINARY, *args], input=data, cwd=tutti.dir, env=tutti.env, capture_output=True, timeout=30
    )


def test_run_gives_a_terminal_that_outlasts_the_daemons(cluster, tutti):
    with Terminal(
        tutti, "run", "-i", *SMALL, "sh", "-c", "stty size; PS1='ready> ' exec sh"
    ) as tty:
        tty.expect("30 100")
        tty.expect("ready> ")
        tty.type("kept=$((6*7)); sh -c 'echo asleep$0; exec sleep 60' $kept\n")
        tty.expect("asleep42")
        tty.type("\x03")
        tty.expect("ready> ")
        cluster.crash()
        cluster.up()
        eventually(tty.is_raw)
        fcntl.ioctl(tty.fd, termios.TIOCSWINSZ, struct.pack("4H", 41, 132, 0, 0))
        tty.type("echo is$kept $(stty size </dev/tty); exit 9\n")
        tty.expect("is42 41 132")
        assert tty.process.wait(15) == 9
        assert not tty.is_raw()


@pytest.mark.parametrize("command", ["run", "exec"])
def test_a_command_that_has_closed_its_streams_keeps_its_terminal(tutti, command):
    start = ("run", "-i", *SMALL) if command == "run" else ("exec", tutti.submit("sleep 60"), "--")
    script = "exec </dev/null >/dev/null 2>&1; sleep 0.2; echo hello > /dev/tty"
    with Terminal(tutti, *start, "sh", "-c", script) as tty:
        tty.expect("hello")
        assert tty.process.wait(10) == 0


def test_cancel_hangs_up_on_a_shell(tutti):
    with Terminal(tutti, "run", "-i", "sh", "-c", "PS1='ready> ' exec sh") as tty:
        tty.expect("ready> ")
        tutti("cancel", "last")
        assert tty.process.wait(10) == 129


@pytest.mark.parametrize("command", ["run", "exec"])
def test_piped_input_arrives_whole_at_a_slow_reader(tutti, command):
    start = ("run", "-i", *SMALL) if command == "run" else ("exec", tutti.submit("sleep 60"), "--")
    data = random.Random(1).randbytes(3 << 20)
    done = piped(tutti, data, *start, "sh", "-c", "sleep 0.2; sha256sum; echo e >&2; exit 5")
    assert (done.returncode, done.stderr) == (5, b"e\n")
    assert done.stdout.split()[0].decode() == hashlib.sha256(data).hexdigest()
    assert piped(tutti, data, *start, "head", "-c", "3").stdout == data[:3]
    assert tutti(*start, "wc", "-c").stdout == "0\n"


def test_input_is_not_repeated_or_lost_in_a_crash(cluster, tutti):
    data = random.Random(2).randbytes(1 << 20)
    script = "echo > began; until [ -e go ]; do sleep 0.02; done; cat > copy"
    with tutti.write("data", data).open("rb") as stdin:
        command = [BINARY, "run", "-i", "sh", "-c", script]
        job = subprocess.Popen(command, stdin=stdin, cwd=tutti.dir, env=tutti.env)
        tutti.spawned.append(job)
        tutti.read("began")
        eventually(lambda: os.lseek(stdin.fileno(), 0, os.SEEK_CUR) > 64 << 10)
        cluster.crash()
        assert os.lseek(stdin.fileno(), 0, os.SEEK_CUR) <= 256 << 10  # nobody has buffered the rest
    cluster.up()
    tutti.write("go", "")
    assert job.wait(20) == 0
    assert (tutti.dir / "copy").read_bytes() == data


def test_exec_joins_the_member_that_it_names(tutti):
    (tutti.dir / "sub").mkdir()
    request = tutti.write("job.yaml", {"run": {"workdir": "sub", "env": {"MINE": "the job's"}}})
    job = tutti.submit("sleep 60", "--members", 2, "-f", request)
    done = tutti("exec", job, "--rank", 1, "--", "sh", "-c", 'echo "$TUTTI_RANK $MINE $PWD"')
    assert (done.returncode, done.stdout) == (0, f"1 the job's {tutti.dir}/sub\n")
    assert len(tutti("exec", job, "--", "head", "-c", 5 << 20, "/dev/zero").stdout) == 5 << 20
    missing = tutti("exec", job, "no-such-program")
    assert missing.returncode == 127 and "command not found" in missing.stderr
    assert "from 0 to 1" in tutti("exec", job, "--rank", 2, "true").stderr
    assert tutti("logs", job).stdout == ""


def test_exec_gives_a_shell_and_hangs_up_when_its_caller_goes(tutti):
    tutti.env |= {"SHELL": "/bin/sh", "PS1": "ready> "}
    job = tutti.submit("sleep 60")
    with Terminal(tutti, "exec", job) as tty:
        tty.expect("ready> ")
        tty.type("echo $$ > pid; echo $TERM $(stty size)\n")
        tty.expect("vt100 30 100")
    eventually(lambda: not alive(int(tutti.read("pid"))))
    assert tutti.json("job", job)["state"] == "running"


def test_exec_ends_with_the_member(tutti):
    job = tutti.submit("until [ -e began ]; do sleep 0.02; done")
    assert tutti("exec", job, "--", "sh", "-c", "touch began; exec sleep 60").returncode == 143
    assert tutti("wait", job).returncode == 0
    late = tutti("exec", job, "true")
    assert late.returncode == 125 and "is done, not running" in late.stderr
