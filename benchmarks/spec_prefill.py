#!/usr/bin/env python3
"""Measure what SpecPrefill gains in speed, and what it costs in recall. Needs NumPy."""

from __future__ import annotations

import argparse
import json
import random
import re
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from serving import PROGRAM, Server, serve

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tools"))

import synth_gguf as synth  # noqa: E402

CHUNK = 32

# The question, the fact, and its possible values.
FACTS = [
    ("What is the code of Maria's locker?", "The code of Maria's locker is {}.", "4821 7395 2648"),
    ("What is the name of Tom's parrot?", "Tom's parrot is named {}.", "Biscuit Pepper Waffle"),
    ("In which city was Priya born?", "Priya was born in the city of {}.", "Lisbon Oslo Lima"),
    ("What colour is the captain's bicycle?", "The captain's bicycle is {}.", "purple pink orange"),
    ("What is the password of the mill?", "The password of the mill is {}.", "walnut comet tulip"),
    ("Which instrument does Omar play?", "Omar plays the {}.", "trombone banjo cello"),
]


def small_tensors(layers: int) -> Iterator[synth.Tensor]:
    """Qwen3.5-0.8B's shapes, with its tied head."""
    hidden, ffn, heads, kv, values, value_heads = 1024, 3584, 8 * 256, 2 * 256, 2048, 16
    damped = synth.RESIDUAL_GAIN
    yield synth.matrix("token_embd", hidden, synth.VOCAB, kind=synth.Kind.Q6_K)
    yield synth.norm("output_norm", hidden)
    for layer in range(layers):
        blk, mixed = f"blk.{layer}", synth.mixed_kind(layer, layers)
        attention = (layer + 1) % synth.ATTENTION_INTERVAL == 0
        shapes = {
            "attn_q": (hidden, 2 * heads),
            "attn_k": (hidden, kv),
            "attn_v": (hidden, kv),
            "attn_output": (heads, hidden),
            "attn_qkv": (hidden, 3 * values),
            "attn_gate": (hidden, values),
            "ssm_alpha": (hidden, value_heads),
            "ssm_beta": (hidden, value_heads),
            "ssm_conv1d": (synth.GDN_CONV, 3 * values),
            "ssm_a": (value_heads,),
            "ssm_dt": (value_heads,),
            "ssm_out": (values, hidden),
        }
        for tensor in (synth.attention_tensors if attention else synth.delta_net_tensors)(
            blk, mixed
        ):
            yield replace(tensor, shape=shapes.get(tensor.name.split(".")[2], tensor.shape))
        yield synth.norm(f"{blk}.attn_norm", hidden)
        yield synth.norm(f"{blk}.post_attention_norm", hidden)
        yield synth.matrix(f"{blk}.ffn_gate", hidden, ffn)
        yield synth.matrix(f"{blk}.ffn_up", hidden, ffn)
        yield synth.matrix(f"{blk}.ffn_down", ffn, hidden, kind=mixed, gain=damped)


def write_small_draft(path: Path, layers: int) -> None:
    fields = {
        key.replace(synth.ARCH, "qwen35"): value
        for key, value in synth.metadata(layers, False, synth.VOCAB).items()
        if "expert" not in key
    }
    fields |= {
        "general.architecture": "qwen35",
        "general.name": "Synthetic Qwen3.5-0.8B (random weights)",
        "qwen35.embedding_length": 1024,
        "qwen35.feed_forward_length": 3584,
        "qwen35.attention.head_count": 8,
        "qwen35.ssm.time_step_rank": 16,
        "qwen35.ssm.inner_size": 2048,
    }
    tensors = list(small_tensors(layers))
    with path.open("wb") as file:
        file.write(synth.header(fields, tensors))
        for tensor in tensors:
            file.writelines(synth.tensor_data(tensor, 1))


def post(server: Server, path: str, **fields: object) -> Any:
    with server.open(path, fields) as reply:
        return json.load(reply)


def dropped(reply: Any) -> int:
    [message] = [one["message"] for one in reply["notices"] if one["code"] == "specprefill"]
    return int(re.findall(r"\d+", message)[0])


def speed(server: Server, args: argparse.Namespace) -> None:
    prompt = random.Random(1).choices(range(1000, 100000), k=args.p)
    server.complete(prompt=prompt[:600], max_tokens=1)
    print("| Round | Whole, s | SpecPrefill, s | Tokens read | Speed-up |\n|--:|--:|--:|--:|--:|")
    ratios = []
    for round_ in range(1, args.r + 1):
        replies = [
            server.complete(prompt=prompt, max_tokens=1, specprefill=on) for on in (False, True)
        ]
        whole, thinned = (reply["timings"]["prompt_ms"] / 1000 for reply in replies)
        ratios.append(whole / thinned)
        read = f"{args.p - dropped(replies[1])} of {args.p}"
        print(f"| {round_} | {whole:.1f} | {thinned:.1f} | {read} | {ratios[-1]:.2f} |", flush=True)
    print(f"\nThe median speed-up is {statistics.median(ratios):.2f}.")


def planted(generator: random.Random, words: int) -> tuple[str, list[tuple[str, str]]]:
    """Sentences of the licence with every fact among them, and each question with its answer."""
    prose = re.split(r"(?<=[.;]) ", " ".join((ROOT / "LICENSE").read_text().split()))
    sentences: list[str] = []
    while sum(len(sentence.split()) for sentence in sentences) < words:
        sentences.append(generator.choice(prose))
    answers = []
    for question, fact, values in FACTS:
        value = generator.choice(values.split())
        sentences.insert(generator.randrange(len(sentences)), fact.format(value))
        answers.append((question, value))
    return " ".join(sentences), answers


def random_chunks(generator: random.Random, prompt: list[int], drop: int) -> list[int]:
    """Drops as many tokens, and spares about as much at each end as SpecPrefill does."""
    chunks = [prompt[at : at + CHUNK] for at in range(0, len(prompt), CHUNK)]
    closing = min(16, (len(chunks) - drop // CHUNK) // 2)
    gone = set(generator.sample(range(2, len(chunks) - closing), drop // CHUNK))
    return [token for at, chunk in enumerate(chunks) if at not in gone for token in chunk]


def recall(server: Server, args: argparse.Namespace) -> None:
    generator = random.Random(1)
    right: Counter[str] = Counter()
    lengths = []
    for _ in range(args.r):
        text, answers = planted(generator, args.words)
        for question, answer in answers:
            messages = [{"role": "user", "content": f"{text}\n\n{question}"}]
            rendered = post(server, "/apply-template", messages=messages)["prompt"]
            prompt = post(server, "/tokenize", content=rendered)["tokens"]
            lengths.append(len(prompt))
            usual = {"max_tokens": 48, "temperature": 0, "ignore_eos": False}
            thinned = server.complete(prompt=prompt, **usual)
            blind = random_chunks(generator, prompt, dropped(thinned))
            usual["specprefill"] = False
            for name, reply in {
                "The whole prompt": server.complete(prompt=prompt, cache_prompt=True, **usual),
                "SpecPrefill's chunks": thinned,
                "Random chunks": server.complete(prompt=blind, **usual),
            }.items():
                said = reply["choices"][0]["text"]
                right[name] += answer.lower() in said.lower()
                print(f"{answer}: {name}: {said!r}", file=sys.stderr)
    print(f"Prompts have {min(lengths)} to {max(lengths)} tokens.\n")
    print("| The model reads | Right answers |\n|---|--:|")
    for name, count in right.items():
        print(f"| {name} | {count} of {len(lengths)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", choices=("speed", "recall"))
    parser.add_argument("model", type=Path)
    parser.add_argument(
        "--draft", type=Path, help="default: random weights in Qwen3.5-0.8B's shapes"
    )
    parser.add_argument("--draft-layers", type=int, default=4, help="of that one (default 4 of 24)")
    parser.add_argument("--keep", default="0.2", help="the share to keep (default 0.2)")
    parser.add_argument("--words", type=int, default=2000, help="in a text (default 2000)")
    parser.add_argument("--headrace", type=Path, default=PROGRAM)
    parser.add_argument("-t", default="2", help="threads (default 2)")
    parser.add_argument("-p", type=int, default=10240, help="tokens to time (default 10240)")
    parser.add_argument("-r", type=int, default=3, help="rounds, or texts (default 3)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        draft = args.draft or Path(folder) / "draft.gguf"
        if not args.draft:
            write_small_draft(draft, args.draft_layers)
        flags = ["--specprefill", str(draft), "--specprefill-keep", args.keep]
        flags += ["--specprefill-threshold", "0", "-t", args.t]
        with serve(args.headrace, args.model, *flags) as server:
            (speed if args.test == "speed" else recall)(server, args)


if __name__ == "__main__":
    main()
