"""Starts `headrace serve` for a benchmark, and talks to it."""

from __future__ import annotations

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from http.client import HTTPResponse
from pathlib import Path
from typing import Any

PROGRAM = Path(__file__).resolve().parents[1] / "build/headrace"


@dataclass
class Server:
    url: str
    pid: int

    def open(self, path: str, body: object = None) -> HTTPResponse:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": "application/json"}
        )
        reply: HTTPResponse = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request
        )
        return reply

    def complete(self, **fields: object) -> Any:
        """Reads the whole prompt, unless `fields` say cache_prompt=True."""
        body = {"ignore_eos": True, "cache_prompt": False, **fields}
        with self.open("/v1/completions", body) as reply:
            return json.load(reply)


@contextlib.contextmanager
def serve(headrace: Path, model: Path, *flags: str) -> Iterator[Server]:
    """The server is ready when this yields. Its disk cache is temporary, unless `flags` give one."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command: list[str | Path] = [headrace.absolute(), "serve", model, "--port", str(port)]
    command += ["--log-level", "warn"]
    with (
        tempfile.TemporaryDirectory() as cache,
        subprocess.Popen([*command, "--cache-dir", cache, *flags]) as process,
    ):
        server = Server(f"http://127.0.0.1:{port}", process.pid)
        try:
            while True:
                with contextlib.suppress(OSError), server.open("/health"):
                    break
                if process.poll() is not None:
                    sys.exit("the server did not start")
                time.sleep(0.05)
            yield server
        finally:
            process.kill()
