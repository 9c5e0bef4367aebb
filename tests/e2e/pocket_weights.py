"""The bundled model as transformers names it, with a matrix for each expert, and its writer."""

import functools
import json
import struct

import gguf
import head_files
import numpy as np
from harness import POCKET

KEY_HEADS, VALUE_HEADS, HEAD = 2, 4, 128
TRUNK = "model."

SIZES = {
    "vocab_size": 1024,
    "hidden_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": KEY_HEADS,
    "linear_num_value_heads": VALUE_HEADS,
    "linear_key_head_dim": HEAD,
    "linear_value_head_dim": HEAD,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25},
    "tie_word_embeddings": False,
    "eos_token_id": [976, 978],
}
MIXTURE = SIZES | {
    "model_type": "qwen3_5_moe_text",
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 128,
    "shared_expert_intermediate_size": 128,
}
DENSE = SIZES | {"model_type": "qwen3_5_text", "intermediate_size": 128}

TOP = {"token_embd": TRUNK + "embed_tokens", "output": "lm_head", "output_norm": TRUNK + "norm"}
DELTA = {
    "attn_qkv.weight": "in_proj_qkv.weight",
    "attn_gate.weight": "in_proj_z.weight",
    "ssm_alpha.weight": "in_proj_a.weight",
    "ssm_beta.weight": "in_proj_b.weight",
    "ssm_out.weight": "out_proj.weight",
    "ssm_conv1d.weight": "conv1d.weight",
    "ssm_norm.weight": "norm.weight",
    "ssm_a": "A_log",
    "ssm_dt.bias": "dt_bias",
}
DTYPES = {
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 32)},
}


def is_zero_centred(name):
    return "norm" in name and "linear_attn" not in name


def _grouped(values):
    """GGUF deals the value heads out among the key heads; this gathers them again."""
    heads = values.reshape(VALUE_HEADS // KEY_HEADS, KEY_HEADS, -1, *values.shape[1:])
    return heads.swapaxes(0, 1).reshape(values.shape)


def _delta(name, values):
    if name in ("attn_qkv.weight", "ssm_conv1d.weight"):
        keys = 2 * KEY_HEADS * HEAD
        values = np.vstack([values[:keys], _grouped(values[keys:])])
        return values[:, None] if "conv" in name else values
    if name == "ssm_out.weight":
        return _grouped(values.T).T
    if name == "ssm_norm.weight":
        return values
    return _grouped(np.log(-values) if name == "ssm_a" else values)


def trunk(tensors):
    """The floats that GGUF tensors stand for, with raw norms."""
    weights = {}
    for name, (data, kind) in tensors.items():
        values = np.array(gguf.dequantize(data, kind))
        if not name.startswith("blk."):
            weights[TOP[name.removesuffix(".weight")] + ".weight"] = values - ("norm" in name)
            continue
        _, layer, name = name.split(".", 2)
        scope = f"{TRUNK}layers.{layer}."
        if name in DELTA:
            weights[f"{scope}linear_attn.{DELTA[name]}"] = _delta(name, values)
            continue
        module = head_files.MODULES[name.removesuffix(".weight")].replace(head_files.LAYER, scope)
        if "switch_mlp" in module:
            for i, matrix in enumerate(values):
                weights[module.replace("switch_mlp", f"experts.{i}") + ".weight"] = matrix
        else:
            values = values[None] if module.endswith("expert_gate") else values
            weights[module + ".weight"] = values - is_zero_centred(module)
    return weights


@functools.cache
def mixture():
    """The bundled model, with its draft head."""
    head = {f"mtp.{name}": v for name, v in head_files.hf_head(experts="separate").items()}
    return head | trunk(head_files.gguf_trunk())


def dense():
    """Each layer keeps only its shared expert. That is no longer a good model, but it is one."""
    routed = (".experts.", ".mlp.gate.", "shared_expert_gate")
    return {
        name.replace("shared_expert.", ""): values
        for name, values in mixture().items()
        if not any(part in name for part in routed)
    }


def without_head(tensors):
    return {name: values for name, values in tensors.items() if "mtp." not in name}


def write_tensors(path, tensors):
    header, offset = {}, 0
    for name, values in tensors.items():
        span = [offset, offset := offset + values.nbytes]
        dtype = DTYPES[values.dtype.name]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for values in tensors.values():
            file.write(values.tobytes())


@functools.cache
def _text_files():
    fields = gguf.GGUFReader(POCKET).fields
    tokens, kinds, merges = (
        fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "token_type", "merges")
    )
    entries = list(enumerate(zip(tokens, kinds, strict=True)))
    tokenizer = {
        "added_tokens": [
            {"id": i, "content": token, "special": kind == gguf.TokenType.CONTROL}
            for i, (token, kind) in entries
            if kind in (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED)
        ],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
        "decoder": {"type": "ByteLevel"},
        "model": {
            "type": "BPE",
            "vocab": {token: i for i, (token, kind) in entries if kind == gguf.TokenType.NORMAL},
            "merges": merges,
        },
    }
    return {
        "tokenizer.json": json.dumps(tokenizer),
        "chat_template.jinja": fields["tokenizer.chat_template"].contents(),
    }


def write(folder, tensors, config):
    write_tensors(folder / "model.safetensors", tensors)
    for name, text in {**_text_files(), "config.json": json.dumps(config)}.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder
