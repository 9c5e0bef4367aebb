#!/usr/bin/env python3
"""Measure what structured output's masks cost for each token.

Each case runs in a new process, so "first" includes every mask that has to be worked out, and
"again" is the same reply under the same schema once more. The tests' grammar_driver must be built.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
from pathlib import Path
from typing import Any

Body = dict[str, Any]

ROOT = Path(__file__).resolve().parents[1]
STRING = {"type": "string"}
PROSE = (
    "The mill stands where the valley narrows, and its wheel has turned for three centuries. "
    'Visitors call it "the old clock", because the village once set its hours by the sound. '
    "水车在山谷里转动了三百年。 Repairs were made in 1851, 1923 and again last spring. "
)


def record(**properties: Body) -> Body:
    return {"type": "object", "properties": properties, "required": list(properties)}


def people() -> tuple[Body, str]:
    person = record(
        id={"type": "string", "format": "uuid"},
        name=STRING,
        email={"type": "string", "format": "email"},
        age={"type": "integer", "minimum": 0, "maximum": 150},
        role={"enum": ["miller", "smith", "carter"]},
        joined={"type": "string", "format": "date-time"},
    )
    rows = [
        {
            "id": f"{i * 2654435761 % 2**32:08x}-41d4-4a71-8e2b-446655440000",
            "name": name,
            "email": name.lower().replace(" ", ".") + "@example.org",
            "age": 31 + 7 * i,
            "role": "miller",
            "joined": f"2021-0{i + 1}-14T09:30:00Z",
        }
        for i, name in enumerate(["Ada Wright", "Chen Wei", "Noor Haddad", "Piet Smit"])
    ]
    return {"schema": {"type": "array", "items": person}}, json.dumps(rows, indent=2)


def tool_call() -> tuple[Body, str]:
    parameters = record(path={"type": "string", "maxLength": 200}, content=STRING)
    tools = [{"name": f"write_file_{i}", "parameters": parameters} for i in range(40)]
    code = (ROOT / "src/base/json.h").read_text() + (ROOT / "src/base/error.h").read_text()
    text = "<tool_call>\n<function=write_file_7>\n<parameter=path>\nsrc/base.h\n</parameter>\n"
    text += f"<parameter=content>\n{code}\n</parameter>\n</function>\n</tool_call>"
    return {"tools": tools}, text


def cases() -> dict[str, tuple[Body, str]]:
    summary = json.dumps({"summary": PROSE * 2}, ensure_ascii=False)
    full = {"type": "string", "minLength": 100, "maxLength": 2 * len(PROSE)}
    return {
        "Any object": ({"schema": {"type": "object"}}, people()[1].join(['{"people": ', "}"])),
        "Records with formats": people(),
        "Free string": ({"schema": record(summary=STRING)}, summary),
        "String filled to `maxLength`": ({"schema": record(summary=full)}, summary),
        "Counted pattern": (
            {"schema": record(summary={"pattern": f"^[^<>]{{1,{2 * len(PROSE)}}}$"})},
            summary,
        ),
        "Regex": ({"regex": r"([A-Z][a-z ,]{10,120}\. ?){1,5}"}, PROSE[:88] * 4),
        "Call among 40 tools": tool_call(),
    }


def measure(driver: Path, tokenizer: Path, request: Body, text: str) -> str:
    # The first grammar of a process indexes the vocabulary, which is shown on its own.
    requests = [{"regex": "a"}] + 2 * [{**request, "texts": [text]}]
    lines = "".join(json.dumps(each) + "\n" for each in requests)
    output = subprocess.check_output([driver, tokenizer], input=lines, text=True)
    index, first, again = map(json.loads, output.splitlines())
    if first.get("accepted") != [True]:
        raise SystemExit(f"the reply was not accepted: {first.get('error', text)}")
    cold, warm = first["token_seconds"], again["token_seconds"]
    return (
        f"{len(cold)} | {statistics.mean(cold) * 1e6:.0f} | {max(cold) * 1e3:.1f} | "
        f"{statistics.mean(warm) * 1e6:.0f} | {first['compile_seconds'] * 1e3:.1f} | "
        f"{index['compile_seconds'] * 1e3:.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", type=Path, help="a folder with Qwen's tokenizer.json")
    parser.add_argument("--driver", type=Path, default=ROOT / "build/tests/grammar_driver")
    arguments = parser.parse_args()
    print("| Case | Tokens | First, µs | Slowest, ms | Again, µs | Compile, ms | Index, ms |")
    print("|---|---|---|---|---|---|---|")
    for name, (request, text) in cases().items():
        print(f"| {name} | {measure(arguments.driver, arguments.tokenizer, request, text)} |")


if __name__ == "__main__":
    main()
