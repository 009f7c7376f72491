"""`tutti consumers`, and the same figures over HTTP."""

import json

from harness import host


def test_use_loans_and_demand_of_real_jobs(cluster, tutti):
    cluster.up(
        groups={"pool": {"per_host": {"cpu": 1}}},
        consumers={"/owner": {"groups": {"pool": {"own": {"cpu": 0.75}}}}, "/lab/x": {"share": 3}},
    )
    for _ in range(3):
        tutti.submit("exec sleep 600", "--cpus", "0.5", "--group", "pool", "--consumer", "/lab/x")
    rows = tutti.json("consumers")
    keys = ("own", "used", "lent", "borrowed", "unassigned_used", "waiting", "entitled")
    pool = {r["consumer"]: [r[key]["cpu"] for key in keys] for r in rows if r["group"] == "pool"}
    assert pool == {
        "/": [0.75, 1, 0, 0, 0.25, 0.5, 1],
        "/default": [0, 0, 0, 0, 0, 0, 0],
        "/owner": [0.75, 0, 0.75, 0, 0, 0, 0],
        "/lab": [0, 1, 0, 1, 0, 0.5, 1],
        "/lab/x": [0, 1, 0, 1, 0, 0.5, 1],
    }
    branch = json.loads(cluster.call_api("GET", "/api/v1/consumers?consumer=/lab")[1])
    assert branch == [row for row in rows if row["consumer"].startswith("/lab")]
    assert cluster.call_api("GET", "/api/v1/consumers?consumer=/lob")[0] == 404
    page = cluster.call_api("GET", "/metrics")[1].decode()
    assert 'tutti_consumer_lent_cpus{consumer="/owner",group="pool"} 0.75\n' in page
    assert 'tutti_consumer_waiting_cpus{consumer="/lab/x",group="pool"} 0.5\n' in page
    assert 'consumer="/lab",' not in page


def test_a_file_is_drawn_by_group_in_its_main_asset(tutti):
    site = {
        "hosts": {"g[1-2]": host(), "c1": host(0)},
        "groups": {"gpus": {"select": "ngpus > 0"}, "empty": {"select": "rack == 'r9'"}},
        "consumers": {"/a/x": {"own": {"gpu": "25%"}}, "/a/y": {}, "/b": {"limit": {"cpu": "50%"}}},
        "plans": {"always": {"consumers": {"/b": {"share": 2.5}}}},
    }
    path = tutti.write("site.yaml", site)
    assert tutti("consumers", "--cluster", path).stdout == (
        "group gpus: 16 gpu, under the plan always\n"
        "OWNED  USED  LENT  BORROWED  WAITING  ENTITLED  CAP  SHARE  PRIORITY  CONSUMER\n"
        "4      0     0     0         0        0         -    1      0         /\n"
        "0      0     0     0         0        0         -    1      0         ├ default\n"
        "4      0     0     0         0        0         -    1      0         ├ a\n"
        "4      0     0     0         0        0         -    1      0         │ ├ x\n"
        "0      0     0     0         0        0         -    1      0         │ └ y\n"
        "0      0     0     0         0        0         -    2.5    0         └ b\n"
        "\n"
        "group default: 128 cpu, under the plan always\n"
        "OWNED  USED  LENT  BORROWED  WAITING  ENTITLED  CAP  SHARE  PRIORITY  CONSUMER\n"
        "0      0     0     0         0        0         -    1      0         /\n"
        "0      0     0     0         0        0         -    1      0         ├ default\n"
        "0      0     0     0         0        0         -    1      0         ├ a\n"
        "0      0     0     0         0        0         -    1      0         │ ├ x\n"
        "0      0     0     0         0        0         -    1      0         │ └ y\n"
        "0      0     0     0         0        0         64   2.5    0         └ b\n"
    )
    assert "gpus: 2TiB mem" in tutti("consumers", "--cluster", path, "--asset", "mem").stdout
    for words, mention in (("--asset=ram", "not gpu, cpu or mem"), ("/a/z", "no consumer '/a/z'")):
        done = tutti("consumers", "--cluster", path, words)
        assert (done.returncode, mention in done.stderr) == (2, True)


def test_a_deep_and_wide_tree_keeps_its_columns(cluster, tutti):
    deep = "".join(f"/d{level}" for level in range(40))
    cluster.up(consumers={**{f"/t{i // 50}/u{i}": {} for i in range(5000)}, deep: {}})
    lines = tutti("consumers").stdout.splitlines()
    assert len(lines) == 2 + 2 + 5100 + 40
    assert lines[-1][lines[1].index("CONSUMER") :] == "  " * 39 + "└ d39"
    below = tutti("consumers", deep.rpartition("/")[0]).stdout.splitlines()
    assert below[-1][below[1].index("CONSUMER") :] == "└ d39"
