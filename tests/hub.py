"""A Hugging Face Hub on loopback that serves one folder."""

import hashlib
import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

from loopback import listening

COMMIT = "a" * 40


@contextmanager
def serving(folder):
    """Yields its address. "me/tiny" is the folder; every other repository is gated."""
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    listing = [{"type": "file", "path": n, "rfilename": n, "size": len(b), "oid": COMMIT} for n, b in files.items()]

    class Hub(BaseHTTPRequestHandler):
        def answer(self):
            path = urlsplit(self.path).path
            if "me/tiny" not in path:
                return 401, b"", {"X-Error-Code": "GatedRepo"}
            if "/tree/" in path:
                return 200, json.dumps(listing).encode(), {}
            if path.startswith("/api/models"):
                info = {"id": "me/tiny", "sha": COMMIT, "siblings": listing, "cardData": {"license": "mit"}}
                return 200, json.dumps(info).encode(), {}
            body = files.get(path.partition("/resolve/")[2].partition("/")[2])
            if body is None:
                return 404, b"", {"X-Error-Code": "EntryNotFound"}
            return 200, body, {"ETag": hashlib.sha1(body).hexdigest()}

        def do_HEAD(self):
            status, body, headers = self.answer()
            self.send_response(status)
            for name, value in (headers | {"X-Repo-Commit": COMMIT, "Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with listening(Hub) as address:
        yield address
