"""NVIDIA GPUs, through the stand-in for NVML that tests/unit/fake_nvml.c describes."""

from pathlib import Path

import pytest
from harness import BINARY, eventually

NO_PERMISSION, DRIVER_NOT_LOADED, GPU_IS_LOST = 4, 9, 15
FAKES = Path(BINARY).parent / "tests/unit"


class Machine:
    """A cluster whose NVML is the stand-in."""

    def __init__(self, cluster, library):
        self.cluster, self.tutti = cluster, cluster.tutti
        self.folder = self.tutti.dir / "nvml"
        self.folder.mkdir()
        (self.folder / "libnvidia-ml.so.1").symlink_to(library)
        self.tutti.env["FAKE_NVML"] = self.tutti.env["LD_LIBRARY_PATH"] = str(self.folder)

    def set(self, name, number):
        self.tutti.write("nvml/draft", str(number)).rename(self.folder / name)

    def add_cuda(self, name="cuda"):
        """Gives it the stand-in for the CUDA driver too."""
        (self.folder / "libcuda.so.1").symlink_to(FAKES / f"libfake_{name}.so")

    def gpu(self, index):
        return self.cluster.values("devices", f"gpu{index}")

    def log(self):
        return (self.tutti.dir / "up.log").read_text()

    def run(self, gpus):
        command = ("printenv", "CUDA_VISIBLE_DEVICES")
        done = self.tutti("run", "--gpus", gpus, "--", *command)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


@pytest.fixture
def machine(cluster):
    library = FAKES / "libfake_nvml.so"
    if not library.exists():
        pytest.skip("the stand-in for NVML is built with -DTUTTI_TESTS=ON")
    return Machine(cluster, library)


def test_gpus_are_seen_in_their_units(machine):
    machine.set("gpu1.used_mib", 1000)
    machine.set("gpu1.util", 90)
    machine.set("gpu1.processes", 3)
    machine.set("gpu1.nvlinks", 12)
    machine.cluster.up()
    expected = {
        "device_type": "gpu",
        "device_index": 1,
        "gpu_model": "NVIDIA H100 80GB HBM3",
        "gpu_uuid": "GPU-00000000-0000-0000-0000-000000000001",
        "gpu_cuda_version": "12.4",
        "gpu_compute_capability": 9,
        "gpu_mem_total": 81920,
        "gpu_mem_used": 1000,
        "gpu_mem_free": 80408,
        "gpu_util": 90,
        "gpu_processes": 3,
        "gpu_power": 71.5,
        "gpu_power_limit": 700,
        "gpu_energy": 9e6,
        "gpu_temperature": 34,
        "gpu_mem_temperature": 41,
        "gpu_sm_clock": 1980,
        "gpu_mem_clock": 2619,
        "gpu_throttled": False,
        "gpu_nvlinks": 12,
        "gpu_mig_mode": False,
        "gpu_ecc_uncorrected": 0,
        "gpu_healthy": True,
    }
    values = machine.gpu(1)
    assert {name: values.get(name) for name in expected} == expected
    host = machine.cluster.values("hosts")
    assert (host["ngpus"], host["gpu_util"], host["gpu_mem_free"]) == (2, 45, 81408)
    assert "H100" in machine.tutti("devices").stdout

    machine.set("gpu0.util", 95)
    eventually(lambda: len(machine.tutti.json("devices", "gpu_util > 80")) == 2)


def test_what_a_driver_lacks_is_unknown(machine):
    machine.set("old", 1)
    machine.set("gpus", 1)
    machine.set("gpu0.power_mw", -1)
    machine.cluster.up()
    values = machine.gpu(0)
    assert (values["gpu_mem_total"], values["gpu_healthy"]) == (81920, True)
    assert not {"gpu_power", "gpu_mem_reserved", "gpu_encoder_util"} & values.keys()


def test_switched_gpus_are_all_linked_and_name_their_domain(machine):
    machine.set("gpus", 3)
    machine.set("gpu1.nvlinks", 12)
    for index in range(3):
        machine.set(f"gpu{index}.clique", 7)
        machine.set(f"gpu{index}.nvlink_version", 7)
    machine.cluster.up()
    assert (machine.gpu(0)["gpu_links"], machine.gpu(0)["gpu_link_bandwidth"]) == (
        "X NV12 NV18",
        50,
    )
    domain = machine.cluster.values("hosts")["nvlink_domain"]
    assert domain == "00112233-4455-6677-8899-aabbccddeeff.7"


def test_bridged_gpus_reach_the_others_over_pcie(machine):
    machine.set("gpus", 6)
    machine.set("gpu3.status", NO_PERMISSION)
    for index in range(6):
        machine.set(f"gpu{index}.nvlinks", 4 * (index < 2))
        machine.set(f"gpu{index}.peer", index ^ 1)
    machine.cluster.up()
    assert machine.gpu(0)["gpu_links"] == "X NV4 NODE ? SYS SYS"
    assert machine.gpu(4)["gpu_links"] == "SYS SYS SYS ? X PIX"
    assert "gpu_link_bandwidth" not in machine.gpu(4)
    assert "nvlink_domain" not in machine.cluster.values("hosts")


def test_a_job_sees_the_gpus_it_was_given(machine):
    machine.cluster.up()
    assert [machine.run(gpus) for gpus in (0, 1, 2)] == ["", "0", "0,1"]


@pytest.mark.parametrize(
    "name, number, cause",
    [
        ("xid", 79, "Xid 79"),
        ("ecc_uncorrected", 1, "an uncorrectable ECC error"),
        ("remap_failed", 1, "a faulty memory row"),
        ("recovery_action", 1, "its driver asks for a recovery action"),
        ("status", GPU_IS_LOST, "GPU is lost"),
    ],
)
def test_a_faulty_gpu_is_not_given_out(machine, name, number, cause):
    machine.cluster.up()
    machine.set(f"gpu0.{name}", number)
    eventually(lambda: machine.gpu(0)["gpu_healthy"] is False)
    assert machine.gpu(0)["gpu_uuid"].endswith("0")
    assert f"gpu0 is unhealthy and takes no new work: {cause}" in machine.log()
    assert machine.run(1) == "1"


def test_an_applications_own_error_leaves_the_gpu_healthy(machine):
    machine.cluster.up()
    machine.set("gpu0.ecc_corrected", 5)
    machine.set("gpu0.xid", 31)
    eventually(lambda: machine.gpu(0)["gpu_last_xid"] == 31)
    assert (machine.gpu(0)["gpu_ecc_corrected"], machine.gpu(0)["gpu_healthy"]) == (5, True)


def test_gpus_that_are_lost_or_forbidden_at_the_start(machine):
    machine.set("gpus", 3)
    machine.set("gpu0.status", NO_PERMISSION)
    machine.set("gpu1.status", GPU_IS_LOST)
    machine.cluster.up()
    rows = [row["values"] for row in machine.tutti.json("devices")]
    assert [(row["device_index"], row["gpu_healthy"]) for row in rows] == [(1, False), (2, True)]


def test_a_library_without_a_driver(machine):
    machine.set("init", DRIVER_NOT_LOADED)
    machine.cluster.up()
    assert machine.tutti.json("devices") == []
    assert "NVML fails: Driver Not Loaded" in machine.log()


def test_a_hung_driver_makes_values_unknown_and_blocks_no_stop(machine):
    machine.set("gpu0.ecc_uncorrected", 1)
    machine.cluster.up()
    machine.set("hang", 1)
    eventually(lambda: "gpu_util" not in machine.gpu(1), 15)
    assert machine.gpu(1)["gpu_mem_total"] == 81920
    assert (machine.gpu(0)["gpu_healthy"], machine.gpu(1).get("gpu_healthy")) == (False, None)
    machine.cluster.down()


def test_a_hung_driver_blocks_no_start(machine):
    machine.set("hang", 1)
    machine.cluster.up()
    assert machine.tutti.json("devices") == []
    machine.set("hang", 0)
    eventually(lambda: len(machine.tutti.json("devices")) == 2)


@pytest.mark.parametrize("fault", ["xid", "ecc_uncorrected"])
def test_a_job_that_its_gpus_fault_kills_is_requeued(machine, fault):
    machine.cluster.up()
    dies = f"echo 48 > nvml/draft; mv nvml/draft nvml/gpu$TUTTI_GPUS.{fault}; exit 1"
    job = machine.tutti.submit(f"[ $TUTTI_ATTEMPT = 1 ] || exit 7; {dies}", "--gpus", 1)
    assert machine.tutti("wait", job).returncode == 7
    assert [row["by"] for row in machine.tutti.json("drains")] == ["fault"]


def test_a_fatal_xid_moves_the_job_and_is_remembered_until_an_undrain(machine):
    cluster, tutti = machine.cluster, machine.tutti
    cluster.up()
    job = tutti.submit('[ "$CUDA_VISIBLE_DEVICES" = 1 ] || exec sleep 60', "--gpus", 1)
    machine.set("gpu0.xid", 79)
    assert tutti("wait", job).returncode == 0
    assert "failed (Xid 79)" in tutti.json("job", job)["requeued"][0]["reason"]
    cluster.crash()
    machine.set("gpu0.xid", 0)
    cluster.up()
    values = machine.gpu(0)
    assert (values["gpu_healthy"], values["device_state"]) == (True, "failed")
    assert machine.run(1) == "1"
    (row,) = tutti.json("drains")
    assert (row["by"], row["reason"]) == ("fault", "Xid 79")
    assert tutti.json("undrain", row["name"])[0]["state"] == "up"
    assert machine.run(2) == "0,1"
