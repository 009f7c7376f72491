"""AMD's and Intel's GPUs, on an imitation of /sys and /dev; and the example of other devices."""

import os
import shlex
import subprocess
from pathlib import Path

import harness
import pytest
from harness import BINARY, eventually

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/accelerators"

# The second namespace gives the user's own id back.
ENTER = """
for node in null zero urandom random; do
    touch "$0/dev/$node" && mount --bind "/dev/$node" "$0/dev/$node" || exit
done
mount --rbind "$0/dev" /dev && mount --bind "$0/sys/bus" /sys/bus &&
    mount --bind "$0/sys/class" /sys/class && mount -t tmpfs none /sys/fs/cgroup &&
    exec unshare --user --map-user={uid} --map-group={gid} "$@"
"""


class Machine:
    """A cluster that sees the cards written here, in namespaces of its own, without cgroups."""

    def __init__(self, cluster, monkeypatch):
        self.cluster, self.tutti, self.monkeypatch = cluster, cluster.tutti, monkeypatch
        self.root = self.tutti.dir / "root"
        self.minor = 128
        self.nodes = 0
        for folder in "dev/dri", "sys/bus/pci/devices", "sys/class/drm":
            (self.root / folder).mkdir(parents=True)
        script = ENTER.format(uid=os.geteuid(), gid=os.getegid())
        self.enter = ["unshare", "-Urm", "sh", "-c", script, str(self.root)]

    def put(self, path, text):
        self.tutti.write(f"root/{path}", f"{text}\n")

    def add(self, bus, vendor, driver, files):
        address = f"0000:{bus:02x}:00.0"
        card, node = f"sys/bus/pci/devices/{address}", f"renderD{self.minor}"
        files = {"vendor": vendor, "class": "0x038000", f"drm/{node}/dev": "", **files}
        for name, text in files.items():
            self.put(f"{card}/{name}", text)
        self.put(f"sys/bus/pci/drivers/{driver}/{address}", "")
        self.put(f"sys/class/drm/{node}/dev", f"226:{self.minor}")
        (self.root / f"sys/class/drm/{node}/device").symlink_to(f"/{card}")
        self.put(f"dev/dri/{node}", "")
        self.minor += 1

    def add_amd(self, bus, files=None):
        self.put(
            f"sys/class/kfd/kfd/topology/nodes/{self.nodes}/properties",
            f"simd_count 4\nlocation_id {bus << 8}\ndomain 0\ndrm_render_minor {self.minor}",
        )
        self.nodes += 1
        self.add(bus, "0x1002", "amdgpu", {"ras/umc_err_count": "ue: 0\nce: 0", **(files or {})})

    def add_intel(self, bus):
        self.add(bus, "0x8086", "xe", {"tile0/id": 0, "tile1/id": 1})

    def up(self, **config):
        script = f'#!/bin/sh\nexec {shlex.join([*self.enter, BINARY])} "$@"\n'
        with self.monkeypatch.context() as patch:
            patch.setattr(harness, "BINARY", str(self.tutti.write("enter", script, 0o700)))
            self.cluster.up(**config)

    def hold_gpu0(self):
        job = self.tutti.submit("echo $TUTTI_GPUS > held; sleep 60", "--gpus", "1")
        assert self.tutti.read("held") == "0\n"
        return job

    def run(self, gpus, *command, flags=(), env=None):
        flags = ("--cpus", "0.1", *(("--gpus", gpus) if gpus else ()), *flags)
        done = self.tutti("run", *flags, "--", *command, env=env)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()


@pytest.fixture
def machine(cluster, monkeypatch):
    machine = Machine(cluster, monkeypatch)
    trial = subprocess.run(["env", *machine.enter, "true"], capture_output=True, check=False)
    if trial.returncode:
        pytest.skip(f"no user namespace with mounts: {trial.stderr.decode().strip()}")
    return machine


AMDS = ("printenv", "TUTTI_GPUS", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
INTELS = ("printenv", "ZE_AFFINITY_MASK", "ZE_FLAT_DEVICE_HIERARCHY", "CUDA_VISIBLE_DEVICES")


def test_rocr_is_told_its_own_number_for_the_card(machine):
    machine.add_amd(0x7A, {"hwmon/hwmon0/in1_label": "vddnb"})
    machine.add_amd(0x43, {"mem_info_vram_total": 16 << 30})
    machine.add_amd(0x03)
    machine.up()
    assert machine.cluster.values("hosts")["ngpus"] == 2
    assert machine.cluster.values("devices", "gpu1")["gpu_mem_total"] == 16384
    assert machine.run(1, *AMDS) == ["0", "2", "0"]
    assert machine.run(2, *AMDS) == ["0,1", "1,2", "0,1"]
    assert machine.run(0, *AMDS) == ["", "", ""]


def test_level_zero_is_told_cards_or_tiles_even_after_one_has_gone(machine):
    machine.add_intel(0x9A)
    machine.add_intel(0x29)
    machine.up()
    assert machine.run(0, *INTELS) == ["9999", "COMPOSITE", ""]
    job = machine.hold_gpu0()
    assert machine.run(1, *INTELS) == ["1", "COMPOSITE", ""]
    assert machine.run(1, *INTELS, env={"ZE_FLAT_DEVICE_HIERARCHY": "FLAT"}) == ["2,3", "FLAT", ""]
    machine.tutti("cancel", job)
    (machine.root / "sys/bus/pci/drivers/xe/0000:29:00.0").unlink()
    eventually(lambda: machine.cluster.values("devices", "gpu0")["gpu_healthy"] is False)
    assert machine.run(1, "printenv", "TUTTI_GPUS", "ZE_AFFINITY_MASK") == ["1", "0"]


def test_a_job_that_an_ecc_error_kills_runs_again_on_another_card(machine):
    machine.add_amd(0x03)
    machine.add_amd(0x43)
    machine.up()
    counts = "/sys/bus/pci/devices/0000:03:00.0/ras/umc_err_count"
    script = f"[ $TUTTI_GPUS = 1 ] || ! printf 'ue: 1\\nce: 0' > {counts} || exit 1"
    machine.tutti.submit(f"{script}; echo $TUTTI_ATTEMPT > attempt", "--gpus", "1")
    assert machine.tutti.read("attempt") == "2\n"


@pytest.mark.parametrize("runtime", ["podman", "apptainer"])
def test_a_container_gets_intels_card(machine, runtime):
    machine.add_intel(0x29)
    machine.add_intel(0x9A)
    script = '#!/bin/sh\nprintf "%s\\n" "$@" "mask $ZE_AFFINITY_MASK"\n'
    program = machine.tutti.write(f"bin/{runtime}", script, 0o700)
    machine.up(execution={"containers": {"program": str(program)}})
    machine.hold_gpu0()
    words = machine.run(1, "true", flags=("--image", "any"))
    flags = [word for word in words if word.startswith(("--device", "--nv", "--rocm", "mask"))]
    expected = {"podman": ["--device=/dev/dri/renderD129", "mask 0"], "apptainer": ["mask 1"]}
    assert flags == expected[runtime]


@pytest.fixture
def example(cluster, monkeypatch):
    """The example's cluster, whose jobs work until they are cancelled."""
    tutti = cluster.tutti
    tutti.env |= {"WORK_SECONDS": "60", "NPU_LOCKS": str(tutti.dir / "locks")}
    with monkeypatch.context() as patch:  # in place of the configuration that it would write
        patch.setattr(tutti, "write", lambda *_: EXAMPLE / "tutti.yaml")
        cluster.up()
    eventually(lambda: "qpu_fidelity" in cluster.values("hosts"))
    return tutti


def submit(tutti, request):
    done = tutti("submit", "-f", EXAMPLE / request)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def device_of(tutti, job):
    return eventually(lambda: tutti("logs", job).stdout, 15).split()[-1]


def test_the_examples_devices_are_selected(example):
    def names(resreq):
        return sorted(row["name"].split("/")[1] for row in example.json("devices", resreq))

    assert names("device_type == npu && npu_tops >= 300") == ["npu0", "npu1"]
    assert names("device_type == qpu && qpu_qubits >= 100") == ["qpu0"]
    for resreq, cause in ("qpu_qubits >= 1000", "qpu_qubits"), ("rusage[npus=3]", "npus"):
        done = example("run", "--wait-limit", "0s", "-R", resreq, "--", "echo", "ran")
        assert done.returncode and not done.stdout
        assert cause in done.stderr


@pytest.mark.parametrize(
    "request_file, devices", [("npu.yaml", ["npu0", "npu1"]), ("qpu.yaml", ["qpu0"])]
)
def test_no_two_jobs_hold_one_of_the_examples_devices(example, request_file, devices):
    *holders, last = (submit(example, request_file) for _ in range(len(devices) + 1))
    held = [device_of(example, job) for job in holders]
    assert sorted(held) == devices
    assert example.json("job", last)["state"] == "waiting"
    example("cancel", holders[-1])
    assert device_of(example, last) == held[-1]
