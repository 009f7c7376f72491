"""Starts tutti and its peers, each in front of model servers on loopback ports."""

import argparse
import json
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass

from rig import Rig, is_listening

MODEL = "bench"
MODEL_LIST = json.dumps({"object": "list", "data": [{"id": MODEL, "owned_by": "vllm"}]})


@dataclass
class Site:
    """Where a proxy listens, the ports of its servers, and the CPU that it is kept to, if any."""

    port: int
    upstreams: Sequence[int]
    cpu: int | None = None

    @property
    def addresses(self) -> list[str]:
        return [f"127.0.0.1:{port}" for port in self.upstreams]


def serves(port: int) -> bool:
    chat = {"model": MODEL, "messages": [{"role": "user", "content": "Ready?"}]}
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v1/chat/completions",
        json.dumps(chat).encode(),
        {"Content-Type": "application/json"},
    )
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=5
        ).close()
    except OSError:
        return False
    return True


def launch(rig: Rig, site: Site, *command: str) -> int:
    pid = rig.start(*command, cpu=site.cpu)
    rig.wait_for(command[0], lambda: serves(site.port))
    return pid


def start_tutti(rig: Rig, site: Site, tutti: str, policy: str | None = None) -> int:
    state = rig.folder / f"tutti-{site.port}"
    flags = [f"--state={state}", f"--gateway=127.0.0.1:{site.port}", "--listen=127.0.0.1:0"]
    flags += ["--threads=1", *(f"--backend={address}" for address in site.addresses)]
    if policy:
        flags += ["--config", rig.write(f"{policy}.yaml", f"gateway: {{policy: {policy}}}\n")]
    return launch(rig, site, tutti, "up", *flags)


def start_nginx_with(rig: Rig, port: int, cpu: int | None, http: list[str]) -> int:
    lines = [
        "load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;",
        f"daemon off; master_process off; pid {rig.folder}/nginx-{port}.pid;",
        "events { worker_connections 2048; }",
        "http {",
        "access_log off; keepalive_requests 1000000000; client_body_buffer_size 1m;",
        *http,
        "}",
    ]
    config = rig.write(f"nginx-{port}", "\n".join(lines))
    pid = rig.start("nginx", "-e", "stderr", "-c", config, cpu=cpu)
    rig.wait_for("nginx", lambda: is_listening(port))
    return pid


def start_nginx(rig: Rig, site: Site) -> int:
    http = [
        "upstream pool {",
        *(f"server {address};" for address in site.addresses),
        "keepalive 256; keepalive_requests 1000000000; }",
        f"server {{ listen 127.0.0.1:{site.port};",
        "proxy_http_version 1.1; proxy_set_header Connection '';",
        "location / { proxy_pass http://pool; } }",
    ]
    return start_nginx_with(rig, site.port, site.cpu, http)


def start_haproxy(rig: Rig, site: Site, clients: int = 500, streams: bool = False) -> int:
    lines = [
        f"global\n nbthread 1\n maxconn {clients}",
        f"listen proxy\n bind 127.0.0.1:{site.port}\n mode http\n http-reuse always",
        " option http-no-delay" if streams else "",  # without it, events are held back
        *(f" timeout {kind} 10m" for kind in ("connect", "client", "server")),
        *(f" server u{index} {address}" for index, address in enumerate(site.addresses)),
        "",
    ]
    return launch(rig, site, "haproxy", "-f", rig.write(f"haproxy-{site.port}", "\n".join(lines)))


def routers_given(options: argparse.Namespace) -> dict[str, list[str]]:
    """The start of each inference router's command, with the flags that only it has."""
    routers = {}
    if options.vllm_router:
        # This is also its limit of requests a second.
        routers["vllm-router"] = [options.vllm_router, "--max-concurrent-requests=1000000"]
    if options.smg:
        flags = ["--backend=vllm", "--disable-tokenizer-autoload", "--load-monitor-interval=1"]
        routers["smg"] = [options.smg, "launch", *flags]
    return routers


def start_router(rig: Rig, site: Site, command: list[str]) -> int:
    flags = ["--policy=cache_aware", "--log-level=error", "--worker-startup-check-interval=1"]
    flags += ["--host=127.0.0.1", f"--port={site.port}"]
    flags += ["--prometheus-host=127.0.0.1", f"--prometheus-port={site.port + 10000}"]
    flags += ["--worker-urls", *(f"http://{address}" for address in site.addresses)]
    return launch(rig, site, *command, *flags)
