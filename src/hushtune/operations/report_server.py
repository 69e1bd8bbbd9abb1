"""A workspace's report at an address on this machine, so that Prefect's UI can link to it."""

import hmac
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from hushtune.engine.workspace import Workspace


@contextmanager
def serve_report(workspace: Workspace, prefect_port: int, password: str) -> Iterator[str]:
    """Serve the workspace's report on loopback, and yield its address, which is empty without DP.

    Its path is known only behind Prefect's password.
    """
    if workspace.stages.is_unprotected:
        yield ""
        return
    report = workspace.report
    path = f"/{hmac.digest(password.encode(), bytes(report), 'sha256').hex()[:32]}/report.html"

    class Handler(BaseHTTPRequestHandler):
        """Answers requests for the one secret path."""

        def do_GET(self) -> None:
            """Send the report, or 404 for any other path."""
            if not (hmac.compare_digest(self.path.encode(), path.encode()) and report.is_file()):
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(report.read_bytes())

        def log_message(self, *message: Any) -> None:
            """Log nothing, since the path is a secret."""

    try:
        # The next port, so that links outlast a restart and a tunnel can be set up beforehand.
        server = ThreadingHTTPServer(("127.0.0.1", prefect_port + 1), Handler)
    except (OSError, OverflowError):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{path}"
        finally:
            server.shutdown()
