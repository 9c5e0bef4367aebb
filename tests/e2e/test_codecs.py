"""Every codec gives exactly the weights that its format's own library does."""

import os
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from synth_gguf import QUANTISED

ROOT = Path(__file__).resolve().parents[2]
DRIVER = ROOT / os.environ.get("HEADRACE_BUILD", "build") / "tests" / "dequantise"
ROWS, COLUMNS = 384, 768  # Enough to meet every point of the largest lattice.


def dequantise(codec, *planes):
    output = subprocess.run(
        [DRIVER, *map(str, (ROWS, COLUMNS, *codec))],
        input=b"".join(np.asarray(plane).tobytes() for plane in planes),
        stdout=subprocess.PIPE,
        check=True,
    ).stdout
    return np.frombuffer(output, np.float32).reshape(ROWS, COLUMNS)


@pytest.mark.parametrize("name", ["F32", "F16", "BF16", *QUANTISED])
def test_gguf_codec(name):
    kind = gguf.GGMLQuantizationType[name]
    shape = gguf.quant_shape_to_byte_shape((ROWS, COLUMNS), kind)
    blocks = np.random.default_rng(kind.value).integers(0, 256, shape, dtype=np.uint8)
    # The library makes numbers of the scale bytes that stand for no number.
    if name == "MXFP4":
        blocks[:, ::17] %= 250
    if name == "NVFP4":
        blocks.reshape(-1, 36)[:, :4] %= 127
    # Random bytes make some scales infinite or NaN; those must come out alike too.
    with np.errstate(invalid="ignore"):
        expected = gguf.dequantize(blocks, kind)
    assert np.isfinite(expected).mean() > 0.8
    np.testing.assert_array_equal(dequantise(("gguf", kind.value), blocks), expected)


@pytest.mark.parametrize("scalar", ["F32", "F16", "BF16"])
@pytest.mark.parametrize("group", [32, 64, 128])
@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
def test_mlx_codec(bits, group, scalar):
    mx = pytest.importorskip("mlx.core")
    dtype = {"F32": mx.float32, "F16": mx.float16, "BF16": mx.bfloat16}[scalar]
    weights = mx.array(np.random.default_rng(bits).normal(size=(ROWS, COLUMNS))).astype(dtype)
    codes, scales, biases = mx.quantize(weights, group_size=group, bits=bits)
    # MLX rounds its result to the type of the scales, so it gets them as floats.
    expected = mx.dequantize(
        codes, scales.astype(mx.float32), biases.astype(mx.float32), group_size=group, bits=bits
    )
    planes = (plane.view(mx.uint8) for plane in (codes, scales, biases))
    np.testing.assert_array_equal(dequantise(("mlx", bits, group, scalar), *planes), expected)
