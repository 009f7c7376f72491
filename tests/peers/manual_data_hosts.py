"""Dask and Spark with workers on other hosts, which are network namespaces. It needs root, and
Spark 4 as in manual_spark.py.

python -m pytest tests/peers/manual_data_hosts.py
"""

import contextlib
import subprocess
import sys

import pytest
from fleet import Fleet
from network import Network
from test_spark import home

HEAD = "10.99.0.254"
DASK = """
import distributed, tutti
with tutti.DaskCluster(2, cpus=2) as cluster, distributed.Client(cluster) as client:
    cluster.wait_for_workers(2, 60)
    workers = client.scheduler_info()["workers"]
    parts = [client.submit(int, 20 + n, workers=[each]) for n, each in enumerate(workers)]
    print(cluster.scheduler_address.split(":")[1], client.submit(sum, parts).result())
    print(sorted(each["host"] for each in workers.values()))
"""
SPARK = """
import os, pathlib, time, pyspark
here = pathlib.Path.cwd()
def meet(numbers):
    with open(here / "runs", "a") as runs:
        runs.write("x")
    (here / f"job{os.environ['TUTTI_JOB']}").touch()
    while len(list(here.glob("job*"))) < 2:
        time.sleep(0.1)
    return ((n % 2, n) for n in numbers)
pairs = pyspark.SparkContext().range(100, numSlices=4).mapPartitions(meet)
sums = pairs.reduceByKey(int.__add__)
print(sums.count(), flush=True)
while not (here / "go").exists():
    time.sleep(0.1)
print(sorted(sums.collect()))
"""


@pytest.fixture(autouse=True)
def two_hosts(tutti, stage):
    """Their names are their addresses, so they need no resolver."""
    with Network() as network, contextlib.closing(Fleet(tutti)) as fleet:
        broker = fleet.add("state", "broker", "--root-token", "--listen", f"{HEAD}:7400")
        fleet.address = broker.url("api").netloc
        for host in network.host(), network.host():
            fleet.agent(host.address, prefix=host.prefix)
        yield


def test_dask_workers_exchange_results(stage):
    assert stage.output(sys.executable, "-c", DASK) == f"//{HEAD} 41\n['10.99.0.1', '10.99.0.2']\n"


def test_a_spark_worker_hands_its_shuffle_output_to_another_host(tutti):
    tutti.write("sums.py", SPARK)
    flags = ("--cpus", 2, "--max", 2, "--spark-home", home(4))
    spark = tutti.spawn("spark", *flags, "--", "spark-submit", "sums.py", stderr=subprocess.DEVNULL)
    assert spark.stdout.readline() == b"2\n"
    assert len({job["members"][0]["host"] for job in tutti.json("jobs")}) == 2
    tutti("cancel", 1)
    assert tutti("wait", 1, timeout=60).returncode == 125  # not 137, from the end of its grace
    tutti.write("go", "")
    assert spark.stdout.read() == b"[(0, 2450), (1, 2500)]\n"
    assert tutti.read("runs") == "xxxx"
