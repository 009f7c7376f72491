"""A Linux guest under QEMU, with no network, that has tutti and BusyBox and runs one script.

It needs root, qemu-system-x86, busybox-static and cpio, and a kernel named by $KERNEL:

    apt-get download linux-image-6.1.0-NN-cloud-amd64 && dpkg -x linux-image-*.deb kernel
    export TUTTI=build/tutti KERNEL=$(echo kernel/boot/vmlinuz-*)
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

from harness import BINARY

QEMU = "qemu-system-x86_64 -accel tcg -m 1500 -nographic -no-reboot -nic none"
PRELUDE = r"""#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin TUTTI_STATE=/tmp/state
if [ $$ = 1 ]; then
    mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
    mount -t cgroup2 none /sys/fs/cgroup; ip link set lo up
fi
say() { name=$1; shift; echo "@$name=$(echo $("$@" 2>&1))"; }
await() { until [ -s $1 ]; do sleep 1; done; }
cd /tmp
"""


def add_libraries(root, *programs):
    """Copies the libraries that they need from this host, unless the guest has them."""
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    for library in set(re.findall(r"(/\S+) \(0x", listing)):
        copy = root / library[1:]
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, copy)


def boot(tutti, script, machine="-cpu max -smp 2", arguments=""):
    """Runs the script as /init, with the test's folder as the root. Returns what each
    `say NAME COMMAND...` printed, by name, on one line."""
    root = tutti.dir
    tutti.write("init", f"{PRELUDE}{script}\nbusybox poweroff -f\n", 0o755)
    tutti.write("etc/passwd", "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n", 0o644)
    for folder in "bin", "dev", "proc", "sys", "tmp":
        (root / folder).mkdir(exist_ok=True)
    for program in BINARY, "/bin/busybox":
        shutil.copy(program, root / "bin")
    add_libraries(root, BINARY)
    root.chmod(0o755)
    (root / "tmp").chmod(0o1777)
    pack = "find . ! -name initrd | cpio -o -H newc --quiet > initrd"
    subprocess.run(pack, shell=True, cwd=root, check=True)
    command = [*QEMU.split(), *machine.split(), "-initrd", root / "initrd"]
    command += ["-kernel", Path(os.environ["KERNEL"])]
    command += ["-append", f"console=ttyS0 quiet loglevel=1 panic=-1 {arguments}"]
    output = subprocess.run(
        ["timeout", "--foreground", os.environ.get("GUEST_SECONDS", "500"), *command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        errors="replace",
    ).stdout
    print(output)
    return dict(re.findall(r"@(\w+)=(.*)", output))
