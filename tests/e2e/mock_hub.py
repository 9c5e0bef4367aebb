"""A hub of a few repositories, with large files on a second loopback port as on the real one."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPOSITORY = "acme/tiny"
PAGE_ENTRIES = 3


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    to_storage: bool
    sent: int = 0  # Bytes of the reply's body.


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    sized: bool = True  # If not, the body ends when the connection closes.
    cut_after: int | None = None  # Bytes of the body that are sent before the connection closes.
    stall: bool = False  # Keeps a cut connection open, and silent.


@dataclass
class Fault:
    method: str
    fragment: str
    change: object
    times: int


def is_large(path):
    return path.endswith((".safetensors", ".gguf", ".bin", ".onnx"))


def git_hash(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def etag_of(path, content):
    return hashlib.sha256(content).hexdigest() if is_large(path) else git_hash(content)


def commit_of(files):
    digest = hashlib.sha1()
    for name, content in files.items():
        digest.update(f"{name} {len(content)} ".encode() + content)
    return digest.hexdigest()


def isolate(monkeypatch, home):
    """Gives the test a hub cache of its own, and none of the user's settings."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(home))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")


def reference_client(call):
    """A process of its own, because huggingface_hub reads the environment when imported."""
    code = f"from huggingface_hub import *; print({call})"
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


class MockHub:
    def __init__(self, tls=None):
        self.files = {}  # Of REPOSITORY.
        self.others = {}  # The files of other repositories, by name.
        self.requests = []
        self._faults = []
        self._closing = threading.Event()
        self._servers = []
        self.url = self._listen(False, tls)
        self._storage_url = self._listen(True, None)

    def close(self):
        self._closing.set()
        while self._servers:
            server = self._servers.pop()
            server.shutdown()
            server.server_close()

    @property
    def commit(self):
        return commit_of(self.files)

    @property
    def downloads(self):
        """The requests that storage got for a file's content."""
        return [r for r in self.requests if r.to_storage and r.method == "GET"]

    def spoil(self, method, fragment, change=None, times=1, **fields):
        """Overrides `fields` of the next replies to a matching path, or calls `change` on them."""
        change = change or (lambda reply: vars(reply).update(fields))
        self._faults.append(Fault(method, fragment, change, times))

    def mend(self):
        self._faults.clear()

    def _listen(self, to_storage, tls):
        hub = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self):
                with contextlib.suppress(ConnectionError):  # A client may hang up.
                    super().handle()

            def do_GET(self):
                hub._serve(self, Request(self.command, self.path, self.headers, to_storage))

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._servers.append(server)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

    def _serve(self, handler, request):
        self.requests.append(request)
        reply = self._route(request)
        for fault in self._faults:
            if fault.times and fault.method == request.method and fault.fragment in request.path:
                fault.times -= 1
                fault.change(reply)
                break
        handler.send_response(reply.status)
        length = {"Content-Length": len(reply.body)} if reply.sized else {}
        for name, value in (length | reply.headers).items():
            handler.send_header(name, str(value))
        handler.end_headers()
        if request.method == "GET":
            body = reply.body[: reply.cut_after]
            request.sent = len(body)
            handler.wfile.write(body)
        if reply.stall:
            self._closing.wait()
        handler.close_connection = reply.cut_after is not None or not reply.sized

    def _route(self, request):
        for name, files in {REPOSITORY: self.files, **self.others}.items():
            if name not in request.path:
                continue
            if reply := Repository(name, files, self.url, self._storage_url).route(request):
                return reply
        return Reply(401, b'{"error": "Invalid username or password."}')


class Repository:
    def __init__(self, name, files, hub_url, storage_url):
        self.name, self.files, self.commit = name, files, commit_of(files)
        self.hub_url, self.storage_url = hub_url, storage_url

    def route(self, request):
        url = urlsplit(request.path)
        path = unquote(url.path)
        api = f"/api/models/{self.name}"
        if path in (api, f"{api}/revision/main", f"{api}/revision/{self.commit}"):
            siblings = [{"rfilename": name} for name in self.files]
            info = {"id": self.name, "sha": self.commit, "siblings": siblings}
            return Reply(body=json.dumps(info).encode())
        if path in (f"{api}/tree/main", f"{api}/tree/{self.commit}"):
            return self._page(int(parse_qs(url.query).get("cursor", ["0"])[0]))
        for revision in ("main", self.commit):
            if (name := path.removeprefix(f"/{self.name}/resolve/{revision}/")) in self.files:
                return self._redirect(name)
        if (name := path.removeprefix(f"/{self.name}/content/")) in self.files:
            return self._content(name, request.headers.get("Range"))
        return None

    def _page(self, start):
        entries = [{"type": "directory", "path": "onnx", "oid": "0" * 40, "size": 0}]
        for name, content in self.files.items():
            entry = {"type": "file", "path": name, "size": len(content), "oid": git_hash(content)}
            if is_large(name):
                entry["lfs"] = {
                    "oid": etag_of(name, content),
                    "size": len(content),
                    "pointerSize": 1,
                }
            entries.append(entry)
        end = start + PAGE_ENTRIES
        following = f"{self.hub_url}/api/models/{self.name}/tree/{self.commit}?cursor={end}"
        headers = {"Link": f'<{following}>; rel="next"'} if end < len(entries) else {}
        return Reply(body=json.dumps(entries[start:end]).encode(), headers=headers)

    def _redirect(self, name):
        content = self.files[name]
        headers = {"X-Repo-Commit": self.commit, "X-Linked-Etag": f'"{etag_of(name, content)}"'}
        location = f"/{self.name}/content/{quote(name)}"
        if is_large(name):
            headers["X-Linked-Size"] = len(content)
            return Reply(302, b"Found", {**headers, "Location": self.storage_url + location})
        return Reply(307, b"Redirect", {**headers, "Location": location})

    def _content(self, name, asked_range):
        content = self.files[name]
        headers = {"X-Repo-Commit": self.commit, "ETag": f'W/"{etag_of(name, content)}"'}
        if not asked_range:
            return Reply(200, content, headers)
        first, last = asked_range.removeprefix("bytes=").split("-")
        body = content[int(first) : int(last or len(content)) + 1]
        headers["Content-Range"] = f"bytes {first}-{int(first) + len(body) - 1}/{len(content)}"
        return Reply(206, body, headers)
