"""What of `tutti spark` is too slow for CI. It needs Java 17, and takes six minutes.

pip install --target ~/.cache/tutti-ci/spark3 'pyspark==3.5.*'
pip install --target ~/.cache/tutti-ci/spark4 'pyspark==4.0.*'
python -m pytest tests/peers/manual_spark.py
"""

import re
import signal
import subprocess
import urllib.error
import urllib.request

import pytest
from data_rig import TREE, await_no_jobs, jobs, processes, reclaim
from harness import BINARY, eventually
from test_gpu import machine  # noqa: F401
from test_spark import GUEST, home, sum_under_reclaim

pytestmark = pytest.mark.usefixtures("stage")

COUNT = """
import pyspark
context = pyspark.SparkContext()
print(context.version[:1], context.range(1000, numSlices=2).sum())
"""
GPUS = """
import os, pathlib, time, pyspark
here = pathlib.Path.cwd()
def look(_):
    [address] = pyspark.TaskContext.get().resources()["gpu"].addresses
    (here / f"seen{address}").touch()
    while len(list(here.glob("seen*"))) < 2:
        time.sleep(0.1)
    return address, os.environ["TUTTI_GPUS"]
print(sorted(pyspark.SparkContext().range(2, numSlices=2).map(look).collect()))
"""


def stand(tutti, major, *flags):
    """A cluster without a command, and the line that a shell needs to use it."""
    spark = tutti.spawn("spark", *GUEST, "--spark-home", home(major), *flags)
    return spark, spark.stdout.readline().decode().strip()


def submit(stage, exports, flags=""):
    script = f'{exports}; exec "$SPARK_HOME/bin/spark-submit" {flags} count.py'
    return stage.run("sh", "-c", script, stderr=subprocess.DEVNULL)


def test_spark_3_under_reclaim(cluster, tutti):
    cluster.up(consumers=TREE)
    sum_under_reclaim(tutti, 3)


def test_two_versions_run_at_once_and_shrink_when_idle(cluster, stage, tutti):
    cluster.up(consumers=TREE)
    tutti.write("count.py", COUNT)
    clusters = [stand(tutti, major, "--max", 1, "--idle-for", "2s") for major in (3, 4)]
    assert not tutti.json("jobs")
    drivers = [submit(stage, exports) for _, exports in clusters]
    assert [each.communicate(timeout=200)[0] for each in drivers] == ["3 499500\n", "4 499500\n"]
    await_no_jobs(tutti)
    for spark, _ in clusters:
        spark.send_signal(signal.SIGINT)
        assert spark.wait(10) == 0


@pytest.mark.parametrize("major", [3, 4])
def test_each_gpu_is_an_executors_resource(machine, tutti, major):  # noqa: F811
    machine.set("gpus", 3)
    machine.cluster.up(consumers=TREE)
    tutti.submit("exec sleep 600", "--gpus", 1, "--consumer", "/guest")
    tutti.write("gpus.py", GPUS)
    flags = (*GUEST, "--gpus", 2, "--spark-home", home(major))
    done = tutti("spark", *flags, "--", "spark-submit", "gpus.py", timeout=200)
    worker = tutti.json("job", 2)
    granted = ",".join(map(str, worker["members"][0]["gpus"]))
    assert done.stdout == f"{[('0', granted), ('1', granted)]}\n", done.stderr
    assert len(tutti.json("jobs")) == 2


@pytest.mark.parametrize("major", [3, 4])
def test_strangers_are_refused_and_nothing_outlives_a_killed_launcher(cluster, stage, tutti, major):
    cluster.up(consumers=TREE)
    owner = reclaim(tutti, leaving=1)
    spark, exports = stand(tutti, major, "--min", 2)
    page = re.search(r"http://\S+", spark.stderr.readline().decode())[0]
    listing = eventually(lambda: re.search(r"//job-\d+:(\d+)", fetch(f"{page}/json/")), 60)
    with pytest.raises(urllib.error.HTTPError, match="41[34]|431"):
        fetch(f"http://127.0.0.1:{listing[1]}/json/")
    tutti.write("count.py", COUNT)
    stranger = submit(stage, exports, "--conf spark.authenticate.secret=wrong")
    assert "499500" not in stranger.communicate(timeout=120)[0] and stranger.returncode != 0
    assert '"id" : "app-' not in fetch(f"{page}/json/")
    assert len(jobs(tutti, "waiting")) == 1
    spark.kill()
    tutti("cancel", owner)
    await_no_jobs(tutti)
    eventually(lambda: not [line for line in processes(tutti).values() if "spark" in line], 20)


def test_a_head_that_is_evicted_takes_its_workers_along_and_starts_anew(cluster, tutti):
    cluster.up(consumers=TREE)
    inner = (BINARY, "spark", *GUEST, "--min", 1, "--spark-home", home(4), "--", "sleep", 600)
    head = tutti("submit", *GUEST, "--", *inner).stdout.strip()
    eventually(lambda: len(jobs(tutti, "running")) == 2, 60)
    owner = reclaim(tutti, leaving=0)
    eventually(lambda: tutti.json("job", owner)["state"] == "running", 30)
    assert [job["id"] for job in jobs(tutti, "waiting", "stopping")] == [head]
    tutti("cancel", owner)
    eventually(lambda: len(jobs(tutti, "running")) == 2, 60)
    tutti("cancel", head)
    await_no_jobs(tutti)


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        return reply.read().decode()
