"""As much of a model hub as its client needs to list and download, on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c0ffee".ljust(40, "0")


class _Handler(BaseHTTPRequestHandler):
    def _answer(self):
        hub, path = self.server.hub, unquote(urlsplit(self.path).path)
        parts = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(tree|revision|resolve)/[^/]+/?(.*))?", path)
        if hub.refusal or not parts or parts[1] not in hub.repositories:
            return hub.refusal or 404, b"{}"
        files = {name: file.read_bytes() for name, file in hub.repositories[parts[1]].items()}
        if parts[2] == "resolve":
            return (200, files[parts[3]]) if parts[3] in files else (404, b"")
        tree = [
            {"type": "file", "path": x, "size": len(files[x]), "oid": hashlib.sha1(files[x]).hexdigest()} for x in files
        ]
        info = {"id": parts[1], "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        return 200, json.dumps(tree if parts[2] == "tree" else info).encode()

    def do_HEAD(self):
        status, body = self._answer()
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


class Hub:
    """`repositories` gives each one's files by their names. With a `refusal`, every request gets that status."""

    def __init__(self, repositories, home):
        self.repositories, self.cache, self.refusal = repositories, home / "cache", None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self._server.server_port}",
            "HF_HOME": home,
            "HF_HUB_CACHE": self.cache,
            "HF_TOKEN": "",
            "HF_HUB_DISABLE_TELEMETRY": 1,
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
