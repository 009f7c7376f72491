"""Crashes, timeouts and garbage neither leak a machine nor buy one twice."""

import os
import signal

import pytest
from clouds import cloud  # noqa: F401
from harness import eventually

# ruff: noqa: F811

STEPS = ["requestMachines", "getRequestStatus", "join", "requestReturnMachines", "getRequestStatus"]
PAUSE = "rm hooks/{0}; echo $$ > draft; mv draft {1}; until [ -e {1}.on ]; do sleep .02; done"


def pause(cloud, script, name, is_after):
    parts = [PAUSE.format(script, name), 'real "$@"']
    cloud.hook(script, "; ".join(reversed(parts) if is_after else parts))


@pytest.mark.parametrize("is_after", [False, True])
@pytest.mark.parametrize("is_away", [False, True])
def test_the_broker_is_killed_at_each_step(cloud, tutti, is_after, is_away):
    """Before or after the provider acts; and its script ends with no broker, or under the next."""
    cloud.up()
    pause(cloud, STEPS[0], "step0", is_after)
    job = cloud.hold()
    cloud.restart()
    for number, script in enumerate(STEPS):
        if script == "requestReturnMachines":
            tutti.read("end.began")
            cloud.restart()
            tutti.write("end", "")
        eventually((tutti.dir / f"step{number}").exists, 15)
        cloud.broker.crash()
        if number + 1 < len(STEPS):
            pause(cloud, STEPS[number + 1], f"step{number + 1}", is_after)
        if is_away:
            tutti.write(f"step{number}.on", "")
        cloud.restart()
        tutti.write(f"step{number}.on", "")
    cloud.finish(job)
    assert (cloud.bought(), cloud.job(job)["attempt"]) == ([("small", 1)], 1)


@pytest.mark.parametrize("has_begun", [False, True])
def test_an_order_is_made_after_a_crash_only_if_it_certainly_was_not(cloud, tutti, has_begun):
    cloud.up()
    pause(cloud, "requestMachines", "asked", False)
    job = cloud.submit()
    pid = int(tutti.read("asked"))
    cloud.broker.crash()
    os.killpg(os.getpgid(pid), signal.SIGKILL)
    (folder,) = tutti.dir.glob("state/cloud/calls/requestMachines-*")
    if not has_begun:
        for name in "started", "output", "log":
            (folder / name).unlink()
    cloud.restart()
    if has_begun:
        eventually(lambda: cloud.states() == ["doubted"])
        assert len(cloud.bought()) == 1 and str(folder) in cloud.broker.log
        assert tutti("cloud", "settle", 1, "--gone").returncode == 0
    cloud.finish(job)


def test_an_answer_that_comes_late_is_taken(cloud, tutti):
    cloud.up(provider={"timeout": "1s"})
    pause(cloud, "requestMachines", "asked", False)
    job = cloud.submit()
    eventually(lambda: cloud.states() == ["doubted"])
    assert cloud.machines()[0]["reason"] == "requestMachines did not answer in time"
    assert "still running" in tutti("cloud", "settle", 1, "--gone").stderr
    tutti.write("asked.on", "")
    cloud.finish(job)
    assert len(cloud.bought()) == 1


@pytest.mark.parametrize(
    "garbage",
    [
        "exit 127",
        "echo Traceback; echo KeyError; exit 1",
        "true",
        "head -c 20 answer; exit 1",
        "echo '<html>'",
        "kill -9 $$",
    ],
)
def test_an_order_that_gets_garbage_waits_for_a_word(cloud, tutti, garbage):
    cloud.up()
    cloud.hook("requestMachines", f'real "$@" > answer; {garbage}')
    job = cloud.submit()
    eventually(lambda: cloud.states() == ["doubted"])
    cloud.restart()
    other = cloud.submit("--mem", "1GiB", "--members", 3, "--cpus", 1)
    cloud.await_reason(other, "an order is in doubt")
    tutti("cancel", other)
    assert "either" in tutti("cloud", "settle", 1).stderr
    tutti("cloud", "settle", 1, "--request-id", "mistyped")
    eventually(lambda: "no machine under that id" in (cloud.machines()[0]["reason"] or ""))
    request_id = tutti.read("answer").split('"')[3]
    assert tutti("cloud", "settle", 1, "--request-id", request_id).returncode == 0
    cloud.finish(job)
    assert len(cloud.bought()) == 1


@pytest.mark.parametrize(
    "refusal", ["""echo '{"message": "no capacity"}'""", "echo no capacity; exit 1"]
)
def test_a_refusal_sends_the_work_to_the_next_template(cloud, tutti, refusal):
    cloud.up({"small": {"cost_per_hour": 1}, "large": {"cost_per_hour": 2}}, poll="300ms")
    cloud.hook("requestMachines", f'if grep -q small "$2"; then {refusal}; else real "$@"; fi')
    job = cloud.submit()
    eventually(
        lambda: (tutti.json("cloud", "templates")[0]["reason"] or "").endswith("no capacity")
    )
    cloud.finish(job)
    assert cloud.bought() == [("small", 1), ("large", 1)]


def test_answers_are_found_among_logs_in_any_spelling(cloud):
    logs = """printf '\\357\\273\\277INFO {up}\\r\\n{"level": "info", "message": "hi"}\\n'"""
    dress = "sed 's/requestId/request_id/g; s/machineId/machine_id/g; "
    dress += "s/, /,\\r\\n  /g; s/succeed/SUCCEED/'"
    for script in (
        "requestMachines",
        "getRequestStatus",
        "requestReturnMachines",
        "getAvailableTemplates",
    ):
        cloud.hook(script, f"""{logs}; real "$@" | {dress}; echo '{{"level": "info"}} bye'""")
    cloud.up()
    cloud.finish(cloud.submit())
    assert len(cloud.bought()) == 1


def test_a_machine_is_kept_in_mind_until_its_provider_has_it_back(cloud, tutti):
    cloud.up(provider={"timeout": "1s"}, poll="50ms")
    for script in "getRequestStatus", "requestReturnMachines", "getReturnRequests":
        cloud.hook(
            script, f"rm hooks/{script}; " + ("sleep 600" if "Status" in script else "echo '{]'")
        )
    cloud.finish(cloud.submit())
    assert len(cloud.bought()) == 1 and len(cloud.calls("requestReturnMachines")) == 2


def test_more_machines_than_were_asked_for_go_back(cloud):
    cloud.up()
    cloud.hook("requestMachines", """sed 's/:1}/:3}/' "$2" > more; real -f more""")
    cloud.finish(cloud.submit())
    assert sum(len(call["machines"]) for call in cloud.calls("requestReturnMachines")) == 3
    assert len(cloud.calls("join")) == 1


def test_a_machine_that_does_not_join_goes_back(cloud, tutti):
    cloud.up(join_within="1s", poll="200ms")
    cloud.hook("join", "echo no route to host >&2; exit 255")
    job = cloud.submit()
    cloud.await_reason(job, "did not join in time: join exited with status 255: no route to host")
    cloud.hook("join", None)
    cloud.finish(job)


def test_a_machine_cannot_take_another_hosts_name_or_lend_its_token(cloud, tutti, fleet):
    cloud.up(poll="200ms", templates={"small": {"cost_per_hour": 1, "values": {"spot": True}}})
    fleet.agent("own")
    cloud.hook("getRequestStatus", """real "$@" | sed 's/"name": "[^"]*"/"name": "own"/'""")
    job = cloud.hold("-R", "spot")
    cloud.await_reason(job, "came with the name of another host")
    cloud.hook("join", 'echo $TUTTI_TOKEN > token; real "$@"')
    cloud.hook("getRequestStatus", None)
    tutti.read("end.began")
    assert fleet.member("own")["state"] == "connected"
    eventually(lambda: cloud.states() == ["serving"])
    again = fleet.join("agent", cloud.machines()[0]["host"], token=tutti.read("token").strip())
    assert "revoked" in again.refusal()
    tutti.write("end", "")
    cloud.finish(job)


def test_a_machine_cannot_take_the_certifications_of_a_configured_name(cloud, tutti):
    cloud.up(config={"hosts": {"gpu[01-09]": {"values": {"pci_dss": True}}}}, poll="300ms")
    cloud.hook("getRequestStatus", """real "$@" | sed 's/"name": "[^"]*"/"name": "gpu07"/'""")
    cloud.await_reason(cloud.submit(), "came with the name of another host")
    assert cloud.calls("join") == []


def test_a_template_whose_machines_go_before_they_work_is_paused(cloud):
    cloud.up(poll="300ms")
    cloud.hook("join", "echo 0 > $HF_PROVIDER_WORKDIR/$TUTTI_MACHINE_ID/notice")
    cloud.await_reason(cloud.submit(), "a machine was gone before it had worked")
    assert len(cloud.bought()) == 1


def test_a_script_that_is_missing_has_bought_nothing(cloud, tutti):
    cloud.up()
    (tutti.dir / "plugin/scripts/requestMachines.sh").unlink()
    cloud.await_reason(cloud.submit(), "requestMachines was not run: cannot run")
    assert "doubted" not in cloud.states()
