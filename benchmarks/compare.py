#!/usr/bin/env python3
"""Measure Headrace and a llama-bench in turns on the same GGUF file, and print the ratios.

Machines are noisy, so only a ratio taken in one run means anything. Run it on an idle machine.
"""

from __future__ import annotations

import argparse
import json
import platform
import re
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
POCKET = ROOT / "models/pocket/pocket-Q4_K_M.gguf"

# Every quantised x86 kernel is built on one of these byte products; AVX makes its registers wide.
WIDE_BYTE_PRODUCT = re.compile(r"\b(vpmaddubsw|vpdpbusd)\b.*%[yz]mm")

Entry = dict[str, Any]


class Test(NamedTuple):
    depth: int
    generated: int
    prompt: int
    streams: int

    @staticmethod
    def of(entry: Entry) -> Test:
        return Test(
            entry.get("n_depth", 0), entry["n_gen"], entry["n_prompt"], entry.get("n_parallel", 1)
        )

    def __str__(self) -> str:
        name = f"pp{self.prompt}" if self.prompt else f"tg{self.generated}"
        name += f" x{self.streams}" if self.streams > 1 else ""
        return f"{name} @ d{self.depth}" if self.depth else name


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{result.stderr[-2000:]}")
    return result


def kernel_files(llama_bench: Path) -> list[Path]:
    """Where its CPU kernels may be: the library that it picks at run time, or those it links."""
    log = run(llama_bench, "-m", POCKET, "-p", "0", "-n", "1", "-r", "1", "-v").stderr
    if picked := re.search(r"loaded CPU backend from (.+)", log):
        return [Path(picked[1])]
    links = subprocess.run(["ldd", llama_bench], capture_output=True, text=True, check=False).stdout
    return [*map(Path, re.findall(r"libggml\S* => (.+) \(0x", links)), llama_bench]


def require_avx(llama_bench: Path) -> None:
    """A build without AVX is several times slower, and beating it would prove nothing."""
    if platform.machine() not in ("x86_64", "AMD64"):
        return
    for file in kernel_files(llama_bench):
        if WIDE_BYTE_PRODUCT.search(run("objdump", "-d", "--no-show-raw-insn", file).stdout):
            return
    sys.exit(f"{llama_bench} was built without AVX2. Compile it for this CPU (GGML_NATIVE=ON).")


def run_batched(llama_bench: Path, args: argparse.Namespace) -> list[Entry]:
    """llama-batched-bench's decoding speeds, under llama-bench's keys."""
    depths = ",".join(str(max(1, int(depth))) for depth in args.d.split(","))  # It needs a prompt.
    longest = sum(max(map(int, counts.split(","))) for counts in (depths, args.n))
    command: list[str | Path] = [llama_bench.with_name("llama-batched-bench"), "-m", args.model]
    command += ["-t", args.t, "-tb", args.t, "-npp", depths, "-ntg", args.n]
    command += ["-npl", ",".join([str(args.streams)] * int(args.r))]
    command += ["-c", str(args.streams * (longest + 256)), "-fa", "on", "-ngl", "0"]
    speeds: dict[tuple[int, int], list[float]] = defaultdict(list)
    for line in run(*command, "--output-format", "jsonl").stdout.splitlines():
        if line.startswith("{"):
            row = json.loads(line)
            speeds[row["pp"] if row["pp"] > 1 else 0, row["tg"]].append(row["speed_tg"])
    return [
        {"n_depth": depth, "n_gen": tokens, "n_prompt": 0, "n_parallel": args.streams}
        | {"avg_ts": statistics.mean(values)}
        for (depth, tokens), values in speeds.items()
    ]


def print_table(ours: list[Entry], theirs: list[Entry]) -> None:
    def by_test(entries: list[Entry], key: str) -> dict[Test, list[float]]:
        values: dict[Test, list[float]] = defaultdict(list)
        for entry in entries:
            if entry[key] is not None:
                values[Test.of(entry)].append(entry[key])
        return values

    our_speeds, their_speeds = by_test(ours, "avg_ts"), by_test(theirs, "avg_ts")
    shares = by_test(ours, "share_of_limit")
    bandwidth = statistics.median(entry["bandwidth_bytes_per_second"] for entry in ours)
    print(
        f"{ours[0]['cpu_info']}, {ours[0]['backends']}, memory reads at {bandwidth / 1e9:.1f} GB/s"
    )
    print(f"peer: commit {theirs[-1].get('build_commit', 'unknown')}\n")
    print("| Test | Headrace, t/s | Peer, t/s | Ratio | Ratio by round | Share of memory's limit |")
    print("|---|--:|--:|--:|--:|--:|")
    for test, speeds in sorted(our_speeds.items()):
        ratios = [a / b for a, b in zip(speeds, their_speeds[test], strict=True)]
        share = f"{statistics.median(shares[test]):.0%}" if shares[test] else ""
        mine, peer, ratio = map(statistics.median, (speeds, their_speeds[test], ratios))
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"| {test} | {mine:.1f} | {peer:.1f} | {ratio:.2f} | {spread} | {share} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("--llama-bench", required=True, help="compiled for this CPU")
    parser.add_argument("--headrace", type=Path, default=ROOT / "build/headrace")
    parser.add_argument("-t", default="2", help="threads (default 2)")
    parser.add_argument("-p", default="512", help="prompt lengths (default 512)")
    parser.add_argument("-n", default="64", help="reply lengths (default 64)")
    parser.add_argument("-d", default="0", help="depths (default 0)")
    parser.add_argument("-r", default="3", help="repetitions in each round (default 3)")
    parser.add_argument(
        "--streams",
        type=int,
        default=1,
        help="also decode this many at once, against llama-batched-bench",
    )
    parser.add_argument("--rounds", type=int, default=3, help="turns for each (default 3)")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    llama_bench = Path(shutil.which(args.llama_bench) or args.llama_bench).absolute()
    require_avx(llama_bench)

    flags = ["-m", args.model, "-t", args.t, "-p", args.p, "-n", args.n, "-r", args.r, "-o", "json"]
    if args.d != "0":  # Some builds have no such flag.
        flags += ["-d", args.d]
    ours: list[Entry] = []
    theirs: list[Entry] = []
    for turn in range(args.rounds):
        print(f"round {turn + 1} of {args.rounds}", file=sys.stderr)
        streams = ["-np", f"1,{args.streams}"] if args.streams > 1 else []
        ours += json.loads(run(args.headrace.absolute(), "bench", *flags, *streams).stdout)
        if streams:
            theirs += run_batched(llama_bench, args)
        theirs += json.loads(run(llama_bench, *flags, "-fa", "1", "-ngl", "0").stdout)
    print_table(ours, theirs)


if __name__ == "__main__":
    main()
