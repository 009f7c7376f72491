"""What a member is bound to, and the PMI server that its MPI library meets."""

import contextlib
import os
import signal
import socket
import sys
from pathlib import Path

import pytest
from harness import CPUS, eventually
from shims import Shim, free_port, pmix_servers

CLIENT = """
import os, socket, sys, time
RANK, SIZE = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
link = socket.socket(fileno=int(os.environ["PMI_FD"])).makefile("rw")
def ask(line):
    print(line, file=link, flush=True)
    return link.readline().strip()
def init():
    assert "rc=0" in ask("cmd=init pmi_version=1 pmi_subversion=1")
def get(key):
    return ask(f"cmd=get kvsname=k key={key}").partition(" value=")[2]
"""
EXCHANGE = """
init()
ask(f"cmd=put kvsname=k key=r{RANK} value=from rank={RANK}")
ask("cmd=barrier_in")
time.sleep(0.1 * RANK)  # rank 0 has ended by then
print([get(f"r{rank}") for rank in range(SIZE)], get("PMI_process_mapping"))
ask("cmd=finalize")
"""
# Only the start of what a PMIx client sends. Since a rank holds back, libpmix is never loaded.
KNOCK = """
def knock(name=os.environ["PMIX_NAMESPACE"]):
    port = os.environ["PMIX_SERVER_URI41"].rpartition(":")[2]
    door = socket.create_connection(("127.0.0.1", port))
    door.sendall(name.encode() + bytes(1))
    return door
if RANK: time.sleep(60)
"""


def client(script):
    return [sys.executable, "-S", "-c", CLIENT + script]


def gang(tutti, script, members=2):
    return tutti("run", "--members", members, "--cpus", "0.1", "--", *client(script))


def test_ranks_exchange_keys_even_after_rank_0_has_ended(cluster, tutti):
    cluster.up()
    done = gang(tutti, EXCHANGE, 3)
    line = "['from rank=0', 'from rank=1', 'from rank=2'] (vector,(0,1,3))\n"
    assert (done.returncode, done.stdout) == (0, line * 3), done.stderr


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("ask('cmd=get key=early')", "broke the PMI protocol by sending 'cmd=get key=early'"),
        ("init(); ask('x' * 9000)", "a line of over 4 KiB"),
        ("init(); ask('cmd=barrier_in\\n' * 2)", "broke the PMI protocol"),
        ("init(); ask('mcmd=spawn')", "called MPI_Comm_spawn"),
        ("ask('cmd=init pmi_version=2')", "version 2 of PMI"),
        ("init(); ask('cmd=abort exitcode=0')", "called MPI_Abort"),
        ("init()", "exited without calling MPI_Finalize"),
    ],
)
def test_a_client_that_misbehaves_fails_by_name(cluster, tutti, script, reason):
    cluster.up()
    assert gang(tutti, f"if RANK: time.sleep(60)\n{script}").returncode != 0
    assert reason in tutti.json("job", "last")["reason"]


def test_a_rank_may_store_only_so_much(cluster, tutti):
    cluster.up()
    script = """
init()
puts = (ask(f"cmd=put kvsname=k key={RANK}.{i} value={'v' * 1000}") for i in range(2000))
print(next(i for i, reply in enumerate(puts) if "rc=-1" in reply) // 100)
ask("cmd=barrier_in"), ask("cmd=finalize")
"""
    assert gang(tutti, script).stdout == "9\n9\n"


def test_a_pmix_server_starts_only_for_a_client_of_the_gang(cluster, tutti):
    cluster.up()
    script = """
try: knock("another").recv(1)
except ConnectionResetError: print("refused", flush=True)
while not os.path.exists("go"): time.sleep(0.02)
knock().recv(1)
"""
    job = tutti("submit", "--members", 2, "--cpus", "0.1", *client(KNOCK + script)).stdout.strip()
    eventually(lambda: tutti("logs", job).stdout == "refused\n", 15)
    assert not pmix_servers(tutti)
    tutti.write("go", "")
    eventually(lambda: pmix_servers(tutti), 15)
    tutti("cancel", job)
    assert tutti("wait", job).returncode == 143
    eventually(lambda: not pmix_servers(tutti), 15)


def test_a_gang_fails_with_its_pmix_server(cluster, tutti):
    cluster.up()
    command = client(KNOCK + "knock().recv(1)")
    job = tutti("submit", "--members", 2, "--cpus", "0.1", *command).stdout.strip()
    os.kill(eventually(lambda: pmix_servers(tutti), 15)[0], signal.SIGKILL)
    assert tutti("wait", job).returncode == 125
    assert "its host's PMIx server" in tutti.json("job", job)["reason"]


def test_a_member_is_only_one_pmix_client(cluster, tutti):
    cluster.up()
    assert gang(tutti, KNOCK + "first = knock(); knock().recv(1)").returncode == 125
    assert "started MPI in two processes at once" in tutti.json("job", "last")["reason"]
    eventually(lambda: not pmix_servers(tutti), 15)


def test_a_gang_can_do_without_mpi_and_passes_none_on(cluster, tutti):
    cluster.up()
    show = ("--cpus", "0.1", "sh", "-c", "echo ${PMI_SIZE:-no}${PMIX_RANK:+x} ${WORLD_SIZE:-no}")
    assert tutti("run", "--members", 2, *show).stdout == "2x 2\n" * 2
    assert tutti("run", "--members", 2, *show, env={"TUTTI_MPI": "none"}).stdout == "no 2\n" * 2
    from_a_member = {"TUTTI_SIZE": "4", "PMI_SIZE": "4", "PMIX_RANK": "1", "WORLD_SIZE": "4"}
    assert tutti("run", *show, env=from_a_member).stdout == "no no\n"


def test_across_hosts_only_holders_of_the_secret_join(tutti):
    pmi = {"size": 2, "secret": "a" * 64, "host": "127.0.0.1", "port": free_port()}

    def dial():
        with contextlib.suppress(ConnectionError):
            return socket.create_connection((pmi["host"], pmi["port"]), timeout=5)

    first = Shim(tutti, client(EXCHANGE), pmi=pmi)
    stale = Shim(tutti, client("init(); print('joined')"), 1, 2, pmi=pmi | {"secret": "b" * 64})
    with eventually(dial, 15) as silent:
        for words in b"cmd=join rank=1 nonce=x proof=y\n", b"cmd=get key=r0\n", b"x" * 4096:
            with dial() as stranger, stranger.makefile("rb") as replies:
                stranger.sendall(words)
                assert [line.split()[0] for line in replies] == [b"cmd=challenge"]
        second = Shim(tutti, client(EXCHANGE), 1, pmi=pmi)
        for shim in first, second:
            assert "['from rank=0', 'from rank=1']" in shim.end()
        assert silent.recv(999).startswith(b"cmd=challenge")
    stale.process.terminate()
    assert "joined" not in stale.end()


def test_a_port_that_is_taken_is_named(tutti):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        pmi = {"size": 2, "secret": "a" * 64, "host": "127.0.0.1", "port": taken.getsockname()[1]}
        end = Shim(tutti, client("init()"), pmi=pmi).end()
    assert f"could not start MPI: cannot listen for the other ranks on port {pmi['port']}" in end


def test_a_member_has_exactly_its_cpus_or_fails(cluster, tutti):
    cluster.up()
    show = "echo $TUTTI_CPUS; grep Cpus_allowed_list /proc/self/status"
    told, _, real = tutti("run", "--cpus", 1, "sh", "-c", show).stdout.split()
    assert told == real == str(tutti.json("job", "last")["members"][0]["cpus"][0])
    some_absent = [min(os.sched_getaffinity(0)), 8000]
    assert "could not be bound to its CPUs" in Shim(tutti, ["true"], cpus=some_absent).end()


@pytest.mark.skipif(CPUS < 2, reason="needs two CPUs")
def test_a_member_placed_by_node_also_uses_the_nodes_free_cpus(cluster, tutti):
    cluster.up()
    script = "echo $$ $TUTTI_CPUS $TUTTI_NUMA_NODES > told; exec sleep 60"
    assert tutti("submit", "--set", "numa.policy=preferred", "sh", "-c", script).returncode == 0
    pid, held, node = map(int, tutti.read("told").split())
    at_first = os.sched_getaffinity(pid)
    assert at_first > {held}
    assert [node] == tutti.json("job", 1)["members"][0]["numa_nodes"]
    cluster.crash()
    cluster.up()
    others = tutti.submit("exec sleep 60", "--cpus", CPUS - 1)
    eventually(lambda: os.sched_getaffinity(pid) == {held})
    tutti("cancel", others)
    eventually(lambda: os.sched_getaffinity(pid) == at_first)


@pytest.mark.parametrize("policy", ["bind", "preferred", "interleave"])
def test_a_memory_policy_is_applied_and_only_bind_must_be(tutti, policy):
    end = Shim(tutti, ["true"], 1, mem_policy=policy, mem_nodes=[1000]).end()
    assert ("could not be bound to the memory" if policy == "bind" else "status 0") in end
    if "forbidden" in Shim(tutti, ["true"], 2, mem_policy="bind", mem_nodes=[1000]).end():
        pytest.skip("this container forbids set_mempolicy")
    if not Path("/proc/self/numa_maps").exists():
        pytest.skip("this kernel has no NUMA")
    end = Shim(tutti, ["cat", "/proc/self/numa_maps"], mem_policy=policy, mem_nodes=[0]).end()
    assert f" {policy.replace('preferred', 'prefer')}:0 " in end
