#!/usr/bin/env python3
"""Measure how soon `headrace serve` is ready from a cold file, and its peak memory under load.

Both are set against the file: the time to read it once, cold, and its size. Linux only.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import re
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROMPT_TOKENS = 1024


def evict(file: Path) -> None:
    with file.open("rb") as stream:
        os.fdatasync(stream.fileno())
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold_read_seconds(file: Path) -> float:
    evict(file)
    buffer = bytearray(1 << 20)
    start = time.monotonic()
    with file.open("rb", buffering=0) as stream:
        while stream.readinto(buffer):
            pass
    return time.monotonic() - start


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def fetch(url: str, body: object = None) -> None:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        reply.read()


def serve(headrace: Path, file: Path, threads: str) -> tuple[float, int]:
    """Seconds until /health is good, and peak resident bytes after a long prompt and a reply."""
    evict(file)
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    flags = ["--port", str(port), "-t", threads, "--log-level", "warn"]
    start = time.monotonic()
    with subprocess.Popen([headrace, "serve", file, *flags]) as server:
        try:
            while True:
                try:
                    fetch(f"{url}/health")
                    break
                except OSError:
                    if server.poll() is not None:
                        sys.exit("the server did not start")
                    time.sleep(0.05)
            ready = time.monotonic() - start
            prompt = random.Random(1).choices(range(1000), k=PROMPT_TOKENS)
            fetch(f"{url}/v1/completions", {"prompt": prompt, "max_tokens": 32, "ignore_eos": True})
            status = Path(f"/proc/{server.pid}/status").read_text()
            return ready, int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("--headrace", type=Path, default=ROOT / "build/headrace")
    parser.add_argument("-t", default="2", help="threads (default 2)")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each (default 3)")
    args = parser.parse_args()
    size = args.model.stat().st_size
    print("| Cold read, s | Ready, s | Peak memory, MB | Of the file's size |\n|--:|--:|--:|--:|")
    for _ in range(args.rounds):
        read = cold_read_seconds(args.model)
        ready, peak = serve(args.headrace.absolute(), args.model, args.t)
        print(f"| {read:.2f} | {ready:.2f} | {peak / 1e6:.0f} | {peak / size:.1%} |", flush=True)


if __name__ == "__main__":
    main()
