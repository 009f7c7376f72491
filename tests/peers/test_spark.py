"""Spark's own master, workers and spark-submit, under `tutti spark`. See also manual_spark.py."""

import re
from pathlib import Path

import pytest
from data_rig import TOOLS, TREE, WORKER_CPUS, assert_is_private, await_no_jobs, jobs, reclaim
from harness import eventually

GUEST = ("--consumer", "/guest", "--cpus", WORKER_CPUS)
# The first two tasks finish, the next two are held, and so is the driver, until a worker has gone.
SUMS = """
import os, pathlib, time, pyspark
here = pathlib.Path.cwd()
def split(index, numbers):
    with open(here / "runs", "a") as runs:
        runs.write(f"{index} {os.environ['TUTTI_JOB']}\\n")
    while not (here / ("first" if index < 2 else "second")).exists():
        time.sleep(0.05)
    return ((n % 3, n) for n in numbers)
context = pyspark.SparkContext()
(here / "conf").write_text(os.environ["SPARK_CONF_DIR"])
pairs = context.range(6000, numSlices=6).mapPartitionsWithIndex(split)
sums = pairs.reduceByKey(int.__add__, 2).collect()
while not (here / "third").exists():
    time.sleep(0.05)
print(context.version, sorted(sums))
raise SystemExit(7)
"""


def home(major):
    path = TOOLS / f"spark{major}/pyspark"
    assert path.exists(), f"pip install --target {path.parent} 'pyspark=={major}.*'"
    return path


def sum_under_reclaim(tutti, major):
    def runs():
        assert spark.poll() is None, (tutti.dir / "spark.log").read_text()
        path = tutti.dir / "runs"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    tutti.write("sums.py", SUMS)
    flags = (*GUEST, "--max", 2, "--mem", "2GiB", "--spark-home", home(major))
    with (tutti.dir / "spark.log").open("w") as log:
        spark = tutti.spawn("spark", *flags, "--", "spark-submit", "sums.py", stderr=log)
    eventually(lambda: len(runs()) == 2, 150)  # it has grown from none
    tutti.write("first", "")
    eventually(lambda: len(runs()) == 4, 60)
    assert len({job for _, job in runs()}) == 2
    settings = (Path(tutti.read("conf")) / "spark-defaults.conf").read_text()
    assert_is_private(tutti, re.search(r"authenticate.secret (\w+)", settings)[1])
    owner = reclaim(tutti, leaving=1)
    [victim] = eventually(lambda: jobs(tutti, "stopping"))
    heard = re.compile(r"CoarseGrainedExecutorBackend: Decommission executor")
    eventually(lambda: heard.search(tutti("logs", victim["id"]).stderr), 30)
    tutti.write("second", "")
    eventually(lambda: tutti.json("job", owner)["state"] == "running", 40)  # within the grace
    tutti.write("third", "")
    sums = [(rest, sum(range(rest, 6000, 3))) for rest in range(3)]
    assert re.fullmatch(rf"{major}\S+ {re.escape(str(sums))}\n", spark.stdout.read().decode())
    finished = re.findall(r"Finished task \d.0 in stage 0.0", tutti("logs", victim["id"]).stderr)
    assert len(finished) == 2  # it finished the task that it had, and took no other
    assert spark.wait(30) == 7
    assert not Path(tutti.read("conf")).exists()
    tutti("cancel", owner)
    await_no_jobs(tutti)


def test_an_owner_reclaims_half_the_workers_in_the_middle_of_a_shuffle(cluster, stage, tutti):
    cluster.up(consumers=TREE)
    sum_under_reclaim(tutti, 4)


@pytest.mark.usefixtures("stage")
def test_mistakes_are_told(cluster, tutti):
    cluster.up()
    tutti.env["SPARK_HOME"] = str(home(4))
    for flags, status, words in (
        (("--min", 3, "--max", 2), 2, "below --min"),
        (("--members", 2), 2, "a job of its own"),
        (("--mem", "500MiB"), 2, "give 899MiB or more"),
        (("--spark-home", tutti.dir), 2, "has no bin/spark-class"),
        (("--cpus", 100000), 3, "cpu"),
    ):
        done = tutti("spark", *flags)
        assert done.returncode == status and words in done.stderr, done
    done = tutti("spark", env={"JAVA_HOME": "/absent"})
    assert done.returncode == 1 and "/absent/bin/java" in done.stderr
    done = tutti("spark", env={"PYTHONPATH": ""})
    assert done.returncode == 1 and "pip install ./sdk/python" in done.stderr
    assert not tutti.json("jobs")
