"""`hushtune serve`: a Prefect server with its UI, and the workspace's flow served from it."""

import os
import secrets
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from cronsim import CronSim, CronSimError

from hushtune.base.errors import BadInput, HushtuneError
from hushtune.base.files import hold_lock, write_durably
from hushtune.base.processes import is_listening, is_loopback, start_child
from hushtune.base.terminal import say
from hushtune.engine.reports.text import REPORT_URL
from hushtune.engine.workspace import Workspace
from hushtune.operations.report_server import serve_report
from hushtune.privacy.boundary.vault import create_vault, vault_home

_PREFECT = (sys.executable, "-m", "prefect")
_PASSWORD = "PREFECT_SERVER_API_AUTH_STRING"
_PATIENCE_SECONDS = 300


def serve(host: str, port: int, cron: str | None) -> None:
    """Run a Prefect server, and serve the current workspace's flow from it, until interrupted."""
    workspace = Workspace.load(".")
    name = workspace.pipeline.name
    _check_options(host, port, cron, name)
    password, kept_in = _ensure_password()
    local = "127.0.0.1" if host == "0.0.0.0" else host
    site = f"http://{f'[{local}]' if ':' in local else local}:{port}"
    env = _build_environment(site, password)
    schedule = ["--cron", cron, "--timezone", "UTC"] if cron else []
    flow = [*_PREFECT, "flow", "serve", f"flows/{name}.py:{name}", "--name", "served", "--limit", "1"]
    # Stopping the service is a normal end. The children get their own session, to be stopped in order.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    quiet = {"env": env, "start_new_session": True}
    start = [*_PREFECT, "server", "start", "--host", host, "--port", str(port)]
    try:
        with (
            start_child(start, stdout=subprocess.DEVNULL, **quiet) as server,
            serve_report(workspace, port, password) as address,
        ):
            env[REPORT_URL] = address
            _wait_until_up(server, local, port)
            with start_child(flow + schedule, **quiet) as runner:
                say(f"Prefect's UI is at {site}. A run there spends only what was approved. Ctrl-C stops it.")
                say(f"It asks for USER:PASSWORD, which is in {kept_in}")
                while server.poll() is None and runner.poll() is None:
                    time.sleep(0.5)
    except KeyboardInterrupt:
        return
    raise HushtuneError("Prefect's server or its runner stopped, as the output above says.")


def _check_options(host: str, port: int, cron: str | None, name: str) -> None:
    """Raise `BadInput` unless the flow exists, and the host, the port and the schedule can be used."""
    if not Path(f"flows/{name}.py").is_file():
        raise BadInput(f"This workspace has no flows/{name}.py. To write it: hushtune upgrade")
    if not 0 < port < 2**16:
        raise BadInput("--port must be from 1 to 65535.")
    if not (is_loopback(host) or os.environ.get(_PASSWORD)):
        raise BadInput(
            f"On {host} the password crosses the network unencrypted, and whoever has it can read the vault. "
            f"Use an SSH tunnel, or to accept that, set {_PASSWORD} to a USER:PASSWORD of your own."
        )
    if cron:
        try:
            CronSim(cron, datetime.now(UTC))
        except CronSimError as error:
            raise BadInput(f"--cron is not a schedule such as '0 3 * * 1': {error}.") from None
    if is_listening(host, port):
        raise BadInput(f"Port {port} is in use. Choose another with --port.")


def _ensure_password() -> tuple[str, str]:
    """Return the password of Prefect's API and where it is kept, making one if there is none.

    Whoever reaches the API can run code as the operator, so there always is one.
    """
    if given := os.environ.get(_PASSWORD):
        return given, _PASSWORD
    create_vault()
    path = vault_home() / "prefect-password"
    with hold_lock(path.with_suffix(".lock"), "Prefect's password"):
        if not (path.exists() and path.read_text().strip()):
            write_durably(path, f"hushtune:{secrets.token_urlsafe(24)}\n".encode(), mode=0o600)
        return path.read_text().strip(), str(path)


def _build_environment(site: str, password: str) -> dict[str, str]:
    """Return the environment of Prefect's processes, with the server's address and password.

    Importing hushtune has turned the telemetry off, and the children inherit that.
    """
    return {
        # Otherwise any web page that the operator opens could start runs.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": site,
        **{name: value for name, value in os.environ.items() if name != "PREFECT_API_KEY"},
        _PASSWORD: password,
        "PREFECT_API_AUTH_STRING": password,
        "PREFECT_API_URL": f"{site}/api",
        "PREFECT_SERVER_UI_API_URL": "/api",
    }


def _wait_until_up(server: subprocess.Popen[bytes], host: str, port: int) -> None:
    """Wait until Prefect's server listens on its port.

    Raise `HushtuneError` if it stops or takes too long.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not is_listening(host, port):
        if server.poll() is not None or time.monotonic() > deadline:
            raise HushtuneError("Prefect's server did not start. To see why: prefect server start")
        time.sleep(0.2)
