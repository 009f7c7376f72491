"""The job that `tutti jupyter` submits: JupyterLab, behind its token, until it is idle.

The executable carries this file. The settings given here win over the user's files, so one that
turns tokens off does not open the server.
"""

import os
import sys
import time
from typing import Any

try:
    import zmq
    from jupyterlab.labapp import LabApp
    from tornado.ioloop import PeriodicCallback
except ImportError:
    sys.exit(f"{sys.executable} has no JupyterLab; install jupyterlab, or give --conda or --image")


def stop_when_idle(server: Any, seconds: float) -> None:
    """Jupyter's own timeout ends no server that has a kernel, or a browser that polls it."""
    used_at = time.time()
    settings, kernels = server.web_app.settings, server.kernel_manager
    log_request = settings["log_function"]

    def notice(handler: Any) -> None:
        nonlocal used_at
        if handler.request.method not in ("GET", "HEAD", "OPTIONS") and handler.get_status() < 300:
            used_at = time.time()
        log_request(handler)

    def look() -> None:
        nonlocal used_at
        now = time.time()
        if any(kernel["execution_state"] == "busy" for kernel in kernels.list_kernels()):
            used_at = now
        typed_at = settings.get("terminal_last_activity", kernels.last_kernel_activity)
        if now - max(used_at, max(typed_at, kernels.last_kernel_activity).timestamp()) > seconds:
            server.log.warning("Stopping, after %g seconds without activity", seconds)
            timer.stop()
            server.stop()

    settings["log_function"] = notice
    timer = PeriodicCallback(look, 1000)
    timer.start()


def main() -> None:
    token, idle_ms, ip = os.environ.pop("TUTTI_JUPYTER").split(" ", 2)
    own = [
        f"--IdentityProvider.token={token}",
        f"--ServerApp.ip={ip}",
        "--ServerApp.allow_root=True",
        "--ServerApp.open_browser=False",
        "--LabApp.open_browser=False",
    ]
    server: Any = LabApp.initialize_server(argv=sys.argv[1:] + own)
    if server.identity_provider.token != token:
        sys.exit("Jupyter's settings replace its token; leave that to tutti")
    kernels = server.kernel_manager  # whose output the host's other users could otherwise read
    if getattr(kernels, "transport_encryption", None) == "disabled" and zmq.has("curve"):
        kernels.transport_encryption = "auto"
    if int(idle_ms):
        server.io_loop.add_callback(stop_when_idle, server, int(idle_ms) / 1000)
    host = os.uname().nodename if server.ip in ("0.0.0.0", "::") else server.ip
    host = f"[{host}]" if ":" in host else host
    url = f"{'https' if server.certfile else 'http'}://{host}:{server.port}{server.base_url}lab"
    server.io_loop.add_callback(print, f"tutti: listening on {url}", flush=True)
    server.start()


if __name__ == "__main__":
    main()
