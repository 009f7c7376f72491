#!/usr/bin/env python3
"""Measures the gateway's CPU time for one chat request, beside nginx and HAProxy.

Each proxy has one thread, alone on a CPU, and spreads requests over eight upstream ports. The load
and the upstream server share another CPU. Run as root, with the packages nginx-light, haproxy, wrk
and iproute2.
"""

import argparse
import functools
import json
import os
import re
import socket
import subprocess
from pathlib import Path

from rig import Rig, compare, enter_private_network, open_rig

UPSTREAM_PORTS = range(8000, 8008)
PORTS = {"nginx": 7501, "haproxy": 7502, "tutti": 7503}


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start_nginx(rig: Rig, name: str, cpu: int, http: list[str]) -> int:
    lines = [
        f"daemon off; master_process off; pid {rig.folder}/{name}.pid;",
        "events { worker_connections 2048; }",
        "http {",
        "access_log off; keepalive_requests 1000000000; client_body_buffer_size 1m;",
        *http,
        "}",
    ]
    return rig.start("nginx", "-e", "stderr", "-c", rig.write(name, "\n".join(lines)), cpu=cpu)


def start_upstream(rig: Rig, cpu: int) -> None:
    models = json.dumps({"data": [{"id": "bench"}]})
    reply = json.dumps({"choices": [{"index": 0, "message": {"content": "Hello."}}]})
    server = [
        "server {",
        *(f"listen 127.0.0.1:{port};" for port in UPSTREAM_PORTS),
        f"location /v1/models {{ return 200 '{models}'; }}",
        "location /metrics { return 200 'vllm:num_requests_running 0\\n'; }",
        f"location / {{ return 200 '{reply}'; }}",
        "}",
    ]
    start_nginx(rig, "upstream", cpu, server)
    rig.wait_for("the upstream server", lambda: is_listening(UPSTREAM_PORTS[-1]))


def start_proxies(rig: Rig, tutti: str, cpu: int) -> dict[str, int]:
    addresses = [f"127.0.0.1:{port}" for port in UPSTREAM_PORTS]
    nginx = [
        "upstream pool {",
        *(f"server {address};" for address in addresses),
        "keepalive 256; keepalive_requests 1000000000; }",
        f"server {{ listen 127.0.0.1:{PORTS['nginx']};",
        "proxy_http_version 1.1; proxy_set_header Connection '';",
        "location / { proxy_pass http://pool; } }",
    ]
    haproxy = [
        "global\n nbthread 1\n maxconn 500",
        f"listen proxy\n bind 127.0.0.1:{PORTS['haproxy']}\n mode http\n http-reuse always",
        *(f" timeout {kind} 1m" for kind in ("connect", "client", "server")),
        *(f" server u{index} {address}" for index, address in enumerate(addresses)),
        "",
    ]
    flags = [f"--state={rig.folder}/tutti", f"--gateway=127.0.0.1:{PORTS['tutti']}", "--threads=1"]
    pids = {
        "nginx": start_nginx(rig, "proxy", cpu, nginx),
        "haproxy": rig.start("haproxy", "-f", rig.write("haproxy", "\n".join(haproxy)), cpu=cpu),
        "tutti": rig.start(tutti, "up", *flags, *(f"--backend={a}" for a in addresses), cpu=cpu),
    }
    rig.wait_for("a proxy", lambda: all(map(is_listening, PORTS.values())))
    rig.wait_for("tutti", (rig.folder / "tutti" / "endpoints.json").exists)
    return pids


def write_load(rig: Rig, size: int) -> str:
    """The prompt is prose with the quotes, newlines and accents that a scanner must look at."""
    sentence = 'The café\'s owner said "come back tomorrow" and locked the door behind us.\n'
    prompt = sentence * (size // len(json.dumps(sentence, ensure_ascii=False)))
    chat = {"messages": [{"role": "user", "content": prompt}], "model": "bench"}
    body = json.dumps(chat, ensure_ascii=False)
    script = "wrk.method = 'POST'\nwrk.headers['Content-Type'] = 'application/json'\n"
    return rig.write("load.lua", f"{script}wrk.body = [==[{body}]==]\n")


def cpu_ns(pid: int) -> int:
    return sum(int(t.read_text().split()[0]) for t in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def microseconds_each(pid: int, port: int, load: str, cpu: int) -> float:
    url = f"http://127.0.0.1:{port}/v1/chat/completions"
    command = ["taskset", "-c", str(cpu), "wrk", "-t1", "-c32", "-d3s", "-s", load, url]
    before = cpu_ns(pid)
    report = subprocess.check_output(command, text=True)
    spent = cpu_ns(pid) - before
    requests = re.search(r"(\d+) requests in", report)
    if not requests or "Non-2xx" in report or "Socket errors" in report:
        raise SystemExit(f"requests to port {port} failed:\n{report}")
    return spent / 1000 / int(requests[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tutti", default="build/tutti")
    parser.add_argument("--body", type=int, default=2048, help="bytes")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    enter_private_network()
    load_cpu, proxy_cpu = sorted(os.sched_getaffinity(0))[:2]
    with open_rig() as rig:
        start_upstream(rig, load_cpu)
        pids = start_proxies(rig, os.path.abspath(options.tutti), proxy_cpu)
        load = write_load(rig, options.body)
        contenders = {
            name: functools.partial(microseconds_each, pid, PORTS[name], load, load_cpu)
            for name, pid in pids.items()
        }
        compare("CPU microseconds", contenders, options.rounds)


if __name__ == "__main__":
    main()
