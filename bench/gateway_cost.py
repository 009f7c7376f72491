#!/usr/bin/env python3
"""Measures the gateway's CPU time for one chat request, beside proxies and inference routers.

Each has one CPU, and spreads requests over eight upstream ports. The load and the upstream server
share another CPU. Run as root, with the packages nginx-light, haproxy, wrk and iproute2.
"""

import functools
import json
import re
import subprocess
import time
from collections.abc import Callable

import proxies
from proxies import MODEL, MODEL_LIST, Site
from rig import Rig, compare, cpu_ns, enter_private_network, make_parser, open_rig, split_cpus

UPSTREAM_PORTS = range(8000, 8008)
FIRST_PORT = 7500

# wrk calls request() for each request. A serial number at the start of the user's message makes it
# one of the 200 that come again and again, or one that no run has sent.
LOAD = """\
local headers = {Host = "localhost", ["Content-Type"] = "application/json"}
local whole = wrk.format("POST", nil, headers, [==[%s]==])
local before, after = whole:match("^(.-)#+(.*)$")
local fresh
function init(arguments) fresh = tonumber(arguments[1]) end
function request()
  fresh = fresh + 1
  local serial = fresh %% 2 == 0 and math.random(200) or fresh
  return before .. string.format("%%016.0f", serial):reverse() .. after
end
"""


def start_upstream(rig: Rig) -> None:
    reply = json.dumps({"choices": [{"index": 0, "message": {"content": "Hello."}}]})
    server = [
        "server { default_type application/json;",
        *(f"listen 127.0.0.1:{port};" for port in UPSTREAM_PORTS),
        f"location /v1/models {{ return 200 '{MODEL_LIST}'; }}",
        "location /metrics { return 200 'vllm:num_requests_running 0\\n'; }",
        "location /health { return 200; }",
        # `return` alone would answer before the body is read, and a proxy could stop sending it.
        "location /v1/chat { echo_read_request_body; echo_exec /reply; }",
        f"location /reply {{ return 200 '{reply}'; }}",
        # vllm-router asks every server for each prompt's tokens. One token is the least to parse.
        "location /v1/chat/completions/render { echo_read_request_body; echo_exec /tokens; }",
        f"location /tokens {{ return 200 '{json.dumps({'token_ids': [0]})}'; }}",
        "location / { return 404; }",
        "}",
    ]
    proxies.start_nginx_with(rig, UPSTREAM_PORTS[-1], None, server)


def prose(size: int) -> str:
    """It has the quotes, newlines and accents that a scanner must look at."""
    sentence = 'The café\'s owner said "come back tomorrow" and locked the door behind us.\n'
    return sentence * round(size / len(json.dumps(sentence, ensure_ascii=False).encode()))


def write_load(rig: Rig, size: int) -> str:
    messages = [
        {"role": "system", "content": prose(size // 4)},
        {"role": "user", "content": "#" * 16 + prose(size * 3 // 4)},
    ]
    body = json.dumps({"messages": messages, "model": MODEL}, ensure_ascii=False)
    return rig.write("load.lua", LOAD % body)


def microseconds_each(pid: int, port: int, load: str) -> float:
    url = f"http://127.0.0.1:{port}/v1/chat/completions"
    first_serial = str(time.time_ns() // 1000)
    before = cpu_ns(pid)
    report = subprocess.check_output(
        ["wrk", "-t1", "-c32", "-d1s", "-s", load, url, first_serial], text=True
    )
    spent = cpu_ns(pid) - before
    requests = re.search(r"([1-9]\d*) requests in", report)
    if not requests or "Non-2xx" in report or "Socket errors" in report:
        raise SystemExit(f"requests to port {port} failed:\n{report}")
    return spent / 1000 / int(requests[1])


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--body", type=int, nargs="+", default=[2, 32], metavar="KB")
    options = parser.parse_args()
    enter_private_network()
    cpu = split_cpus()
    starters: dict[str, Callable[[Rig, Site], int]] = {
        "tutti": functools.partial(proxies.start_tutti, tutti=options.tutti),
        "HAProxy": proxies.start_haproxy,
        "nginx": proxies.start_nginx,
    }
    for name, command in proxies.routers_given(options).items():
        starters[name] = functools.partial(proxies.start_router, command=command)
    with open_rig() as rig:
        start_upstream(rig)
        running = {
            name: (start(rig, Site(port, UPSTREAM_PORTS, cpu)), port)
            for port, (name, start) in enumerate(starters.items(), FIRST_PORT)
        }
        for kilobytes in options.body:
            load = write_load(rig, 1024 * kilobytes)
            contenders = {
                name: functools.partial(microseconds_each, pid, port, load)
                for name, (pid, port) in running.items()
            }
            for warm_up in contenders.values():
                warm_up()
            compare(f"CPU for a {kilobytes} KB request", "µs", contenders, options.rounds)


if __name__ == "__main__":
    main()
