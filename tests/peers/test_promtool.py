"""The broker's metrics, as Prometheus itself judges them."""

import subprocess


def test_the_metrics_page_passes_promtool(cluster, tutti):
    cluster.up("--demo")
    tutti("run", "true")
    status, page = cluster.call_api("GET", "/metrics")
    assert status == 200
    assert b'tutti_instance_up{name="simulated-1"} 1' in page
    check = subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True)
    assert (check.returncode, check.stdout, check.stderr) == (0, b"", b"")
