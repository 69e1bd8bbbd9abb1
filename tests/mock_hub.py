"""As much of the Hugging Face Hub as a download of one data set or model needs, on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


@contextmanager
def serving(name, files, kind="/datasets"):
    """Serve one repository during a `with` block, and yield the server's URL.

    `files` maps paths to bytes. A change to it is a new commit. A model's `kind` is empty.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def do_HEAD(self):
            commit = hashlib.sha1(repr(hash(frozenset(files.items()))).encode()).hexdigest()
            body = answer(unquote(urlsplit(self.path).path), commit)
            self.send_response(404 if body is None else 200)
            self.send_header("X-Repo-Commit", commit)
            if body is None:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("ETag", f'"{hashlib.sha1(body or b"").hexdigest()}"')
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            return body or b""

        def log_message(self, *arguments):
            pass

    def answer(path, commit):
        """Return the body for a request's path, or None if there is no such page."""
        if path.startswith(f"/api/datasets/{name}/tree/"):
            entries = [
                {"type": "file", "path": p, "size": len(c), "oid": hashlib.sha1(c).hexdigest()}
                for p, c in files.items()
            ]
            return json.dumps(entries).encode()
        if path.startswith(f"/api/datasets/{name}"):
            return json.dumps({"id": name, "sha": commit}).encode()
        return files.get(re.sub(f"^{kind}/{name}/resolve/({commit}|main)/", "", path))

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


def point_client_at(url, cache, monkeypatch):
    """Make `huggingface_hub` in this process use a mock's URL, and keep its shared cache in `cache`."""
    from huggingface_hub import constants

    # The library reads the environment only when it is first imported.
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
