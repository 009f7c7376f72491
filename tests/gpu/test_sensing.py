"""What tutti says of a real GPU, beside what nvidia-smi does."""

import re
import subprocess
import sys
from pathlib import Path

from card import CALLS, WORKLOAD, await_file, holders, output, query, result, smi, submit
from harness import eventually

TEXTS = {
    "gpu_model": "name",
    "gpu_uuid": "uuid",
    "gpu_pci_bus_id": "pci.bus_id",
    "gpu_driver_version": "driver_version",
}
# With how far two readings may lie apart.
NUMBERS = {
    "gpu_compute_capability": ("compute_cap", 0),
    "gpu_mem_total": ("memory.total", 1),
    "gpu_mem_used": ("memory.used", 2),
    "gpu_mem_free": ("memory.free", 2),
    "gpu_mem_reserved": ("memory.reserved", 1),
    "gpu_util": ("utilization.gpu", 10),
    "gpu_mem_util": ("utilization.memory", 10),
    "gpu_encoder_util": ("utilization.encoder", 0),
    "gpu_decoder_util": ("utilization.decoder", 0),
    "gpu_power": ("power.draw", 20),
    "gpu_power_limit": ("enforced.power.limit", 0),
    "gpu_temperature": ("temperature.gpu", 2),
    "gpu_mem_temperature": ("temperature.memory", 2),
    "gpu_sm_clock": ("clocks.sm", 50),
    "gpu_mem_clock": ("clocks.mem", 0),
    "gpu_pcie_generation": ("pcie.link.gen.current", 0),
    "gpu_pcie_width": ("pcie.link.width.current", 0),
    "gpu_ecc_corrected": ("ecc.errors.corrected.volatile.total", 0),
    "gpu_ecc_uncorrected": ("ecc.errors.uncorrected.volatile.total", 0),
    "gpu_remapped_rows_corrected": ("remapped_rows.correctable", 0),
    "gpu_remapped_rows_uncorrected": ("remapped_rows.uncorrectable", 0),
}


def compare(cluster):
    """Both readings of each value, and the names of those that differ."""
    ours = cluster.values("devices", "gpu0")
    theirs = query(*TEXTS.values(), *(name for name, _ in NUMBERS.values()), "mig.mode.current")
    pairs = {key: (ours.get(key), theirs[name]) for key, name in TEXTS.items()}
    pairs["gpu_mig_mode"] = ours.get("gpu_mig_mode"), theirs["mig.mode.current"] == "Enabled"
    pairs["gpu_processes"] = ours.get("gpu_processes"), len(holders())
    differ = [key for key, (a, b) in pairs.items() if a != b]
    for key, (name, leeway) in NUMBERS.items():
        a, b = pairs[key] = ours.get(key), None if "N/A" in theirs[name] else float(theirs[name])
        if (a is None) != (b is None) or (a is not None and abs(a - b) > leeway):
            differ.append(key)
    return pairs, differ


def agreed(cluster):
    """Each is sampled at its own moment, so they are given time to settle."""
    seen = []
    try:
        eventually(lambda: seen.append(compare(cluster)) or not seen[-1][1], 15)
    finally:
        print(*seen[-1])
    return {key: ours for key, (ours, _) in seen[-1][0].items()}


def test_values_agree_with_nvidia_smi_at_rest_and_at_work(cluster, tutti):
    cluster.up()
    idle = agreed(cluster)
    job = submit(tutti, ("--gpus", 1), *WORKLOAD, "hold", 8, "a")
    await_file(tutti, "a", job)
    busy = agreed(cluster)
    assert busy["gpu_mem_used"] > idle["gpu_mem_used"] + 8192
    assert busy["gpu_util"] > 50 and busy["gpu_power"] > idle["gpu_power"]
    tutti.write("a.end", "")
    assert result(tutti, job) == {"last": 1}
    assert cluster.values("devices", "gpu0")["gpu_healthy"]


def test_links_agree_with_nvidia_smi(cluster):
    cluster.up()
    ours, host = cluster.values("devices", "gpu0"), cluster.values("hosts")
    table = re.sub(r"\x1b\[\d+m", "", smi("topo", "-m"))
    row = next(line for line in table.splitlines() if line.startswith("GPU0")).split()[1:]
    links = re.findall(r"Link \d+: ([\d.]+) GB/s", smi("nvlink", "-s", "-i", "0"))
    print({key: value for key, value in ours.items() if "link" in key}, row, links)
    assert ours["gpu_links"].split() == row[: host["ngpus"]]
    assert ours["gpu_nvlinks"] == len(links)
    if links:  # nvidia-smi gives the raw rate
        assert 0.9 < ours["gpu_link_bandwidth"] / float(links[0]) <= 1
    assert host["gpu_direct_storage"] == Path("/dev/nvidia-fs0").exists()


def test_a_job_sees_only_the_gpus_that_it_was_given(cluster, tutti):
    cluster.up()
    count = "import ctypes as c; d = c.CDLL('libcuda.so.1'); n = c.c_int(); d.cuInit(0); "
    count += "d.cuDeviceGetCount(c.byref(n)); print(n.value)"
    jobs = [submit(tutti, ("--gpus", gpus), sys.executable, "-c", count) for gpus in (0, 1)]
    assert [output(tutti, job) for job in jobs] == ["0\n", "1\n"]
    states = {row["check"]: row["state"] for row in tutti.json("doctor")}
    print(states)
    if states["cgroup_devices"] == "ok":
        evading = ("env", "-u", "CUDA_VISIBLE_DEVICES", sys.executable, "-c", count)
        assert output(tutti, submit(tutti, (), *evading)) == "0\n"


def test_a_process_from_outside_keeps_the_gpu_from_being_given_out(cluster, tutti):
    cluster.up()
    count = cluster.values("hosts")["ngpus"]
    with subprocess.Popen([*CALLS, "say:a", "await:b"], cwd=tutti.dir):
        try:
            eventually(lambda: cluster.values("hosts")["gpu_processes"] == 1, 30)
            job = submit(tutti, ("--gpus", count), "true")
            assert "1 in use outside tutti" in tutti.json("job", job)["reason"]
        finally:
            tutti.write("b", "")
    output(tutti, job)
