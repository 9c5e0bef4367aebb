"""Each safetensors encoding from its definition, for recipes.py. tests/oracle has its maker's."""

import numpy as np
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e8m0fnu

AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def floats(values):
    return np.asarray(values).astype(np.float32)


def pack(codes, bits, dtype=np.int32):
    """Each row as a stream of bits, lowest first, padded to whole words."""
    stream = (codes.astype(np.uint8)[..., None] >> np.arange(bits, dtype=np.uint8)) & 1
    stream = stream.reshape(len(codes), -1)
    stream = np.pad(stream, ((0, 0), (0, -stream.shape[1] % 32)))
    return np.ascontiguousarray(np.packbits(stream, axis=1, bitorder="little")).view(dtype)


def pack_awq(codes):
    codes = np.pad(codes, ((0, 0), (0, -codes.shape[1] % 8)))
    return pack(codes.reshape(len(codes), -1, 8)[..., AWQ_ORDER].reshape(codes.shape), 4)


def group_index(columns, group, shuffled=False):
    index = np.arange(columns, dtype=np.int32) // (group or columns)
    return np.random.default_rng(columns).permutation(index) if shuffled else index


def to_integers(matrix, bits, index, symmetric, dtype, least_zero=0):
    """Codes, the scale and the zero point of each group, and what they all stand for."""
    groups = [matrix[:, index == group] for group in range(index.max() + 1)]
    low, high = (np.stack([pick(g, axis=1) for g in groups], 1) for pick in (np.min, np.max))
    top = 2**bits - 1
    width = 2 * np.maximum(high, -low) if symmetric else high - low
    scales = np.maximum(width / top, 1e-4).astype(dtype)
    zeros = np.clip(np.rint(-low / floats(scales)), least_zero, top)
    zeros = np.full_like(zeros, 2 ** (bits - 1)) if symmetric else zeros
    codes = np.clip(np.rint(matrix / floats(scales)[:, index]) + zeros[:, index], 0, top)
    return codes, scales, zeros, floats(scales)[:, index] * (codes - zeros[:, index])


def gptq(bits, group, symmetric=False, shuffled=False, offset=1, dtype=np.float16, indexed=True):
    def encode(matrix):
        index = group_index(matrix.shape[1], group, shuffled)
        codes, scales, zeros, decoded = to_integers(matrix, bits, index, symmetric, dtype, offset)
        parts = {"qweight": pack(codes, bits).T, "qzeros": pack(zeros.T - offset, bits)}
        return parts | {"scales": scales.T} | ({"g_idx": index} if indexed else {}), decoded

    return encode


def awq(group, symmetric=False):
    def encode(matrix):
        index = group_index(matrix.shape[1], group)
        codes, scales, zeros, decoded = to_integers(matrix, 4, index, symmetric, np.float16)
        parts = {"qweight": pack_awq(codes.T), "scales": scales.T}
        return parts | ({} if symmetric else {"qzeros": pack_awq(zeros.T)}), decoded

    return encode


def pack_quantized(bits, group, symmetric=True, shuffled=False, dtype=bfloat16):
    def encode(matrix):
        index = group_index(matrix.shape[1], group, shuffled)
        codes, scales, zeros, decoded = to_integers(matrix, bits, index, symmetric, dtype)
        parts = {"weight_packed": pack(codes, bits), "weight_scale": scales}
        parts["weight_shape"] = np.array(matrix.shape)
        if not symmetric:
            parts["weight_zero_point"] = pack(zeros.T, bits).T
        return parts | ({"weight_g_idx": index} if shuffled else {}), decoded

    return encode


def to_small_floats(matrix, scales, dtype):
    """`scales` has a float for each weight."""
    most = 6 if dtype is float4_e2m1fn else 448
    codes = np.clip(matrix / np.where(scales == 0, 1, scales), -most, most).astype(dtype)
    return codes, floats(codes) * scales


def fp8(name, block_rows, block_columns, dtype=np.float32):
    """A block size of 0 is the whole matrix's."""

    def encode(matrix):
        rows, columns = map(group_index, matrix.shape, (block_rows, block_columns))
        largest = np.abs(matrix)
        for axis, index in enumerate((rows, columns)):
            largest = np.maximum.reduceat(largest, np.unique(index, return_index=True)[1], axis)
        scales = (np.maximum(largest, 1e-6) / 448).astype(dtype)
        codes, decoded = to_small_floats(matrix, floats(scales)[rows][:, columns], float8_e4m3fn)
        scales = scales if block_rows else scales.reshape(())
        return {"weight": codes, name: scales, "input_scale": floats(0.25)}, decoded

    return encode


def group_maxima(matrix, group):
    return np.abs(matrix).reshape(len(matrix), -1, group).max(-1)


def microscaled(bits, codes_name="weight", scales_name="scales", word=np.uint32):
    """MXFP4 or MXFP8."""

    def encode(matrix):
        dtype, most = (float4_e2m1fn, 6) if bits == 4 else (float8_e4m3fn, 448)
        exponents = np.ceil(np.log2(np.maximum(group_maxima(matrix, 32), 1e-9) / most))
        scales = np.exp2(exponents).astype(float8_e8m0fnu)
        codes, decoded = to_small_floats(matrix, floats(scales).repeat(32, 1), dtype)
        parts = {codes_name: pack(codes.view(np.uint8), bits, word)}
        return parts | {scales_name: scales.view(np.uint8)}, decoded

    return encode


def nvfp4(maker, input_gains=False):
    """The makers differ in their names, and in what their tensor scale means."""

    def encode(matrix):
        parts = {}
        if input_gains:
            parts["pre_quant_scale"] = np.linspace(0.5, 2, matrix.shape[1]).astype(bfloat16)
            matrix = matrix / floats(parts["pre_quant_scale"])
        largest, one, most = np.abs(matrix).max(), floats(1), floats(2688)
        name, value, multiplier, divisor = {
            "modelopt": ("weight_scale_2", largest / most, largest / most, one),
            "compressed-tensors": ("weight_global_scale", most / largest, one, most / largest),
            "mlx": (None, None, one, one),
            "mlx largest": ("global_scale", largest, largest / most, one),
            "mlx multiplier": ("global_scale", largest / most, largest / most, one),
            "mlx divisor": ("global_scale", most / largest, one, most / largest),
        }[maker]
        scales = np.minimum(group_maxima(matrix, 16) / 6 * divisor / multiplier, 448)
        scales = scales.astype(float8_e4m3fn)
        steps = (floats(scales) * multiplier / divisor).repeat(16, 1)
        codes, decoded = to_small_floats(matrix, steps, float4_e2m1fn)
        codes = pack(codes.view(np.uint8), 4, np.uint8)
        if maker.startswith("mlx"):
            parts |= {"weight": codes.view(np.uint32), "scales": scales.view(np.uint8)}
        else:
            parts["weight" if maker == "modelopt" else "weight_packed"] = codes
            parts["weight_scale"] = scales
            parts["input_scale" if maker == "modelopt" else "input_global_scale"] = floats([3])
        return parts | ({name: floats(value)} if name else {}), decoded

    return encode


def mlx_affine(bits, group, dtype=bfloat16):
    def encode(matrix):
        groups = matrix.reshape(len(matrix), -1, group)
        top = 2**bits - 1
        scales = np.maximum(np.ptp(groups, axis=-1) / top, 1e-6).astype(dtype)
        biases = groups.min(-1).astype(dtype)
        step, start = (floats(values).repeat(group, 1) for values in (scales, biases))
        codes = np.clip(np.rint((matrix - start) / step), 0, top)
        parts = {"weight": pack(codes, bits, np.uint32), "scales": scales, "biases": biases}
        return parts, step * codes + start

    return encode
