"""Checks the unit in docs/enforcement.md, with systemd as the first process under QEMU.

Prepare as guest.py says, on Debian 12, and unpack a systemd: Debian's 252, or with
`-t bookworm-backports`, 254. Each gets the form that is documented for it. It takes a minute:

    apt-get download systemd libsystemd-shared
    for package in *systemd*.deb; do dpkg -x $package systemd; done
    SYSTEMD=systemd pytest tests/peers/manual_systemd.py
"""

import os
import re
import shutil
from pathlib import Path

import guest

MANUAL = Path(__file__).parents[2] / "docs/enforcement.md"
SCRIPT = r"""
[ $$ = 1 ] && exec /lib/systemd/systemd --unit=check.service --show-status=no
trap 'journalctl -u tutti --no-pager -o cat; busybox poweroff -f' EXIT
own='/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)'
limits() { tutti run --cpus 1 --mem 64MiB sh -c "cd $own; cat memory.max cpu.weight cpuset.cpus"; }
agent() { systemctl show -P MainPID tutti; }
up() { systemctl $1 tutti; sleep 3; systemctl -q is-active tutti || exit; }

hostname broker; systemctl start systemd-journald
tutti broker -c /tutti.yaml 2> log & await $TUTTI_STATE/endpoints.json
mkdir /etc/tutti; tutti token create --role agent --hosts broker > /etc/tutti/token
up start
say started limits
say oom tutti run --mem 32MiB dd if=/dev/zero of=/dev/null bs=100M count=1
say tasks cat /sys/fs/cgroup/system.slice/tutti.service/pids.max

job=$(tutti submit --cpus 0.5 --mem 48MiB sh -c "echo began; echo > began
    until [ -e go ]; do sleep 1; done; cat $own/memory.max $own/cpu.weight; exit 7")
await began; systemctl daemon-reload
say reloaded limits
before=$(agent); up restart
say replaced expr $before != $(agent)
say restarted limits
systemctl stop tutti; systemctl daemon-reload; up start
say resumed limits
touch go; say ending tutti wait $job
say output tutti logs $job
systemctl stop tutti
say left find /sys/fs/cgroup -name 'tutti-*'

/usr/bin/systemd-run -p Delegate=yes -p StandardOutput=file:/tmp/doctor \
    /bin/tutti doctor --state /var/lib/tutti
await doctor; say doctor grep -c '^cgroup_[a-z]* *ok' doctor
"""


def test_the_documented_unit(tutti):
    root = tutti.dir
    shutil.copytree(os.environ["SYSTEMD"], root, symlinks=True, dirs_exist_ok=True)
    shutil.rmtree(root / "lib/systemd/system/sysinit.target.wants")
    [core] = root.glob("usr/lib/*/systemd/libsystemd-core-*.so")
    guest.add_libraries(root, *core.parent.glob("*.so"), root / "bin/systemctl")
    shutil.copy("/lib/x86_64-linux-gnu/libssl.so.3", root / "lib/x86_64-linux-gnu")
    unit = re.search(r"```ini\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    cgroups = {}
    if int(re.search(r"\d+", core.name)[0]) < 254:
        unit = re.sub("DelegateSubgroup=.*\n", "", unit)
        cgroups = {"parent": "/tutti"}
    tutti.write("tutti.yaml", {"execution": {"cgroups": cgroups}})
    tutti.write("etc/hosts", "127.0.0.1 broker\n")
    tutti.write("etc/machine-id", "1" * 32 + "\n")
    tutti.write("etc/systemd/system/tutti.service", unit.replace("/usr/local", ""), 0o644)
    check = "[Service]\nExecStart=/init\nStandardOutput=tty\n"
    tutti.write("etc/systemd/system/check.service", check, 0o644)
    seen = guest.boot(tutti, SCRIPT)
    for moment in "started", "reloaded", "restarted", "resumed":
        assert re.search(f"{64 << 20} 10 [01]$", seen[moment])
    assert "killed at its limit of 32MiB" in seen["oom"]
    assert (seen["tasks"], seen["replaced"]) == ("max", "1")
    assert "exited with status 7" in seen["ending"] and seen["output"] == f"began {48 << 20} 5"
    assert (seen["left"], seen["doctor"]) == ("", "4")
