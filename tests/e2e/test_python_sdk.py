"""The Python package's executor, its asyncio support, and its jobs and queries."""

import asyncio
import concurrent.futures
import os
import signal
import sys
import threading
import time

import pytest
from harness import CPUS, eventually
from troupe import sdk

SCRIPT = """
import dataclasses, os, sys, tutti

@dataclasses.dataclass
class Point:
    x: int

class Oops(Exception):
    pass

scale, items = 2, []

def grow(point):
    return Point(point.x * scale)

def inner():
    return offset

def outer():
    return [inner() for _ in "x"][0]

def count():
    return len(items)

def fail():
    raise Oops("dear")

with tutti.Executor(2, cpus=0.1, initializer=os.putenv, initargs=("MARK", "set")) as pool:
    assert pool.submit(grow, Point(2)).result() == Point(4)
    scale = 3
    assert pool.submit(grow, point=Point(2)).result() == Point(6)
    for offset in (1, 2):
        assert pool.submit(outer).result() == offset
    for size in (1, 2):
        items.append(size)
        assert pool.submit(count).result() == size
    products = pool.map(lambda a, b: a * b, range(5000), range(5000))
    assert list(products) == [n * n for n in range(5000)]
    assert pool.submit(lambda: os.popen("echo $MARK").read()).result() == "set\\n"
    error = pool.submit(fail).exception()
    assert isinstance(error, Oops) and "in fail" in str(error.__cause__)

model, log = None, []

def load(name):
    global model
    model = name

class Logger:
    def write(self):
        log.append(scale)

def guess(default=1):
    return model, default

with tutti.Executor(1, cpus=0.1, initializer=load, initargs=("loaded",)) as pool:
    assert pool.submit(guess).result() == ("loaded", 1)
    guess.__defaults__ = (2,)
    assert pool.submit(guess).result() == ("loaded", 2)
    pool.submit(Logger).result().write()
    assert log == [3], "the class was overwritten by its own copy"
    if child := os.fork():
        os.waitpid(child, 0)
        assert isinstance(pool.submit(sys.exit, 2).exception(), SystemExit)
if not child:
    os._exit(0)

# One that is not shut down finishes its work at exit.
pool = tutti.Executor(1, cpus=0.1)
pool.submit(pow, 2, 10).add_done_callback(lambda done: print(done.result()))
"""

FORKED = """
import os, tutti

with tutti.Session("puppet") as session:
    if not os.fork():
        try:
            session.submit(-1)
        except tutti.Error:
            print("refused", flush=True)
        os._exit(0)
    os.wait()
    print(list(session.map([42])))
"""

INTERRUPTED = """
import random, signal, tutti

def interrupt(work):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(0.001, 0.003))
        work()
        signal.pause()
    except KeyboardInterrupt:
        pass

signal.signal(signal.SIGALRM, signal.default_int_handler)
with tutti.Executor(1, cpus=0.1) as pool:
    for _ in range(40):
        interrupt(lambda: [pool.submit(abs, -7) for _ in range(10**6)])
        assert pool.submit(str, "mine").result() == "mine"

session, seen = tutti.Session("puppet", name="kept", recoverable=True), []
for _ in range(10):
    session.submit(("who", 0.05))
    interrupt(lambda: seen.append(session.receive().task))
signal.signal(signal.SIGALRM, lambda *_: session.detach())
try:
    interrupt(lambda: seen.extend(result.task for result in session))
except tutti.Error:
    pass
with tutti.Session.attach("puppet", "kept") as session:
    print(seen + [result.task for result in session])
"""


@pytest.fixture(autouse=True)
def running(cluster, stage, monkeypatch):
    cluster.up()
    monkeypatch.chdir(stage.tutti.dir)


def test_an_executor_runs_a_scripts_own_functions(stage, tutti):
    assert stage.output(sys.executable, tutti.write("script.py", SCRIPT)) == "1024\n"
    eventually(lambda: tutti.json("services") == [], 15)


def test_an_executor_outlives_what_its_functions_do(stage):
    with sdk.Executor(2, cluster=stage.cluster, cpus=0.1, service={"task_retries": 1}) as pool:
        with pytest.raises(sdk.TaskError, match="exited"):
            pool.submit(os._exit, 1).result()
        with pytest.raises(TypeError, match="pickle"):
            pool.submit(threading.Lock).result()
        with pytest.raises(TypeError, match="pickle"):
            pool.submit(id, threading.Lock())
        futures = [pool.submit(abs, -n) for n in range(1000)]
        assert sum(done.result() for done in concurrent.futures.as_completed(futures)) == 499500
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)


def test_shutdown_can_cancel(stage):
    pool = sdk.Executor(1, cluster=stage.cluster, cpus=0.1)
    futures = [pool.submit(time.sleep, 1) for _ in range(100)]
    pool.shutdown(cancel_futures=True)
    with pytest.raises(concurrent.futures.CancelledError):
        futures[-1].result(0)


def test_an_executor_does_not_wait_for_an_abandoned_map_or_outlive_its_use(stage, tutti):
    with pytest.raises(TimeoutError), sdk.Executor(1, cluster=stage.cluster, cpus=0.1) as pool:
        list(pool.map(time.sleep, 10000 * [0.1], timeout=0.2))
    assert sdk.Executor(1, cluster=stage.cluster, cpus=0.1).submit(abs, -1).result() == 1
    eventually(lambda: tutti.json("services") == [], 15)


def test_a_callback_may_submit_while_there_is_no_room(stage):
    with sdk.Executor(1, cluster=stage.cluster, cpus=0.1) as pool:
        later = []
        first = pool.submit(time.sleep, 0.2)
        first.add_done_callback(
            lambda _: later.extend([pool.submit(len, bytes(1 << 20)) for _ in range(20)])
        )
        eventually(lambda: later, 30)
    assert [future.result(0) for future in later] == 20 * [1 << 20]


def test_a_callback_may_shut_down(stage):
    pool = sdk.Executor(1, cluster=stage.cluster, cpus=0.1)
    first, second = (pool.submit(time.sleep, 0.1) for _ in range(2))
    first.add_done_callback(lambda _: pool.shutdown())
    assert second.result(30) is None


def test_a_forked_child_cannot_use_its_parents_session(stage, tutti):
    stage.deploy(replicas=1)
    assert stage.output(sys.executable, tutti.write("script.py", FORKED)) == "refused\n[42]\n"


def test_signals_neither_lose_nor_mix_up_results(stage, tutti):
    stage.deploy(replicas=1)
    assert (
        stage.output(sys.executable, tutti.write("script.py", INTERRUPTED)) == f"{[*range(10)]}\n"
    )


def test_a_thread_that_waits_holds_up_no_other(stage):
    stage.deploy(replicas=0)
    with concurrent.futures.ThreadPoolExecutor(1) as threads, stage.open() as session:
        session.submit(1)
        waiting = threads.submit(session.receive)
        with pytest.raises(sdk.Timeout):
            session.receive(0.3)
    assert "closed" in str(waiting.exception())


def test_the_service_of_a_killed_client_expires(stage, tutti):
    script = "import tutti; pool = tutti.Executor(service={'expires_after': '1s'}); print(pool.submit(abs, -1).result(), flush=True); input()"  # noqa: E501
    client = stage.run(sys.executable, "-c", script, stdin=-1)
    assert client.stdout.readline() == "1\n"
    client.kill()
    eventually(lambda: tutti.json("services") == [], 15)


def test_asyncio(stage):
    stage.deploy(replicas=2)

    async def main():
        async with sdk.AsyncSession("puppet", cluster=stage.cluster, common=1) as session:
            assert await asyncio.gather(*map(session.call, range(5000))) == list(range(5000))
            await session.update(2)
            assert (await session.call(("who",)))["updates"] == [2]
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(session.call(("who", 0.3)), 0.01)
            with pytest.raises(sdk.TaskError, match="a planted fatal"):
                await session.call(("end", "fatal"))
            left = await session.submit(("who", 1))
        with pytest.raises(sdk.Error, match="closed"):
            await left
        with sdk.Executor(1, cluster=stage.cluster, cpus=0.1) as pool:
            return await asyncio.get_running_loop().run_in_executor(pool, pow, 2, 5)

    assert asyncio.run(main()) == 32


def test_a_wait_can_be_interrupted(stage):
    stage.deploy(replicas=0)
    script = (
        "import tutti; s = tutti.Session('puppet'); s.submit(1); print(flush=True); s.receive()"
    )
    client = stage.run(
        sys.executable,
        "-c",
        script,
        stderr=-2,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    client.stdout.readline()
    client.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in client.communicate(timeout=15)[0]


def test_an_abandoned_map_leaves_the_session_usable(stage):
    stage.deploy(replicas=2)
    with stage.open() as session:
        with pytest.raises(sdk.TaskError):
            list(session.map([1, ("end", "fatal"), *range(1000), ("wait", "go")]))
        assert list(session.map([7, 8])) == [7, 8] and list(session) == []
        stage.tutti.write("go", "")
        finished = session.map([1])
        assert next(finished) == 1
        session.submit(2)
        del finished
        assert [result.value for result in session] == [2]
        session.submit(1)
        with pytest.raises(sdk.Invalid, match="earlier tasks"):
            next(session.map([1]))
    with pytest.raises(sdk.Error, match="closed"):
        session.submit(1)


def test_jobs_and_queries(stage, tutti):
    cluster = stage.cluster
    [host] = cluster.hosts("select(ncpus > 0)")
    assert (
        host["values"]["ncpus"] == CPUS and cluster.hosts("ncpus < 0") == cluster.instances() == []
    )
    assert cluster.plan(cpus=1)["fits"] and cluster.consumers()
    job = cluster.submit(
        ["sh", "-c", 'echo "$A $PWD"; exit 3'], env={"A": "é"}, cpus=0.1, mem="64MiB"
    )
    assert set(sdk.Job.__annotations__) <= set(job)
    assert cluster.wait(job["id"])["exit_code"] == 3
    assert cluster.logs(job["id"]) == f"é {tutti.dir}\n"
    sleeper = cluster.submit(["sleep", "600"], cpus=0.1)["id"]
    with pytest.raises(TimeoutError):
        cluster.wait(sleeper, 0.05)
    cluster.cancel(sleeper)
    assert cluster.wait("last")["state"] == "cancelled"
    assert cluster.jobs() == tutti.json("jobs")
    for error, words, attempt in [
        (sdk.Invalid, "did you mean 'cpus'", lambda: cluster.submit(["true"], cpu=1)),
        (sdk.Invalid, "list of words", lambda: cluster.submit("echo hi")),
        (sdk.Unplaceable, "gpu", lambda: cluster.submit(["true"], gpus=64)),
        (sdk.NotFound, "no job", lambda: cluster.job("99")),
        (sdk.NotFound, "no service", lambda: stage.open("absent")),
        (sdk.Unavailable, "tutti up", lambda: sdk.Session("a", cluster=sdk.Cluster(state="."))),
    ]:
        with pytest.raises(error, match=f"(?i){words}"):
            attempt()
