"""Work in pods under a real kubelet, and on a host beside the cluster. See kubelet.py.

The broker is outside the cluster. The host `metal` is a network namespace with an agent and Podman.
PyTorch and llama.cpp are not in the image: they are on the shared volume.
"""

import collections
import concurrent.futures
import os
import shutil
import types
from pathlib import Path

import tiny_model
from fleet import Fleet
from hall import Hall, Traffic, post
from harness import Tutti, chat, eventually
from kube import state_of, wait_until_up
from kubelet import IMAGE, NODE_ADDRESS, run, under_a_kubelet
from rooted import SMALL

METAL_ADDRESS = "10.202.0.2"
# Only the node's mount namespace has these. The claim's folder is mounted as the volume.
DISK, VOLUME = Path("/var/lib/disk"), Path("/var/lib/shared")
NOBODY, TEAM = 65534, 4242
IN_POD, ON_METAL = "select(cluster == k)", "select(!defined(cluster))"
LLAMA = [str(VOLUME / "llama/bin/llama-server"), "--threads", "1", "--threads-http", "8"]
LLAMA += ["--chat-template", "chatml", "--ctx-size", "2048", "--ubatch-size", "16"]
ALL_REDUCE = """
import socket, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
print(f"rank {dist.get_rank()} has {total.item()} on {socket.gethostname()}", flush=True)
dist.destroy_process_group()
"""
CABLE = f"""ip netns add metal; ip link add metal up type veth peer name eth0 netns metal
    ip address add 10.202.0.1/24 dev metal; echo 1 > /proc/sys/net/ipv4/ip_forward
    ip -n metal link set lo up; ip -n metal link set eth0 up
    ip -n metal address add {METAL_ADDRESS}/24 dev eth0
    ip -n metal route add default via 10.202.0.1
    printf '127.0.0.1 localhost\\n{METAL_ADDRESS} metal\\n' > /run/hosts
    mount --bind /run/hosts /etc/hosts"""
BOOT = """hostname metal; mount -t tmpfs none /var/tmp; mount -t tmpfs none /dev/shm
    podman --cgroup-manager=cgroupfs load -i "$IMAGE"; exec "$@" """


def add_volume(node):
    for name, program in ("llama", "llama-server"), ("torch", "torchrun"):
        assert (path := shutil.which(program)), f"{program} is not on PATH"
        (DISK / name).mkdir(parents=True)
        run("mount", "--bind", "-o", "ro", Path(path).parent.parent, DISK / name)
    DISK.chmod(0o1777)
    VOLUME.mkdir()
    run("mount", "--rbind", DISK, VOLUME)
    node.add_claim("work/shared", hostPath={"path": str(DISK)})
    eventually(lambda: node.send("GET", "/api/v1/namespaces/work/serviceaccounts/default")[0] < 300)


class Site(Fleet):
    """A broker over the node's cluster, `k`. `cluster` is more of that one's settings."""

    def __init__(self, node, **cluster):
        add_volume(node)
        (folder := node.folder / "site").mkdir()
        super().__init__(Tutti(folder))
        settings = node.settings(
            "run",
            run={"namespace": "work", "volume_claim": "shared"},
            chart={"run": {"namespace": "work", "volumeClaim": "shared"}},
            **cluster,
        )
        self.node, self.config = node, {"volume": str(VOLUME), "kubernetes": {"k": settings}}

    def __enter__(self):
        file = self.tutti.write("tutti.yaml", self.config)
        broker = self.add("state", "broker", "-c", file, "--listen", f"{NODE_ADDRESS}:7400")
        self.address = broker.url("api").netloc
        wait_until_up(self.tutti)
        eventually(lambda: self.is_up("n1"), 60)
        return self

    def __exit__(self, *_):
        for command in "clusters", "hosts", "jobs", "instances":
            print(self.tutti(command).stdout)
        for daemon in self.daemons:
            print(daemon.log)
        self.close()

    def add_metal(self):
        run("sh", "-ec", CABLE)
        self.node.names["metal"] = METAL_ADDRESS
        prefix = ["nsenter", "--net=/run/netns/metal", "unshare", "--mount", "--uts"]
        self.tutti.env["IMAGE"] = os.path.abspath(os.environ["IMAGE"])
        self.join("agent", "metal", prefix=[*prefix, "sh", "-ec", BOOT, "sh"])
        eventually(lambda: self.tutti.json("hosts", "defined(container_runtime)"), 90)

    def launch(self, verb, *words, env=None):
        """Runs, submits or serves something in the image, with the volume as its folder."""
        env = self.tutti.env | (env or {})
        return Tutti(VOLUME)(verb, "--image", IMAGE, *words, env=env, timeout=180)


@under_a_kubelet
def test_a_pod_reads_and_writes_the_volume_as_its_submitter(node):
    with Site(node) as site:
        token = site.token("user", "--user", "nobody")
        nobody = {"TUTTI_ADDR": site.address, "TUTTI_TOKEN": token}
        (VOLUME / "input").write_text("abc\n")
        (VOLUME / "private").touch(0o600)

        in_pod = ("run", *SMALL, "-R", "select(cluster == k && volume)", "--")
        script = 'rev input > "$TUTTI_VOLUME/output" && tutti publish made output && pwd'
        done = site.launch(*in_pod, "sh", "-c", script, env=nobody)
        assert done.returncode == 0 and done.stdout.endswith(f"{VOLUME}\n"), done
        made = (DISK / "output").stat()
        assert (made.st_uid, made.st_gid) == (NOBODY, NOBODY), made
        assert (VOLUME / "models/made/1/output").read_text() == "cba\n"
        assert site.tutti("models", "made", "--verify").returncode == 0

        done = site.launch(*in_pod, "cat", "private", env=nobody)
        assert done.returncode == 1 and "Permission denied" in done.stdout, done
        assert site.launch(*in_pod, "cat", "private").returncode == 0

        Path("/run/group").write_text(f"team:x:{TEAM}:nobody\n")
        run("mount", "--bind", "/run/group", "/etc/group")
        (VOLUME / "team").mkdir()
        os.chown(VOLUME / "team", 0, TEAM)
        (VOLUME / "team").chmod(0o770)
        done = site.launch(*in_pod, "touch", "team/notes", env=nobody)
        assert done.returncode == 0 and (VOLUME / "team/notes").exists(), done
        assert "cluster_problem" not in state_of(site.tutti)


@under_a_kubelet
def test_torchrun_reduces_between_a_pod_and_a_host(node):
    with Site(node) as site:
        site.add_metal()
        (VOLUME / "reduce.py").write_text(ALL_REDUCE)
        torchrun = (VOLUME / "torch/bin/python", "-m", "torch.distributed.run", "reduce.py")
        for places in (IN_POD, ON_METAL), (ON_METAL, IN_POD):
            resreq = " + ".join(f"1*{{{each}}}" for each in places)
            done = site.launch("run", *SMALL, "-R", resreq, "--", *torchrun)
            assert done.returncode == 0, done
            told = sorted(line for line in done.stdout.splitlines() if line.startswith("rank"))
            for rank, (line, place) in enumerate(zip(told, places, strict=True)):
                host = "tutti-" if place == IN_POD else "metal"
                assert line.startswith(f"rank {rank} has 3 on {host}"), done


def healthy(tutti):
    return sorted(row["name"] for row in tutti.json("instances", "select(healthy)"))


def ask(gateway, number=0, resreq=None):
    """The instance that has answered."""
    body = chat(f"{number} " * 20, model="chat", max_tokens=16, ignore_eos=True)
    reply = post(gateway.address, body, headers={"x-tutti-resreq": resreq} if resreq else {})
    assert reply.status == 200 and reply.json["usage"]["completion_tokens"] == 16, reply.json
    return reply.instance


def spread(gateway):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        return collections.Counter(pool.map(lambda number: ask(gateway, number), range(40)))


def deploy_llama(node, replicas):
    command = [*LLAMA, "--model", str(VOLUME / "tiny.gguf"), "--alias", "chat", "--metrics"]
    container = {
        "name": "llama",
        "image": IMAGE,
        "command": [*command, "--host", "0.0.0.0"],
        "ports": [{"name": "web", "containerPort": 8080}],
        "readinessProbe": {"httpGet": {"path": "/health", "port": "web"}, "periodSeconds": 1},
        "volumeMounts": [{"name": "shared", "mountPath": str(VOLUME)}],
    }
    volumes = [{"name": "shared", "persistentVolumeClaim": {"claimName": "shared"}}]
    app = {"app": "chat"}
    pods = {"metadata": {"labels": app}, "spec": {"containers": [container], "volumes": volumes}}
    spec = {"replicas": replicas, "selector": {"matchLabels": app}, "template": pods}
    node.create("deployments", "work/chat", spec=spec)
    ports = [{"name": "http", "port": 80, "targetPort": "web"}]
    node.create("services", "work/chat", spec={"selector": app, "ports": ports})


@under_a_kubelet
def test_llama_servers_are_found_through_an_endpoint_slice(node):
    servers = {"chat": {"namespace": "work", "service": "chat", "port": "http"}}
    with Site(node, servers=servers) as site:
        gateway = site.gateway("g")
        tiny_model.write(VOLUME / "tiny.gguf")
        deploy_llama(node, 2)
        both = ["k/chat#1", "k/chat#2"]
        eventually(lambda: healthy(site.tutti) == both, 90)
        served = spread(gateway)
        assert min(served[name] for name in both) >= 5, served
        assert len(site.tutti.json("instances", "select(context_tokens > 0 && cluster == k)")) == 2

        with Traffic(gateway.address, chat(model="chat", max_tokens=50), 3) as traffic:
            node.patch("deployments", "work/chat", spec={"replicas": 1})
            eventually(lambda: len(node.list("pods", "work")) == 1, 60)
        assert traffic.replies
        assert list(spread(gateway)) == healthy(site.tutti)


@under_a_kubelet
def test_one_service_of_llama_servers_spans_a_pod_and_a_host(node):
    with Site(node) as site:
        site.add_metal()
        gateway, tutti = site.gateway("g"), site.tutti
        hall = Hall(tutti, types.SimpleNamespace(gateway=gateway.address))
        for name in "first", "second":
            tiny_model.write(tutti.dir / f"{name}.gguf")
        assert tutti("publish", "chat", "first.gguf").returncode == 0
        # There is room for only one on each.
        flags = ["--follow", "chat", "--min", 2, "--max", 2, "--cpus", os.cpu_count() * 0.6]
        done = site.launch("serve", *flags, "--", *LLAMA, "--model", "$(TUTTI_MODEL)")
        assert done.returncode == 0, done
        hall.settle(2, seconds=90)
        inside, outside = (ask(gateway, resreq=place) for place in (IN_POD, ON_METAL))
        served = spread(gateway)
        assert inside != outside and min(served[inside], served[outside]) >= 5, served

        with hall.traffic(2, max_tokens=50, temperature=0) as traffic:
            assert tutti("publish", "chat", "second.gguf").returncode == 0
            hall.settle(2, 2, seconds=120)
        assert traffic.seen("model") == {"first.gguf", "second.gguf"}
        assert ask(gateway, resreq=IN_POD) != ask(gateway, resreq=ON_METAL)

        assert tutti("undeploy", "chat", timeout=60).returncode == 0
        eventually(lambda: not node.list("pods", "work"), 60)
