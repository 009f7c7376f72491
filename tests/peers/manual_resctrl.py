"""Checks the classes of service against the kernel's own resctrl, under QEMU.

QEMU has no cache to divide, and ignores the registers that would do so. gdb alters what CPUID says
while Debian's kernel starts, and the kernel then runs resctrl as on a processor that has it.

Prepare as guest.py says, and install gdb. It takes a few minutes:

    pytest tests/peers/manual_resctrl.py
"""

import subprocess

import guest
import pytest

# Two caches of 12 ways, each with two CPUs, and 8 classes.
MACHINE = "-smp 4,sockets=2,cores=2"
INTEL = "max,vendor=GenuineIntel,family=6,model=106"
AMD = "EPYC"
LEAVES = "level=0x10,xlevel=0x80000020"
DEBUGGER = """
import gdb, os, time

ANSWERS = {  # by leaf and subleaf
    (7, 0): "$rbx |= 0x9000",  # allocation and monitoring
    (0xF, 0): "$rbx = 31, $rdx = 2",
    (0xF, 1): "$rbx = 64, $rcx = 31, $rdx = 7",
    (0x10, 0): "$rbx = 0xA",  # L3 and bandwidth
    (0x10, 1): "$rax = 11, $rbx = 0xC00, $rcx = 4, $rdx = 7",
    (0x10, 3): "$rax = 89, $rcx = 4, $rdx = 7",
    (0x80000001, 0): "$rcx |= 0x400000",  # AMD's list of caches
    (0x80000008, 0): "$rbx |= 0x40",  # AMD's bandwidth
    (0x80000020, 1): "$rax = 11, $rdx = 7",
}

def value(expression):
    return int(gdb.parse_and_eval(expression)) % 2**64

while not os.path.exists("stub"):
    time.sleep(0.1)
for command in "target remote stub", f"hbreak *{CPUID}", f"hbreak *{BOOTED}", "continue":
    gdb.execute(command)
while value("$pc") != BOOTED:
    if answer := ANSWERS.get((value("*(unsigned *)$rdi"), value("*(unsigned *)$rdx"))):
        gdb.execute("set scheduler-locking on")
        while value("*(unsigned short *)($pc - 2)") != 0xA20F:  # until just after CPUID
            gdb.execute("stepi")
        gdb.execute("set scheduler-locking off")
        gdb.execute("set var " + answer)
    gdb.execute("continue")
gdb.execute("detach")
"""
SYMBOLS = """
say CPUID awk '$3 == "native_cpuid" {print "0x" $1}' /proc/kallsyms
say BOOTED awk '$3 == "free_initmem" {print "0x" $1}' /proc/kallsyms
"""
SCRIPT = r"""
R=/sys/fs/resctrl
up() {
    rm -f $TUTTI_STATE/endpoints.json; tutti up 2>> log &
    agent=$!; await $TUTTI_STATE/endpoints.json
}
doctor() { tutti doctor | grep ^resctrl; }
classes() { ls $R | grep ^tutti- | cut -d- -f3; }
schema() { sed 's/ //g; s/=0*/=/g' $1/schemata | sort; }
schemata() { for class in guarded others; do schema $R/*-$class; done; }
class_of() { grep -lx $(cat $1) $R/tasks $R/*/tasks | sed 's/.*-//'; }
start() {
    name=$1; shift
    tutti submit "$@" sh -c "sleep 600 & echo \$! > $name; wait" > $name.id; await $name
}
end() { tutti cancel $(cat $1.id); tutti wait $(cat $1.id); rm $1; sleep 1; }
guard() { start guarded --cpus 1 --set noisy_neighbor_mitigation=low; }

say caches cat /sys/devices/system/cpu/cpu*/cache/index3/id
say unmounted doctor
mount -t resctrl -o $OPTIONS resctrl $R
say mounted doctor
up
say idle schemata
start plain --cpus 0.1; guard
say plain class_of plain
say guarded class_of guarded
say entered tutti exec $(cat guarded.id) -- sh -c "grep -lx \$\$ $R/*/tasks | sed 's/.*-//'"
say cpu awk '/Cpus_allowed_list/ {print $2}' /proc/$(cat guarded)/status
say divided schemata
say default schema $R
kill $agent; wait
say stopped schemata
up
say adopted schemata
say kept class_of guarded
end guarded
say ended schemata
end plain; kill $agent; wait
say left classes

# The site keeps the two lowest ways of each cache for a class of its own.
set_ways() { schema $R | sed -n "/L3/s/=[0-9a-f]*/=$2/gp" > ways; cat ways > $1/schemata; }
set_ways $R ffc; mkdir $R/site; set_ways $R/site 3; echo exclusive > $R/site/mode
up; guard
say beside schemata
end guarded; kill $agent; wait
say warnings grep warning log

n=0; while mkdir $R/site$n; do n=$((n + 1)); done; rmdir $R/site0
say full doctor
up
say unclassed tutti run --cpus 1 --set noisy_neighbor_mitigation=low echo ran
say warning grep resctrl log
say taken classes
"""


@pytest.mark.parametrize(
    ("cpu", "options", "most", "throttled"),
    [
        pytest.param(INTEL, "rw", 100, 80, id="intel"),  # 75, rounded up by the kernel
        pytest.param(INTEL, "cdp", 100, 80, id="cdp"),
        pytest.param(INTEL, "mba_MBps", 2**32 - 1, 3 << 30, id="megabytes"),
        pytest.param(AMD, "rw", 2048, 1536, id="amd"),
    ],
)
def test_classes(tutti, cpu, options, most, throttled):
    symbols = guest.boot(tutti, SYMBOLS, arguments="nokaslr")
    tutti.write("cpuid.py", "".join(f"{k} = {v}\n" for k, v in symbols.items()) + DEBUGGER)
    machine = f"{MACHINE} -cpu {cpu},{LEAVES} -S -gdb unix:{tutti.dir}/stub,server=on,wait=off"
    gdb = subprocess.Popen(
        ["gdb", "-nx", "-batch-silent", "-x", "cpuid.py"], cwd=tutti.dir, stdin=subprocess.DEVNULL
    )
    try:
        seen = guest.boot(tutti, SCRIPT, machine, f"nokaslr OPTIONS={options}")
    finally:
        gdb.kill()
        gdb.wait()

    def schema(first, second, bandwidth):
        caches = ["L3CODE", "L3DATA"] if options == "cdp" else ["L3"]
        lines = [f"{name}:0={first};1={second}" for name in caches]
        return " ".join([*lines, f"MB:0={bandwidth};1={bandwidth}"])

    assert "not mounted" in seen["unmounted"] and seen["mounted"].startswith("resctrl ok")
    assert (seen["caches"], seen["cpu"]) == ("0 0 1 1", "0")
    assert seen["plain"] == "others/tasks"
    assert seen["guarded"] == seen["entered"] == seen["kept"] == "guarded/tasks"
    whole = schema("fff", "fff", most)
    assert seen["default"] == whole and seen["idle"] == seen["ended"] == f"{whole} {whole}"
    divided = f"{schema('3f', 'fff', most)} {schema('fc0', 'fff', throttled)}"
    assert seen["divided"] == seen["stopped"] == seen["adopted"] == divided
    assert seen["beside"] == f"{schema('7c', 'ffc', most)} {schema('f80', 'ffc', throttled)}"
    assert seen["warnings"] == seen["left"] == seen["taken"] == ""
    assert "fewer than two" in seen["full"] and "fewer than two" in seen["warning"]
    assert seen["unclassed"] == "ran"
