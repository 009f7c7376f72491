"""What `tutti up` senses of this machine, compared with other sources."""

import os
import platform
import shutil
from pathlib import Path

import pytest


def test_static_values_match_the_machine(cluster):
    cluster.up()
    values = cluster.values("hosts")
    assert values["ncpus"] == len(os.sched_getaffinity(0))
    assert (values["arch"], values["kernel_version"]) == (platform.machine(), platform.release())
    assert values["maxmem"] <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**20
    assert values["maxtmp"] == pytest.approx(shutil.disk_usage("/tmp").total / 2**20, rel=0.01)
    flags = Path("/proc/cpuinfo").read_text().split()
    assert values["avx2"] == ("avx2" in flags)
    assert values["neon"] == ("asimd" in flags)


def test_load_indices_are_known_from_the_start(cluster):
    cluster.up()
    values = cluster.values("hosts")
    assert values["status"] == "ok"
    assert 0 <= values["ut"] <= 1
    assert 0 < values["mem"] <= values["maxmem"]
    assert 0 <= values["swp"] <= values["maxswp"]
    assert 0 <= values["tmp"] <= values["maxtmp"]
    assert all(values[name] >= 0 for name in ("r15s", "r1m", "r15m", "pg", "io"))


def test_ncpus_follows_the_affinity_mask(cluster):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        cluster.up()
    finally:
        os.sched_setaffinity(0, allowed)
    assert cluster.values("hosts")["ncpus"] == 1


def test_a_larger_machine(cluster):
    cluster.tutti.env["HWLOC_SYNTHETIC"] = "package:2 [numa] l3:1(size=67108864) core:16 pu:2"
    cluster.up()
    values = cluster.values("hosts")
    names = ("ncpus", "nprocs", "ncores", "threads_per_core", "numa_nodes", "l3_cache")
    assert [values[name] for name in names] == [64, 2, 16, 2, 2, 64]
