"""llama.cpp's server, as an oracle."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import urllib.request

import pytest
from harness import wait_for

PROGRAM = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
needs_llama_server = pytest.mark.skipif(
    not PROGRAM, reason="no llama-server on the path or in LLAMA_SERVER"
)


@contextlib.contextmanager
def llama_server(model, *flags):
    """Yields a function that completes a prompt greedily."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    def fetch(path, **body):
        data = json.dumps(body).encode() if body else None
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)

    def ready():
        assert process.poll() is None, "llama-server did not start"
        try:
            return fetch("/health")
        except OSError:
            return False

    command = [PROGRAM, "-m", model, "--host", "127.0.0.1", "--port", port, "-c", 1024]
    command += ["-np", 1, "-ngl", 0, *flags]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(ready, "llama-server", 600)
            yield lambda prompt, **fields: fetch(
                "/completion", prompt=prompt, temperature=0, cache_prompt=False, **fields
            )
        finally:
            process.kill()
