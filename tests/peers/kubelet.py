"""A real kubelet, containerd and kube-proxy on one node, for the tests in manual_kubelet*.py.

The node has namespaces and cgroups of its own, and can change none of the host's sysctls. It
takes root, cgroups of version 1, iptables and a static busybox:

    podman build -t localhost/tutti:0.1.0 . && podman save -o image.tar localhost/tutti:0.1.0
    apt-get download containerd runc containernetworking-plugins
    for package in *.deb; do dpkg -x $package runtime; done
    IMAGE=image.tar RUNTIME=runtime pytest -s tests/peers/manual_kubelet*.py
"""

import hashlib
import importlib
import io
import json
import os
import socket
import ssl
import struct
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

from harness import eventually
from kube import Kube

CGROUPS = Path("/sys/fs/cgroup")
NODE_ADDRESS = "10.200.0.1"
IMAGE = "localhost/tutti:0.1.0"
# The kubelet sets these unless it finds them so, and they belong to the whole machine.
TUNABLES = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
SET_UP = f"""mount --bind /proc/sys/net /proc/sys/net; mount --rbind /proc/sys /proc/sys
    mount -o remount,ro,bind /proc/sys
    for each in /run /var/log /var/lib; do mount -t tmpfs none $each; done
    mount -t sysfs -o ro none /sys; mount -t tmpfs none {CGROUPS}
    hostname n1; ip link set lo up
    ip link add name eth0 type veth peer name nowhere
    ip address add {NODE_ADDRESS}/24 dev eth0; ip link set eth0 up; ip link set nowhere up
    ip route add default dev eth0"""


def own_cgroups():
    """By hierarchy of version 1, this process's folder."""
    rows = (line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {kind: CGROUPS / kind.removeprefix("name=") / path[1:] for _, kind, path in rows if kind}


def run_apart(*arguments):
    """Runs this file as the first process of the node."""
    made = [folder / f"kubelet-{os.getpid()}" for folder in own_cgroups().values()]

    def enter():
        for folder in made:
            (folder / "cgroup.procs").write_text("0")

    try:
        for folder in made:
            folder.mkdir()
            for name in "cpuset.cpus", "cpuset.mems":
                if (folder / name).exists():
                    (folder / name).write_text((folder.parent / name).read_text())
        subprocess.run(
            ["unshare", "--cgroup", "--ipc", "--net", "--uts", "--pid", "--mount-proc"]
            + ["--kill-child", sys.executable, __file__, *arguments],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            preexec_fn=enter,
            timeout=560,
            check=True,
        )
    finally:
        for folder in made:
            for each, _, _ in os.walk(folder, topdown=False):
                eventually(lambda each=each: not Path(each, "tasks").read_text(), 30)
                os.rmdir(each)


def under_a_kubelet(check):
    """Makes a test of a function that takes a Node. It runs on that node, without fixtures."""

    def test(tmp_path):
        run_apart(tmp_path, check.__module__, check.__name__)

    test.check = check
    return test


def run(*args, check=True):
    done = subprocess.run(list(map(str, args)), capture_output=True, text=True, check=False)
    assert not check or done.returncode == 0, f"{args}: {done.stdout}{done.stderr}"
    return done


def isolate(folder):
    assert os.getpid() == 1, "run this file with pytest"
    run("sh", "-ec", SET_UP)
    for name, value in TUNABLES.items():
        (file := folder / Path(name).name).write_text(f"{value}\n")
        run("mount", "--bind", file, f"/proc/sys/{name}")
    for kind, path in own_cgroups().items():
        path.mkdir()
        run("mount", "-t", "cgroup", "-o", f"none,{kind}" if "=" in kind else kind, "none", path)
    run("mount", "--make-rshared", "/")


def pack(files):
    with io.BytesIO() as out:
        with tarfile.open(fileobj=out, mode="w") as archive:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode = len(content), 0o755
                archive.addfile(entry, io.BytesIO(content))
        return out.getvalue()


def make_sandbox_image():
    layer = pack({"busybox": Path("/bin/busybox").read_bytes()})
    config = {
        "architecture": run("dpkg", "--print-architecture").stdout.strip(),
        "os": "linux",
        "config": {"Entrypoint": ["/busybox", "sh", "-c", "while :; do /busybox sleep 999; done"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config", "RepoTags": ["localhost/sandbox:1"], "Layers": ["layer"]}]
    texts = {"config": config, "manifest.json": manifest}
    return pack({"layer": layer, **{k: json.dumps(v).encode() for k, v in texts.items()}})


class Node(Kube):
    """The control plane as pods need it, with every controller, and one node."""

    def __init__(self, folder):
        super().__init__(folder)
        self.names = {}  # of hosts outside the cluster, with their addresses

    def start_api_server(self):
        names = f"subjectAltName=IP:127.0.0.1,IP:10.0.0.1,IP:{NODE_ADDRESS}"
        request = ["openssl", "req", "-x509", "-subj", "/CN=kube", "-addext", names]
        run(*request, "-key", self.key, "-out", self.certificate)
        self.trust = ssl.create_default_context(cafile=self.certificate)
        self.flags = ["--bind-address=0.0.0.0", f"--advertise-address={NODE_ADDRESS}"]
        self.flags += ["--endpoint-reconciler-type=lease"]
        self.flags += ["--kubelet-preferred-address-types=InternalIP"]
        super().start_api_server()

    def start(self, program, *flags):
        super().start(program, *(flag for flag in flags if "--disable-admission" not in str(flag)))

    def write(self, name, content):
        (path := self.folder / name).parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def start_runtime(self):
        runtime = Path(os.environ["RUNTIME"]).resolve()
        os.environ["PATH"] = f"{runtime}/usr/bin:{os.environ['PATH']}"
        addresses = {"type": "host-local", "subnet": "10.201.0.0/24"}
        addresses["routes"] = [{"dst": "0.0.0.0/0"}]
        plugins = [{"type": "ptp", "ipam": addresses}]
        self.write("cni/pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": plugins})
        settings = f"""version = 2
            root = "{self.folder}/containerd"
            disabled_plugins = ["io.containerd.internal.v1.opt",
                "io.containerd.snapshotter.v1.aufs"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "localhost/sandbox:1"
            restrict_oom_score_adj = true
            cni = {{bin_dir = "{runtime}/usr/lib/cni", conf_dir = "{self.folder}/cni"}}"""
        self.start("containerd", "--config", self.write("containerd.toml", settings))
        eventually(Path("/run/containerd/containerd.sock").exists, 30)
        (self.folder / "sandbox.tar").write_bytes(make_sandbox_image())
        for image in self.folder / "sandbox.tar", os.environ["IMAGE"]:
            run("ctr", "--namespace=k8s.io", "images", "import", image)

    def start_node(self):
        self.start_runtime()
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "clusterDNS": [NODE_ADDRESS],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "failSwapOn": False,
            "oomScoreAdj": int(Path("/proc/self/oom_score_adj").read_text()),
            "evictionHard": {"memory.available": "100Mi"},
            "imageGCHighThresholdPercent": 100,
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        }
        access = f"--kubeconfig={self.admin}"
        config = f"--config={self.write('kubelet.json', settings)}"
        self.start("kubelet", access, config, f"--node-ip={NODE_ADDRESS}")
        self.start("kube-proxy", access, "--conntrack-max-per-core=0", "--oom-score-adj=0")
        common = [access, "--leader-elect=false", "--secure-port=0"]
        self.start("kube-scheduler", *common)
        own = [f"--root-ca-file={self.certificate}", f"--flex-volume-plugin-dir={self.folder}/flex"]
        self.start("kube-controller-manager", *common, *own, "--pvclaimbinder-sync-period=1s")
        threading.Thread(target=self.serve_names, daemon=True).start()

    def resolve(self, labels):
        """SERVICE.NAMESPACE.svc.cluster.local, the same after a pod's name, or a host's name."""
        if labels[-3:] != ["svc", "cluster", "local"] or len(labels) not in (5, 6):
            return self.names.get(".".join(labels))
        found = self.get("services" if len(labels) == 5 else "pods", f"{labels[-4]}/{labels[0]}")
        return found and (found["spec"].get("clusterIP") or found["status"].get("podIP"))

    def serve_names(self):
        server = socket.socket(type=socket.SOCK_DGRAM)
        server.bind((NODE_ADDRESS, 53))
        while True:
            query, client = server.recvfrom(512)
            labels, at = [], 12
            while size := query[at]:
                labels.append(query[at + 1 : (at := at + 1 + size)].decode())
            address, answer = self.resolve(labels), b""
            if address and query[at + 1 : at + 3] == b"\0\1":
                answer = struct.pack(">HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(address)
            head = struct.pack(">5H", 0x8580 if address else 0x8583, 1, bool(answer), 0, 0)
            server.sendto(query[:2] + head + query[12 : at + 5] + answer, client)

    def add_disk(self, name):
        (disk := self.folder / name).mkdir()
        volume = {"capacity": {"storage": "8Gi"}, "accessModes": ["ReadWriteOnce"]}
        place = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
        volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [place]}}
        self.create("persistentvolumes", name, spec={**volume, "local": {"path": str(disk)}})

    def kubectl(self, *args, check=True):
        flags = [f"--kubeconfig={self.admin}", f"--cache-dir={self.folder}/cache", "-n", "tutti"]
        return run("kubectl", *flags, *args, check=check)

    def tell(self):
        print(self.kubectl("get", "all", "-A", "-o", "wide", check=False).stdout)
        print(self.kubectl("events", "-A", "--types=Warning").stdout)
        for log in Path("/var/log/pods").glob("*/*/*.log"):
            print(f"--- {log}\n{log.read_text()[-2000:]}")


def main(folder, module, name):
    isolate(folder)
    with Node(folder) as node:
        node.start_node()
        try:
            getattr(importlib.import_module(module), name).check(node)
        finally:
            node.tell()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
