"""Each kind of request, from the official OpenAI client to a real llama-server, behind keys."""

import contextlib
import json
import shutil

import failover
import openai
import pytest
import tiny_model
from harness import eventually

MESSAGES = [{"role": "user", "content": "Sing a scale, then name three composers."}]
EXACTLY_EIGHT = {"ignore_eos": True}
HEADERS = {"authorization": "Bearer sk-team"}


@pytest.fixture
def connect(cluster, tutti, tmp_path):
    """connect(*flags) puts a llama-server that wants a key of its own behind the gateway."""
    program = shutil.which("llama-server")
    assert program, "llama-server is not on PATH; install llama.cpp"
    model = tmp_path / "tiny.gguf"
    tiny_model.write(model)

    def start(*flags):
        def command(port):
            return [
                *(program, "--model", model, "--alias", failover.MODEL, "--api-key", "sk-engine"),
                *("--host", "127.0.0.1", "--port", port, "--chat-template", "chatml"),
                *("--threads", 1, "--ctx-size", 1024, *flags),
            ]

        server = stack.enter_context(contextlib.closing(failover.Server("a", command, tmp_path)))
        eventually(server.is_ready, failover.PATIENCE)
        cluster.up(
            instances={
                "a": {"url": server.url, "api_key_file": str(tutti.write("a", "sk-engine"))}
            },
            consumers={"/team": {}},
            gateway={"keys": [{"key_file": str(tutti.write("k", "sk-team")), "consumer": "/team"}]},
        )
        url = f"{cluster.gateway.geturl()}/v1"
        return stack.enter_context(openai.OpenAI(base_url=url, api_key="sk-team", max_retries=0))

    with contextlib.ExitStack() as stack:
        yield start


class Bill:
    """Checks that each request adds to the count just what the engine told the client."""

    def __init__(self, cluster):
        self.cluster, self.tokens = cluster, {"input": 0, "output": 0}

    def expect(self, input_tokens, output_tokens):
        assert input_tokens > 0
        self.tokens["input"] += input_tokens
        self.tokens["output"] += output_tokens
        name = 'tutti_gateway_tokens_total{consumer="/team",kind="%s",source="engine"}'

        def counted():
            page = self.cluster.gateway_metrics(HEADERS)
            return {kind: page[name % kind] for kind in self.tokens}

        with contextlib.suppress(AssertionError):
            eventually(lambda: counted() == self.tokens)
        assert counted() == self.tokens


def test_completions_are_counted_whether_or_not_the_client_asks_for_usage(cluster, connect):
    client, bill = connect(), Bill(cluster)
    options = {"model": failover.MODEL, "max_tokens": 8, "extra_body": EXACTLY_EIGHT}
    for api, prompt in (
        (client.chat.completions, {"messages": MESSAGES}),
        (client.completions, {"prompt": "Sing a scale."}),
    ):
        whole = api.create(**prompt, **options, temperature=0)
        bill.expect(whole.usage.prompt_tokens, 8)
        events = list(api.create(**prompt, **options, temperature=0, stream=True))
        assert all(event.choices for event in events)
        assert events[-1].choices[0].finish_reason == "length"
        bill.expect(whole.usage.prompt_tokens, 8)
        events = api.create(
            **prompt, **options, stream=True, stream_options={"include_usage": True}
        )
        assert list(events)[-1].usage.completion_tokens == 8
        bill.expect(whole.usage.prompt_tokens, 8)


def test_responses_are_counted(cluster, connect):
    client, bill = connect(), Bill(cluster)
    options = {"model": failover.MODEL, "input": "Sing.", "max_output_tokens": 8, "temperature": 0}
    usage = client.responses.create(**options).usage
    bill.expect(usage.input_tokens, usage.output_tokens)
    usage = list(client.responses.create(**options, stream=True))[-1].response.usage
    bill.expect(usage.input_tokens, usage.output_tokens)


def test_anthropic_messages_are_counted_with_their_cached_input(cluster, connect):
    connect()
    bill, key = Bill(cluster), {"x-api-key": "sk-team"}
    body = {"model": failover.MODEL, "messages": MESSAGES, "max_tokens": 8, **EXACTLY_EIGHT}
    usage = json.loads(cluster.post(body, "/v1/messages", key).body)["usage"]
    prompt_tokens = usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)
    bill.expect(prompt_tokens, 8)
    assert (
        b"event: message_stop" in cluster.post({**body, "stream": True}, "/v1/messages", key).body
    )
    bill.expect(prompt_tokens, 8)


def test_embeddings_are_counted(cluster, connect):
    client = connect("--embeddings", "--pooling", "mean")
    reply = client.embeddings.create(model=failover.MODEL, input=["a scale", "three composers"])
    assert [len(row.embedding) > 0 for row in reply.data] == [True, True]
    Bill(cluster).expect(reply.usage.prompt_tokens, 0)


def test_the_clients_audio_form_routes_under_an_alias(cluster, engines):
    """The engine is a stand-in here, since the tiny model cannot hear."""
    [engine] = engines("a", model="ears", behave=lambda call: call.reply(200, {"text": "do re mi"}))
    cluster.serve([engine], routes={"any": {}})
    audio = bytes(range(256)) * 1000
    with openai.OpenAI(base_url=f"{cluster.gateway.geturl()}/v1", api_key="none") as client:
        reply = client.audio.transcriptions.create(model="any", file=("scale.wav", audio))
    assert reply.text == "do re mi"
    assert b'name="model"\r\n\r\nears\r\n' in engine.calls[0][2]
    assert audio in engine.calls[0][2]
