"""How tutti watches model servers and exporters: health, models, metrics and the site's rules."""

import socket
import time

import pytest
from fake_engine import Call, vllm_page
from harness import FIXTURES, chat, eventually


class Scripted(Call):
    """Answers a GET from the engine's `script`, which maps a path to a function of the call."""

    def do_GET(self):
        self.engine.gets.append(self.path)
        self.engine.script.get(self.path, Call.do_GET)(self)


@pytest.fixture
def engine(engines):
    [engine] = engines("a")
    engine.script, engine.gets = {}, []
    engine.server.RequestHandlerClass = Scripted
    return engine


def status(code):
    return lambda call: call.reply(code, b"")


def models(*names):
    return lambda call: call.reply(200, {"data": [{"id": name} for name in names]})


def raw(*pieces, close=False):
    def send(call):
        for piece in pieces:
            call.wfile.write(piece)
            time.sleep(0.005)
        call.close_connection = close

    return send


def hang(call):
    call.wait_for_release()
    call.close_connection = True


def shows(cluster, seconds=10, **expected):
    """Waits until the instance has these values; None stands for unknown."""

    def matches():
        values = cluster.values("instances")
        return {name: values.get(name) for name in expected} == expected

    eventually(matches, seconds)


def log(cluster):
    return (cluster.tutti.dir / "up.log").read_text()


def await_gets(engine, path, count):
    start = engine.gets.count(path)
    eventually(lambda: engine.gets.count(path) >= start + count, 20)


def test_a_real_page_gives_typed_values(cluster, engine):
    engine.metrics = (FIXTURES / "metrics/vllm-0.32.0.txt").read_text()
    cluster.serve([engine])
    shows(cluster, healthy=True, url=engine.url, model_name="m", requests_per_second=0)
    shows(cluster, engine="vllm", prefix_caching=True, kv_cache_tokens=8576, ttft_p95=None)
    assert len(cluster.values("instances").keys() - cluster.values("hosts").keys()) >= 38


def test_values_follow_the_page_over_kept_connections(cluster, engine):
    cluster.serve([engine])
    for waiting in (3, 0, 7):
        engine.metrics = vllm_page(waiting=waiting, kv=0.25)
        shows(cluster, queue_depth=waiting, kv_cache_usage_pct=25)
    assert len(engine.sockets) == 2


def test_percentiles_describe_only_recent_requests(cluster, engine):
    def page(fast):
        counts = {"0.1": fast, "10": fast + 5000, "+Inf": fast + 5000}
        name = "vllm:time_to_first_token_seconds_bucket"
        return vllm_page() + "".join(f'{name}{{le="{le}"}} {n}\n' for le, n in counts.items())

    engine.metrics = page(0)
    cluster.serve([engine])
    shows(cluster, queue_depth=0, ttft_p50=None)
    engine.metrics = page(10)
    shows(cluster, ttft_p50=pytest.approx(50), ttft_p95=pytest.approx(95))


PAGE = b"tgi_queue_size 42\n"
OK = b"HTTP/1.1 200 OK\r\n"
WHOLE = OK + b"content-length: 18\r\n\r\n" + PAGE
CHUNKED = OK + b"transfer-encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    "script",
    [
        {
            "/metrics": raw(
                CHUNKED + b"4\r\ntgi_\r\nc\r\nqueue", b"_size 4\r\n2\r\n2\n\r\n0\r\n\r\n"
            )
        },
        {"/metrics": raw(b"HTTP/1.0 200", b" OK\r\n\r\n", PAGE, close=True)},
        {"/metrics": raw(b"HTTP/1.1 103 Early Hints\r\n\r\n" + WHOLE)},
        {"/metrics": raw(WHOLE, close=True)},
        {"/metrics": status(307), "/metrics/": raw(WHOLE)},
    ],
    ids=["chunked", "until close", "interim", "closed while idle", "redirected"],
)
def test_any_framing_of_a_page_is_read(cluster, engine, script):
    engine.script = script
    cluster.serve([engine])
    shows(cluster, queue_depth=42)


def test_a_kept_connection_that_dies_is_not_a_failure(cluster, engine):
    def answer_once(call):
        call.close_connection = hasattr(call, "used")
        if not call.close_connection:
            call.used = True
            Call.do_GET(call)

    engine.script = dict.fromkeys(["/health", "/v1/models", "/metrics"], answer_once)
    cluster.serve([engine])
    await_gets(engine, "/health", 4)
    shows(cluster, healthy=True, queue_depth=0)
    assert "instance a is down" not in log(cluster)


@pytest.mark.parametrize(
    "reply, reason",
    [
        (status(404), "status 404; start llama-server with --metrics"),
        (status(501), "status 501"),
        (hang, "no answer within"),
        (raw(WHOLE[:-3], close=True), "the connection closed"),
        (raw(b"SSH-2.0-x\r\n\r\n"), "the reply is not valid HTTP"),
        (raw(OK + b"content-length: 16777217\r\n\r\n"), "limit of 16 MiB"),
        (raw(OK + b"\r\n", b"#" * (17 << 20), close=True), "limit of 16 MiB"),
        (lambda call: call.reply(200, b"<html></html>"), "none that tutti knows"),
    ],
    ids=["404", "501", "hangs", "cut", "not http", "declared huge", "huge", "foreign"],
)
def test_failing_metrics_turn_unknown_and_block_nothing(cluster, engine, reply, reason):
    cluster.serve([engine])
    shows(cluster, queue_depth=0)
    engine.script["/metrics"] = reply
    shows(cluster, queue_depth=None, healthy=True)
    assert cluster.post(chat()).status == 200
    eventually(lambda: reason in log(cluster), 20)
    engine.script.clear()
    shows(cluster, queue_depth=0)
    assert log(cluster).count("instance a has no metrics") == 1
    assert "instance a is down" not in log(cluster)


def test_one_failed_scrape_changes_nothing(cluster, engine):
    def fail_once(call):
        del engine.script["/metrics"]
        call.reply(500, b"")

    cluster.serve([engine])
    shows(cluster, queue_depth=0)
    engine.script["/metrics"] = fail_once
    eventually(lambda: not engine.script)
    assert cluster.values("instances")["queue_depth"] == 0


def test_a_loading_server_is_down_until_it_is_ready(cluster, engine):
    engine.script = dict.fromkeys(["/health", "/v1/models", "/metrics"], status(503))
    cluster.serve([engine])
    await_gets(engine, "/health", 2)
    shows(cluster, healthy=False, model_name=None)
    engine.script.clear()
    shows(cluster, healthy=True, model_name="m", queue_depth=0)
    assert log(cluster).count("instance a is down") == log(cluster).count("instance a is up") == 1


def test_a_server_that_dies_and_returns(cluster, engines):
    [first] = engines("a")
    cluster.serve([first])
    shows(cluster, healthy=True, queue_depth=0)
    first.close()
    shows(cluster, healthy=False, queue_depth=None, model_name="m")
    engines("a", model="other", port=first.port)
    shows(cluster, healthy=True, queue_depth=0, model_name="other")


def test_without_health_the_model_list_decides(cluster, engine):
    engine.script["/health"] = status(404)
    cluster.serve([engine])
    assert cluster.post(chat()).status == 200
    engine.script["/v1/models"] = status(404)
    shows(cluster, healthy=False)
    assert "/v1/models: status 404" in log(cluster)


def test_a_server_that_wants_a_key_is_named_once(cluster, engine):
    engine.script["/v1/models"] = status(401)
    cluster.serve([engine])
    await_gets(engine, "/v1/models", 2)
    shows(cluster, healthy=True, model_name=None)
    assert log(cluster).count("wants an API key") == 1


def test_the_model_list_is_followed(cluster, engine):
    cluster.serve([engine])
    engine.script["/v1/models"] = models("base", "adapter")
    shows(cluster, model_name="base")
    eventually(lambda: cluster.post(chat(model="adapter")).status == 200)
    engine.script["/v1/models"] = lambda call: call.reply(200, b'{"data": [')
    await_gets(engine, "/v1/models", 2)
    shows(cluster, model_name="base", healthy=True)
    engine.script["/v1/models"] = models()
    shows(cluster, model_name=None)


def test_a_server_that_never_answers_does_not_hold_up_the_start(cluster):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        cluster.up(instances={"a": {"url": f"http://127.0.0.1:{mute.getsockname()[1]}"}})
        shows(cluster, healthy=False)
        assert "no answer yet" in log(cluster)


def test_a_slow_server_stays_up_and_a_silent_one_does_not(cluster, engine):
    def slowly(call):
        time.sleep(2.5)
        Call.do_GET(call)

    cluster.serve([engine])
    engine.script = dict.fromkeys(["/health", "/v1/models", "/metrics"], slowly)
    await_gets(engine, "/health", 2)
    assert "instance a is down" not in log(cluster)
    engine.script = dict.fromkeys(engine.script, hang)
    shows(cluster, 30, healthy=False)


def test_a_server_is_found_by_name_and_below_a_path(cluster, engine):
    engine.script = {"/x/v1/models": models("deep"), "/x/metrics": raw(WHOLE)}
    cluster.up(instances={"a": {"url": f"http://localhost:{engine.port}/x/v1"}})
    shows(cluster, healthy=True, model_name="deep", queue_depth=42)


def test_a_site_adds_rules(cluster, engine):
    def page(calls):
        return (
            'waiting{kind="a"} 2\nwaiting{kind="b"} 9\nbuild_info{version="1.10"} 1\n'
            'full{rank="0"} 0.25\nfull{rank="1"} 0.75\n'
            f'lag_bucket{{le="2"}} {calls}\nlag_bucket{{le="+Inf"}} {calls}\n'
        )

    engine.metrics = page(0)
    cluster.up(
        instances={"a": {"url": engine.url}},
        resources={
            "build": {"type": "string", "interval": "1s"},
            "lag": {"type": "numeric", "interval": "1s", "higher": "load"},
        },
        metrics={
            "queue_depth": ["absent", 'waiting{kind="a"}'],
            "kv_cache_usage_pct": {"metric": "full", "scale": 100},
            "build": {"metric": "build_info", "label": "version"},
            "lag": {"metric": "lag", "take": "P75", "window": "1m"},
        },
    )
    shows(cluster, queue_depth=2, kv_cache_usage_pct=50, build="1.10")
    engine.metrics = page(8)
    shows(cluster, lag=1.5)


@pytest.mark.parametrize(
    "line, message",
    [
        ("queue_dept: a", "did you mean 'queue_depth'"),
        ("queue_depth:", "has no rule"),
        ("queue_depth: {take: max}", "'metric' is missing"),
        ("queue_depth: {metric: a, take: median}", "p95"),
        ("queue_depth: {metric: a, scale: 0}", "scale: 0 would erase"),
        ("queue_depth: {metric: a, take: rate, window: 0s}", "needs a length"),
        ("queue_depth: rate(a[1m])", "is not a metric"),
    ],
)
def test_a_bad_rule_is_refused_with_its_place(tutti, line, message):
    done = tutti("validate", tutti.write("bad.yaml", f"metrics:\n  {line}\n"))
    assert done.returncode == 2
    assert "bad.yaml:2:" in done.stderr and message in done.stderr


def test_an_exporter_brings_devices_and_takes_them_away(cluster, engine):
    labels = 'gpu="70",UUID="GPU-1",modelName="Tesla T4"'
    engine.metrics = (
        f"DCGM_FI_DEV_FB_FREE{{{labels}}} 15000\nDCGM_FI_DEV_FB_USED{{{labels}}} 360\n"
        f"DCGM_FI_DEV_GPU_TEMP{{{labels}}} 9223372036854775794\n"
        'npu_watts{id="3"} 310\ninlet_celsius 21\n'
    )
    number = {"type": "numeric", "interval": "1s", "higher": "load"}
    cluster.up(
        exporters=[engine.url],
        resources={"npu_power": number, "inlet": number},
        metrics={
            "npu_power": {"metric": "npu_watts", "device": "npu", "device_label": "id"},
            "inlet": "inlet_celsius",
        },
    )
    gpu = eventually(lambda: cluster.values("devices", "/gpu70"))
    assert (gpu["gpu_model"], gpu["gpu_uuid"], gpu["gpu_mem_total"]) == ("Tesla T4", "GPU-1", 15360)
    assert "gpu_temperature" not in gpu
    assert cluster.values("devices", "/npu3")["npu_power"] == 310
    assert cluster.values("hosts")["inlet"] == 21
    engine.close()
    eventually(lambda: not cluster.values("devices", "/gpu70"), 15)
