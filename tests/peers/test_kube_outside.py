"""tutti beside a real cluster in which nothing of it is installed."""

import base64
import os

import pytest
from harness import apply, eventually
from kube import GPU, Kube, state_of, stays, template, wait_until_up

SMALL = ("--cpus", "1", "--image", "example.com/work:1")


def rows(tutti, kind, *query):
    return {row["name"]: row["values"] for row in tutti.json(kind, *query)}


def used(tutti, path):
    return next(row for row in tutti.json("consumers") if row["consumer"] == path)["used"]["gpu"]


def test_a_cluster_is_only_read_until_more_is_allowed(kube, govern, tutti):
    labels = {"nvidia.com/gpu.product": "NVIDIA-H100", "topology.kubernetes.io/zone": "z1"}
    kube.add_node("n1", labels={**labels, "nvidia.com/gpu.memory": "81559"})
    kube.add_pod("b/p", 8, "other", nodeName="n1", labels={"example.com/stage": "3", "app": "x"})
    kube.run_pod("b/p", restartCount=2)
    kube.add_pod("a/owner", 8)
    kube.create("resourcequotas", "b/q", spec={"hard": {f"requests.{GPU}": "12"}})
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"}
    kube.create(
        "horizontalpodautoscalers", "b/h", spec={"scaleTargetRef": target, "maxReplicas": 4}
    )
    govern(
        site={"resources": {"stage": {"type": "numeric"}}},
        labels={"example.com/stage": "stage"},
        kubeconfig=str(kube.admin),
    )
    host = rows(tutti, "hosts", "select(cluster == k && gpu_mem_total > 80000)")["n1"]
    assert (host["ngpus"], host["zone"], host["ncpus"]) == (8, "z1", 64)
    (pod,) = rows(tutti, "pods", "select(pod_restarts > 1 && stage == 3 && zone == z1)").values()
    assert (pod["pod_phase"], pod["pod_gpus"], pod["consumer"]) == ("Running", 8, "/b")
    assert "app=x" in pod["pod_labels"]
    assert rows(tutti, "quotas")["k/resourcequota/b/q"]["quota_gpus"] == 12
    assert rows(tutti, "autoscalers")["k/b/h"]["autoscaler_max"] == 4
    assert used(tutti, "/b") == 8
    for command in ("clusters", "pods", "quotas", "autoscalers"):
        assert "k" in tutti(command).stdout.splitlines()[1]

    assert tutti("submit", "--consumer", "/a", "--gpus", "8", *SMALL, "--", "true").returncode
    stays(lambda: not kube.node_of("a/owner") and not kube.is_leaving("b/p"))
    assert len(kube.list("pods")) == 2
    assert not [e for e in kube.list("events") if e["source"].get("component") == "tutti"]
    kube.delete("pods", "b/p")
    eventually(lambda: used(tutti, "/b") == 0)
    kube.delete("nodes", "n1")
    eventually(lambda: "n1" not in rows(tutti, "hosts"))


def add_job(kube, key, pods):
    spec = {
        "suspend": True,
        "parallelism": pods,
        "completions": pods,
        "template": template(8, "default-scheduler", restartPolicy="Never"),
    }
    kube.create("jobs", key, metadata={"labels": {"tutti.dev/governed": "true"}}, spec=spec)


def bound_pods(kube, namespace):
    pods = kube.list("pods", namespace)
    return [f"{namespace}/{p['metadata']['name']}" for p in pods if "nodeName" in p["spec"]]


def test_jobs_are_resumed_and_suspended_by_entitlement(kube, govern, cluster, tutti):
    kube.start_controllers()
    kube.add_node("n1")
    kube.add_node("n2")
    govern("suspend")
    add_job(kube, "b/wide", 2)
    eventually(lambda: len(bound_pods(kube, "b")) == 2, 30)
    assert used(tutti, "/b") == 16
    cluster.crash()
    govern("suspend")
    stays(lambda: used(tutti, "/b") == 16, 0.5)

    add_job(kube, "a/owner", 1)
    eventually(lambda: kube.get("jobs", "b/wide")["spec"]["suspend"], 20)
    assert "/a" in eventually(lambda: kube.told("b/wide", "Preempted"))
    assert kube.get("jobs", "a/owner")["spec"]["suspend"]
    for key in bound_pods(kube, "b"):
        eventually(lambda key=key: kube.is_leaving(key), 10)
        kube.end_pod(key, 143)
        kube.delete("pods", key)
    (pod,) = eventually(lambda: bound_pods(kube, "a"), 20)
    kube.end_pod(pod)
    eventually(lambda: not kube.get("jobs", "b/wide")["spec"]["suspend"], 20)
    states = {job["name"]: job["state"] for job in tutti.json("jobs")}
    assert states == {"a/owner": "done", "b/wide": "running"}


def test_a_jobs_pods_are_each_checked_against_it(kube, govern, tutti):
    kube.add_node("n1")
    govern("bind", "evict", "suspend")
    controlled = {"restartPolicy": "Never"}
    claims = {"resourceClaims": [{"name": "c", "resourceClaimName": "c"}]}
    gates = {"schedulingGates": [{"name": "tutti.dev/admission"}]}
    templates = {
        "blind": template(1, **controlled, **claims),
        "gated": template(1, "other", **controlled, **gates),
        "small": template(1, **controlled),
    }
    owners = {}
    for name, pods in templates.items():
        labels = {"tutti.dev/governed": "true"}
        spec = {"suspend": True, "template": pods, "managedBy": "example.com/this-test"}
        made = kube.create("jobs", f"a/{name}", metadata={"labels": labels}, spec=spec)
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "controller": True}
        owners[name] = {"ownerReferences": [{**owner, "uid": made["metadata"]["uid"]}]}
    assert "resourceClaims" in eventually(lambda: kube.told("a/blind", "FailedScheduling"))
    assert kube.get("jobs", "a/blind")["spec"]["suspend"]
    kube.create("pods", "a/gated-0", metadata=owners["gated"], spec=templates["gated"]["spec"])
    eventually(lambda: not kube.get("pods", "a/gated-0")["spec"].get("schedulingGates"))
    kube.create("pods", "a/large", metadata=owners["small"], spec=template(8)["spec"])
    assert "8 gpus" in eventually(lambda: kube.told("a/large", "FailedScheduling"))
    assert not kube.node_of("a/large")


def own_pods(kube, namespace="work"):
    return {f"{namespace}/{p['metadata']['name']}": p for p in kube.list("pods", namespace)}


def variables_of(pod):
    return {v["name"]: v.get("value") for v in pod["spec"]["containers"][0]["env"]}


def run_in(kube, namespace="work", **more):
    kube.add_namespace(namespace)
    return {"run": {"namespace": namespace, **more}, "chart": {"run": {"namespace": namespace}}}


def test_a_request_runs_as_a_pod(kube, govern, tutti):
    kube.add_node("n1")
    govern("run", **run_in(kube))
    flags = ["--consumer", "/a", "--gpus", "2", "--mem", "1GiB", *SMALL]
    job = tutti("submit", *flags, "--", "echo", "$(A) $B", env={"SECRET": "s3"}).stdout.strip()
    ((key, pod),) = eventually(lambda: own_pods(kube)).items()
    (container,) = pod["spec"]["containers"]
    assert (pod["spec"]["nodeName"], container["image"]) == ("n1", "example.com/work:1")
    assert container["command"] == ["echo", "$$(A) $$B"]
    assert container["resources"]["limits"][GPU] == "2"
    assert "s3" not in str(variables_of(pod).values())
    secret = eventually(lambda: kube.get("secrets", key))
    assert base64.b64decode(secret["data"]["SECRET"]) == b"s3"
    assert used(tutti, "/a") == 2
    about = pod["metadata"]
    kube.add_pod(f"b/{about['name']}", 3, "other", nodeName="n1", labels=about["labels"])
    eventually(lambda: used(tutti, "/b") == 3)  # a look-alike is just a pod
    kube.end_pod(key, 7)
    assert tutti("wait", job).returncode == 7
    eventually(lambda: not kube.get("secrets", key))

    job = tutti.submit("sleep 9", *flags)
    key = eventually(lambda: own_pods(kube).keys() - {key}).pop()
    kube.run_pod(key)
    tutti.spawn("cancel", job)
    eventually(lambda: kube.is_leaving(key))
    kube.delete("pods", key)
    eventually(lambda: tutti.json("job", job)["state"] == "cancelled")
    assert "cluster_problem" not in state_of(tutti)


def test_a_pod_that_is_deleted_is_made_again_with_the_volume(kube, govern, tutti):
    kube.add_node("n1")
    kube.add_claim("work/c", hostPath={"path": "/v"})
    volume = tutti.dir / "volume"
    volume.mkdir()
    govern(
        "run",
        site={"volume": {"path": str(volume)}},
        run={"namespace": "work", "volume_claim": "c"},
        chart={"run": {"namespace": "work", "volumeClaim": "c"}},
    )
    assert rows(tutti, "hosts")["n1"]["volume_path"] == str(volume)
    tutti.submit("true", "--consumer", "/a", "--gpus", "1", "-R", "volume", *SMALL)
    ((key, pod),) = eventually(lambda: own_pods(kube)).items()
    assert {"claimName": "c"} in [v.get("persistentVolumeClaim") for v in pod["spec"]["volumes"]]
    (container,) = pod["spec"]["containers"]
    assert str(volume) in [mount["mountPath"] for mount in container["volumeMounts"]]
    assert container["securityContext"]["runAsUser"] == os.getuid()
    kube.delete("pods", key)
    assert eventually(lambda: own_pods(kube), 15).keys() != {key}
    assert tutti.json("jobs")[0]["attempt"] == 2


def test_a_gang_that_waits_for_its_first_pod_outlasts_a_restart(kube, govern, cluster, tutti):
    kube.add_node("n1")
    govern("run", **run_in(kube))
    tutti.submit("true", "--consumer", "/a", "--members", "2", "--gpus", "1", *SMALL)
    (first,) = eventually(lambda: own_pods(kube))
    cluster.crash()
    govern("run", **run_in(kube))
    kube.run_pod(first)
    eventually(lambda: len(own_pods(kube)) == 2)
    assert tutti.json("jobs")[0]["attempt"] == 1


@pytest.mark.parametrize("address", ["10.1.2.3", None])
def test_a_gang_goes_on_if_its_first_pod_ends_before_it_is_seen_to_run(
    kube, govern, tutti, address
):
    kube.add_node("n1")
    govern("run", **run_in(kube))
    job = tutti.submit("true", "--consumer", "/a", "--members", "2", "--gpus", "1", *SMALL)
    (first,) = eventually(lambda: own_pods(kube))
    kube.patch("pods", first, "status", status={"phase": "Succeeded", "podIP": address})
    (second,) = eventually(lambda: own_pods(kube).keys() - {first})
    assert variables_of(own_pods(kube)[second])["MASTER_ADDR"] == (address or first.split("/")[1])
    kube.end_pod(second)
    assert tutti("wait", job).returncode == 0


def test_one_tree_and_one_gang_cover_two_clusters(kube, cluster, tutti, tmp_path):
    with Kube(tmp_path) as other:
        for each in (kube, other):
            each.add_node("n1")
        clusters = {
            "k": kube.settings("run", **run_in(kube)),
            "far": other.settings("run", "bind", host_suffix=".far", **run_in(other)),
        }
        consumers = {"/a": {"limit": {"gpu": 12}}}
        cluster.up(consumers=consumers, kubernetes={"k": clusters["k"]})
        apply(tutti, consumers=consumers, kubernetes=clusters)
        for name in clusters:
            wait_until_up(tutti, name)
        tutti.submit("true", "--consumer", "/a", "--members", "2", "--gpus", "6", *SMALL)
        home = eventually(lambda: next(filter(own_pods, (kube, other)), None))
        away = other if home is kube else kube
        stays(lambda: not own_pods(away), 0.5)  # until rank 0 has an address
        done = tutti("apply", tutti.write("less.yaml", {"consumers": consumers}))
        assert "while jobs such as 1 run there as pods" in done.stderr
        home.run_pod(*own_pods(home), address="10.1.2.3")
        (second,) = eventually(lambda: own_pods(away)).values()
        variables = variables_of(second)
        assert (variables["MASTER_ADDR"], variables["RANK"]) == ("10.1.2.3", "1")

        other.add_pod("a/p")
        assert "capped" in eventually(lambda: other.told("a/p", "FailedScheduling"))
        for each in (kube, other):
            each.end_pod(*own_pods(each))
        eventually(lambda: other.node_of("a/p"))
