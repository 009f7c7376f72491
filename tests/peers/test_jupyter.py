"""JupyterLab and its kernel, under `tutti jupyter`."""

import contextlib
import http.client
import json
import signal
import urllib.parse

import pytest
import websocket
from data_rig import assert_is_private, await_no_jobs, jobs
from harness import CPUS, eventually


@pytest.fixture(autouse=True)
def up(cluster, tutti):
    tutti.env["HOME"] = str(tutti.dir)
    cluster.up()


def call(url, method, path, token):
    connection = http.client.HTTPConnection(url.hostname, url.port, timeout=30)
    connection.request(method, path, headers={"authorization": f"token {token}"} if token else {})
    with connection.getresponse() as reply:
        return reply.status, reply.read()


def run_cell(url, token, code):
    kernel = json.loads(call(url, "POST", "/api/kernels", token)[1])["id"]
    channel = websocket.create_connection(
        f"ws://{url.netloc}/api/kernels/{kernel}/channels",
        60,
        header=[f"authorization: token {token}"],
    )
    header = {"msg_id": "1", "msg_type": "execute_request", "session": "s", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    channel.send(json.dumps(request | {"content": {"code": code, "silent": False}}))
    while (message := json.loads(channel.recv()))["msg_type"] not in ("execute_result", "error"):
        pass
    return channel, message["content"]


def test_a_cell_runs_behind_the_token_and_the_idle_server_stops(tutti):
    careless = "c.ServerApp.token = c.IdentityProvider.token = ''\nc.ServerApp.ip = '127.0.0.2'"
    tutti.write(".jupyter/jupyter_server_config.py", careless)
    done = tutti("jupyter", "--json", "--idle-for", "5s", "--", "--port=0", timeout=90)
    assert done.returncode == 0, done.stderr
    server = json.loads(done.stdout)
    url = urllib.parse.urlsplit(server["url"])
    token = url.query.removeprefix("token=")
    assert [call(url, "GET", "/api/kernels", bad)[0] for bad in (None, "wrong")] == [403, 403]
    code = (
        "import os, time; time.sleep(6.5); 100 + int(os.environ['TUTTI_JOB'])"  # busy is not idle
    )
    channel, result = run_cell(url, token, code)
    assert result["data"]["text/plain"] == str(100 + int(server["id"]))
    assert_is_private(tutti, token)
    request = tutti.json("job", server["id"])["request"]
    assert "interactive" in json.dumps(request["spec"]) and not request["requeue"]
    assert token in tutti("exec", server["id"], "jupyter", "server", "list").stdout

    def poll_as_a_browser_does():
        with contextlib.suppress(OSError):
            call(url, "GET", "/api/contents", token)
        return jobs(tutti, "done")

    eventually(poll_as_a_browser_does, 30)  # though a kernel and its client remain
    log = tutti("logs", server["id"]).stderr
    assert "5 seconds without activity" in log and "without encryption" not in log
    channel.close()


def test_a_server_that_nobody_waits_for_is_cancelled(tutti):
    blocker = tutti.submit("exec sleep 600", "--cpus", CPUS)
    waiter = tutti.spawn("jupyter")
    eventually(lambda: jobs(tutti, "waiting"))
    waiter.send_signal(signal.SIGINT)
    assert waiter.wait(10) == 1
    assert not jobs(tutti, "waiting")
    tutti("cancel", blocker)
    await_no_jobs(tutti)


def test_mistakes_are_told(tutti):
    tutti.write("broken/jupyterlab.py", "")
    for flags, env, status, words in (
        (("--idle-for", "soon"), {}, 2, "--idle-for"),
        (("--members", 2), {}, 2, "one member"),
        (("notebook.ipynb",), {}, 2, "takes no command"),
        (("--cpus", 100000), {}, 3, "refused"),
        (("--ip", "0.0.0.0"), {}, 2, "--certfile"),
        ((), {"PYTHONPATH": str(tutti.dir / "broken")}, 1, "install jupyterlab"),
    ):
        done = tutti("jupyter", *flags, env=env)
        assert done.returncode == status and words in done.stderr and not done.stdout, done
