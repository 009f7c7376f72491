"""Just enough of tutti's RPC to make one call, whatever its method."""

import socket
import ssl
import struct

HELLO, CALL, ITEM, END, FAIL = 1, 2, 3, 4, 5
DENIED = 5


def pack(value):
    if isinstance(value, str):
        return b"\xdb" + struct.pack(">I", len(value.encode())) + value.encode()
    if isinstance(value, int):
        return b"\xd3" + struct.pack(">q", value)
    if isinstance(value, list):
        return bytes([0x90 + len(value)]) + b"".join(map(pack, value))
    return bytes([0x80 + len(value)]) + b"".join(pack(k) + pack(v) for k, v in value.items())


def frame(kind, stream, value):
    payload = pack(value)
    return struct.pack(">IBI", len(payload), kind, stream) + payload


def connect(address, identity=None):
    """To a socket file, or to HOST:PORT with TLS and maybe a certificate and its key."""
    if not isinstance(address, str):
        local = socket.socket(socket.AF_UNIX)
        local.connect(str(address))
        return local
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["tutti"])
    if identity:
        context.load_cert_chain(*identity)
    plain = socket.create_connection(address.split(":"))
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return context.wrap_socket(plain)


def call(connection, hello, method, params):
    """Closes the connection, and returns the code and the bytes of a failure, or None."""
    with connection, connection.makefile("rb") as replies:
        connection.settimeout(10)
        connection.sendall(
            frame(HELLO, 0, {"version": 1, **hello}) + frame(CALL, 1, [method, params])
        )
        while True:
            size, kind, stream = struct.unpack(">IBI", replies.read(9))
            payload = replies.read(size)
            if kind == FAIL:
                return payload[payload.index(b"code") + 4], payload
            if stream == 1:
                return None
