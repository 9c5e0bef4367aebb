#!/usr/bin/env python3
"""Measure the bytes a token, and the speeds at some depths, of each KV type against f16.

The types take turns, for several rounds, so that their ratios survive a machine whose speed drifts.
"""

from __future__ import annotations

import argparse
import json
import subprocess
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

from serving import PROGRAM


def bench(headrace: Path, model: str, types: str, flags: list[str]) -> Any:
    keys, _, values = types.partition("/")
    command = [str(headrace), "bench", model, "-ctk", keys, "-ctv", values or keys, *flags]
    return json.loads(subprocess.check_output([*command, "-o", "json", "--log-level", "error"]))


def name_of(entry: Any) -> str:
    test = f"pp{entry['n_prompt']}" if entry["n_prompt"] else f"tg{entry['n_gen']}"
    return f"{test} @ d{entry['n_depth']}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to `headrace bench`.", allow_abbrev=False
    )
    parser.add_argument("model")
    parser.add_argument("--types", default="q8_0,q4_0,tq4,tq3", help="each TYPE, or KEYS/VALUES")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--headrace", type=Path, default=PROGRAM)
    options, flags = parser.parse_known_args()

    sizes = {}
    speeds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    settings = ["f16", *options.types.split(",")]
    for turn in range(options.rounds):
        for types in settings[:: -1 if turn % 2 else 1]:
            for entry in bench(options.headrace, options.model, types, flags):
                sizes[types] = entry["kv_bytes_per_token"]
                speeds[name_of(entry)][types].append(entry["avg_ts"])

    print("| Test | Types | Bytes a token | t/s | Ratio to f16 | Ratio by round |")
    print("|---|---|--:|--:|--:|--:|")
    for test, rows in speeds.items():
        for types, found in rows.items():
            ratios = [ours / f16 for ours, f16 in zip(found, rows["f16"], strict=True)]
            print(
                f"| {test} | {types} | {sizes[types]:,} | {median(found):.1f} "
                f"| {median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} |"
            )


if __name__ == "__main__":
    main()
