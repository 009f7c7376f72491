"""Bursting through the local provider, whose machines are real agents."""

import json

import pytest
from clouds import QUICK, ROOT, cloud  # noqa: F401
from harness import CPUS, apply, eventually

# ruff: noqa: F811

WHOLE = ("--cpus", CPUS)


def test_work_that_waits_gets_the_cheapest_host_that_meets_it(cloud, tutti):
    certified = {"cost_per_hour": "$3", "values": {"pci_dss": True, "region": "eu"}}
    cloud.up({"large": certified, "small": {"cost_per_hour": 1}})
    plain = cloud.hold()
    tutti.read("end.began")
    strict = cloud.hold("--set", "certification=pci_dss", name="strict")
    tutti.read("strict.began")
    assert cloud.bought() == [("small", 1), ("large", 1)]
    host = cloud.job(strict)["members"][0]["host"]
    cloud.restart()
    eventually(lambda: cloud.fleet.is_up(host))
    eventually(lambda: cloud.states() == ["serving"] * 2)
    (values,) = [row["values"] for row in tutti.json("hosts", "cloud_template == large")]
    assert (values["region"], values["cost_per_hour"], values["cloud_provider"]) == ("eu", 3, "p")
    assert [(row["state"], row["job"]) for row in cloud.machines()] == [
        ("serving", plain),
        ("serving", strict),
    ]
    assert {token["state"] for token in tutti.json("token", "list")} == {"revoked"}
    assert tutti.json("cloud", "budgets")[0]["per_hour"] == 4 and host in tutti("cloud").stdout

    tutti.write("end", ""), tutti.write("strict", "")
    cloud.finish(plain, strict)
    assert all(row["role"] != "agent" for row in tutti.json("fleet"))
    assert tutti.json("hosts") == []
    assert tutti.json("cloud", "budgets")[0]["this_month"] > 0
    assert [row["action"] for row in tutti.json("audit", "--action", "cloud")][:2] == [
        "cloud.request"
    ] * 2


def test_only_what_no_template_could_run_is_refused(cloud, tutti):
    gpus = {"cost_per_hour": 9, "gpus": 8, "gpu_model": "H100", "gpu_mem": "80GiB"}
    cloud.up({"large": gpus}, after="1h", budget={"max_per_hour": 20})
    cloud.fleet.agent("own")
    job = cloud.submit("--gpus", 8, "--members", 2, "--set", "accelerator.type=h100")
    assert "a host will be sought for it once it has waited 1h" in cloud.job(job)["reason"]
    assert json.loads(tutti("plan", "--gpus", 8, "--json").stdout)["outcome"] == "waits"
    for flags in (
        ("--gpus", 9),
        ("--gpus", 8, "--members", 3),
        ("--gpus", 1, "--set", "accelerator.type=a100"),
        ("--gpus", 1, "--set", "certification=hipaa"),
        ("--gpus", 1, "-R", "select(!defined(cloud_provider))"),
    ):
        assert "could ever run it" in tutti("run", *flags, "--", "true").stderr, flags
    assert cloud.bought() == []


def test_a_gang_is_one_order_and_small_jobs_share_hosts(cloud, tutti):
    cloud.up(provider={"host_name": "address"})
    gang = cloud.submit(*WHOLE, "--members", 3, script="echo $MASTER_ADDR")
    cloud.finish(gang)
    assert cloud.job(gang)["members"][0]["host"].startswith("127.")
    array = cloud.hold("--cpus", CPUS / 4, "--array", "1-5")
    eventually(lambda: tutti.json("job", array)["counts"].get("running") == 5, 15)
    tutti.write("end", "")
    cloud.finish(array)
    assert cloud.bought() == [("small", 3), ("small", 2)]


def test_budgets_and_caps_hold(cloud, tutti):
    tree = {"/a": {}, "/b": {}, "/c": {"limit": {"cpu": CPUS}}, "/d": {}}
    consumers = {"/a": {"max_per_hour": 1.5}, "/b": {"max_per_month": 0.5}, "/c": None}
    cloud.up(config={"consumers": tree}, consumers=consumers, budget={"max_hosts": 3})
    jobs = {
        path: [
            cloud.hold(*WHOLE, "--consumer", path, "-R", f"select(ncpus > -{n})") for n in (1, 2)
        ]
        for path in ("/a", "/c")
    }
    cloud.await_reason(jobs["/a"][1], "/a would spend $2 an hour, and may spend $1.5")
    cloud.await_reason(jobs["/c"][1], "/c would be over its cap")
    eventually(lambda: cloud.states() == ["serving"] * 2, 15)
    for path in "/b", "/d":
        assert "rented on another budget" in tutti("run", "--consumer", path, "--", "true").stderr
    assert sum(count for _, count in cloud.bought()) == 2
    tutti.write("end", "")
    cloud.finish(*jobs["/a"], *jobs["/c"])


def test_the_next_cheapest_is_taken_when_one_runs_out(cloud, tutti):
    cloud.up({"scarce": {"cost_per_hour": 1}, "large": {"cost_per_hour": 2, "max_hosts": 1}})
    jobs = [cloud.hold(*WHOLE) for _ in range(3)]
    eventually(lambda: cloud.states() == ["serving"] * 2, 15)
    cloud.await_reason(jobs[2], "1 of p/scarce would do, but only 0 more can be had")
    tutti.write("end", "")
    cloud.finish(*jobs)
    assert sorted(cloud.bought()) == [("large", 1), ("scarce", 1)]


def test_a_host_serves_those_whose_budget_pays_for_it(cloud, tutti):
    tree = {"/a/x": {}, "/a/y": {}, "/b": {}}
    cloud.up(config={"consumers": tree}, consumers={"/a": {}, "/b": {}}, idle_for="2s")
    jobs = [cloud.hold("--cpus", 0.1, "--consumer", path) for path in tree]
    eventually(lambda: [cloud.job(job)["state"] for job in jobs] == ["running"] * 3, 15)
    cloud.restart()
    jobs.append(cloud.submit("--cpus", 0.1, "--consumer", "/b"))
    tutti("wait", jobs[-1])
    x, y, b, later = (cloud.job(job)["members"][0]["host"] for job in jobs)
    assert x == y != b == later
    tutti.write("end", "")
    cloud.finish(*jobs)
    assert all(row["this_month"] > 0 for row in tutti.json("cloud", "budgets"))


def test_a_spent_month_stops_its_hosts(cloud, tutti):
    cloud.up({"small": {"cost_per_hour": 3600}})
    job = cloud.hold()
    tutti.read("end.began")
    apply(
        tutti,
        cloud=cloud.section({"small": {"cost_per_hour": 3600}}, budget={"max_per_month": 0.1}),
    )
    eventually(lambda: not cloud.machines(), 15)
    assert "the month's budget is spent" in cloud.job(job)["requeued"][0]["reason"]
    assert cloud.job(job)["state"] == "waiting" and cloud.out() == []


def test_a_spot_notice_leaves_work_its_grace(cloud, tutti):
    cloud.up(config={"consumers": {"/default": {"grace": "1s"}}})
    script = "[ $TUTTI_ATTEMPT = 2 ] && exit; trap 'sleep .3; echo > saved; exit 1' TERM; "
    script += "echo > began; sleep 60 & wait"
    job = cloud.submit(script=script)
    tutti.read("began")
    (name,) = cloud.out()
    tutti.write("notice", "2").rename(cloud.work / name / "notice")
    eventually(lambda: cloud.states()[0] == "draining")
    taken_at = cloud.machines()[0]["taken_back_at"]
    cloud.finish(job)
    assert taken_at - 1 < (tutti.dir / "saved").stat().st_mtime < taken_at
    assert "its provider is taking it back" in cloud.job(job)["requeued"][0]["reason"]
    assert cloud.bought() == [("small", 1)] * 2


def test_a_host_that_proves_unfit_is_not_bought_again_and_again(cloud, tutti):
    cloud.up({"small": {"cost_per_hour": 1, "values": {"tee": "tdx"}}}, idle_for="1s", poll="300ms")
    job = cloud.submit("-R", "select(tee == tdx)")
    cloud.await_reason(job, "a machine stood idle while its job waited")
    assert cloud.bought() == [("small", 1)] and cloud.job(job)["attempt"] == 0


def test_a_provider_with_machines_cannot_be_removed(cloud, tutti):
    cloud.up(idle_for="1h")
    job = cloud.submit()
    tutti("wait", job)
    assert (
        "p still has machines" in tutti("apply", tutti.write("next.yaml", {"history": {}})).stderr
    )
    tutti("drain", cloud.machines()[0]["host"], "--no-wait")
    cloud.finish(job)
    apply(tutti)
    assert tutti.json("cloud", "templates") == []


def power(cloud, hosts="n[1-2]", down=("rm", "{host}.on")):
    cloud.plug("power")
    commands = {"up": ["touch", "{host}.on"], "down": down, "is_up": ["test", "-e", "{host}.on"]}
    cloud.tutti.write("power.json", {**commands, "templates": {"rack": {"hosts": ["n1", "n2"]}}})
    templates = {"rack": {"hosts": hosts, "cpus": CPUS, "mem": "1GiB"}}
    provider = {"plugin": "plugin", "conf": ".", "templates": templates}
    return {**QUICK, "idle_for": "1s", "providers": {"p": provider}}


def test_a_host_goes_on_working_if_it_cannot_or_may_not_be_powered_down(cloud, tutti, fleet):
    cloud.broker = fleet.broker(cloud=power(cloud, down=["sh", "-c", "echo no BMC; exit 3"]))
    fleet.agent("n1")
    eventually(lambda: "status 3: no BMC" in str(cloud.machines()), 10)
    assert tutti("run", "--", "true").returncode == 0
    apply(tutti, cloud=power(cloud, hosts="n2"))
    eventually(lambda: cloud.machines() == [] == tutti.json("drains"))


def test_the_sites_own_hosts_are_powered_down_and_up(cloud, tutti, fleet):
    cloud.broker = fleet.broker(cloud=power(cloud))
    switches, agents = {}, {}
    for name in "n1", "n2":
        switches[name] = tutti.write(f"{name}.on", "")
        agents[name] = fleet.agent(name)
        if name == "n1":
            tutti("drain", name, "--reason", "repair")
    eventually(lambda: not switches["n2"].exists(), 10)
    agents["n2"].stop()
    job = cloud.submit()
    eventually(switches["n2"].exists, 10)
    agents["n2"].start()
    assert tutti("wait", job).returncode == 0
    assert switches["n1"].exists() and cloud.bought() == [("rack", 1)]
    assert len(tutti.json("token", "list")) == 2


@pytest.mark.parametrize(
    "change, words",
    [
        ({"budget": None}, "nothing bounds what this would spend"),
        ({"budget": {"max_per_hour": "-1"}}, "not negative"),
        ({"after": 5}, "after:"),
        ({"consumers": {"/defualt": {}}}, "did you mean '/default'"),
        ({"templates": {"t": {}}}, "needs a cost_per_hour"),
        (
            {"templates": {"t": {"cost_per_hour": 1, "values": {"ncpus": 1}}}},
            "remove it from values",
        ),
        ({"templates": {"t": {"cost_per_hour": 1, "hosts": "a"}}}, "are not bought"),
        ({"provider": {"join": None}}, "needs a `join`"),
        ({"provider": {"plugin": "plugin/scripts"}}, "name the one above"),
    ],
)
def test_a_faulty_section_is_refused(cloud, tutti, change, words):
    done = tutti("validate", tutti.write("faulty.yaml", {"cloud": cloud.section(**change)}))
    assert done.returncode == 2 and words in done.stderr


def test_the_example_is_valid(tutti):
    assert tutti("validate", ROOT / "examples/cloud.yaml").returncode == 0
