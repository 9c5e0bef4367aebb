#!/usr/bin/env python3
"""Measure what a reply and a long prompt each keep of their solo rates when they run together."""

from __future__ import annotations

import argparse
import itertools
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving import PROGRAM, Server, serve

SOLO_TOKENS = 150


def solo_reply_rate(server: Server) -> float:
    reply = server.complete(prompt=[1, 2, 3], max_tokens=SOLO_TOKENS, seed=1, draft=False)
    return float(reply["timings"]["predicted_per_second"])


def prompt_rate(server: Server, prompt: list[int]) -> float:
    start = time.monotonic()
    server.complete(prompt=prompt, max_tokens=1)
    return len(prompt) / (time.monotonic() - start)


def together(server: Server, prompt: list[int]) -> tuple[float, float, float]:
    """The reply's rate, its longest pause, and the prompt's rate."""
    body = {"prompt": [1, 2, 3], "seed": 1, "draft": False, "ignore_eos": True, "max_tokens": 10**6}
    body |= {"stream": True, "return_token_ids": True, "cache_prompt": False}
    with server.open("/v1/completions", body) as stream, ThreadPoolExecutor() as pool:
        chunks = (json.loads(line[6:]) for line in stream if line.startswith(b"data: {"))
        tokens = (token for chunk in chunks for token in chunk["choices"][0].get("token_ids") or [])
        next(tokens)
        times = [time.monotonic()]
        reading = pool.submit(prompt_rate, server, prompt)
        while not reading.done():
            next(tokens)
            times.append(time.monotonic())
    pause = max(after - before for before, after in itertools.pairwise(times))
    return (len(times) - 1) / (times[-1] - times[0]), pause, reading.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--headrace", type=Path, default=PROGRAM)
    parser.add_argument("-t", default="2", help="threads (default 2)")
    parser.add_argument("-p", type=int, default=16384, help="the prompt's length (default 16384)")
    args = parser.parse_args()
    prompt = random.Random(1).choices(range(1000, 100000), k=args.p)
    with serve(args.headrace, args.model, "-t", args.t) as server:
        solo_prompt = prompt_rate(server, prompt)
        before = solo_reply_rate(server)
        reply, pause, shared_prompt = together(server, prompt)
        solo_reply = (before + solo_reply_rate(server)) / 2
    print("| | Alone, t/s | Together, t/s | Share |\n|---|--:|--:|--:|")
    for name, alone, shared in ("Reply", solo_reply, reply), ("Prompt", solo_prompt, shared_prompt):
        print(f"| {name} | {alone:.1f} | {shared:.1f} | {shared / alone:.0%} |")
    print(f"\nThe reply's longest pause was {pause:.2f} s.")


if __name__ == "__main__":
    main()
