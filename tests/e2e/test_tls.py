"""TLS towards clients and towards instances, and the API keys that instances want."""

import concurrent.futures
import contextlib
import ctypes
import http.client
import json
import random
import socket
import ssl
import time

import pytest
from fake_engine import DONE, TOKEN, Call, hold
from harness import chat, eventually
from papers import Papers


@pytest.fixture(scope="module")
def papers(tmp_path_factory):
    return Papers(tmp_path_factory.mktemp("papers"))


@pytest.fixture
def engine(engines):
    return engines("a")[0]


@pytest.fixture
def config(cluster, engine, papers):
    """The configuration of a running cluster that has TLS on both sides."""
    config = {
        "instances": {"a": papers.secure(engine)},
        "gateway": {"tls": papers.identity("good")},
    }
    cluster.up("--threads", 3, **config)
    context = papers.client()
    cluster.connect = lambda: http.client.HTTPSConnection(
        cluster.gateway.hostname, cluster.gateway.port, timeout=20, context=context
    )
    return config


def dial(cluster, context):
    """A connection on which a close without close_notify is an error."""
    context.options &= ~getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
    plain = socket.create_connection(("127.0.0.1", cluster.gateway.port), 10)
    return context.wrap_socket(plain, server_hostname="localhost", suppress_ragged_eofs=False)


def request(body, version="1.1"):
    body = json.dumps(body)
    head = f"POST /v1/chat/completions HTTP/{version}\r\nhost: localhost\r\n"
    return f"{head}content-length: {len(body)}\r\n\r\n{body}".encode()


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def log(cluster):
    return (cluster.tutti.dir / "up.log").read_text()


def echo(call):
    call.reply(200, call.body)


def noise(size):
    return random.Random(size).randbytes(size // 2).hex()


def stream_until_released(call):
    call.start_stream()
    call.chunk(TOKEN)
    if call.wait_for_release():
        call.chunk(DONE)
        call.chunk(b"")


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_client_gets_the_chain_http_1_1_and_an_orderly_end(cluster, config, papers, version):
    assert cluster.gateway.scheme == "https"
    context = papers.client()
    context.minimum_version = context.maximum_version = version
    context.set_alpn_protocols(["h2", "http/1.1"])
    with dial(cluster, context) as connection:
        assert connection.selected_alpn_protocol() == "http/1.1"
        connection.sendall(request(chat(), "1.0"))
        assert read_all(connection).startswith(b"HTTP/1.1 200")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_other_protocols_are_told_so(cluster, config, papers):
    old, only_h2 = papers.client(), papers.client()
    old.set_ciphers("ALL:@SECLEVEL=0")
    old.minimum_version = old.maximum_version = ssl.TLSVersion.TLSv1_1
    only_h2.set_alpn_protocols(["h2"])
    for context, alert in (old, "alert protocol version"), (only_h2, "no application protocol"):
        with pytest.raises(ssl.SSLError, match=alert):
            dial(cluster, context)
    with socket.create_connection(("127.0.0.1", cluster.gateway.port), 5) as plain:
        plain.sendall(request(chat(noise(100_000))))
        reply = read_all(plain)
        assert reply.startswith(b"HTTP/1.1 400") and b"use https://" in reply


def test_bodies_of_any_size_cross_intact_on_several_threads(cluster, config, engine):
    engine.behave = echo

    def converse(sizes):
        with contextlib.closing(cluster.connect()) as connection:
            for size in sizes:
                body = json.dumps(chat(noise(size))).encode()
                connection.request("POST", "/v1/chat/completions", body)
                assert connection.getresponse().read() == body

    sizes = [2, 4000, 16_200, 16_384, 65_536, 300_000, 5_000_000]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(converse, [sizes[i:] + sizes[:i] for i in range(6)]))


def test_requests_that_share_a_record_are_all_answered(cluster, config, engine, papers):
    engine.behave = echo
    with dial(cluster, papers.client()) as connection:
        connection.sendall(request(chat(noise(1000))) * 30 + request(chat(), "1.0"))
        assert read_all(connection).count(b"HTTP/1.1 200") == 31


def test_a_slow_reader_holds_the_instance_back_and_loses_nothing(cluster, config, engine):
    block, sent = noise(50_000).encode(), []

    def flood(call):
        call.start_stream()
        for i in range(800):
            call.chunk(b"%d%s" % (i, block))
            sent.append(i)
        call.chunk(b"")

    def has_stalled():
        before = len(sent)
        time.sleep(0.3)
        return 0 < before == len(sent)

    engine.behave = flood
    with contextlib.closing(cluster.send(chat())) as connection:
        eventually(has_stalled)
        assert len(sent) < 800
        assert connection.getresponse().read() == b"".join(b"%d%s" % (i, block) for i in range(800))


@pytest.mark.parametrize("ends_properly", [True, False])
def test_a_reply_that_ends_by_closing_needs_close_notify(
    cluster, config, engine, papers, ends_properly
):
    def close(call):
        call.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + TOKEN)
        call.close_connection = True
        if ends_properly:
            call.request.unwrap()

    engine.behave = close
    with dial(cluster, papers.client()) as old:
        old.sendall(request(chat(), "1.0"))
        if ends_properly:
            assert read_all(old).endswith(TOKEN)
            assert cluster.post(chat()).body == TOKEN
        else:
            with pytest.raises((ConnectionResetError, ssl.SSLError)):
                read_all(old)
            with pytest.raises(http.client.IncompleteRead):
                cluster.post(chat())


def test_a_client_that_only_ends_tls_has_left(cluster, config, engine, papers):
    engine.behave = hold
    with dial(cluster, papers.client()) as connection:
        connection.sendall(request(chat()))
        eventually(lambda: engine.calls)
        connection.unwrap()
        eventually(lambda: engine.hangups)


def test_an_early_answer_to_a_large_request_is_passed_on(cluster, config, engine):
    class Hasty(Call):
        def do_POST(self):
            self.reply(413, b"too much")
            self.engine.release.wait(10)

    engine.server.RequestHandlerClass = Hasty
    assert cluster.post(chat(noise(20_000_000))).body == b"too much"


def test_a_certificate_is_renewed_under_an_open_stream(cluster, config, engine, papers):
    def subject():
        with dial(cluster, papers.client()) as connection:
            return connection.getpeercert()["subject"][0][0][1]

    def apply(identity):
        changed = {**config, "gateway": {"tls": identity}}
        return cluster.tutti("apply", cluster.tutti.write("tutti.yaml", changed))

    engine.behave = stream_until_released
    with contextlib.closing(cluster.send(chat(stream=True))) as connection:
        reply = connection.getresponse()
        assert reply.read(len(TOKEN)) == TOKEN
        refused = apply({**papers.identity("renewed"), "key_file": papers["good.key"]})
        assert refused.returncode != 0 and "does not match" in refused.stderr
        assert subject() == "good"
        assert apply(papers.identity("renewed")).returncode == 0
        assert subject() == "renewed"
        engine.release.set()
        assert reply.read() == DONE
    assert cluster.post(chat()).status == 200


@pytest.mark.parametrize(
    ("cert", "key", "ca", "cause"),
    [
        ("good.chain", "renewed.key", "root.crt", "key_file does not match"),
        ("good.chain", "edwards.key", "root.crt", "key_file does not match"),
        ("good.chain", "encrypted.key", "root.crt", "key_file is encrypted"),
        ("good.chain", "good.crt", "root.crt", "key_file holds no private key"),
        ("good.key", "good.key", "root.crt", "cert_file holds no certificate"),
        ("damaged.chain", "good.key", "root.crt", "certificate 2 in cert_file is damaged"),
        ("good.chain", "good.key", "root.key", "instance a: ca_file holds no certificate"),
    ],
)
def test_unusable_files_stop_the_start(tutti, engine, papers, cert, key, ca, cause):
    config = {
        "instances": {"a": {**papers.secure(engine), "ca_file": papers[ca]}},
        "gateway": {"tls": {"cert_file": papers[cert], "key_file": papers[key]}},
    }
    anywhere = ["--listen", "127.0.0.1:0", "--gateway", "127.0.0.1:0"]
    done = tutti("up", "-c", tutti.write("tutti.yaml", config), *anywhere)
    assert done.returncode != 0 and cause in done.stderr


@pytest.mark.parametrize(
    ("name", "host", "ca", "sni"),
    [
        ("good", "localhost", "root.crt", "localhost"),
        ("good", "127.0.0.1", "issuer.crt", None),
        ("stranger", "localhost", "stranger.crt", "localhost"),
    ],
)
def test_an_instance_is_verified_and_its_connection_kept(
    cluster, engine, papers, name, host, ca, sni
):
    peers = set()
    engine.behave = lambda call: (peers.add(call.client_address), echo(call))
    instance = {**papers.secure(engine, name, host), "ca_file": papers[ca]}
    cluster.up("--threads", 1, instances={"a": instance})
    assert [cluster.post(chat()).status for _ in range(5)] == [200] * 5
    assert len(peers) == 1 and engine.names == {sni}
    eventually(lambda: cluster.values("instances").get("queue_depth") == 0)


def test_a_late_session_ticket_leaves_a_pooled_connection_open(cluster, engine, papers):
    """Python's ssl cannot send one, so new connections are served by libssl itself."""
    library, turns = ctypes.CDLL("libssl.so.3"), []
    for name in "TLS_server_method", "SSL_CTX_new", "SSL_new":
        getattr(library, name).restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.SSL_CTX_new(ctypes.c_void_p(library.TLS_server_method())))
    library.SSL_CTX_use_certificate_chain_file(context, papers["good.chain"].encode())
    library.SSL_CTX_use_PrivateKey_file(context, papers["good.key"].encode(), 1)

    def serve(plain, peer, _):
        session = ctypes.c_void_p(library.SSL_new(context))
        library.SSL_set_fd(session, plain.fileno())
        library.SSL_accept(session)
        reply = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n"
        while library.SSL_read(session, ctypes.create_string_buffer(4096), 4096) > 0:
            library.SSL_write(session, reply, len(reply))
            time.sleep(0.1)
            library.SSL_new_session_ticket(session)
            library.SSL_do_handshake(session)
            time.sleep(0.1)
            turns.append(peer)

    cluster.up("--threads", 1, instances={"a": papers.secure(engine)})
    eventually(lambda: cluster.values("instances").get("queue_depth") == 0)
    engine.server.RequestHandlerClass = serve
    engine.server.get_request = engine.server.socket.accept
    assert cluster.post(chat()).status == 200
    eventually(lambda: turns)
    assert cluster.post(chat()).status == 200
    eventually(lambda: turns == [turns[0]] * 2)


def test_the_system_s_authorities_serve_instances_and_exporters(cluster, engines, papers):
    engine, exporter = engines("a", "exporter")
    exporter.metrics = "inlet_celsius 21\n"
    cluster.tutti.env["SSL_CERT_FILE"] = papers["root.crt"]
    pinned = {**papers.secure(engine), "ca_file": papers["stranger.crt"]}
    cluster.up(
        instances={"a": {"url": pinned["url"]}, "pinned": pinned},
        exporters=[papers.secure(exporter)["url"]],
        resources={"inlet": {"type": "numeric", "interval": "1s", "higher": "load"}},
        metrics={"inlet": "inlet_celsius"},
    )
    assert cluster.post(chat()).instance == "a"
    assert cluster.values("instances", "pinned")["healthy"] is False
    eventually(lambda: cluster.values("hosts").get("inlet") == 21)


@pytest.mark.parametrize(
    ("name", "host", "reason"),
    [
        ("misnamed", "localhost", "hostname mismatch"),
        ("misnamed", "127.0.0.1", "IP address mismatch"),
        ("stranger", "localhost", "self-signed certificate; add its authority"),
    ],
)
def test_a_doubtful_instance_is_sent_nothing_and_logged_once(
    cluster, engine, papers, name, host, reason
):
    cluster.up(instances={"a": papers.secure(engine, name, host)})
    assert cluster.post(chat()).status == 503
    eventually(lambda: len(engine.sockets) > 3)
    assert log(cluster).count(reason) == 1 and not engine.calls
    papers.secure(engine)
    eventually(lambda: cluster.post(chat()).status == 200)


def test_an_expired_certificate_is_named_on_either_side(cluster, engine, papers):
    time.sleep(1)
    instance = {**papers.secure(engine, "expired"), "ca_file": papers["expired.chain"]}
    cluster.up(instances={"a": instance}, gateway={"tls": papers.identity("expired")})
    assert "cert_file has expired" in log(cluster)
    eventually(lambda: "certificate has expired; renew it" in log(cluster))


def test_files_as_people_save_them_will_do(cluster, papers):
    both = "".join((papers.dir / name).read_text() for name in ("good.key", "good.chain"))
    cluster.tutti.write("both.pem", "\ufeffBag Attributes\r\n" + both.replace("\n", "\r\n"))
    cluster.up(gateway={"tls": {"cert_file": "both.pem", "key_file": "both.pem"}})
    with dial(cluster, papers.client()) as connection:
        assert connection.getpeercert()["subject"][0][0][1] == "good"


def test_a_certificate_that_goes_bad_is_found_out(cluster, config, engine, papers):
    papers.secure(engine, "stranger")
    assert cluster.post(chat()).status == 503 and not engine.calls
    eventually(lambda: "its certificate is refused" in log(cluster))
    eventually(lambda: cluster.values("instances")["healthy"] is False)


def test_an_instance_that_stalls_in_the_handshake_is_given_up(cluster, config, engine):
    engine.tls.sni_callback = lambda *_: engine.release.wait(20) and None
    reply = cluster.post(chat())
    assert reply.status == 503 and b"cannot be reached" in reply.body


def test_an_instance_without_tls_is_named(cluster, engine):
    class Curt(Call):
        def handle(self):
            self.reply(400, b"")
            self.engine.release.wait(10)

    engine.server.RequestHandlerClass = Curt
    cluster.up(instances={"a": {"url": f"https://127.0.0.1:{engine.port}"}})
    eventually(lambda: "start its URL with http://" in log(cluster))


def test_probes_and_scrapes_carry_the_instance_s_key(cluster, engine, papers):
    class Guarded(Call):
        def do_GET(self):
            if self.headers["authorization"] == "Bearer sk-right":
                super().do_GET()
            else:
                self.reply(401, self.headers["authorization"].encode())

    engine.server.RequestHandlerClass = Guarded
    instances = {"a": {**papers.secure(engine), "api_key_file": "key"}}
    cluster.tutti.write("key", "sk-wrong\n")
    cluster.up(instances=instances)
    eventually(lambda: "has no metrics: status 401; it refuses the API key" in log(cluster))
    assert cluster.post(chat()).status != 200
    cluster.tutti.write("key", "sk-right\n")
    assert cluster.tutti("apply", "tutti.yaml").returncode == 0
    assert cluster.post(chat()).status == 200
    assert engine.calls[0][1]["authorization"] == "Bearer sk-right"
    eventually(lambda: cluster.values("instances").get("queue_depth") == 0)
    assert "sk-" not in log(cluster)


def test_tls_to_the_broker_needs_a_token_that_pins_it(cluster):
    cluster.up()
    env = {"TUTTI_ADDR": f"https://{cluster.api.netloc}", "TUTTI_TOKEN": cluster.token}
    done = cluster.tutti("hosts", env=env)
    assert done.returncode != 0 and "pins no certificate" in done.stderr
