#!/usr/bin/env python3
"""Measure how long a long conversation takes to become tokens.

Headrace's time is a whole POST /tokenize: reading the JSON, rendering, tokenising and sending the
ids. The `tokenizers` package only tokenises the rendered text, and must give the same ids.
"""

from __future__ import annotations

import argparse
import json
import random
import sys
import time
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tokenizers
import transformers
from serving import PROGRAM, Server, serve

Body = dict[str, Any]

ROOT = Path(__file__).resolve().parents[1]


class Text:
    """Seeded excerpts of this project's prose and code, less any line with a tag in it."""

    def __init__(self) -> None:
        files = [*sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("src/engine/*.cpp"))]
        lines = [line for file in files for line in file.read_text().splitlines(keepends=True)]
        self._all = "".join(line for line in lines if "<" not in line)
        self._random = random.Random(1)

    def take(self, size: int) -> str:
        starts = (self._random.randrange(len(self._all) - 500) for _ in range(0, size, 500))
        return "".join(self._all[start : start + 500] for start in starts)[:size]


def long_messages(scale: int) -> Body:
    text = Text()
    roles = ["system", "user", "assistant", "user", "assistant", "user"]
    return {"messages": [{"role": role, "content": text.take(10 * scale)} for role in roles]}


def tool_loop(scale: int) -> Body:
    text = Text()
    schema = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
    tools = [
        {"name": f"tool{i}", "description": text.take(40), "parameters": schema} for i in range(10)
    ]
    messages: list[Body] = [{"role": "user", "content": text.take(30)}]
    for i in range(scale // 4):
        function = {"name": f"tool{i % 10}", "arguments": json.dumps({"path": text.take(12)})}
        calls = [{"id": f"call{i}", "type": "function", "function": function}]
        messages += [
            {"role": "assistant", "reasoning_content": text.take(20), "tool_calls": calls},
            {"role": "tool", "tool_call_id": f"call{i}", "content": text.take(30)},
        ]
        if i % 20 == 19:
            messages.append({"role": "system", "content": text.take(30)})
    return {"messages": messages, "tools": [{"type": "function", "function": f} for f in tools]}


def post(server: Server, path: str, data: bytes) -> bytes:
    request = urllib.request.Request(server.url + path, data, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        content: bytes = reply.read()
        return content


def best_ms(work: Callable[[], object], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def sized(server: Server, shape: Callable[[int], Body], tokens: int) -> Body:
    scale = 1000
    for _ in range(3):
        count = json.loads(post(server, "/tokenize", json.dumps(shape(scale)).encode()))["count"]
        scale = max(4, scale * tokens // count)
    return shape(scale)


def measure(server: Server, peer: tokenizers.Tokenizer, body: Body, rounds: int) -> str:
    data = json.dumps(body).encode()
    text = json.loads(post(server, "/apply-template", data))["prompt"]
    ids = json.loads(post(server, "/tokenize", data))["tokens"]
    encode = partial(peer.encode, text, add_special_tokens=False)
    if ids != encode().ids:
        sys.exit("the ids differ from those of the tokenizers package")
    ours = best_ms(partial(post, server, "/tokenize", data), rounds)
    theirs = best_ms(encode, rounds)
    return f"{len(body['messages']):,} | {len(ids):,} | {ours:.1f} | {theirs:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model's folder, with a tokenizer.json")
    parser.add_argument("--template", type=Path, help="replaces the model's chat template")
    parser.add_argument("--headrace", type=Path, default=PROGRAM)
    parser.add_argument("--rounds", type=int, default=7, help="timings of each (default 7)")
    args = parser.parse_args()
    # transformers corrects some tokenizer.json files, and Headrace follows it.
    peer = transformers.AutoTokenizer.from_pretrained(args.model).backend_tokenizer
    flags = ["--chat-template-file", str(args.template)] if args.template else []
    print("| Conversation | Messages | Tokens | Headrace, ms | `tokenizers`, ms |")
    print("|---|--:|--:|--:|--:|")
    with serve(args.headrace, args.model, "-c", "512", *flags) as server:
        for name, shape in (("Long messages", long_messages), ("Tool loop", tool_loop)):
            for tokens in (10_000, 100_000, 1_000_000):
                row = measure(server, peer, sized(server, shape, tokens), args.rounds)
                print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
