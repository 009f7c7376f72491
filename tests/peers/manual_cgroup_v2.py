"""Boots a kernel that has only cgroups of version 2 under QEMU, and checks enforcement there.

It needs root, qemu-system-x86, busybox-static, cpio and a kernel, and takes a minute or two:

    apt-get download linux-image-6.1.0-NN-cloud-amd64 && dpkg -x linux-image-*.deb kernel
    TUTTI=build/tutti KERNEL=kernel/boot/vmlinuz-* pytest tests/peers/manual_cgroup_v2.py
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

from harness import BINARY
from rooted import fake_gpus

INIT = r"""#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin TUTTI_STATE=/tmp/state FAKE_NVML=/nvml LD_LIBRARY_PATH=/nvml
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
mount -t cgroup2 none /sys/fs/cgroup; mount --bind /driver /proc/driver; ip link set lo up
C=/sys/fs/cgroup
echo +memory +cpu +cpuset > $C/cgroup.subtree_control
say() { name=$1; shift; echo "@$name=$(echo $("$@" 2>&1))"; }
within() { sh -c 'echo $$ > $0/cgroup.procs; exec "$@"' "$@"; }
up() {
    rm -f $TUTTI_STATE/endpoints.json; cgroup=$1; shift
    within $cgroup sh -c 'echo $$ > /tmp/pid; exec tutti up "$@"' sh "$@" 2>> /tmp/log &
    until [ -e $TUTTI_STATE/endpoints.json ]; do sleep 1; done
}
await() { until [ -s $1 ]; do sleep 1; done; }
own='/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)'
cd /tmp

mkdir $C/plain
say undelegated within $C/plain tutti doctor
say untouched sh -c "cat $C/plain/cgroup.subtree_control; find $C/plain -mindepth 1 -type d"

mkdir $C/service; echo 600M > $C/service/memory.max
echo 'execution: {cgroups: {parent: /service}}' > tutti.yaml
up $C/service -c tutti.yaml
say agent cat /proc/$(cat pid)/cgroup
say limits tutti run --cpus 1 --mem 64MiB sh -c "cd $own; cat memory.max cpu.weight"
say cpus tutti run --cpus 1 sh -c 'taskset -p 3 $$ > /dev/null; nproc'
say oom tutti run --mem 32MiB dd if=/dev/zero of=/dev/null bs=100M count=1
say gpus tutti run --gpus 1 sh -c "cat /gpu0 /gpu1 /dev/null 2>&1 | cut -d: -f3"

tutti submit --cpus 0.1 --mem 200MiB sleep 600
tutti submit --cpus 0.1 sh -c 'dd if=/dev/zero bs=500M count=1 | sleep 600'
say halt tutti wait last

tutti submit --cpus 0.1 sh -c '(env -i setsid sleep 601 &); echo $PPID > shim; sleep 600'
await shim; kill -9 $(cat pid) $(cat shim); sleep 1
up $C/service/tutti-agent -c tutti.yaml
say orphan tutti wait last
say strays sh -c "ps | grep -c '[s]leep 601'"
tutti cancel 5; tutti wait 5; kill $(cat pid); wait
say left find $C/service -mindepth 1 -type d

mkdir $C/users; chown -R nobody $C/users; export TUTTI_STATE=/tmp/nobody
say delegated within $C/users su nobody -c 'exec tutti doctor'
cat log; poweroff -f
"""


def test_version_2(tutti):
    root = tutti.dir
    fake_gpus(tutti)
    tutti.write("init", INIT, 0o755)
    tutti.write("etc/passwd", "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n", 0o644)
    for folder in "bin", "dev", "proc", "sys", "tmp":
        (root / folder).mkdir()
    for program in BINARY, "/bin/busybox":
        shutil.copy(program, root / "bin")
    for library in re.findall(r"/\S+", subprocess.check_output(["ldd", BINARY], text=True)):
        tutti.write(library[1:], Path(library).read_bytes(), 0o755)
    root.chmod(0o755)
    (root / "tmp").chmod(0o1777)
    pack = "find . ! -name initrd | cpio -o -L -H newc --quiet > initrd"
    subprocess.run(pack, shell=True, cwd=root, check=True)
    machine = (
        "qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 1500 -nographic -no-reboot -nic none"
    )
    boot = ["-kernel", os.environ["KERNEL"], "-initrd", root / "initrd"]
    output = subprocess.run(
        [*machine.split(), *boot, "-append", "console=ttyS0 quiet loglevel=1 panic=-1"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=500,
    ).stdout
    print(output)
    seen = dict(re.findall(r"@(\w+)=(.*)", output))
    assert seen["undelegated"].count("was not delegated") == 3 and seen["untouched"] == ""
    assert seen["agent"] == "0::/service/tutti-agent"
    assert (seen["limits"], seen["cpus"]) == (f"{64 << 20} 10", "1")
    assert "killed at its limit of 32MiB" in seen["oom"]
    assert seen["gpus"] == "No such device or address Operation not permitted"
    assert "furthest over its reservation" in seen["halt"]
    assert "along with its shim" in seen["orphan"] and seen["strays"] == "0"
    assert seen["left"] == "/sys/fs/cgroup/service/tutti-agent"
    assert seen["delegated"].count("version 2, in /sys/fs/cgroup/users/") == 3
