"""tutti between the official OpenAI client and two real llama-server processes."""

import contextlib
import shutil

import failover
import pytest
import tiny_model
from harness import eventually

SLOTS = 2
ENDLESS = tiny_model.CONTEXT - 500


@pytest.fixture
def servers(tmp_path):
    program = shutil.which("llama-server")
    assert program, "llama-server is not on PATH; install llama.cpp"
    model = tmp_path / "tiny.gguf"
    tiny_model.write(model)

    def command(port):
        return [
            *(program, "--model", model, "--alias", failover.MODEL, "--metrics"),
            *("--host", "127.0.0.1", "--port", port, "--chat-template", "chatml"),
            *("--threads", 1, "--threads-http", 16),
            *("--parallel", SLOTS, "--ctx-size", SLOTS * tiny_model.CONTEXT),
        ]

    with contextlib.ExitStack() as stack:
        a, b = [
            stack.enter_context(contextlib.closing(failover.Server(name, command, tmp_path)))
            for name in "ab"
        ]
        eventually(lambda: a.is_ready() and b.is_ready(), failover.PATIENCE)
        yield a, b


def test_killing_a_server_loses_no_request_that_had_not_begun(cluster, servers):
    with failover.connect(cluster, *servers) as client:
        failover.check_traffic(cluster, client, servers, "llama.cpp")
        failover.check_failover(cluster, client, *servers, ENDLESS)
    assert cluster.values("instances", "b")["output_tokens_per_second"] > 0


def test_killing_a_server_loses_no_request_in_its_queue(cluster, servers):
    with failover.connect(cluster, *servers) as client:
        failover.check_queued_failover(cluster, client, *servers, ENDLESS, SLOTS)
