"""The same with two real vLLM processes on the CPU. Run by hand, as docs/metrics.md describes."""

import contextlib
import os
import socket

import failover
from harness import eventually

ENVIRONMENT = {
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}


def command(port):
    python, model = os.environ.get("PEER_PYTHON"), os.environ.get("PEER_MODEL")
    assert python and model, "set PEER_PYTHON to a Python with vLLM, and PEER_MODEL to a folder"
    assert [name for _, name in socket.if_nameindex()] == ["lo"], (
        "vLLM reaches out to the internet by default; run this under unshare --net"
    )
    return [
        *(python, "-m", "vllm.entrypoints.openai.api_server", "--model", model),
        *("--served-model-name", failover.MODEL, "--host", "127.0.0.1", "--port", port),
        *("--max-model-len", 4096, "--max-num-seqs", 8, "--enforce-eager"),
        *("--kv-cache-memory-bytes", 200_000_000, "--gpu-memory-utilization", 0.15),
    ]


def test_killing_a_server_loses_no_request_that_had_not_begun(cluster, tmp_path):
    with contextlib.ExitStack() as stack:
        a, b = servers = [
            stack.enter_context(
                contextlib.closing(failover.Server(name, command, tmp_path, ENVIRONMENT))
            )
            for name in "ab"
        ]
        eventually(lambda: a.is_ready() and b.is_ready(), 600)
        client = stack.enter_context(failover.connect(cluster, a, b))
        failover.check_traffic(cluster, client, servers, "vllm")
        failover.check_failover(cluster, client, a, b, endless=4000)

        values = cluster.values("instances", "b")
        assert len(values.keys() - cluster.values("hosts").keys()) >= 38
        assert 0 < values["ttft_p50"] <= values["ttft_p95"]
        assert values["output_tokens_mean"] == 8
