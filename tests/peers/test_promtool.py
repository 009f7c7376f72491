"""The broker's and the gateway's metrics, as Prometheus itself judges them."""

import contextlib
import subprocess

from harness import apply, chat


def complaints(page):
    check = subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True)
    return check.returncode, check.stdout, check.stderr


def test_the_brokers_page_passes_promtool(cluster, tutti):
    cluster.up("--demo")
    apply(tutti, consumers={"/a": {"own": {"cpu": 0.5, "mem": "1MiB"}}})
    tutti("run", "true")
    status, page = cluster.call_api("GET", "/metrics")
    assert status == 200
    assert b'tutti_consumer_owned_cpus{consumer="/a",group="default"} 0.5' in page
    assert b'tutti_instance_up{name="simulated-1"} 1' in page
    assert complaints(page) == (0, b"", b"")


def test_the_gateways_page_passes_promtool(cluster, engines):
    cluster.serve(engines("a"))
    assert [cluster.post(chat(model=name)).status for name in ("m", "other")] == [200, 404]
    with contextlib.closing(cluster.connect()) as connection:
        connection.request("GET", "/metrics")
        page = connection.getresponse().read()
    assert b'tutti_gateway_refusals_total{status="404"} 1' in page
    assert complaints(page) == (0, b"", b"")
