#!/usr/bin/env python3
"""Write src/quant/codecs/lattice_tables.h from the tables in the `gguf` package."""

from __future__ import annotations

import importlib.metadata
from pathlib import Path

import gguf
import numpy as np

OUTPUT = Path(__file__).resolve().parents[1] / "src/quant/codecs/lattice_tables.h"
TABLES = {
    "IQ1_S": "kIq1",
    "IQ2_XXS": "kIq2Xxs",
    "IQ2_XS": "kIq2Xs",
    "IQ2_S": "kIq2S",
    "IQ3_XXS": "kIq3Xxs",
    "IQ3_S": "kIq3S",
}
WIDTH = 100
HEAD = """\
// The points of GGUF's lattices, which follow no formula. Written by tools/write_lattices.py.
//
// A coordinate is given by its rank among the lattice's three or eight levels. Each character, less
// '*', holds the ranks of half a point as digits in that base, the first lowest.
//
// The data comes from the `gguf` Python package, under this licence:
//
{licence}
#pragma once

#include <string_view>

namespace headrace::quant::lattice_tables {{
"""


def characters(name: str) -> str:
    kind = getattr(gguf.quants, name)
    kind.init_grid()
    levels, ranks = np.unique(kind.grid, return_inverse=True)
    digits = ranks.reshape(-1, kind.grid.shape[-1] // 2)
    numbers = digits @ len(levels) ** np.arange(digits.shape[1])
    return "".join(chr(ord("*") + number) for number in numbers)


def main() -> None:
    licence = importlib.metadata.distribution("gguf").read_text("licenses/LICENSE") or ""
    text = HEAD.format(licence="\n".join(f"// {line}".rstrip() for line in licence.splitlines()))
    for name, constant in TABLES.items():
        table = characters(name)
        lines = "\n".join(table[at : at + WIDTH] for at in range(0, len(table), WIDTH))
        text += f'\ninline constexpr std::string_view {constant} = R"(\n{lines}\n)";\n'
    OUTPUT.write_text(text + "\n}  // namespace headrace::quant::lattice_tables\n")


if __name__ == "__main__":
    main()
