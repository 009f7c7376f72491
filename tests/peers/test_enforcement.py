"""What an agent with root holds members to. These need cgroups of version 1; manual_cgroup_v2.py
boots a kernel for the other."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import BINARY, CPUS, alive, eventually
from rooted import SMALL, fake_gpus
from shims import Terminal, pmix_servers

GREEDY = "dd if=/dev/zero of=/dev/null bs=200M count=1"


def hog(mib):
    """Holds that much, and then prints a byte."""
    return f"dd if=/dev/zero bs={mib}M count=1 | (head -c1; sleep 60)"


def test_a_job_is_its_user_and_has_no_way_at_the_shim(site, tutti):
    site.start()
    script = """id; echo reopened > /dev/stdout; touch mine
        kill -0 $PPID; cat /proc/$PPID/environ; ls $TUTTI_MEMBER; ls agent-n1/logs
        echo $$ > /sys/fs/cgroup/cpu/tasks"""
    done = site.run("nobody", script)
    assert done.stdout == subprocess.check_output(["id", "nobody"], text=True) + "reopened\n"
    assert done.stderr.count("Permission denied") == 4 and "not permitted" in done.stderr
    assert (tutti.dir / "mine").owner() == "nobody"

    (tutti.dir / "private").mkdir(0o700)
    request = tutti.write("job.yaml", {"run": {"workdir": "private"}})
    assert "Permission denied" in site.run("nobody", "true", "-f", request).stderr
    secret = tutti.write("secret", "#!/bin/sh\n", 0o700)
    assert site.call("nobody", "run", secret).returncode == 126


def test_exec_is_the_jobs_user_in_its_cgroup_and_only_for_its_owner(site, tutti):
    site.start()
    job = site.submit("daemon", "cat /proc/self/cgroup > cgroups; exec sleep 60", "--mem", "64MiB")
    for caller in "daemon", "root":
        done = site.call(caller, "exec", job, "--", "sh", "-c", "id -un; cat /proc/self/cgroup")
        assert done.stdout == "daemon\n" + tutti.read("cgroups")
    assert site.call("nobody", "exec", job, "touch", "intruded").returncode == 125
    assert not (tutti.dir / "intruded").exists()
    script = "echo owner $(stat -Lc %U /dev/stdin) > $(tty)"
    with Terminal(tutti, "exec", job, "--", "sh", "-c", script, env=site.env_of("daemon")) as tty:
        tty.expect("owner daemon")
    assert tutti("audit").stdout.count("jobs.exec") >= 3


def test_an_agent_without_root_runs_only_its_own_users_work(site, tutti):
    site.fleet.broker()
    copy = shutil.copy(BINARY, tutti.dir / "tutti")
    prefix = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups")
    site.fleet.agent("n1", prefix=prefix, binary=copy)
    assert site.run("nobody", "id -un").stdout == "nobody\n"
    for user in "daemon", "root":
        done = site.run(user, "true")
        assert done.returncode == 125 and "without root" in done.stderr


def test_mpi_and_its_server_run_as_the_user(site, tutti):
    source = Path(__file__).parent / "allreduce.c.in"
    subprocess.run(["mpicc.openmpi", "-o", tutti.dir / "sum", "-x", "c", source], check=True)
    site.start()
    tutti.env |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader", "HOME": str(tutti.dir)}
    script = "until [ $TUTTI_RANK = 0 -o -e go ]; do sleep 0.02; done; exec ./sum"
    job = site.submit("nobody", script, "--members", 2, *SMALL)
    server = Path(f"/proc/{eventually(lambda: pmix_servers(tutti, site.agent.state), 15)[0]}")
    assert "Uid:\t65534\t65534\t65534" in (server / "status").read_text()
    assert f"/{job}.1.shared" in (server / "cgroup").read_text()
    tutti.write("go", "")
    assert tutti("wait", job).returncode == 0, tutti("logs", job)


def test_a_job_over_its_memory_is_killed_and_told_so(site, tutti):
    site.start()
    for script in f"exec {GREEDY}", f"{GREEDY}; exit 3":
        done = site.run("nobody", script, "--mem", "64MiB")
        assert done.returncode != 0
        assert "ran out of memory (OOM), and was killed at its limit of 64MiB" in done.stderr
    assert "memory" not in site.run("nobody", "kill -9 $$", "--mem", "64MiB").stderr
    survivor = site.run("nobody", f"{GREEDY}; true", "--mem", "64MiB")
    assert survivor.returncode == 0 and "for want of memory" in survivor.stderr


@pytest.mark.skipif(CPUS < 2, reason="needs two CPUs")
def test_a_job_cannot_take_cpus_that_it_does_not_hold(site, tutti):
    site.start()
    widen = "taskset -pc 0-1023 $$ >/dev/null; nproc"
    free = site.submit("nobody", "sleep 60", *SMALL)
    bound = site.submit("nobody", "sleep 60", "--cpus", 1)
    cpus = [int(tutti("exec", job, "--", "sh", "-c", widen).stdout) for job in (bound, free)]
    assert cpus == [1, CPUS - 1]
    own = "$(grep ':cpu[:,]' /proc/self/cgroup | cut -d: -f3)"
    shares = f"cat /sys/fs/cgroup/cpu{own}/cpu.shares"
    assert [tutti("exec", job, "--", "sh", "-c", shares).stdout for job in (bound, free)] == [
        "1024\n",
        "102\n",
    ]
    tutti("cancel", bound)
    eventually(lambda: int(tutti("exec", free, "--", "sh", "-c", widen).stdout) == CPUS)


@pytest.mark.parametrize("version", [1, 2])
def test_only_granted_gpus_can_be_opened(site, tutti, version):
    site.start(fake_gpus(tutti) + ("; umount /sys/fs/cgroup/devices" if version == 2 else ""))
    script = "echo $TUTTI_GPUS/$CUDA_VISIBLE_DEVICES; cat gpu0 gpu1 /dev/null 2>&1 | cut -d' ' -f3"
    assert site.run("nobody", script).stdout.split() == ["/", "Operation", "Operation"]
    site.submit("nobody", "sleep 60", "--gpus", 1, *SMALL)
    assert site.run("root", script, "--gpus", 1).stdout.split() == ["1/0", "Operation", "No"]


def test_nothing_is_left_when_a_shim_is_killed_while_its_agent_is_away(site, tutti):
    site.start()
    script = "(env -i setsid sh -c 'echo $$ > stray; exec sleep 60' &); echo $PPID > shim; sleep 60"
    job = site.submit("nobody", script)
    stray = int(tutti.read("stray"))
    site.agent.crash()
    os.kill(int(tutti.read("shim")), signal.SIGKILL)
    assert alive(stray) and site.cgroups()
    site.agent.start()
    assert tutti("wait", job).returncode == 137
    assert not alive(stray) and not site.cgroups()


@pytest.fixture
def small_host():
    """A memory cgroup of 500 MiB, below ours."""
    lines = (line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = next(path for _, controllers, path in lines if controllers == "memory")
    folder = Path(f"/sys/fs/cgroup/memory{own}/tutti-test-{os.getpid()}")
    folder.mkdir()
    (folder / "memory.limit_in_bytes").write_text(str(500 << 20))
    yield folder
    eventually(lambda: not (folder / "tasks").read_text())
    folder.rmdir()


@pytest.mark.parametrize("has_cgroups", [True, False])
def test_the_boundaries_in_turn(small_host, site, tutti, has_cgroups):
    site.start(f"echo $$ > {small_host}/cgroup.procs", cgroups={"enabled": has_cgroups})

    def take(mib, *flags, first=""):
        job = site.submit("root", f"{first}{hog(mib)}", *SMALL, *flags)
        eventually(lambda: tutti("logs", job).stdout, 15)
        return job

    def reaches(boundary):
        eventually(lambda: tutti.json("hosts")[0]["values"]["mem_boundary"] == boundary)

    def mib(*keys):
        stat = dict(map(str.split, (small_host / "memory.stat").read_text().splitlines()))
        return sum(int(stat[f"total_{key}"]) for key in keys) >> 20

    def down_to(free_pct):
        used = int((small_host / "memory.usage_in_bytes").read_text()) >> 20
        return 500 - used + mib("active_file", "inactive_file") - 5 * free_pct

    reserved = take(10, "--mem", "120MiB")
    fill_cache = "dd if=/dev/zero of=cache bs=1M count=60 conv=fsync status=none; "
    biggest = take(down_to(45), first=fill_cache)
    reaches("proactive")
    assert mib("cache") >= 60
    others = [take(down_to(33))]
    reaches("severe")
    if has_cgroups:
        eventually(lambda: mib("cache") < 30)
    gate = "until [ -e more ]; do sleep 0.02; done; "
    others.append(site.submit("root", gate + hog(50), *SMALL))
    others.append(take(down_to(20)))
    reaches("critical")
    refused = site.submit("root", "true", *SMALL)
    assert tutti.json("job", refused)["state"] == "waiting"
    tutti.write("more", "")
    assert tutti("wait", biggest).returncode == 137
    assert "furthest over its reservation" in tutti.json("job", biggest)["reason"]
    assert tutti("wait", refused).returncode == 0
    assert {tutti.json("job", job)["state"] for job in (reserved, *others)} == {"running"}


def test_cgroups_go_below_a_configured_parent(site, tutti):
    """The agent is in a cgroup namespace, so that the parent is below our own cgroups."""
    parent = f"/tutti-test-{os.getpid()}"
    lines = (line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines())
    bases = {f"/sys/fs/cgroup/{c}{path}" for _, c, path in lines if c}
    setup = """exec unshare --cgroup sh -ec 'mount -t tmpfs none /sys/fs/cgroup
        for each in memory cpuset; do
            mkdir /sys/fs/cgroup/$each; mount -t cgroup -o $each none /sys/fs/cgroup/$each
        done; exec "$@"' sh "$@" """
    site.start(setup, cgroups={"parent": parent})
    try:
        done = site.run("nobody", "cat /proc/self/cgroup")
        assert done.stdout.count(f":{parent}/tutti-") == 2, done
    finally:
        for base in bases:
            if (made := Path(base + parent)).exists():
                made.rmdir()
