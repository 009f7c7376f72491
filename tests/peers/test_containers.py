"""Members in images, through the real Podman and Apptainer, and in a conda environment."""

import base64
import json
import os
import pwd
import re
import shutil
import signal
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import tiny_model
from hall import post
from harness import BINARY, CPUS, apply, chat, eventually
from kube import wait_until_up
from rooted import SMALL, fake_gpus
from shims import Terminal
from test_llama_serving import TINY

TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tutti-ci"
LLAMA_FLAGS = (*TINY, "--ctx-size", 512, "--ubatch-size", 16)  # larger ones would load MKL's parts
# Only the agent's mount namespace has these, so the runtimes leave nothing on the host.
PRIVATE = """for each in /run /var/tmp /var/lib; do mount -t tmpfs none $each; done
    mkdir -p /run/user/65534; chown nobody /run/user/65534
    mkdir dev; mount -t tmpfs -o mode=755 none dev; mkdir -m 1777 dev/pts dev/shm dev/mqueue
    for each in null zero full random urandom tty ptmx fd stdin stdout stderr; do
        cp -a /dev/$each dev
    done
    mount --bind /dev/pts dev/pts; mount --move dev /dev
    mount --bind subids /etc/subuid; mount --bind subids /etc/subgid"""


@pytest.fixture
def files(tutti):
    """An image's files: busybox, and a mark."""
    root = tutti.write("image/mark", "inside\n", 0o644).parent
    for folder in "bin", "dev", "etc", "proc", "sys", "tmp":
        (root / folder).mkdir()
    shutil.copy("/bin/busybox", root / "bin")
    for name in subprocess.check_output(["/bin/busybox", "--list"], text=True).split():
        if name != "busybox":
            (root / "bin" / name).symlink_to("busybox")
    tutti.write("subids", "nobody:200000:65536\n", 0o644)
    return root


def start_podman(site, tutti, files, user, setup=":"):
    home = tutti.dir / "home"
    home.mkdir(0o700)
    shutil.chown(home, user, pwd.getpwnam(user).pw_gid)
    tutti.env = {k: v for k, v in tutti.env.items() if not k.startswith("XDG_")}
    tutti.env |= {"HOME": str(home), "STORAGE_DRIVER": "vfs"}
    # crun supports hosts with either version of cgroups, but not with both.
    setup = f"{PRIVATE}; umount /sys/fs/cgroup/unified || :; {setup}"
    site.start(setup, containers={"program": "podman"})
    script = f"tar -C {files} -c . | podman --cgroup-manager=cgroupfs import - localhost/tiny"
    done = site.run(user, script)
    assert done.returncode == 0, done.stderr
    return "localhost/tiny"


def start_apptainer(site, tutti, files, _, setup=":"):
    (tutti.dir / "tools").mkdir()  # since another user may have no way to where it is installed
    tutti.env["HOME"] = str(tutti.dir)
    setup = f"{PRIVATE}; mount --bind {TOOLS}/apptainer tools; {setup}"
    site.start(setup, containers={"program": str(tutti.dir / "tools/bin/apptainer")})
    return str(files)


@pytest.mark.parametrize(
    ("start", "user"),
    [(start_podman, "root"), (start_podman, "nobody"), (start_apptainer, "nobody")],
)
def test_a_member_in_an_image(site, tutti, files, start, user):
    image = ("--image", start(site, tutti, files, user), *SMALL)
    tutti.env |= {"MINE": "a $(b) 'c'", "XDG_RUNTIME_DIR": "/run/user/of-another-host"}
    uid = 0 if user == "root" else 65534
    done = site.run(
        user, 'cat /mark; echo "$(id -u) $TUTTI_RANK $MINE $PWD"; touch made; exit 7', *image
    )
    assert (done.returncode, done.stdout) == (7, f"inside\n{uid} 0 a $(b) 'c' {tutti.dir}\n"), done
    assert (tutti.dir / "made").owner() == user

    greedy = site.run(
        user, "dd if=/dev/zero of=/dev/null bs=400M count=1", "--mem", "200MiB", *image
    )
    assert "ran out of memory (OOM)" in greedy.stderr

    script = "[ $TUTTI_RANK = 1 ] || { echo cmd=get_appnum >&$PMI_FD; sleep 30; }"
    gang = site.run(user, script, "--members", 2, *image)
    assert "broke the PMI protocol" in gang.stderr  # so the descriptor has reached it

    job = site.submit(user, "trap 'echo asked; exit' TERM; echo > began; sleep 60 & wait", *image)
    tutti.read("began")
    with Terminal(tutti, "exec", job, env=site.env_of(user)) as tty:
        tty.type("echo $(cat /mark) $(id -u) job$TUTTI_JOB; exit 4\n")
        tty.expect(f"inside {uid} job{job}")
        assert tty.process.wait(20) == 4
    tutti("cancel", job)
    tutti("wait", job)
    most = 2 if start is start_apptainer else 1
    assert tutti("logs", job).stdout in ("asked\n", "asked\n" * most)


@pytest.mark.parametrize("user", ["root", "nobody"])
def test_podman_stops_as_any_job_does_and_forgets_the_container(site, tutti, files, user):
    image = ("--image", start_podman(site, tutti, files, user), *SMALL)

    # Each job shows that Podman has survived the end of the one before.
    order_to_kill = signal.SIGQUIT
    for name, blow in ("orphaned", signal.SIGKILL), ("killed", order_to_kill):
        job = site.submit(user, f"trap '' TERM; echo > {name}; sleep 60", *image)
        tutti.read(name)
        threads = Path(f"/proc/{site.agent.process.pid}/task").iterdir()
        os.kill(int("".join((thread / "children").read_text() for thread in threads)), blow)
        assert tutti("wait", job).returncode == 137

    child = "trap 'echo child; exit' TERM; echo > began; sleep 60 & wait"
    script = f"umask; ({child}) & trap 'wait; sleep 1.2; echo saved; exit 9' TERM; wait"
    usual = os.umask(0o027)
    job = site.submit(user, script, *image)
    os.umask(usual)
    tutti.read("began")
    script = "trap 'echo > hung_up; exit' HUP; echo > visiting; sleep 60 & wait"
    visitor = tutti.spawn("exec", job, "--", "sh", "-c", script)
    tutti.read("visiting")
    visitor.kill()
    tutti.read("hung_up")
    tutti("cancel", job)
    assert tutti("wait", job).returncode == 9
    assert tutti("logs", job).stdout == "0027\nchild\nsaved\n"

    shell = "run", "-i", *image, "--", "sh", "-c", "PS1='ready> ' exec sh"
    with Terminal(tutti, *shell, env=site.env_of(user)) as tty:
        tty.expect("ready> ")
        site.call(user, "cancel", "last")
        assert tty.process.wait(20) == 129

    assert json.loads(site.run(user, "podman ps --all --format json").stdout) == []
    assert site.run(user, "true", "--image", "docker-archive:/absent").returncode == 125


def add_program(files, program):
    shutil.copy(program, files / "bin")
    for library in re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True)):
        folder = files / ("lib64" if "ld-linux" in library else "lib")
        folder.mkdir(exist_ok=True)
        shutil.copy(library, folder)


ALLOCATE = """
int cuMemAlloc_v2(long *address, long size), printf(const char *, ...);
int main(void) {
    long address;
    int large = cuMemAlloc_v2(&address, 4L << 30);
    printf("%d %d", large, cuMemAlloc_v2(&address, 1L << 30));
}"""


@pytest.mark.parametrize(
    ("start", "user"),
    [(start_podman, "root"), (start_podman, "nobody"), (start_apptainer, "nobody")],
)
def test_a_slice_holds_in_an_image(site, tutti, files, start, user):
    # Rootless Podman cannot mount /proc where a part of that is covered.
    setup = fake_gpus(tutti) + "; umount /proc/driver; mkdir /run/cdi; cp cdi.json /run/cdi"
    (tutti.dir / "nvml").chmod(0o777)
    driver = tutti.dir / "nvml/libcuda.so.1"
    shutil.copy(Path(BINARY).parent / "tests/unit/libfake_cuda.so", driver)
    program = tutti.dir / "allocate"
    linking = f"-L{driver.parent}", f"-l:{driver.name}", f"-Wl,-rpath,{driver.parent}"
    subprocess.run(["cc", "-o", program, tutti.write("allocate.c", ALLOCATE), *linking], check=True)
    add_program(files, program)
    edits = {"env": ["FROM_CDI=yes"]}
    cards = [
        {"name": f"GPU-00000000-0000-0000-0000-00000000000{i}", "containerEdits": edits}
        for i in (0, 1)
    ]
    tutti.write(
        "cdi.json", {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": cards}, 0o644
    )
    image = ("--image", start(site, tutti, files, user, setup), *SMALL)
    done = site.run(user, "FAKE_NVML=nvml allocate; echo $FROM_CDI", "--gpu-mem", "2GiB", *image)
    assert done.stdout == "2 0" + "yes" * (start is start_podman) + "\n", done.stderr


def add_llama_server(tutti, files):
    program = shutil.which("llama-server")
    assert program, "llama-server is not on PATH; install llama.cpp"
    add_program(files, program)
    tiny_model.write(tutti.dir / "tiny.gguf")


@pytest.mark.parametrize(("start", "user"), [(start_podman, "root"), (start_apptainer, "nobody")])
def test_llama_server_in_an_image_answers_through_the_gateway(site, tutti, files, start, user):
    add_llama_server(tutti, files)
    image = ("--image", start(site, tutti, files, user), *SMALL)
    gateway = site.fleet.gateway("g").address
    done = site.call(user, "serve", "tiny.gguf", *image, "--", *LLAMA_FLAGS)
    assert done.returncode == 0, done.stderr

    body = chat(model="tiny", max_tokens=5, temperature=0)
    assert post(gateway, body).json["usage"]["completion_tokens"] == 5
    eventually(lambda: tutti.json("instances")[0]["values"].get("output_tokens_total") == 5)
    (instance,) = tutti.json("service", "tiny")["instances"]
    assert post(urlsplit(f"http://127.0.0.1:{instance['port']}"), body).status == 401
    assert tutti("exec", instance["job"], "cat", "/mark").stdout == "inside\n"
    assert tutti("undeploy", "tiny").returncode == 0
    eventually(lambda: tutti.json("job", instance["job"])["ended_at"], 20)


def add_cluster(tutti, kube):
    """With one node, which has room for one pod."""
    kube.add_node("node", resources={"pods": "1"})
    config = json.loads((tutti.dir / "tutti.yaml").read_text())
    apply(tutti, **config, kubernetes={"k": kube.settings("run")})
    wait_until_up(tutti)


def test_a_service_spans_a_host_and_a_cluster(site, tutti, files, kube):
    add_llama_server(tutti, files)
    image = ("--image", start_podman(site, tutti, files, "root"))
    add_cluster(tutti, kube)
    gateway = site.fleet.gateway("g").address
    size = ("--min", 2, "--max", 2, "--cpus", CPUS * 0.6)  # so the host has room for one too
    tutti.spawn("serve", "tiny.gguf", *image, *size, "--", *LLAMA_FLAGS)
    (pod,) = eventually(lambda: kube.list("pods"))
    key, (container,) = f"default/{pod['metadata']['name']}", pod["spec"]["containers"]
    secret = eventually(lambda: kube.get("secrets", key))["data"]
    env = {name: base64.b64decode(value).decode() for name, value in secret.items()}
    env |= {each["name"]: each.get("value", "") for each in container["env"]}
    env["PATH"] = os.environ["PATH"]
    with subprocess.Popen(container["command"], cwd=tutti.dir, env=env) as as_its_kubelet:
        try:
            kube.run_pod(key)
            eventually(lambda: len(tutti.json("instances", "select(healthy)")) == 2, 30)
            for where in "defined(cluster)", "!defined(cluster)":
                headers = {"x-tutti-resreq": f"select({where})"}
                reply = post(gateway, chat(model="tiny", max_tokens=5), headers=headers)
                assert reply.json["usage"]["completion_tokens"] == 5
        finally:
            as_its_kubelet.kill()
            tutti.spawn("undeploy", "tiny")
            eventually(lambda: kube.is_leaving(key), 20)
            kube.delete("pods", key)


def test_a_gang_spans_a_host_and_a_cluster(site, tutti, files, kube):
    image = start_podman(site, tutti, files, "root")
    add_cluster(tutti, kube)
    script = 'echo "$RANK $MASTER_ADDR:$MASTER_PORT" > seen'
    for first, second in ("defined(cluster)", "!defined(cluster)"), ("hname==n1", "hname==node"):
        resreq = f"1*{{select({first})}} + 1*{{select({second})}}"
        job = site.submit("root", script, "--image", image, "--members", 2, "-R", resreq, *SMALL)
        (pod,) = eventually(lambda: kube.list("pods"))
        key = f"default/{pod['metadata']['name']}"
        early = tutti("logs", job, "--rank", 1)  # which may not have been launched yet
        assert (early.returncode, early.stderr) == (0, "")
        kube.run_pod(key, "10.1.2.3")
        told = {v["name"]: v.get("value") for v in pod["spec"]["containers"][0]["env"]}
        rank, master = ("1", "10.1.2.3") if told["RANK"] == "0" else ("0", told["MASTER_ADDR"])
        assert rank == ("0" if "hname" in first else "1")
        assert tutti.read("seen") == f"{rank} {master}:{told['MASTER_PORT']}\n"
        kube.end_pod(key)
        assert tutti("wait", job).returncode == 0
        kube.delete("pods", key)
        (tutti.dir / "seen").unlink()


def test_a_member_in_a_conda_environment(site, tutti):
    prefix = tutti.dir / "mamba/envs/mine"
    tutti.env |= {"MAMBA_ROOT_PREFIX": str(tutti.dir / "mamba"), "HOME": str(tutti.dir)}
    program = os.environ.get("CONDA_PROGRAM", "micromamba")
    tutti.env["CONDA_ENVS_PATH"] = str(prefix.parent)
    tutti.write("mamba/envs/mine/conda-meta/history", "", 0o644)
    tutti.write("mamba/envs/mine/etc/conda/activate.d/a.sh", "export HOOKED=yes\n", 0o644)
    show = '#!/bin/sh\nprintf "%s|" "$CONDA_PREFIX" "$HOOKED" "$@"; cat /proc/$PPID/comm\n'
    tutti.write("mamba/envs/mine/bin/show", show, 0o755)
    site.start(conda={"program": program})
    for name in "mine", prefix:
        done = tutti("run", "--conda", name, "--", "show", "a  b", "$(c)")
        assert done.stdout == f"{prefix}|yes|a  b|$(c)|tutti-shim\n", done.stderr
    for name in "absent", "/absent", "$(touch injected)":
        done = tutti("run", "--conda", name, "true")
        assert done.returncode == 125, done
    assert not (tutti.dir / "injected").exists()
    job = site.submit("root", "sleep 60", "--conda", "mine")
    assert tutti("exec", job, "show").stdout.startswith(f"{prefix}|yes|")
