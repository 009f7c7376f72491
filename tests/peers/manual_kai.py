"""tutti above the real KAI scheduler. It takes root.

PEER_KAI names KAI's source, in which this has been run:

    go build -o bin/ ./cmd/{scheduler,binder,podgrouper,admission,{queue,podgroup}controller}

There are no GPUs and no kubelet. So the tests say which GPU each of KAI's reservation pods has got.
"""

import base64
import math
import os
import shutil
import threading
from pathlib import Path

import pytest
import yaml
from harness import eventually
from kube import MERGE, Kube, path_of, state_of, stays
from network import Network

QUIET = ("--metrics-bind-address=0", "--health-probe-bind-address=0")
RESERVATIONS = "kai-resource-reservation"
GPU_INDEX = "run.ai/reserve_for_gpu_index"
H100 = {"nvidia.com/gpu.memory": "81559"}


def start_admission(kube):
    """Its webhook prepares a pod for its share of a GPU."""
    (folder := kube.folder / "k8s-webhook-server/serving-certs").mkdir(parents=True)
    shutil.copy(kube.certificate, folder / "tls.crt")
    shutil.copy(kube.key, folder / "tls.key")
    with pytest.MonkeyPatch.context() as m:
        m.setenv("TMPDIR", str(kube.folder))
        kube.start("admission", *QUIET, "--gpu-sharing-enabled", "--gpu-pod-runtime-class-name=")


def add_webhook(kube):
    authority = base64.b64encode(kube.certificate.read_bytes()).decode()
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    webhook = {
        "name": "admission.run.ai",
        "clientConfig": {"url": "https://127.0.0.1:9443/mutate--v1-pod", "caBundle": authority},
        "rules": [{**rule, "operations": ["CREATE"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kube.create("mutatingwebhookconfigurations", "kai", webhooks=[webhook])
    pod = {"metadata": {"name": "p", "annotations": {"gpu-fraction": "0.5"}}}
    pod["spec"] = {"schedulerName": "kai-scheduler", "containers": [{"name": "c", "image": "none"}]}
    trial = f"{path_of('pods', 'default/')}?dryRun=All"
    eventually(lambda: b"configMap" in kube.send("POST", trial, pod)[1], 60)


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    source = Path(os.environ["PEER_KAI"])
    with (
        Network(),
        Kube(tmp_path_factory.mktemp("kube")) as kube,
        pytest.MonkeyPatch.context() as m,
    ):
        for file in (source / "deployments/kai-scheduler/crds").glob("*.yaml"):
            kube.define(yaml.safe_load(file.read_text()))
        kube.add_namespace(RESERVATIONS)
        m.setenv("KUBECONFIG", str(kube.admin))
        m.setenv("PATH", str(source / "bin"), prepend=os.pathsep)
        kube.start("scheduler", "--listen-address=127.0.0.1:8090")
        kube.start("binder", *QUIET)
        kube.start("podgrouper", *QUIET)
        kube.start("podgroupcontroller", *QUIET, "--enable-podgroup-webhook=false")
        kube.start("queuecontroller", "--metrics-listen-address=0", "--enable-webhook=false")
        start_admission(kube)
        yield kube


def number_gpus(kube, is_over):
    while not is_over.wait(0.2):
        for index, pod in enumerate(kube.list("pods", RESERVATIONS)):
            if GPU_INDEX not in pod["metadata"]["annotations"]:
                path = path_of("pods", f"{RESERVATIONS}/{pod['metadata']['name']}")
                patch = {"metadata": {"annotations": {GPU_INDEX: str(index)}}}
                kube.send("PATCH", path, patch, MERGE)


@pytest.fixture
def kai(kube, govern):
    """kai(gpus) makes the queues `a` and `b`. Each one's consumer owns a node of so many GPUs."""

    def start(gpus, **terms):
        add_webhook(kube)
        add_queue(kube, "top", -1)
        for name in "ab":
            kube.add_node(f"n{name}", gpus, H100)
            add_queue(kube, name, 0, parentQueue="top")
        govern(
            "quotas",
            consumers={f"/{name}": {"own": {"gpu": gpus}, **terms} for name in "ab"},
            quotas={f"queue/{name}": f"/{name}" for name in "ab"},
        )

    is_over = threading.Event()
    (thread := threading.Thread(target=number_gpus, args=(kube, is_over))).start()
    yield start
    is_over.set()
    thread.join()
    for plural, version in ("podgroups", "v2alpha2"), ("bindrequests", "v1alpha2"):
        for name in "ab":
            kube.send("DELETE", path_of(plural, f"{name}/", f"scheduling.run.ai/{version}"))


def add_queue(kube, name, gpus, **spec):
    """It has no share of GPUs beyond its quota, so what KAI reclaims is tutti's doing."""
    endless = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
    gpu = {"quota": gpus, "limit": -1, "overQuotaWeight": 0}
    spec["resources"] = {"cpu": endless, "memory": endless, "gpu": gpu}
    kube.create("queues", name, kind="Queue", spec=spec)


def add_pod(kube, key, gpus=0, annotations=None, is_preemptible=True):
    """KAI starts a pod that is not preemptible only within its queue's quota."""
    labels = {"kai.scheduler/queue": key[0]}
    labels["kai.scheduler/preemptibility"] = "preemptible" if is_preemptible else "non-preemptible"
    kube.add_pod(key, gpus, "kai-scheduler", labels=labels, annotations=annotations)


def start_pod(kube, key, *args, **more):
    add_pod(kube, key, *args, **more)
    eventually(lambda: kube.node_of(key), 30)
    kube.run_pod(key)


def granted(kube):
    """To a tenth, which leaves out the headroom for KAI's rounding."""
    quotas = (kube.get("queues", name)["spec"]["resources"]["gpu"].get("quota", 0) for name in "ab")
    return [round(quota, 1) for quota in quotas]


def used(tutti):
    rows = {row["consumer"]: row for row in tutti.json("consumers")}
    return [rows[f"/{name}"]["used"]["gpu"] for name in "ab"]


def test_kai_places_and_reclaims_by_the_entitlements_that_tutti_writes(kube, kai, tutti):
    kai(8)
    for key in "b/1", "b/2":
        start_pod(kube, key, 8)
    eventually(lambda: granted(kube) == [0, 16])

    add_pod(kube, "a/owner", 8)
    (victim,) = eventually(lambda: [key for key in ("b/1", "b/2") if kube.is_leaving(key)], 60)
    assert granted(kube) == [8, 8]
    kube.delete("pods", victim)
    eventually(lambda: kube.node_of("a/owner"), 30)
    assert "cluster_problem" not in state_of(tutti)


def test_fractions_count_and_are_reclaimed(kube, kai, tutti):
    kai(1)
    half, keys = {"gpu-fraction": "0.5"}, [f"b/{number}" for number in range(4)]
    for key in keys:
        start_pod(kube, key, annotations=half)
    assert len(kube.list("pods", RESERVATIONS)) == 2
    eventually(lambda: granted(kube) == used(tutti) == [0, 2])
    assert len(tutti.json("pods", "select(pod_gpus == 0.5 && pod_queue == b)")) == 4

    add_pod(kube, "a/owner", annotations=half)
    (victim,) = eventually(lambda: [key for key in keys if kube.is_leaving(key)], 60)
    assert granted(kube) == [0.5, 1.5]
    kube.delete("pods", victim)
    eventually(lambda: kube.node_of("a/owner"), 30)
    kube.run_pod("a/owner")
    eventually(lambda: used(tutti) == [0.5, 1.5])
    eventually(lambda: tutti.json("quotas", "select(quota_gpus_used == 1.5)"), 30)
    assert "cluster_problem" not in state_of(tutti)


@pytest.mark.parametrize(
    ("annotations", "gpus"),
    [
        ({"gpu-fraction": "0.25"}, 0.25),
        ({"gpu-fraction": "0.1"}, 0.1),
        ({"gpu-fraction": "0.28"}, 0.28),
        ({"gpu-fraction": "0.125"}, 0.13),
        ({"gpu-fraction": "0.333"}, 0.33),
        ({"gpu-memory": "10000"}, 0.13),
        ({"gpu-fraction": "0.6", "gpu-fraction-num-devices": "2"}, 1.2),
        ({"gpu-memory": "50000", "gpu-fraction-num-devices": "2"}, 1.24),
    ],
    ids=str,
)
def test_a_quota_has_room_for_shares_as_kai_counts_them(kube, kai, tutti, annotations, gpus):
    kai(8)
    for number in range(3):
        start_pod(kube, f"a/{number}", annotations=annotations, is_preemptible=False)
    assert len(tutti.json("pods", f"select(pod_gpus == {gpus})")) == 3
    charged = math.ceil(gpus) if gpus > 1 else gpus
    eventually(lambda: used(tutti) == pytest.approx([3 * charged, 0]))


def test_a_consumers_limit_holds_back_fractions(kube, kai, tutti):
    kai(1, limit={"gpu": 1})
    for number in range(2):
        start_pod(kube, f"a/{number}", annotations={"gpu-fraction": "0.5"}, is_preemptible=False)
    add_pod(kube, "a/more", annotations={"gpu-fraction": "0.5"}, is_preemptible=False)
    stays(lambda: granted(kube) == [1, 0] and not kube.node_of("a/more"), 5)
    kube.delete("pods", "a/0")
    eventually(lambda: kube.node_of("a/more"), 30)
