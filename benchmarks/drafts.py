#!/usr/bin/env python3
"""Measure decoding with drafts against plain decoding, in turns on one server.

Flags that this script does not know go to `headrace serve`.
"""

from __future__ import annotations

import argparse
import statistics
import sys
from pathlib import Path

from serving import PROGRAM, serve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", type=Path)
    parser.add_argument("--headrace", type=Path, default=PROGRAM)
    parser.add_argument("--prompt", default="Once upon a time", help="raw text, or @FILE")
    parser.add_argument("--temperature", type=float, default=1, help="(default 1)")
    parser.add_argument("-n", type=int, default=64, help="tokens in each reply (default 64)")
    parser.add_argument("--rounds", type=int, default=20, help="turns for each (default 20)")
    args, flags = parser.parse_known_args()
    prompt = Path(args.prompt[1:]).read_text() if args.prompt.startswith("@") else args.prompt
    fields = {"prompt": prompt, "max_tokens": args.n, "temperature": args.temperature, "top_k": 20}

    ratios = []
    drafted = accepted = 0
    with serve(args.headrace, args.model, *flags) as server:
        for seed in range(args.rounds):
            # Each goes first in turn, so that drift favours neither.
            order = (True, False) if seed % 2 else (False, True)
            replies = {draft: server.complete(draft=draft, seed=seed, **fields) for draft in order}
            if replies[True]["choices"] != replies[False]["choices"]:
                sys.exit("drafts changed the reply")
            timings = replies[True]["timings"]
            ratios.append(replies[False]["timings"]["predicted_ms"] / timings["predicted_ms"])
            drafted += timings["draft_n"]
            accepted += timings["draft_n_accepted"]
    low, median, high = statistics.quantiles(ratios, n=4)
    print(f"{median:.3f} times plain speed (quartiles {low:.3f} and {high:.3f})")
    print(f"{accepted} of {drafted} drafts accepted, in {args.rounds * args.n} tokens")


if __name__ == "__main__":
    main()
