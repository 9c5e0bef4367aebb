#!/usr/bin/env python3
"""Write the model of synth_gguf.py as a safetensors checkpoint, to time an encoding.

Its codes are random and its scales alike. Needs only NumPy.
"""

from __future__ import annotations

import argparse
import json
import math
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import synth_gguf as synth
from numpy.typing import NDArray

NAMES = {
    "token_embd": "embed_tokens",
    "output_norm": "norm",
    "attn_norm": "input_layernorm",
    "post_attention_norm": "post_attention_layernorm",
    "attn_qkv": "linear_attn.in_proj_qkv",
    "attn_gate": "linear_attn.in_proj_z",
    "ssm_alpha": "linear_attn.in_proj_a",
    "ssm_beta": "linear_attn.in_proj_b",
    "ssm_conv1d": "linear_attn.conv1d",
    "ssm_a": "linear_attn.A_log",
    "ssm_dt.bias": "linear_attn.dt_bias",
    "ssm_norm": "linear_attn.norm",
    "ssm_out": "linear_attn.out_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
    **{f"attn_{x}": f"self_attn.{x}_proj" for x in "qkv"},
    **{f"attn_{x}_norm": f"self_attn.{x}_norm" for x in "qk"},
    **{f"ffn_{x}_shexp": f"mlp.shared_expert.{x}_proj" for x in ("gate", "up", "down")},
    **{f"ffn_{x}_exps": f"mlp.experts.{{}}.{x}_proj" for x in ("gate", "up", "down")},
}
WIDTHS = {"U8": 1, "F8_E4M3": 1, "F16": 2, "I16": 2, "F32": 4, "I32": 4, "U32": 4}
GROUP, ROUNDS = 128, 8
RNG = np.random.default_rng(0)
# Patterns repeat, so their lengths are odd: no two rows come out alike.
NOISE = RNG.integers(0, 256, (1 << 20) + 1, dtype=np.uint8)
FP8_NOISE = NOISE & 0xBF  # Below 2, and so never a NaN.
NORMAL = RNG.normal(size=(1 << 18) + 1)


class Stored(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    pattern: NDArray[Any]  # Repeated to fill the tensor.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * WIDTHS[self.dtype]


Parts = dict[str, Stored]
Encoder = Callable[[int, int, float], Parts]


def constant(dtype: str, shape: tuple[int, ...], value: float) -> Stored:
    return Stored(dtype, shape, np.full(4096, value, {"F16": "<f2", "F32": "<f4"}.get(dtype, "u1")))


def plain(rows: int, columns: int, std: float) -> Parts:
    return {"weight": Stored("F16", (rows, columns), (std * NORMAL).astype("<f2"))}


def mlx(rows: int, columns: int, std: float) -> Parts:
    return {
        "weight": Stored("U32", (rows, columns // 8), NOISE),
        "scales": constant("F16", (rows, columns // 64), std / 4.6),
        "biases": constant("F16", (rows, columns // 64), -7.5 * std / 4.6),
    }


def nvfp4(rows: int, columns: int, std: float) -> Parts:
    return {
        "weight": Stored("U8", (rows, columns // 2), NOISE),
        "weight_scale": constant("F8_E4M3", (rows, columns // 16), 0x70),  # 128
        "weight_scale_2": constant("F32", (), std / 2.9 / 128),
    }


def fp8(rows: int, columns: int, std: float) -> Parts:
    return {
        "weight": Stored("F8_E4M3", (rows, columns), FP8_NOISE),
        "weight_scale_inv": constant("F32", (rows // GROUP, columns // GROUP), 1.7 * std),
    }


def awq(rows: int, columns: int, std: float) -> Parts:
    zeros = np.repeat(np.array([0x77, 0x88], "u1"), rows // 2)  # On average, the middle code.
    return {
        "qweight": Stored("I32", (columns, rows // 8), NOISE),
        "qzeros": Stored("I32", (columns // GROUP, rows // 8), zeros),
        "scales": constant("F16", (columns // GROUP, rows), std / 4.6),
    }


def rotation(columns: int) -> Parts:
    pairs = RNG.permuted(
        np.tile(np.arange(GROUP, dtype="<i2"), (ROUNDS * columns // GROUP, 1)), axis=1
    )
    return {
        "theta": Stored("F16", (ROUNDS, columns // 2), NORMAL.astype("<f2")),
        "pairs": Stored("I16", (ROUNDS, columns), pairs),
        "channel_scales": constant("F16", (1, columns), 1),
    }


class Format(NamedTuple):
    encoder: Encoder
    left_plain: tuple[str, ...]
    config: dict[str, Any]
    rotated: bool = False


USUALLY_PLAIN = ("embed_tokens", "in_proj_a", "in_proj_b", "lm_head")
INTEGERS = {"bits": 4, "group_size": GROUP}
FORMATS = {
    "MLX-4bit": Format(mlx, (), {"bits": 4, "group_size": 64}),
    "ModelOpt-NVFP4": Format(nvfp4, USUALLY_PLAIN[:3], {"quant_method": "modelopt"}),
    "AWQ": Format(awq, USUALLY_PLAIN, INTEGERS | {"quant_method": "awq", "version": "gemm"}),
    "ParoQuant": Format(
        awq, USUALLY_PLAIN, INTEGERS | {"quant_method": "paroquant", "krot": ROUNDS}, rotated=True
    ),
    "FP8": Format(fp8, USUALLY_PLAIN, {"quant_method": "fp8", "weight_block_size": [GROUP, GROUP]}),
}


def module_name(tensor: synth.Tensor) -> str:
    name = tensor.name.removesuffix(".weight")
    if not name.startswith("blk."):
        return "lm_head" if name == "output" else f"model.{NAMES[name]}"
    _, layer, role = name.split(".", 2)
    return f"model.layers.{layer}.{NAMES[role]}"


def floats(module: str, tensor: synth.Tensor) -> tuple[str, Stored]:
    values = np.frombuffer(b"".join(synth.tensor_data(tensor, 0)), "<f4")
    shape = tensor.shape[::-1]
    if module.endswith("A_log"):
        values = np.log(-values)
    elif module.endswith("norm") and "linear_attn" not in module:
        values = values - 1
    elif module.endswith(("conv1d", "expert_gate")):
        shape = (*shape[:-1], 1, shape[-1])
    return module + ".weight" * tensor.name.endswith(".weight"), Stored("F32", shape, values)


def stored_tensors(tensor: synth.Tensor, chosen: Format) -> Iterator[tuple[str, Stored]]:
    module = module_name(tensor)
    if tensor.kind is synth.Kind.F32:
        yield floats(module, tensor)
        return
    columns, rows, *experts = tensor.shape
    encoder = plain if module.endswith(chosen.left_plain) else chosen.encoder
    parts = encoder(rows, columns, tensor.std)
    for expert in range(math.prod(experts)):
        yield from ((f"{module.format(expert)}.{name}", part) for name, part in parts.items())
    if chosen.rotated and encoder is not plain:
        prefix = module + "."
        if experts:
            prefix = module.split("{")[0] + ("down" if "down" in module else "gate_up") + "_weight_"
        yield from ((prefix + name, part) for name, part in rotation(columns).items())


def config(layers: int, tokens: int, chosen: Format) -> dict[str, Any]:
    return {
        "model_type": "qwen3_5_moe_text",
        "vocab_size": tokens,
        "eos_token_id": synth.IM_END - (synth.VOCAB - tokens),
        "hidden_size": synth.HIDDEN,
        "num_hidden_layers": layers,
        "max_position_embeddings": synth.CONTEXT,
        "num_attention_heads": synth.HEADS,
        "num_key_value_heads": synth.KV_HEADS,
        "head_dim": synth.HEAD_DIM,
        "linear_num_key_heads": synth.GDN_K_HEADS,
        "linear_num_value_heads": synth.GDN_V_HEADS,
        "linear_key_head_dim": synth.GDN_DIM,
        "linear_value_head_dim": synth.GDN_DIM,
        "num_experts": synth.EXPERTS,
        "num_experts_per_tok": synth.EXPERTS_USED,
        "moe_intermediate_size": synth.EXPERT_FF,
        "shared_expert_intermediate_size": synth.EXPERT_FF,
        "rope_parameters": {"rope_theta": 1e7, "partial_rotary_factor": 0.25},
        "quantization_config": chosen.config,
    }


def tokenizer(size: int) -> dict[str, Any]:
    fields: dict[str, Any] = synth.vocabulary(size)
    tokens, kinds, merges = (
        fields[f"tokenizer.ggml.{k}"] for k in ("tokens", "token_type", "merges")
    )
    return {
        "added_tokens": [
            {"id": i, "content": tokens[i], "special": kind == synth.CONTROL}
            for i, kind in enumerate(kinds)
            if kind in (synth.CONTROL, synth.USER_DEFINED)
        ],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "model": {
            "type": "BPE",
            "vocab": {tokens[i]: i for i, kind in enumerate(kinds) if kind == synth.NORMAL},
            "merges": merges,
        },
    }


def write(folder: Path, layers: int, tokens: int, chosen: Format) -> None:
    tensors: Parts = {}
    for tensor in synth.model_tensors(layers, False, tokens):
        tensors.update(stored_tensors(tensor, chosen))
    header, end = {}, 0
    for name, stored in tensors.items():
        span = [end, end := end + stored.nbytes]
        header[name] = {"dtype": stored.dtype, "shape": stored.shape, "data_offsets": span}
    text = json.dumps(header).encode()

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config(layers, tokens, chosen)))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer(tokens)))
    (folder / "chat_template.jinja").write_text(synth.CHAT_TEMPLATE)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for stored in tensors.values():
            pattern = stored.pattern.reshape(-1).view(np.uint8).data
            for start in range(0, stored.nbytes, len(pattern)):
                file.write(pattern[: stored.nbytes - start])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="folder to write")
    parser.add_argument("--type", choices=FORMATS, required=True)
    synth.add_size_arguments(parser, synth.LAYERS, synth.VOCAB)
    args = parser.parse_args()
    write(args.output, args.layers, args.vocabulary, FORMATS[args.type])


if __name__ == "__main__":
    main()
