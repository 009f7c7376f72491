"""The gateway byte by byte: framing on both sides, and servers and clients that fail."""

import contextlib
import http.client
import json
import resource
import select
import socket
import struct
import time
from pathlib import Path

import pytest
from fake_engine import DONE, TOKEN, Call, hold
from harness import chat, eventually

BODY = b'{"model":"m"}'
MIB = 1 << 20


def request(body=BODY, headers=b"", version=b"1.1"):
    head = b"POST /v1/completions HTTP/%s\r\nHost: h\r\nContent-Length: %d\r\n"
    return head % (version, len(body)) + headers + b"\r\n" + body


def padded(size):
    return BODY + b" " * (size - len(BODY))


class Wire:
    def __init__(self, cluster):
        self.socket = socket.create_connection((cluster.gateway.hostname, cluster.gateway.port), 20)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.socket.makefile("rb")

    def head(self):
        return int(self.file.readline().split()[1]), http.client.parse_headers(self.file)

    def reply(self):
        status, headers = self.head()
        return status, self.file.read(int(headers["content-length"]))

    def close(self):
        self.file.close()
        self.socket.close()


@pytest.fixture
def wire(cluster):
    """wire(data) opens a connection and sends the data."""
    with contextlib.ExitStack() as stack:

        def connect(data=b""):
            opened = stack.enter_context(contextlib.closing(Wire(cluster)))
            opened.socket.sendall(data)
            return opened

        yield connect


def echo(call):
    call.reply(200, call.body)


def says(*parts, then_close=False):
    def behave(call):
        for part in parts:
            call.wfile.write(part)
            time.sleep(0.002)
        call.close_connection = then_close

    return behave


def bytewise(data):
    return [data[i : i + 1] for i in range(len(data))]


def test_pipelined_requests_are_answered_in_order(cluster, engines, wire):
    cluster.serve(engines("a", behave=echo))
    chunked = b"POST /v1/x HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n"
    chunked += b"2;a=b\r\n%s\r\nB\r\n%s\r\n0\r\nT: v\r\n\r\n" % (BODY[:2], BODY[2:])
    batch = request(padded(20)) + request(b"[") + chunked + b"\r\n" + request(padded(9000))
    client = wire(batch * 5 + b"HEAD /healthz HTTP/1.0\r\n\r\n")
    for _ in range(5):
        assert client.reply() == (200, padded(20))
        assert client.reply()[0] == 400
        assert client.reply() == (200, BODY)
        assert client.reply() == (200, padded(9000))
    assert client.head()[0] == 200
    assert client.file.read() == b""


def test_both_sides_may_dribble(cluster, engines, wire):
    reply = b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 201 Made\r\nContent-Length: 2\r\n\r\nok"
    [engine] = engines("a", behave=says(*bytewise(reply)))
    cluster.serve([engine])
    client = wire()
    for byte in bytewise(request()):
        client.socket.sendall(byte)
        time.sleep(0.002)
    assert client.reply() == (201, b"ok")
    assert engine.calls[0][2] == BODY


def test_hop_by_hop_headers_stop_here(cluster, engines, wire):
    reply = b"HTTP/1.1 200 OK\r\nConnection: x-hop, content-length\r\nX-Hop: 1\r\nKeep-Alive: 5\r\n"
    reply += b"X-Tutti-Instance: forged\r\nX-End: 1\r\nContent-Length: 0\r\n\r\n"
    [engine] = engines("a", behave=says(reply))
    cluster.serve([engine])
    extra = b"Connection: X-Hop\r\nx-hop: 1\r\nTE: trailers\r\nUpgrade: h2c\r\nX-End: 1\r\n"
    client = wire(request(headers=extra + b"Expect: 100-continue\r\n")[: -len(BODY)])
    assert client.head()[0] == 100
    client.socket.sendall(BODY)
    assert client.head()[1].items() == [
        ("X-End", "1"),
        ("x-tutti-instance", "a"),
        ("content-length", "0"),
    ]
    assert engine.calls[0][1].items() == [
        ("host", f"127.0.0.1:{engine.port}"),
        ("X-End", "1"),
        ("content-length", "13"),
    ]


def test_upstream_connections_are_reused(cluster, engines):
    peers = []
    cluster.serve(
        engines("a", behave=lambda call: (peers.append(call.client_address), echo(call))),
        "--threads",
        1,
    )
    assert {cluster.post(BODY).status for _ in range(10)} == {200}
    assert len(set(peers)) == 1


def test_a_reply_that_ends_by_closing_is_chunked(cluster, engines):
    cluster.serve(engines("a", behave=says(b"HTTP/1.0 200 OK\r\n\r\na", b"b", then_close=True)))
    with contextlib.closing(cluster.connect()) as connection:
        for _ in range(2):
            connection.request("POST", "/v1/completions", BODY)
            reply = connection.getresponse()
            assert (reply.chunked, reply.will_close, reply.read()) == (True, False, b"ab")


def test_an_old_client_gets_no_chunks_and_sees_a_cut(cluster, engines, wire):
    start = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"
    [engine] = engines("a", behave=echo)
    cluster.serve([engine])
    old = request(version=b"1.0", headers=b"Connection: keep-alive\r\n")
    client = wire(old)
    assert client.head()[1]["connection"] == "keep-alive"
    assert client.file.read(len(BODY)) == BODY
    engine.behave = says(start, b"1\r\nb\r\n0\r\n\r\n")
    client.socket.sendall(old)
    assert client.head()[1]["transfer-encoding"] is None
    assert client.file.read() == b"ab"
    engine.behave = says(start, then_close=True)
    with pytest.raises(ConnectionResetError):
        wire(old).file.read()


def reset_midway(call):
    says(b"HTTP/1.1 200 OK\r\n\r\nabc")(call)
    call.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    call.rfile.close()
    call.request.close()
    call.close_connection = True


@pytest.mark.parametrize(
    "behave",
    [
        says(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nabc", then_close=True),
        says(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\naXX0\r\n\r\n"),
        reset_midway,
    ],
    ids=["short", "bad chunk", "reset"],
)
def test_a_cut_reply_looks_cut(cluster, engines, behave):
    fleet = engines("a", "b", behave=behave)
    cluster.serve(fleet)
    with pytest.raises(http.client.IncompleteRead):
        cluster.post(BODY)
    assert sum(len(engine.calls) for engine in fleet) == 1


@pytest.mark.parametrize(
    "behave",
    [
        says(then_close=True),
        says(b"HTTP/1.1 200 OK\r\nConte", then_close=True),
        says(b"SSH-2.0\r\n"),
        says(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n"),
    ],
    ids=["silent", "half a head", "not HTTP", "two lengths"],
)
def test_a_failure_before_the_first_byte_is_retried_elsewhere(cluster, engines, behave):
    [a], [b] = engines("a", behave=behave), engines("b", behave=echo)
    cluster.serve([a, b])
    assert cluster.post(padded(MIB)).body == padded(MIB)
    assert len(a.calls) == 1
    b.behave = behave
    reply = cluster.post(BODY)
    assert (reply.status, json.loads(reply.body)["error"]["code"]) == (502, "instance_failed")
    eventually(lambda: len(cluster.tutti.json("instances", "active_requests == 0")) == 2)


@pytest.mark.parametrize(("status", "tries"), [(429, 3), (502, 3), (503, 3), (500, 1), (404, 1)])
def test_the_last_refusal_passes_through(cluster, engines, status, tries):
    fleet = engines(*"abc", behave=lambda call: call.reply(status, call.engine.name.encode()))
    cluster.serve(fleet)
    reply = cluster.post(BODY)
    assert (reply.status, reply.body) == (status, reply.instance.encode())
    assert sum(len(engine.calls) for engine in fleet) == tries


def test_a_refusal_passes_through_when_the_rest_are_dead(cluster, engines):
    [b] = engines("b")

    def busy(call):
        b.close()
        says(b"HTTP/1.1 429 Busy\r\nContent-Length: 4\r\n\r\nbu", b"sy")(call)

    cluster.serve([*engines("a", behave=busy), b])
    reply = cluster.post(BODY)
    assert (reply.status, reply.instance, reply.body) == (429, "a", b"busy")


def test_a_connection_that_dies_on_reuse_costs_no_request(cluster, engines):
    def once(call):
        call.close_connection = hasattr(call, "used")
        call.used = True
        if not call.close_connection:
            echo(call)

    cluster.serve(engines("a", behave=once), "--threads", 1)
    assert {cluster.post(BODY).status for _ in range(10)} == {200}


def test_bytes_after_a_reply_never_reach_the_next_client(cluster, engines):
    reply = b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n"
    cluster.serve(engines("a", behave=says(reply + b"1" + reply + b"2")), "--threads", 1)
    assert [cluster.post(BODY).body for _ in range(3)] == [b"1"] * 3


def test_a_slow_reader_holds_back_its_instance_and_nobody_else(cluster, engines):
    sent = []

    def flood(call):
        call.start_stream()
        for _ in range(100):
            call.chunk(b"x" * MIB)
            sent.append(1)
        call.chunk(b"")

    cluster.serve(engines("a", behave=flood) + engines("b", model="other"), "--threads", 1)
    with contextlib.closing(cluster.send(BODY)) as connection:
        reply = connection.getresponse()
        time.sleep(0.5)
        assert cluster.post(chat(model="other")).status == 200
        assert len(sent) < 50
        assert reply.read() == b"x" * 100 * MIB


def test_a_client_may_leave_with_more_requests_pending(cluster, engines, wire):
    [engine] = engines("a", behave=hold)
    cluster.serve([engine])
    client = wire(request() * 3)
    eventually(lambda: cluster.values("instances").get("active_requests") == 1)
    client.close()
    eventually(lambda: engine.hangups and cluster.values("instances")["active_requests"] == 0)
    assert len(engine.calls) == 1


def test_an_instance_may_answer_before_it_has_the_body(cluster, engines, monkeypatch):
    early = says(b"HTTP/1.1 413 X\r\nContent-Length: 2\r\n\r\nno", then_close=True)
    monkeypatch.setattr(Call, "do_POST", early)
    cluster.serve(engines("a"))
    reply = cluster.post(padded(30 * MIB))
    assert (reply.status, reply.body) == (413, b"no")


def test_a_client_may_leave_while_its_body_is_stuck(cluster, engines, wire, monkeypatch):
    hung_up = []

    def never_read(call):
        watch = select.poll()
        watch.register(call.request, select.POLLRDHUP)
        hung_up.extend(watch.poll(20000))
        call.close_connection = True

    monkeypatch.setattr(Call, "do_POST", never_read)
    cluster.serve(engines("a"))
    client = wire(request(padded(30 * MIB)))
    eventually(lambda: cluster.values("instances").get("active_requests") == 1, 20)
    client.close()
    eventually(lambda: hung_up and cluster.values("instances")["active_requests"] == 0)


def test_the_body_limit_is_exact_and_its_refusal_readable(cluster, engines, wire):
    [engine] = engines("a")
    cluster.serve([engine])
    assert wire(request(padded(64 * MIB))).reply()[0] == 200
    status, body = wire(request(padded(64 * MIB + 1))).reply()
    assert (status, b"64 MiB" in body) == (413, True)
    assert cluster.post(BODY, headers={"x-long": "x" * 70000}).status == 431
    with contextlib.closing(cluster.connect()) as connection:
        connection.request("POST", "/v1/completions", iter([b" " * MIB] * 64 + [BODY]))
        assert connection.getresponse().status == 413
    assert len(engine.calls) == 1


def test_running_out_of_descriptors_is_survived(cluster, engines, wire):
    def stream(call):
        call.start_stream()
        call.chunk(TOKEN)
        call.wait_for_release()
        call.chunk(DONE)
        call.chunk(b"")

    [engine] = engines("a", behave=stream)
    cluster.serve([engine], "--threads", 1)
    pid = cluster.process.pid
    with contextlib.closing(cluster.send(BODY)) as connection:
        reply = connection.getresponse()
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        used = len(list(Path(f"/proc/{pid}/fd").iterdir()))
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (used + 10, limits[1]))
        silent = [wire() for _ in range(20)]
        assert wire(b"GET /healthz HTTP/1.0\r\n\r\n").reply()[0] == 200
        assert select.select([silent[0].socket], [], [], 0)[0]
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        engine.release.set()
        assert reply.read() == TOKEN + DONE
    eventually(lambda: cluster.post(BODY).status == 200)
