"""Encoders for recipes.py that pack and unpack with each format's own library."""

import functools
from types import SimpleNamespace
from unittest import mock

import encoders
import ml_dtypes
import mlx.core as mx
import numpy as np
import torch
from awq.modules.linear.gemm import WQLinear_GEMM
from awq.utils.packing_utils import dequantize_gemm
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.nvfp4 import base as nvfp4
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.utils.model import (
    convert_gptq_v1_to_v2_format_module,
    convert_gptq_v2_to_v1_format_module,
)
from gptqmodel.utils.paroquant import apply_paroquant_rotation_reference

# ModelOpt decorates a function that is not used here with what PyTorch has since removed.
with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor


def to_numpy(tensor):
    tensor = tensor.detach().contiguous()
    if dtype := getattr(ml_dtypes, str(tensor.dtype).removeprefix("torch."), None):
        return tensor.float().numpy().astype(dtype)
    return tensor.numpy()


def from_torch(encode):
    @functools.wraps(encode)
    def on_arrays(matrix):
        parts, decoded = encode(torch.tensor(matrix))
        assert decoded.dtype == torch.float32
        return {name: to_numpy(values) for name, values in parts.items()}, to_numpy(decoded)

    return on_arrays


def mlx(mode, bits=None, group=None, dtype=mx.bfloat16, two_levels=False):
    def encode(matrix):
        options = {"mode": mode, "bits": bits, "group_size": group}
        weights = mx.array(matrix).astype(dtype)
        if two_levels:
            options["global_scale"] = mx.abs(weights).max().astype(mx.float32)
        stored = mx.quantize(weights, **options)
        # MLX rounds its result to the type of the scales, so it gets them as floats.
        wide = [part.astype(mx.float32) if part.dtype == dtype else part for part in stored]
        decoded = mx.dequantize(*wide, **options, dtype=mx.float32)
        parts = {
            name: np.array(exact).astype(ml_dtypes.bfloat16)
            if part.dtype == mx.bfloat16
            else np.array(part)
            for name, part, exact in zip(("weight", "scales", "biases"), stored, wide, strict=False)
        }
        if two_levels:
            parts["global_scale"] = np.array(options["global_scale"])
        return parts, np.array(decoded)

    return encode


@from_torch
def modelopt_nvfp4(matrix):
    packed, scales, tensor_scale = NVFP4QTensor.quantize(matrix, 16)
    decoded = packed.dequantize(scale=scales, double_scale=tensor_scale, block_sizes={-1: 16})
    parts = {"weight": packed._quantized_data, "weight_scale": scales}
    return parts | {"weight_scale_2": tensor_scale, "input_scale": torch.tensor(0.01)}, decoded


def modelopt_fp8(name, block=None):
    blocks = block and {-1: block, -2: block}

    @from_torch
    def encode(matrix):
        packed, scales = FP8QTensor.quantize(matrix, block_sizes=blocks)
        decoded = packed.dequantize(scale=scales, block_sizes=blocks)
        return {"weight": packed._quantized_data, name: scales}, decoded

    return encode


def compressed_tensors(format_name, **settings):
    arguments = QuantizationArgs(**settings)
    scheme = QuantizationScheme(targets=["Linear"], weights=arguments)
    compressor = BaseCompressor.get_value_from_registry(format_name)

    @from_torch
    def encode(matrix):
        rows, columns = arguments.block_structure or (1, arguments.group_size or matrix.shape[1])
        blocks = matrix.reshape(len(matrix) // rows, rows, -1, columns)
        state = {"weight": matrix}
        if format_name.startswith("nvfp4"):
            state["weight_global_scale"] = generate_gparam(matrix.min(), matrix.max())
        state["weight_scale"], state["weight_zero_point"] = calculate_qparams(
            blocks.amin((1, 3)), blocks.amax((1, 3)), arguments, state.get("weight_global_scale")
        )
        parts = compressor.compress(state, scheme)
        return parts, decompress(compressor, parts, scheme)

    return encode


def decompress(compressor, parts, scheme):
    """The FP4 compressors work in the type that their unpacking gives, which is BF16."""
    wide = functools.partial(nvfp4.unpack_fp4_from_uint8, dtype=torch.float32)
    with mock.patch.object(nvfp4, "unpack_fp4_from_uint8", wide):
        return compressor.decompress(parts, scheme)["weight"].float()


def rounded(matrix, bits, group, symmetric=False, shuffled=False):
    """Neither AutoAWQ nor GPTQModel rounds a matrix without calibration data."""
    index = encoders.group_index(matrix.shape[1], group, shuffled)
    _, scales, zeros, weights = encoders.to_integers(
        matrix.numpy(), bits, index, symmetric, np.float16
    )
    layer = torch.nn.Linear(*matrix.shape[::-1], bias=False, device="meta")
    layer.weight = torch.nn.Parameter(torch.tensor(weights), requires_grad=False)
    return layer, torch.tensor(scales).float(), torch.tensor(zeros), torch.tensor(index)


def gptqmodel(bits, group, symmetric=False, shuffled=False, version=1):
    @from_torch
    def encode(matrix):
        # Rows of one sign have the zero point 0, which version 1 can store only by borrowing.
        matrix[3] = matrix[3].abs()
        rows, columns = matrix.shape
        module = TorchLinear(bits, group or -1, symmetric, shuffled, columns, rows)
        module.pack_original(*rounded(matrix, bits, group, symmetric, shuffled))
        settings = SimpleNamespace(bits=bits, pack_dtype=torch.int32)
        if version == 1:
            convert_gptq_v2_to_v1_format_module(module, settings)
        parts = {
            name: getattr(module, name).clone() for name in ("qweight", "qzeros", "scales", "g_idx")
        }
        if version == 1:
            convert_gptq_v1_to_v2_format_module(module, bits, torch.int32)
        module.scales = module.scales.float()
        with torch.compiler.set_stance("force_eager"):
            return parts, module.dequantize_weight().T

    return encode


def autoawq(group):
    @from_torch
    def encode(matrix):
        layer, scales, zeros, _ = rounded(matrix, 4, group)
        module = WQLinear_GEMM.from_linear(layer, 4, group, scales=scales.T, zeros=zeros.T)
        decoded = dequantize_gemm(module.qweight, module.qzeros, module.scales.float(), 4, group)
        return {name: getattr(module, name) for name in ("qweight", "qzeros", "scales")}, decoded.T

    return encode


def paroquant_rotation(rows, theta, pairs, channel_scales):
    """GPTQModel's reference, as ParoQuant's own needs CUDA or Metal."""
    tensors = map(torch.tensor, (rows, pairs, theta, channel_scales))
    return apply_paroquant_rotation_reference(*tensors).numpy()
