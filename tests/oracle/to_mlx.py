"""Converts a saved model with mlx-lm, and reads back the weights that the result stands for."""

import json

import mlx.core as mx
import mlx_lm
import numpy as np
import torch


def read_dequantised(folder):
    quantization = json.loads((folder / "config.json").read_text())["quantization"]
    stored = mx.load(str(folder / "model.safetensors"))
    weights = {}
    for name, value in stored.items():
        module = name.removesuffix(".weight")
        if f"{module}.scales" in stored:
            settings = quantization.get(module, quantization)
            scales, biases = (stored[f"{module}.{part}"] for part in ("scales", "biases"))
            value = mx.dequantize(
                value,
                scales.astype(mx.float32),
                biases.astype(mx.float32),
                group_size=settings["group_size"],
                bits=settings["bits"],
            )
        weights[name] = torch.from_numpy(np.array(value.astype(mx.float32)))
    return weights


def hybrid_weight(weights, name):
    """Undoes mlx-lm's changes to a Qwen3.5 parameter."""
    name = "language_model." + name.replace("model.language_model.", "model.")
    if ".experts." in name:
        mlp, projections = name.removesuffix("_proj").split(".experts.")
        parts = [weights[f"{mlp}.switch_mlp.{part}_proj.weight"] for part in projections.split("_")]
        return torch.cat(parts, dim=1)
    if "conv1d" in name:
        return weights[name].transpose(1, 2)
    if name.endswith("norm.weight") and "linear_attn" not in name:
        return weights[name] - 1
    return weights[name]


def convert(model, source, destination, **options):
    """Quantises `source`, which holds `model`, and gives `model` the quantised weights."""
    mlx_lm.convert(str(source), str(destination), quantize=True, **options)
    weights = read_dequantised(destination)
    hybrid = model.config.model_type.startswith("qwen3_5")
    for name, parameter in model.named_parameters():
        if ".visual." not in name:
            parameter.copy_(hybrid_weight(weights, name) if hybrid else weights[name])
    return destination
