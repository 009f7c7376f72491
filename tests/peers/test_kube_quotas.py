"""tutti above whoever else places pods. Kueue's and KAI's objects are kept by a real API server,
but their controllers do not run (see manual_kueue.py and manual_kai.py), and Run:ai is a
stand-in."""

import http.server
import json
import threading

import pytest
from harness import eventually
from kube import GPU, GROUPS, path_of, state_of, stays, template


@pytest.fixture(autouse=True)
def definitions(kube):
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    for kind, scope in (
        ("ClusterQueue", "Cluster"),
        ("Workload", "Namespaced"),
        ("Queue", "Cluster"),
    ):
        plural = f"{kind.lower()}s"
        group, version = GROUPS[plural].split("/")
        served = {"name": version, "served": True, "storage": True}
        kube.define(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{plural}.{group}"},
                "spec": {
                    "group": group,
                    "scope": scope,
                    "names": {"kind": kind, "plural": plural},
                    "versions": [{**served, "schema": {"openAPIV3Schema": anything}}],
                },
            }
        )
    kube.add_node("n1")
    kube.add_node("n2")


def granted(tutti):
    return {row["name"].split("/")[-1]: row["values"]["quota_gpus"] for row in tutti.json("quotas")}


def test_kueues_quotas_follow_the_workloads_that_wait(kube, govern, tutti):
    for name in "ab":
        resources = [{"name": "cpu", "nominalQuota": 100}, {"name": GPU, "nominalQuota": 1}]
        groups = [{"flavors": [{"name": "f", "resources": resources}]}]
        kube.create("clusterqueues", name, kind="ClusterQueue", spec={"resourceGroups": groups})
    govern("quotas", quotas={"clusterqueue/a": "/a", "clusterqueue/b": "/b"})
    for name in ("b/1", "b/2", "a/1"):
        sets = [{"name": "main", "count": 2, "template": template(4, "default-scheduler")}]
        kube.create("workloads", name, kind="Workload", spec={"podSets": sets})
        if name == "b/2":
            eventually(lambda: granted(tutti) == {"a": 0, "b": 16}, 15)
    eventually(lambda: granted(tutti) == {"a": 8, "b": 8}, 15)
    log = (tutti.dir / "up.log").read_text()  # or Kueue would admit a's work and preempt nothing
    assert log.rindex("clusterqueue/b now grants 8") < log.index("clusterqueue/a now grants 8")
    (group,) = kube.get("clusterqueues", "b")["spec"]["resourceGroups"]
    assert [each["nominalQuota"] for each in group["flavors"][0]["resources"]] == [100, "8"]
    assert not kube.list("pods")


def add_fraction(kube, key, **spec):
    queue = {"kai.scheduler/queue": key.split("/")[0]}
    kube.add_pod(key, 0, "kai-scheduler", labels=queue, annotations={"gpu-fraction": "0.5"}, **spec)


def test_kais_fractions_count_and_its_queues_are_written(kube, govern, tutti):
    resources = {"gpu": {"quota": 0, "limit": -1, "overQuotaWeight": 1}}
    kube.create("queues", "a", kind="Queue", spec={"parentQueue": "top", "resources": resources})
    govern("quotas", "bind", quotas={"queue/a": "/a"})
    add_fraction(kube, "a/1", nodeName="n1")
    add_fraction(kube, "a/2", nodeName="n1")
    add_fraction(kube, "a/3")
    eventually(lambda: granted(tutti) == {"a": 1.511}, 15)  # with room for KAI's rounding
    written = kube.get("queues", "a")["spec"]["resources"]["gpu"]
    assert written == {**resources["gpu"], "quota": 1.511}
    assert len(tutti.json("pods", "select(pod_gpus == 0.5 && pod_queue == a)")) == 3
    assert not kube.node_of("a/3")


def test_a_share_of_memory_counts_by_the_gpu_that_it_gets(kube, govern, tutti):
    for node, mib in ("n1", "16000"), ("n2", "81559"):
        kube.patch("nodes", node, metadata={"labels": {"nvidia.com/gpu.memory": mib}})
    resources = {"gpu": {"quota": 0}}
    kube.create("queues", "a", kind="Queue", spec={"resources": resources})
    govern("quotas", quotas={"queue/a": "/a"})
    kube.add_pod("a/p", 0, "kai-scheduler", annotations={"gpu-memory": "10000"})
    eventually(lambda: granted(tutti) == {"a": 0.641}, 15)
    binding = {"metadata": {"name": "p"}, "target": {"kind": "Node", "name": "n2"}}
    kube.call("POST", path_of("pods", "a/p/binding"), binding)
    eventually(lambda: granted(tutti) == {"a": 0.141}, 15)
    assert tutti.json("pods", "select(pod_gpus == 0.13 && pod_gpu_mem == 10000)")


def test_no_pod_is_bound_to_a_gpu_that_kai_holds_for_shares(kube, govern):
    kube.delete("nodes", "n2")
    for name in "12":  # two halves, which KAI has put on two GPUs
        add_fraction(kube, f"b/{name}", nodeName="n1")
        kube.add_pod(f"kai-resource-reservation/{name}", 1, "default-scheduler", nodeName="n1")
    govern("bind", consumers={"/a": {}, "/b": {}})
    kube.add_pod("a/seven", 7)
    assert eventually(lambda: kube.told("a/seven", "FailedScheduling") or kube.node_of("a/seven"))
    stays(lambda: not kube.node_of("a/seven"), 0.5)
    for namespace in "b", "kai-resource-reservation":
        kube.delete("pods", f"{namespace}/2")
    eventually(lambda: kube.node_of("a/seven"))


def test_a_gated_pod_with_a_share_is_let_go(kube, govern, tutti):
    govern("bind", "evict")
    add_fraction(kube, "a/p", schedulingGates=[{"name": "tutti.dev/admission"}])
    eventually(lambda: not kube.get("pods", "a/p")["spec"].get("schedulingGates"))


def test_a_resource_quota_has_what_is_owned_and_what_nobody_wants(kube, govern, tutti):
    for name in "ab":
        kube.create("resourcequotas", f"{name}/{name}", spec={"hard": {f"requests.{GPU}": "1"}})
    quotas = {f"resourcequota/{name}/{name}": f"/{name}" for name in "ab"}
    govern("quotas", quotas={**quotas, "queue/none": "/a"})
    eventually(lambda: granted(tutti) == {"a": 16, "b": 16}, 15)
    assert "queue/none: there is none" in state_of(tutti)["cluster_problem"]
    kube.start_controllers()
    eventually(lambda: kube.get("resourcequotas", "a/a")["status"].get("used"), 20)
    kube.add_pod("a/p", 8, "other", nodeName="n1")
    eventually(lambda: granted(tutti) == {"a": 16, "b": 8}, 15)


class RunAi(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
        project, status, reply = self.server.project, 200, {}
        if self.path == "/api/v1/token" and body["clientSecret"] == "s3":
            reply = {"accessToken": "t"}
        elif self.headers["authorization"] != "Bearer t":
            status = 401
        elif self.path == "/api/v1/org-unit/projects/7/resources":
            project["resources"] = body
        else:
            reply = (
                {"projects": [project]} if "offset=1" in self.path else {"projects": [], "next": 1}
            )
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = do_PATCH = answer


def test_a_run_ai_project_is_written_through_its_api(kube, govern, tutti):
    with http.server.HTTPServer(("127.0.0.1", 0), RunAi) as server:
        pool = {"nodePool": {"id": "1", "name": "default"}, "gpu": {"deserved": 0, "limit": 9}}
        server.project = {"id": "7", "name": "a", "resources": [pool]}
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        runai = {
            "url": f"http://127.0.0.1:{server.server_port}",
            "client_id": "tutti",
            "client_secret_file": str(tutti.write("secret", "s3\n")),
        }
        govern("quotas", runai=runai, quotas={"project/a": "/a"})
        kube.add_pod("a/p", 3, "runai-scheduler")
        wanted = [{**pool, "gpu": {"deserved": 3, "limit": 9}}]
        eventually(lambda: server.project["resources"] == wanted, 15)
        server.shutdown()
