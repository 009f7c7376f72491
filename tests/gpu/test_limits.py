"""Slices of a real GPU."""

import os
import shutil
import signal
import subprocess

import pytest
from card import CALLS, WORKLOAD, await_file, card_gib, holders, output, result, submit
from harness import eventually

SLICE = ("--gpu-mem", "2GiB")
FRAMEWORKS = ["torch", "torch-expandable", "torch-async", "cupy", "jax"]
KINDS = ["plain", "pitched", "managed", "streamed", "pooled", "virtual"]
ARRAYS = ["array", "solid", "mipmapped"]


def words(text):
    return [line for line in text.splitlines() if not line.startswith("tutti:")]


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_each_framework_is_refused_4_gib_and_granted_1(cluster, tutti, name):
    cluster.up()
    said = result(tutti, submit(tutti, SLICE, *WORKLOAD, "probe", name, 4, 1, 4, 1))
    assert said["outcomes"] == ["refused", "granted"] * 2
    assert said["total"] <= 2 << 30 if name == "jax" else said["total"] == 2 << 30


def test_each_kind_of_allocation_by_each_way_to_the_driver(cluster, tutti):
    cluster.up()
    steps = [
        step
        for kind in KINDS + ARRAYS
        for step in (f"{kind}:4096", f"{kind}:1024", "plain:1024", "free", "plain:1024", "reset")
    ]
    jobs = [submit(tutti, SLICE, *CALLS, f"by:{way}", *steps) for way in ("dlsym", "proc", "ptsz")]
    for job in jobs:
        said = words(output(tutti, job))
        by_kind = {kind: said[4 * i : 4 * i + 4] for i, kind in enumerate(KINDS + ARRAYS)}
        assert by_kind == dict.fromkeys(KINDS + ARRAYS, ["2", "0", "2", "0"])


def test_processes_share_the_slice_and_a_killed_one_is_refunded(cluster, tutti):
    cluster.up()
    script = '"$@" plain:800 say:first await:never & "$@" await:first plain:800 say:second '
    script += "await:killed plain:800 info"
    job = submit(tutti, SLICE, "sh", "-c", script, "sh", *CALLS)
    second = await_file(tutti, "second", job)
    used = holders()
    print("MiB of a context:", used[second])
    os.kill(int(tutti.read("first")), signal.SIGKILL)
    eventually(lambda: len(holders()) == len(used) - 1, 10)
    tutti.write("killed", "")
    *statuses, info = words(output(tutti, job))
    assert statuses == ["0", "2", "0"]
    estimate = 2048 - 800 - int(info.split("/")[0])
    print("MiB charged for it:", estimate)
    assert abs(estimate - used[second]) < 200


def test_two_slices_train_side_by_side_and_one_may_burst(cluster, tutti):
    cluster.up()
    jobs = [submit(tutti, SLICE, *WORKLOAD, "train", 40, name) for name in "ab"]
    burst = (*SLICE, "--set", "accelerator.burst=8GiB")
    bursting = [submit(tutti, burst, *WORKLOAD, "probe", name, 6, 10) for name in FRAMEWORKS[:2]]
    pids = [await_file(tutti, name, job) for name, job in zip("ab", jobs, strict=True)]
    used = holders()
    assert all(0 < used[pid] <= 2048 for pid in pids), used
    for name in "ab":
        tutti.write(f"{name}.on", "")
    assert len({result(tutti, job)["digest"] for job in jobs}) == 1
    assert [result(tutti, job)["outcomes"] for job in bursting] == [["granted", "refused"]] * 2


def test_one_that_evades_the_library_is_stopped_for_its_neighbour(cluster, tutti):
    cluster.up()
    most, half = (f"plain:{int(card_gib() * part) * 1024}" for part in (0.7, 0.45))
    offender = submit(tutti, SLICE, "env", "-u", "LD_PRELOAD", *CALLS, most, "say:a", "await:never")
    await_file(tutti, "a", offender)
    eventually(lambda: cluster.values("devices", "gpu0").get("gpu_mem_boundary") == "severe")
    assert tutti.json("job", offender)["state"] == "running"
    assert words(output(tutti, submit(tutti, ("--gpus", 0.5), *CALLS, half))) == ["0"]
    assert tutti("wait", offender).returncode == 137
    assert "another job's slice was in danger" in tutti.json("job", offender)["reason"]


def test_mps_gives_a_slice_its_share_of_the_multiprocessors(cluster, tutti):
    if not shutil.which("nvidia-cuda-mps-control"):
        pytest.skip("MPS is not installed")
    pipes = tutti.dir / "mps"
    pipes.mkdir()
    own = {**os.environ, "CUDA_MPS_PIPE_DIRECTORY": pipes, "CUDA_MPS_LOG_DIRECTORY": pipes}
    subprocess.run(["nvidia-cuda-mps-control", "-d"], env=own, check=True)
    try:
        cluster.up(execution={"gpus": {"mps": str(pipes)}})
        count = "import ctypes as c; d = c.CDLL('libcuda.so.1'); n = c.c_int(); d.cuInit(0); "
        count += "d.cuDeviceGetAttribute(c.byref(n), 16, 0); print(n.value)"
        whole, quarter = (
            int(output(tutti, submit(tutti, ("--gpus", gpus), CALLS[0], "-c", count)))
            for gpus in (1, 0.25)
        )
        print("multiprocessors:", whole, quarter)
        assert abs(quarter - whole / 4) <= 2
        job = submit(tutti, SLICE, *CALLS, "plain:4096", "plain:1024", "say:a", "await:b")
        await_file(tutti, "a", job)
        eventually(lambda: cluster.values("devices", "gpu0")["gpu_processes"] == 1)
        tutti.write("b", "")
        assert words(output(tutti, job)) == ["2", "0"]
        eventually(lambda: cluster.values("devices", "gpu0")["gpu_processes"] == 0)
    finally:
        subprocess.run(
            ["nvidia-cuda-mps-control"], input=b"quit\n", env=own, timeout=30, check=True
        )
