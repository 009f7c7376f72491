"""Installs and upgrades the chart under a real kubelet, in about three minutes. See kubelet.py."""

import base64
import json
import ssl

from etcd import Etcd
from harness import eventually
from kube import CHART
from kubelet import IMAGE, NODE_ADDRESS, under_a_kubelet
from test_chart import ANY_UID, ELIM, SENSING, helm, status_of

TUTTI = ["env", "GREETING=hello", "tutti"]


def tutti(node, *args, check=True):
    return node.kubectl("exec", "tutti-broker-0", "--", *TUTTI, *args, check=check)


def ask(node, *args):
    return json.loads(tutti(node, *args, "--json", check=False).stdout or "[]")


def count_connected(node):
    return sum(row["state"] == "connected" for row in ask(node, "fleet"))


def upgrade(node, values):
    flags = [f"--kubeconfig={node.admin}", "-n", "tutti", "--wait", "--timeout=120s"]
    print(helm("upgrade", "--install", "tutti", CHART, *flags, values=values).stdout)


def install(node):
    """Under `restricted`. The gateway has the image's UID, and the others one like OpenShift's."""
    node.add_namespace("tutti", labels={"pod-security.kubernetes.io/enforce": "restricted"})
    node.add_disk("first")
    stranger = {"securityContext": {"runAsUser": ANY_UID, "runAsGroup": 0}}
    values = {
        "image": {"repository": IMAGE.partition(":")[0]},
        "allow": ["bind", "evict", "run", "requests"],
        "webhook": {"enabled": True},
        "cluster": {"namespaces": [{"match": "*", "consumer": "/default"}]},
        "broker": {"pod": stranger},
        "agent": {"hostNetwork": False, "elims": {"elim.site": ELIM}, "pod": stranger},
        "config": SENSING,
    }
    upgrade(node, values)
    eventually(lambda: count_connected(node) == 3, 30)
    eventually(lambda: ask(node, "hosts", "firmware == 'v7'"), 10)
    print(tutti(node, "clusters").stdout, tutti(node, "hosts").stdout, sep="")
    return values


def run_a_job(node):
    script = 'echo "$GREETING, $(hostname)"; exit 7'
    flags = ["--cpus", "0.1", "--image", IMAGE]
    done = tutti(node, "run", *flags, "--", "sh", "-c", script, check=False)
    assert done.returncode == 7 and done.stdout.startswith("hello, tutti-"), done
    assert tutti(node, "logs", "last").stdout == done.stdout


def run_a_request(node):
    spec = {"run": {"image": IMAGE, "command": ["sh", "-c", "exit 3"]}}
    spec["hardware"] = {"compute": {"cpu": {"cores": 0.1}}}
    node.create("resourcerequests", "default/three", kind="ResourceRequest", spec=spec)

    def status():
        return node.get("resourcerequests", "default/three").get("status", {})

    eventually(lambda: status().get("exitCode") == 3, 30)


def place_pods(node):
    container = {"name": "main", "image": IMAGE, "command": ["true"]}
    spec = {"schedulerName": "tutti", "restartPolicy": "Never", "containers": [container]}
    node.create("pods", "default/plain", spec=spec)
    eventually(lambda: node.get("pods", "default/plain")["status"]["phase"] == "Succeeded", 30)
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "unbound"}}]
    handed = node.create("pods", "default/claims", spec={**spec, "volumes": volumes})
    assert handed["spec"]["schedulerName"] == "default-scheduler"


def reach_the_gateway(node, trust=None):
    address = node.get("services", "tutti/tutti-gateway")["spec"]["clusterIP"]
    key = base64.b64decode(node.get("secrets", "tutti/tutti-gateway")["data"]["key"]).decode()
    url = f"{'https' if trust else 'http'}://{address}:7401/v1/models"
    assert (status_of(url, key, trust), status_of(url, None, trust)) == (200, 401)


def replace_a_token(node):
    before = node.get("secrets", "tutti/tutti-join")["data"]
    (token,) = (row["id"] for row in ask(node, "token", "list") if row["role"] == "agent")
    tutti(node, "token", "revoke", token)
    eventually(lambda: node.get("secrets", "tutti/tutti-join")["data"] != before, 40)


def replace_the_broker(node):
    """It returns at another address."""
    node.kubectl("delete", "pod", "tutti-broker-0")
    eventually(lambda: count_connected(node) == 3, 60)


def restart_all(node, values):
    """Every pod is replaced, and the agent's now has the node's network."""
    node.kubectl("label", "namespace", "tutti", "pod-security.kubernetes.io/enforce-")
    values["agent"] |= {"hostNetwork": True, "hostPaths": ["/etc/os-release"]}
    resources = {**SENSING["resources"], "added": {"type": "boolean"}}
    upgrade(node, {**values, "gateway": {"threads": 1}, "config": {"resources": resources}})
    eventually(lambda: any(row["name"] == "added" for row in ask(node, "schema")), 60)
    eventually(lambda: count_connected(node) == 3, 60)
    eventually(lambda: ask(node, "hosts", "firmware == 'v7'"), 30)
    assert len(ask(node, "jobs")) >= 2


def install_anew_on_etcd(node):
    """Two brokers, and a gateway with TLS from a Secret."""
    helm("uninstall", "tutti", f"--kubeconfig={node.admin}", "-n", "tutti", "--wait")
    node.kubectl("delete", "pods,persistentvolumeclaims", "--all")
    for name in "second", "third":
        node.add_disk(name)
    node.kubectl(
        "create", "secret", "tls", "own", f"--cert={node.certificate}", f"--key={node.key}"
    )
    files = {"cert_file": "tls.crt", "key_file": "tls.key"}
    gateway = {"tls": {key: f"/etc/tutti/secrets/own/{name}" for key, name in files.items()}}
    (folder := node.folder / "store").mkdir()
    with Etcd(folder, [NODE_ADDRESS], flags=["--unsafe-no-fsync"]) as etcd:
        values = {
            "image": {"repository": IMAGE.partition(":")[0]},
            "broker": {"replicas": 2, "secrets": ["own"]},
            "config": {"store": {"endpoints": etcd.endpoints}, "gateway": gateway},
        }
        upgrade(node, values)
        eventually(lambda: count_connected(node) == 3, 60)
        leader = next(row["name"] for row in ask(node, "fleet") if row["state"] == "leader")
        node.kubectl("delete", "pod", leader.partition(".")[0])
        eventually(lambda: count_connected(node) == 3, 60)
        values["config"] |= {**SENSING, "consumers": {"/new": {}}}
        upgrade(node, values)
        eventually(lambda: any(row["name"] == "firmware" for row in ask(node, "schema")), 60)
        eventually(lambda: any(row["consumer"] == "/new" for row in ask(node, "consumers")), 30)
        eventually(lambda: count_connected(node) == 3, 60)
        tutti(node, "apply", "/etc/tutti/chart/tutti.yaml")
        trust = ssl.create_default_context(cafile=node.certificate)
        trust.check_hostname = False
        reach_the_gateway(node, trust)


@under_a_kubelet
def test_the_chart(node):
    values = install(node)
    for check in (
        run_a_job,
        run_a_request,
        place_pods,
        reach_the_gateway,
        replace_a_token,
        replace_the_broker,
    ):
        check(node)
        print(f"{check.__name__}: ok", flush=True)
    restart_all(node, values)
    run_a_job(node)
    reach_the_gateway(node)
    install_anew_on_etcd(node)
