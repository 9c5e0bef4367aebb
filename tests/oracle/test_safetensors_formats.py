"""The bundled model as each maker's library packs it, against transformers on what that unpacks."""

import makers
import mlx.core as mx
import pocket_weights
import pytest
import torch
import transformers
from harness import Server
from makers import autoawq, compressed_tensors, gptqmodel, mlx, modelopt_fp8, modelopt_nvfp4
from pocket_weights import DENSE, MIXTURE, without_head, write
from recipes import CASES, USUALLY_PLAIN, as_mlx, assert_decodes, quantise, usual
from reference import reference_steps
from scoring import QUANTISED_LIMIT, assert_close, forced_gaps

GPTQ = {"quant_method": "gptq", "meta": {"quantizer": ["gptqmodel:7.7.0"]}}
COMPRESSED = {"quant_method": "compressed-tensors"}
PAROQUANT = {"quant_method": "paroquant", "bits": 4, "group_size": 128, "krot": 8}


def pack_quantized(bits, **settings):
    settings = {"strategy": "group", "group_size": 32} | settings
    return usual(compressed_tensors("pack-quantized", num_bits=bits, **settings)), COMPRESSED


def small_floats(format_name, bits, **settings):
    return usual(
        compressed_tensors(format_name, num_bits=bits, type="float", **settings)
    ), COMPRESSED


def mlx_lm(encoder):
    """As mlx-lm does, with both routers in 8-bit affine."""
    return lambda module: mlx("affine", 8, 64) if module.endswith("gate") else encoder


def oq(bits):
    def choose(module):
        if module.endswith(("mlp.gate", "mtp.fc")):
            return None
        if any(part in module for part in ("shared_expert", "embed", "lm_head")):
            return mlx("affine", 8, 128, mx.float16)
        if "out_proj" in module:
            return mlx("affine", 5, 64)
        return mlx("affine", bits + module.endswith(("up_proj", "k_proj")), 64)

    return choose


def nvidia_mix(module):
    if "expert." in module or "experts." in module or module == "lm_head":
        return modelopt_nvfp4
    return None if USUALLY_PLAIN.search(module) else modelopt_fp8("weight_scale")


MLX_RECIPES = {
    **{f"MLX {mode}": mlx_lm(mlx(mode)) for mode in ("mxfp4", "mxfp8", "nvfp4")},
    "MLX nvfp4 with a tensor scale": mlx_lm(mlx("nvfp4", two_levels=True)),
    "oQ4": oq(4),
    "oQ2": oq(2),
    "dense oQ2": oq(2),
}
RECIPES = {
    **{name: (choose, None) for name, choose in MLX_RECIPES.items()},
    "ModelOpt NVFP4": (usual(modelopt_nvfp4), {"quant_method": "modelopt"}),
    "ModelOpt NVFP4, fused": (usual(modelopt_nvfp4), {"quant_method": "modelopt"}),
    "ModelOpt NVFP4 and FP8": (nvidia_mix, {"quant_method": "modelopt"}),
    "FP8 in blocks": (
        usual(modelopt_fp8("weight_scale_inv", 128)),
        {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]},
    ),
    "compressed-tensors NVFP4": small_floats(
        "nvfp4-pack-quantized",
        4,
        strategy="tensor_group",
        group_size=16,
        scale_dtype=torch.float8_e4m3fn,
    ),
    "compressed-tensors MXFP4": small_floats(
        "mxfp4-pack-quantized", 4, strategy="group", group_size=32, scale_dtype=torch.uint8
    ),
    "compressed-tensors FP8 by row": small_floats("float-quantized", 8, strategy="channel"),
    "compressed-tensors FP8 in blocks": small_floats(
        "float-quantized", 8, strategy="block", block_structure=[64, 128]
    ),
    "pack-quantized 4-bit": pack_quantized(4),
    "pack-quantized 4-bit with zero points": pack_quantized(4, symmetric=False, group_size=128),
    "pack-quantized 3-bit with zero points": pack_quantized(3, symmetric=False),
    "pack-quantized 6-bit": pack_quantized(6),
    "pack-quantized 8-bit by row": pack_quantized(8, strategy="channel", group_size=None),
    "GPTQ 4-bit symmetric": (usual(gptqmodel(4, 128, symmetric=True)), GPTQ),
    "GPTQ 4-bit in activation order": (usual(gptqmodel(4, 32, shuffled=True)), GPTQ),
    "GPTQ 2-bit": (usual(gptqmodel(2, 16)), GPTQ),
    "GPTQ 3-bit": (usual(gptqmodel(3, 64)), GPTQ),
    "GPTQ v2 8-bit by row": (
        usual(gptqmodel(8, 0, version=2)),
        GPTQ | {"checkpoint_format": "gptq_v2"},
    ),
    "AWQ": (usual(autoawq(64)), {"quant_method": "awq", "version": "gemm"}),
    "ParoQuant": (usual(autoawq(128)), PAROQUANT),
    "dense ParoQuant": (usual(autoawq(128)), PAROQUANT),
}


def in_transformers(weights, config):
    settings = transformers.AutoConfig.for_model(**config)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(settings, dtype=torch.float32)
    fused = quantise(without_head(weights), lambda _: None, "fused").tensors
    model.load_state_dict({name: torch.tensor(v) for name, v in fused.items()}, assign=True)
    model.model.rotary_emb = type(model.model.rotary_emb)(settings)
    return model.eval()


@pytest.mark.parametrize("name", RECIPES)
def test_format(tmp_path, name):
    choose, settings = RECIPES[name]
    dense = name.startswith("dense")
    weights, config = (
        (pocket_weights.dense(), DENSE) if dense else (pocket_weights.mixture(), MIXTURE)
    )
    experts = "stacked" if name in MLX_RECIPES else "fused" if "fused" in name else "separate"
    rotation = makers.paroquant_rotation if settings == PAROQUANT else None
    quantised = quantise(weights, choose, experts, rotation)
    tensors = as_mlx(quantised.tensors) if name in MLX_RECIPES else quantised.tensors
    write(tmp_path, tensors, config | {"quantization_config": settings})
    assert len(assert_decodes(tmp_path, quantised.decoded) - {"F32"}) > 0

    model = in_transformers(quantised.weights, config)
    found = []
    with Server(tmp_path, "-c", 1024, "-t", 1) as server:
        for case in CASES[:6]:
            steps = reference_steps(model, case["prompt_ids"], case["ids"])
            found += forced_gaps(server, case["prompt_ids"], case["ids"], steps)
    assert_close(name, found, QUANTISED_LIMIT)
