"""tutti between the official OpenAI client and two real llama-server processes."""

import contextlib
import shutil

import failover
import tiny_model
from harness import eventually


def test_killing_a_server_loses_no_request_that_had_not_begun(cluster, tmp_path):
    program = shutil.which("llama-server")
    assert program, "llama-server is not on PATH; install llama.cpp"
    model = tmp_path / "tiny.gguf"
    tiny_model.write(model)

    def command(port):
        return [
            *(program, "--model", model, "--alias", failover.MODEL, "--metrics"),
            *("--host", "127.0.0.1", "--port", port, "--chat-template", "chatml"),
            *("--threads", 1, "--threads-http", 16),
            *("--parallel", 2, "--ctx-size", 2 * tiny_model.CONTEXT),
        ]

    with contextlib.ExitStack() as stack:
        a, b = servers = [
            stack.enter_context(contextlib.closing(failover.Server(name, command, tmp_path)))
            for name in "ab"
        ]
        eventually(lambda: a.is_ready() and b.is_ready(), failover.PATIENCE)
        client = stack.enter_context(failover.connect(cluster, a, b))
        failover.check_traffic(cluster, client, servers, "llama.cpp")
        failover.check_failover(cluster, client, a, b, endless=tiny_model.CONTEXT - 500)
        assert cluster.values("instances", "b")["output_tokens_per_second"] > 0
