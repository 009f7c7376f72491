"""Slices of a GPU hold: by the preloaded library, and by the agent behind it."""

import json
import os
import signal
import subprocess
import sys

import pytest
from cards import CALLS, CARD_MIB, CONTEXT_MIB, GRANTED, REFUSED, card, machine  # noqa: F401
from harness import BINARY, eventually
from test_gpu import FAKES

# ruff: noqa: F811

SLICE = ("--gpu-mem", "2GiB")
BURST = (*SLICE, "--set", "accelerator.burst=6GiB")
EVADING = ["env", "-u", "LD_PRELOAD", *CALLS]
KINDS = ["plain", "pitched", "managed", "streamed", "pooled", "virtual", "array", "solid"]


@pytest.mark.parametrize("way", ["dlsym", "proc", "ptsz"])
def test_each_kind_of_allocation_is_counted_and_refunded(card, way):
    card.up()
    kinds = [*KINDS, "mipmapped"]
    steps = [
        step
        for kind in kinds
        for step in (f"{kind}:4096", f"{kind}:1024", "plain:1024", "free", "plain:1900", "free")
    ]
    said = card.run(SLICE, f"by:{way}", *steps, "host:4096", "info")
    by_kind = {kind: said[4 * i : 4 * i + 4] for i, kind in enumerate(kinds)}
    assert by_kind == dict.fromkeys(kinds, [REFUSED, GRANTED, REFUSED, GRANTED])
    assert said[-2:] == [GRANTED, f"{2048 - CONTEXT_MIB}/2048"]


def test_small_allocations_from_a_pool_and_the_end_of_a_context(card):
    card.up()
    said = card.run(("--gpu-mem", "256MiB"), *["streamed:8"] * 26, "info")
    assert said == [GRANTED] * 24 + [REFUSED] * 2 + ["0/256"]
    steps = "plain:500", "array:512", "virtual:512", "reset", "info"
    assert card.run(SLICE, *steps)[-1] == f"{2048 - CONTEXT_MIB - 512}/2048"


def test_a_linked_program_nvml_and_newer_forms_of_a_call(card, tutti):
    card.up()
    script = f"""
import ctypes as c, os
os.environ.clear()
os.environ["FAKE_NVML"] = "nvml"
cuda = c.CDLL("libcuda.so.1", os.RTLD_GLOBAL)
user = c.CDLL("{FAKES}/libfake_cuda_user.so")
print(*(user.user_allocate(c.c_size_t(size)) for size in (4 << 30, 1 << 30, 2**64 - 1)))
print(user.user_dlsym_is_astray())
found = c.c_void_p()
cuda.cuGetProcAddress(b"cuMemAlloc", c.byref(found), 14000, c.c_uint64(0))
print(found.value == c.cast(cuda.cuInit, c.c_void_p).value)
nvml, gpu, memory = c.CDLL("libnvidia-ml.so.1"), c.c_void_p(), (c.c_uint64 * 3)()
for index in 0, 1:
    nvml.nvmlDeviceGetHandleByIndex_v2(index, c.byref(gpu))
    nvml.nvmlDeviceGetMemoryInfo(gpu, memory)
    print(memory[0] >> 20, memory[2] >> 20)
"""
    job = card.submit(SLICE, command=[sys.executable, "-c", script])
    assert card.said(job) == ["2 0 2", "0", "True", "2048 1088", f"{CARD_MIB} 512"]
    logs = tutti("logs", job)
    notice = (
        "tutti: refused 4096 MiB of GPU memory, with 64 in use: this job is limited to 2048 MiB"
    )
    assert (logs.stdout + logs.stderr).count("tutti:") == 1 and notice in logs.stdout + logs.stderr


def run_script(card, script, flags=SLICE):
    start = "import ctypes as c, os\naddress = c.byref(c.c_uint64())\n"
    return card.run(flags, command=[sys.executable, "-c", start + script])


def test_the_capture_of_a_graph_is_not_spoilt(card):
    card.up()
    script = """
cuda = c.CDLL("libcuda.so.1")
cuda.cuStreamBeginCapture_v2(None, 0)
print(*(cuda.cuMemAllocAsync(address, c.c_size_t(size), None) for size in (512, 1 << 30, 4 << 30)))
print(cuda.cuMemGetInfo_v2(address, address), cuda.cuStreamEndCapture(None, address))
"""
    assert run_script(card, script) == ["0 0 2", "0 0"]


def test_a_program_that_closes_every_descriptor_keeps_its_files_and_its_limit(card):
    card.up()
    script = """
print(hasattr(c.CDLL(None), "cuMemAlloc_v2"))
cuda = c.CDLL("libcuda.so.1")
print(cuda.cuMemAlloc_v2(address, c.c_size_t(1 << 30)))
os.closerange(3, 100)
data = open("data", "w+b", buffering=0)
data.write(b"A" * 200)
print(*(cuda.cuMemAlloc_v2(address, c.c_size_t(size)) for size in (1 << 30, 1 << 29)))
print(open("data").read() == "A" * 200)
"""
    assert run_script(card, script) == ["False", GRANTED, "2 0", "True"]


def test_the_size_of_the_card_covers_a_burst(card):
    card.up()
    script = (
        "c.CDLL('libcuda.so.1').cuDeviceTotalMem_v2(address, 0); print(address._obj.value >> 30)"
    )
    assert run_script(card, script, BURST) == ["6"]


def test_fractions_divide_what_the_driver_leaves(card):
    card.up()
    most = (CARD_MIB - 512) // 2 - CONTEXT_MIB
    first = card.submit(("--gpus", 0.5), f"plain:{most}", "plain:2", "say:full", "await:end")
    card.tutti.read("full")
    assert card.run(("--gpus", 0.5), f"plain:{most}") == [GRANTED]
    card.go("end")
    assert card.said(first) == [GRANTED, REFUSED]


def test_the_library_needs_nothing_but_libc():
    library = FAKES.parent.parent / "preload/libtutti_slice.so"
    dynamic = subprocess.check_output(["readelf", "--dynamic", library], text=True)
    assert "NEEDED" not in dynamic and "VERNEED" not in dynamic


def test_processes_that_race_get_just_the_slice_between_them(card):
    card.up()
    racer = '"$@" info say:ready$i await:go ' + "plain:100 " * 5 + "say:done$i await:end &"
    script = f"for i in 1 2 3 4 5 6; do {racer} done; wait"
    job = card.submit(SLICE, command=["sh", "-c", script, "sh", *CALLS])
    for gate, names in (("go", "ready"), ("end", "done")):
        for racer in range(1, 7):
            card.tutti.read(f"{names}{racer}")
        card.go(gate)
    assert card.said(job).count(GRANTED) == (2048 - 6 * CONTEXT_MIB) // 100


def test_a_killed_process_is_refunded_though_its_fork_lives(card, tutti):
    card.up()
    first = "import os, runpy, sys, time; sys.argv = ['', 'plain:1500']; "
    first += f"runpy.run_path('{CALLS[-1]}'); os.fork() and print(os.getpid(), "
    first += "file=open('first', 'w'), flush=True); time.sleep(60)"
    script = '"$1" -c "$0" & "$@" await:first plain:1500 say:second await:killed plain:1500'
    job = card.submit(SLICE, command=["sh", "-c", script, first, *CALLS])
    tutti.read("second")
    os.kill(int(tutti.read("first")), signal.SIGKILL)
    eventually(lambda: card.used_mib() == CONTEXT_MIB)
    card.go("killed")
    assert card.said(job) == [GRANTED, REFUSED, GRANTED]


def test_a_fraction_is_its_part_and_a_whole_gpu_has_no_library(card, tutti):
    card.up()
    assert card.run(("--gpus", 0.25), "info") == [f"{1920 - CONTEXT_MIB}/1920"]
    tutti.env["LD_PRELOAD"] = "libm.so.6" if "address" not in BINARY else ""
    show = ["sh", "-c", "echo $LD_PRELOAD"]
    (ours,) = card.run(SLICE, command=show)
    assert ours.startswith(str(card.folder)) and ours.endswith(tutti.env["LD_PRELOAD"])
    assert card.run(("--gpus", 1), command=show) == [tutti.env["LD_PRELOAD"]]
    assert list(card.folder.iterdir()) == []


def test_a_job_that_a_slice_submits_has_only_its_own_limit(card):
    card.cluster.up("--root-token")
    request = {"command": ["sh", "-c", "echo $LD_PRELOAD"], "cpus": 0.1}
    environment = {"LD_PRELOAD": "/gone/libtutti_slice.so:libm.so.6"}
    status, job = card.cluster.call_api(
        "POST", "/api/v1/jobs", {"request": request, "env": environment}
    )
    assert status // 100 == 2, job
    assert card.said(json.loads(job)["id"]) == ["libm.so.6"]


def test_a_burst_takes_only_what_is_free(card):
    card.up()
    steps = "plain:5000", "plain:2000", "info"
    assert card.run(BURST, *steps) == [GRANTED, REFUSED, "0/2048"]
    neighbour = card.submit(("--gpu-mem", "1GiB"), "say:up", "await:end")
    card.tutti.read("up")
    # It must leave 40% of the card, and the 960 MiB that its neighbour has yet to use.
    assert card.run(BURST, "plain:3400", "plain:3200") == [REFUSED, GRANTED]
    card.go("end")
    card.said(neighbour)


@pytest.mark.parametrize("flags, command", [(BURST, CALLS), (SLICE, EVADING)])
def test_one_that_is_over_is_stopped_only_for_a_reservation(card, tutti, flags, command):
    card.up()
    offender = card.submit(flags, "plain:6000", "say:over", "await:never", command=command)
    tutti.read("over")
    eventually(lambda: card.machine.gpu(0).get("gpu_mem_boundary") == "critical")
    assert "gpu_mem_boundary is now critical" in card.machine.log()
    late = card.submit(("--gpu-mem", "1GiB", "--set", "burst=2GiB"), "info")
    assert "low on free GPU memory" in card.job(late)["reason"]
    small = card.submit(("--gpu-mem", "1GiB"), "plain:900", "say:small", "await:end")
    tutti.read("small")
    eventually(lambda: card.machine.gpu(0)["gpu_mem_boundary"] == "halt")
    assert card.job(offender)["state"] == "running"

    assert card.run(("--gpu-mem", "4GiB"), "plain:4000") == [GRANTED]
    assert tutti("wait", offender).returncode == 137
    assert "used 6064 MiB of a shared GPU" in card.job(offender)["reason"]
    card.go("end")
    assert card.said(small) == [GRANTED] and card.said(late)
    eventually(lambda: "gpu_mem_boundary" not in card.machine.gpu(0))


def test_the_agent_guards_members_that_it_has_adopted(card, tutti):
    card.up()
    offender = card.submit(SLICE, "say:a", "await:go", "plain:7000", "await:never", command=EVADING)
    neighbour = card.submit(SLICE, "say:b", "await:end", "plain:1900")
    tutti.read("a"), tutti.read("b")
    card.cluster.crash()
    card.go("go")
    card.up()
    assert tutti("wait", offender).returncode == 137
    card.go("end")
    assert card.said(neighbour) == [GRANTED]


def test_nobody_is_stopped_for_a_process_from_outside(card):
    card.up()
    jobs = [card.submit(SLICE, "plain:1000", f"say:{name}", "await:end") for name in "ab"]
    card.tutti.read("a"), card.tutti.read("b")
    card.machine.set("gpu0.used_mib", 5500)
    eventually(lambda: card.machine.gpu(0).get("gpu_mem_boundary") == "halt")
    eventually(lambda: card.used_mib() > 7000)
    card.go("end")
    assert [card.said(job) for job in jobs] == [[GRANTED]] * 2


def test_compute_goes_through_mps_where_that_runs(card, tutti):
    card.up()
    names = "$CUDA_MPS_ACTIVE_THREAD_PERCENTAGE,$CUDA_MPS_PIPE_DIRECTORY,$CUDA_VISIBLE_DEVICES"
    show = ["sh", "-c", f"echo {names}"]
    assert card.run(SLICE, command=show) == [",,0"]
    tutti.write("mps/control", "")
    uuid = card.machine.gpu(0)["gpu_uuid"]
    assert card.run(("--gpus", 0.333), command=show) == [f"34,{tutti.dir}/mps,{uuid}"]
    assert card.run((*SLICE, "--set", "swap=true"), command=show) == [",/dev/null,0"]
    assert card.run(("--gpus", 1), command=show) == [",,0"]
    assert doctor(tutti)["gpu_mps"] == "ok"


def doctor(tutti):
    return {row["check"]: row["state"] for row in tutti.json("doctor", "-c", "tutti.yaml")}


@pytest.mark.parametrize(
    "driver, has_folder, missing",
    [(None, True, "limits swap"), ("cuda_old", True, "swap"), ("cuda", False, "limits")],
)
def test_what_a_host_lacks_is_reported_and_refused(card, tutti, driver, has_folder, missing):
    if not has_folder:
        card.folder.rmdir()
    card.up(driver)
    fields = {"limits": "burst=4GiB", "swap": "swap=true", "mig": "mig=1g.10gb"}
    states = doctor(tutti)
    for feature, field in fields.items():
        is_missing = feature in (*missing.split(), "mig")
        assert states[f"gpu_{feature}"] == ("missing" if is_missing else "ok")
        size = () if feature == "mig" else SLICE
        done = tutti("run", *size, "--set", field, "--", "true")
        assert (done.returncode != 0) == is_missing
        assert (f"accelerator.{field.split('=')[0]}" in done.stderr) == is_missing
    assert card.run(SLICE, command=["echo", "ran"]) == ["ran"]
