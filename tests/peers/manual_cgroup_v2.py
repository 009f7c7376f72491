"""Boots a kernel that has only cgroups of version 2 under QEMU, and checks enforcement there.

Prepare as guest.py says. It takes a minute or two:

    pytest tests/peers/manual_cgroup_v2.py
"""

import guest
from rooted import fake_gpus

SCRIPT = r"""
export FAKE_NVML=/nvml LD_LIBRARY_PATH=/nvml
mount --bind /driver /proc/driver
C=/sys/fs/cgroup
echo +memory +cpu +cpuset > $C/cgroup.subtree_control
within() { sh -c 'echo $$ > $0/cgroup.procs; exec "$@"' "$@"; }
up() {
    rm -f $TUTTI_STATE/endpoints.json; cgroup=$1; shift
    within $cgroup sh -c 'echo $$ > /tmp/pid; exec tutti up "$@"' sh "$@" 2>> /tmp/log &
    until [ -e $TUTTI_STATE/endpoints.json ]; do sleep 1; done
}
own='/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)'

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
cat log
"""


def test_version_2(tutti):
    fake_gpus(tutti)
    nvml = tutti.dir / "nvml/libnvidia-ml.so.1"
    library = nvml.read_bytes()
    nvml.unlink()  # it leads out of the guest
    nvml.write_bytes(library)
    seen = guest.boot(tutti, SCRIPT)
    assert seen["undelegated"].count("was not delegated") == 3 and seen["untouched"] == ""
    assert seen["agent"] == "0::/service/tutti-agent"
    assert (seen["limits"], seen["cpus"]) == (f"{64 << 20} 10", "1")
    assert "killed at its limit of 32MiB" in seen["oom"]
    assert seen["gpus"] == "No such device or address Operation not permitted"
    assert "furthest over its reservation" in seen["halt"]
    assert "along with its shim" in seen["orphan"] and seen["strays"] == "0"
    assert seen["left"] == "/sys/fs/cgroup/service/tutti-agent"
    assert seen["delegated"].count("version 2, in /sys/fs/cgroup/users/") == 3
