"""Each member of etcd, broker and agent is killed and cut off in turn, under a stream of jobs and
requests. The evidence is what the jobs write."""

import collections
import contextlib
import http.client
import json
import threading
import time

from fake_engine import DONE, TOKEN
from harness import chat, eventually
from spread import TOKENS

RESUMES_WITHIN = 5

# A job locks a file that stands for the core it was bound to, on the host that it finds itself on.
JOB = """
core=$(sed -n 's/^Cpus_allowed_list:.//p' /proc/self/status)
host=$(readlink /proc/self/ns/net)
exec 9> "cores/$host.$core"
flock -n 9 || echo "clash $0 $host.$core" >> diary
echo "start $0 $(date +%s.%N) $core" >> diary
sleep 0.2
echo "end $0" >> diary
"""


class Load:
    def __init__(self, tutti, gateway):
        self.tutti, self.gateway = tutti, gateway
        self.submitted, self.acknowledged, self.streams = {}, {}, []
        self.stopping = threading.Event()
        (tutti.dir / "cores").mkdir()
        (tutti.dir / "diary").touch()
        self.threads = [threading.Thread(target=work) for work in (self.submit, *[self.ask] * 3)]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        for thread in self.threads:
            thread.join()

    def submit(self):
        while not self.stopping.wait(0.1):
            name = f"j{len(self.submitted)}"
            self.submitted[name] = time.time()
            done = self.tutti("submit", "--name", name, "--cpus", "1", "--", "sh", "-c", JOB, name)
            if done.returncode == 0:
                self.acknowledged[name] = done.stdout.strip()

    def ask(self):
        while not self.stopping.is_set():
            connection = http.client.HTTPConnection(self.gateway.netloc, timeout=10)
            with contextlib.closing(connection):
                try:
                    connection.request(
                        "POST", "/v1/chat/completions", json.dumps(chat(stream=True))
                    )
                    self.streams.append(connection.getresponse().read())
                except (OSError, http.client.HTTPException) as error:
                    self.streams.append(error)

    def diary(self, event):
        lines = (self.tutti.dir / "diary").read_text().split("\n")[:-1]
        return [words[1:] for words in map(str.split, lines) if words[0] == event]

    def first_start_since(self, moment):
        """Of a job that was submitted since."""
        starts = self.diary("start")
        return min(
            (float(at) for name, at, _ in starts if self.submitted[name] > moment), default=None
        )


def test_no_fault_loses_a_job_shares_a_core_or_breaks_a_stream(tutti, spread):
    spread.settle()
    steady = tutti.submit("echo $$ >> steady; until [ -e over ]; do sleep 0.2; done")
    pauses = {}
    with Load(tutti, spread.gateway.address) as load:
        for fault in (spread.killed, spread.cut_off):
            for label, victim, seconds in spread.victims():
                began = time.time()
                with fault(victim):
                    struck = time.time()
                    resumed = eventually(lambda struck=struck: load.first_start_since(struck), 30)
                    time.sleep(max(0, struck + seconds - time.time()))
                pauses[len(pauses), label, fault.__name__] = round(resumed - began, 2)
                spread.settle()
    tutti.write("over", "")
    assert tutti("wait", steady, *load.acknowledged.values(), timeout=60).returncode == 0

    starts = load.diary("start")
    times = sorted(float(at) for _, at, _ in starts)
    longest = max(later - earlier for earlier, later in zip(times, times[1:], strict=False))
    print(f"{len(load.acknowledged)} of {len(load.submitted)} submissions were acknowledged;")
    print(
        f"{len(load.streams)} streams; longest gap between starts {longest:.2f} s",
        *pauses.items(),
        sep="\n",
    )
    assert {name for (name,) in load.diary("end")} >= set(load.acknowledged)
    assert set(collections.Counter(name for name, _, _ in starts).values()) == {1}
    assert all(core.isdigit() for _, _, core in starts)
    assert load.diary("clash") == []
    assert len(tutti.read("steady").split()) == 1
    assert set(load.streams) == {TOKEN * TOKENS + DONE}
    assert max(*pauses.values(), longest) < RESUMES_WITHIN
