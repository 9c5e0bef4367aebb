"""Each KV type against transformers, whose keys and values pass through the type's formulas.

q8_0 and q4_0 are the gguf package's. The rotation is a dense matrix here, attention is in floats,
and the centroids are found afresh.
"""

import functools
import random
from statistics import NormalDist, fmean

import gguf
import numpy as np
import pytest
import torch
from harness import Server
from reference import reference_steps
from scoring import forced_gaps
from tiny_models import VOCABULARY, build, save
from transformers import AttentionInterface

PROMPT = random.Random(0).choices(range(VOCABULARY), k=300)
SEEDS = {"keys": 1, "values": 2}
TURBO = {"tq4": (4, 46.5), "tq3": (3, 53)}  # Bits, and the level that stands for 1.

# One attention layer each. In a second, rounding that differs in the first would flip some codes.
MODELS = {
    "hybrid, heads of 256": ("moe", {"head_dim": 256, "rope": {"mrope_section": [11, 11, 10]}}),
    "llama, heads of 80": ("llama", {"head_dim": 80, "num_hidden_layers": 1}),
}


def rotation(side, width):
    window = 1 << (width.bit_length() - 1)
    state, signs = SEEDS[side], []
    for _ in range(window):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        signs.append(-1 if state >> 63 else 1)
    hadamard = functools.reduce(np.kron, [[[1, 1], [1, -1]]] * (window.bit_length() - 1))
    whole = np.eye(width)
    for start in sorted({0, width - window}):
        rows = slice(start, start + window)
        whole[rows] = (hadamard * signs / window**0.5) @ whole[rows]
    return whole


@functools.cache
def centroids(bits):
    """Lloyd and Max's, for a unit Gaussian."""
    normal = NormalDist()
    points = np.linspace(-2, 2, 2**bits)
    for _ in range(2000):
        edges = [-40, *(points[1:] + points[:-1]) / 2, 40]
        points = -np.diff([*map(normal.pdf, edges)]) / np.diff([*map(normal.cdf, edges)])
    return points


def turboquant(y, bits, unit):
    levels = np.rint(centroids(bits) * unit)
    length = np.linalg.norm(y, axis=-1, keepdims=True)
    wanted = y / length * y.shape[-1] ** 0.5 * unit
    chosen = levels[np.abs(wanted[..., None] - levels).argmin(-1)]
    return chosen * (length / np.linalg.norm(chosen, axis=-1, keepdims=True)).astype(np.float16)


def stored(heads, name, side):
    """What the cache gives back for these keys or values."""
    if name == "f16":
        return heads.half().float()
    size = heads.shape[-1]
    turn = rotation(side, -(-size // 32) * 32)[:, :size]
    y = heads.numpy() @ turn.T
    if name in TURBO:
        y = turboquant(y, *TURBO[name])
    else:
        kind = gguf.GGMLQuantizationType[name.upper()]
        y = gguf.dequantize(gguf.quantize(y.astype(np.float32), kind), kind)
    return torch.from_numpy(y @ turn).float()


def steps_with(model, keys, values):
    def attend(_module, query, key, value, _mask=None, *, scaling, **_):
        key, value = stored(key, keys, "keys"), stored(value, values, "values")
        out = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, is_causal=True, scale=scaling, enable_gqa=True
        )
        return out.transpose(1, 2), None

    AttentionInterface.register("stored", attend)
    model.set_attn_implementation("stored")
    return reference_steps(model, PROMPT[:1], PROMPT[1:])


@pytest.mark.parametrize(
    ("keys", "values"),
    [*((name, name) for name in ["q8_0", "q4_0", "tq4", "tq3"]), ("f16", "tq4"), ("q4_0", "f16")],
)
@pytest.mark.parametrize("name", MODELS)
def test_the_formulas_explain_what_a_type_changes(tmp_path, name, keys, values):
    family, changes = MODELS[name]
    model = build(family, **changes)
    with Server(save(model, tmp_path), "-c", 1024, "-t", 1, "-ctk", keys, "-ctv", values) as server:
        same, f16 = (
            fmean(forced_gaps(server, PROMPT[:1], PROMPT[1:], steps_with(model, *types)))
            for types in [(keys, values), ("f16", "f16")]
        )
    print(f"{name}, {keys} and {values}: mean gap {same:.6f}, and {f16:.6f} to f16")
    assert same < f16 / 10
