"""A recoverable session across hosts, on etcd, while its parts are killed and cut off."""

import os
import signal
import time

from harness import alive, eventually
from troupe import DRILL, Marathon


def test_each_result_comes_once_across_failovers(spread, stage, tutti):
    spread.settle()
    stage.deploy("drill", "--cpus", "1", command=[DRILL, "serve"], replicas=3)
    marathon = Marathon(stage, legs=8)

    def dispatcher():
        host = eventually(lambda: tutti.json("service", "drill")["dispatcher"]).split(":")[0]
        broker = next(broker for broker in spread.brokers if broker.address.startswith(host))
        return broker, stage.dispatcher("drill", broker.label)

    for mishap in (marathon.kill_instance, marathon.kill_client):
        marathon.run_leg()
        mishap()
    for victim in (spread.agents[0], spread.etcd.leader()):
        with spread.killed(victim):
            marathon.run_leg()
        spread.settle()

    _, first = dispatcher()
    with spread.killed(spread.leader()):
        marathon.run_leg()
    spread.settle()
    assert dispatcher()[1] == first, "a dispatcher outlives its broker"

    began = time.monotonic()
    with spread.killed(spread.leader()):
        os.kill(first, signal.SIGKILL)
        marathon.run_leg()
    print(f"the leader and the dispatcher died: {time.monotonic() - began:.1f} s")
    spread.settle()

    broker, second = dispatcher()
    assert broker is spread.leader()
    began = time.monotonic()
    with spread.cut_off(broker):
        marathon.run_leg()
    print(f"their host was cut off: {time.monotonic() - began:.1f} s")
    marathon.run_leg()
    marathon.finish()
    eventually(lambda: not alive(second), 60)
    spread.settle()
    assert tutti("undeploy", "drill").returncode == 0
    assert "service" not in spread.etcd.leader().ctl("get", "--prefix", "", "--keys-only")
