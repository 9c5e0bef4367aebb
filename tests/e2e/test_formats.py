"""The bundled model in each safetensors encoding: its weights, its replies, and damage to it."""

import itertools
import json
from statistics import fmean

import gguf
import head_files
import numpy as np
import pocket_weights
import pytest
from encoders import awq, fp8, gptq, microscaled, mlx_affine, nvfp4, pack_quantized
from harness import Server
from ml_dtypes import bfloat16, float8_e5m2
from pocket_weights import DENSE, MIXTURE, without_head, write, write_tensors
from recipes import CASES, as_mlx, assert_decodes, decode, quantise, read_matrices, rotate, usual
from scoring import FLOAT_LIMIT, QUANTISED_LIMIT, assert_close, complete, forced_gaps, score

FLOATS = [
    fp8("weight_scale_inv", 128, 128, bfloat16),
    fp8("weight_scale_inv", 64, 32),
    fp8("weight_scale", 0, 0),
    fp8("weight_scale", 1, 0, bfloat16),
    *(nvfp4(maker) for maker in ("modelopt", "compressed-tensors", "mlx")),
    *(nvfp4(f"mlx {reading}") for reading in ("largest", "multiplier", "divisor")),
    microscaled(4),
    microscaled(8),
    microscaled(4, "weight_packed", "weight_scale", np.uint8),
]
INTEGERS = [
    *(gptq(bits, 32) for bits in (2, 3, 8)),
    gptq(4, 128, symmetric=True),
    gptq(4, 0, dtype=bfloat16, indexed=False),
    gptq(4, 96),
    gptq(4, 16),
    awq(128),
    awq(32, symmetric=True),
    *(pack_quantized(bits, 32, symmetric=bits % 2 == 0) for bits in (2, 3, 4, 5, 6, 8)),
    pack_quantized(4, 64, symmetric=False, dtype=np.float16),
    pack_quantized(8, 0, dtype=np.float32),
    mlx_affine(6, 128),
]
TRANSFORMED = [
    gptq(4, 32, shuffled=True),
    gptq(3, 64, shuffled=True),
    pack_quantized(4, 32, symmetric=False, shuffled=True),
    nvfp4("modelopt", input_gains=True),
]
PARO = {"quantization_config": {"quant_method": "paroquant", "bits": 4, "group_size": 128}}
PROMPT = CASES[0]["prompt_ids"] + CASES[0]["ids"]
LONG_PROMPT = [token for case in CASES for token in case["prompt_ids"] + case["ids"]][:200]


def in_turn(encoders):
    """Each module has the next encoder, so that one model tries them all in many roles."""
    turns = itertools.cycle(encoders)
    return lambda module: gptq(8, 64) if "embed" in module else next(turns)


def mixed(experts, encoders):
    return quantise(pocket_weights.mixture(), in_turn(encoders), experts), MIXTURE


MODELS = {
    "every encoding": lambda: mixed("separate", FLOATS + INTEGERS + TRANSFORMED),
    "fused experts": lambda: mixed("fused", FLOATS + TRANSFORMED),
    "ParoQuant": lambda: (
        quantise(pocket_weights.mixture(), usual(awq(128)), rotation=rotate),
        MIXTURE | PARO,
    ),
    "dense ParoQuant": lambda: (
        quantise(
            pocket_weights.dense(), lambda m: None if "embed" in m else awq(128), rotation=rotate
        ),
        DENSE | PARO,
    ),
}


def serve(folder, *flags):
    return Server(folder, "-c", 512, "-t", 1, *flags)


@pytest.fixture(scope="module", params=MODELS)
def model(request, tmp_path_factory):
    quantised, config = MODELS[request.param]()
    return write(tmp_path_factory.mktemp("model"), quantised.tensors, config), quantised, config


def test_weights_are_read_to_the_bit(model):
    folder, quantised, _ = model
    assert_decodes(folder, quantised.decoded)


def test_replies_are_those_of_the_decoded_weights(model, tmp_path, request):
    folder, quantised, config = model
    plain = write(tmp_path, without_head(quantised.weights), config | {"quantization_config": None})
    with serve(plain) as server:
        expected = score(server, LONG_PROMPT)["top_logprobs"][1:]
    with serve(folder) as server:
        scores = score(server, LONG_PROMPT)
        reply = complete(server, PROMPT[:20], max_tokens=16, ignore_eos=True)
    gaps = [
        abs(ours.get(token, min(ours.values())) - value)
        for ours, theirs in zip(scores["top_logprobs"][1:], expected, strict=True)
        for token, value in sorted(theirs.items(), key=lambda item: -item[1])[:5]
    ]
    assert_close(request.node.name, gaps, QUANTISED_LIMIT)

    with Server(folder, "-c", 512, "-t", 3, "-ub", 7, "--spec-type", "none") as server:
        assert score(server, LONG_PROMPT) == scores
        assert complete(server, PROMPT[:20], max_tokens=16, ignore_eos=True) == reply


def test_raw_or_converted_with_or_without_a_head(tmp_path):
    raw = quantise(pocket_weights.mixture(), lambda _: None, "fused").tensors
    converted = as_mlx(quantise(pocket_weights.mixture(), lambda _: None, "stacked").tensors)
    wrapped = {"model_type": "a_fine_tune", "text_config": MIXTURE | {"mtp_num_hidden_layers": 1}}
    scores = []
    for tensors in (raw, without_head(raw), converted, without_head(converted)):
        with serve(write(tmp_path, tensors, wrapped)) as server:
            scores.append(score(server, PROMPT))
            case = CASES[0]
            gaps = forced_gaps(server, case["prompt_ids"], case["ids"], case["top"])
            assert fmean(gaps) < FLOAT_LIMIT
    assert all(other == scores[0] for other in scores)


@pytest.mark.parametrize(
    ("encoder", "settings"),
    [
        (fp8("weight_scale_inv", 128, 128), {"quant_method": "fp8"}),
        (gptq(4, 32, offset=0), {"quant_method": "gptq", "checkpoint_format": "gptq_v2"}),
    ],
    ids=["FP8", "GPTQ v2"],
)
def test_a_quantised_head_drafts(tmp_path, encoder, settings):
    weights = pocket_weights.mixture()
    head = quantise({n: v for n, v in weights.items() if n.startswith("mtp.")}, usual(encoder))
    write(tmp_path, without_head(weights), MIXTURE | {"quantization_config": settings})
    write_tensors(tmp_path / "mtp/weights.safetensors", head.tensors)
    trunk = quantise(without_head(weights), lambda _: None)
    assert_decodes(tmp_path, trunk.decoded | head.decoded)
    with serve(tmp_path, "--spec-type", "mtp", "--spec-draft-n-max", 1) as server:
        timings = server.post(
            "/v1/completions", prompt=CASES[0]["prompt_ids"], max_tokens=32, temperature=0
        )["timings"]
    assert timings["draft_n_accepted"] > 0.8 * timings["draft_n"]


def test_a_gguf_has_a_tensor_scale_for_each_expert(tmp_path):
    module, kind = "blk.1.ffn_up_exps", gguf.GGMLQuantizationType.NVFP4
    blocks = np.random.default_rng(0).integers(0, 0x7F, (8, 128, 4 * 36), dtype=np.uint8)
    scales = np.exp2(np.arange(-16, -8, dtype=np.float32))
    tensors = head_files.gguf_trunk() | {f"{module}.weight": (blocks, kind)}
    tensors |= {f"{module}.scale": (scales, None), f"{module}.input_scale": (scales, None)}
    found, _ = read_matrices(head_files.write_gguf(tmp_path / "model.gguf", tensors, 4, 0))
    expected = gguf.dequantize(blocks, kind) * scales[:, None, None]
    np.testing.assert_array_equal(found[module], np.vstack(expected))


MODULE = "model.layers.0.linear_attn.in_proj_z"
ONE_MODULE = {
    "fp8": fp8("weight_scale_inv", 128, 128),
    "modelopt": nvfp4("modelopt"),
    "compressed": nvfp4("compressed-tensors"),
    "mlx": nvfp4("mlx largest"),
    "gptq": gptq(4, 32, shuffled=True),
    "awq": awq(64),
    "packed": pack_quantized(4, 32, symmetric=False),
    "paro": awq(128),
}


@pytest.fixture(scope="module")
def small():
    """The tensors of a dense model of one layer."""
    kept = ("model.layers.0.", "model.embed", "model.norm")
    weights = {n: v for n, v in pocket_weights.dense().items() if n.startswith(kept)}
    return weights, DENSE | {"num_hidden_layers": 1, "tie_word_embeddings": True}


def with_one_module(small, kind):
    choose = {MODULE: ONE_MODULE[kind]}.get
    return quantise(small[0], choose, rotation=rotate if kind == "paro" else None).tensors


def assert_refused(folder, *words):
    process = decode(folder)
    assert process.returncode == 1, process.stderr
    for word in words:
        assert word in process.stderr.decode()


@pytest.mark.parametrize("kind", ONE_MODULE)
def test_each_tensor_of_a_module_is_checked(tmp_path, small, kind):
    sound = with_one_module(small, kind)
    blocks = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    assert decode(write(tmp_path, sound, small[1] | blocks)).returncode == 0
    # A sound file may lack these.
    optional = ("g_idx", "weight_shape", "weight_zero_point", "global_scale")
    for name, values in sound.items():
        suffix = name.removeprefix(MODULE + ".")
        if suffix == name or suffix.startswith("input_"):
            continue
        damage = [values.ravel()[:0], np.repeat(np.atleast_1d(values), 3, -1)]
        damage += [np.zeros(values.shape, np.int8)]
        damage += [values[:-1]] if values.ndim == 2 and suffix not in ("theta", "pairs") else []
        for bad in damage:
            write_tensors(tmp_path / "model.safetensors", sound | {name: bad})
            assert_refused(tmp_path, MODULE)
        if suffix not in optional and (kind, suffix) != ("awq", "qzeros"):
            rest = {key: value for key, value in sound.items() if key != name}
            write_tensors(tmp_path / "model.safetensors", rest)
            assert_refused(tmp_path, MODULE, "missing")


def test_blocks_that_are_no_power_of_two_come_from_the_config(tmp_path, small):
    quantised = quantise(small[0], {MODULE: fp8("weight_scale", 192, 96)}.get)
    groups = {"group_0": {"weights": {"block_structure": [192, 96]}}}
    settings = {"quant_method": "compressed-tensors", "config_groups": groups}
    write(tmp_path, quantised.tensors, small[1] | {"quantization_config": settings})
    assert_decodes(tmp_path, quantised.decoded)


def replaced(index, value):
    def change(values):
        values = np.array(values)
        values.flat[index] = value
        return values

    return change


@pytest.mark.parametrize(
    ("kind", "suffix", "change", "words"),
    [
        (
            "modelopt",
            "weight_scale_2",
            None,
            "tensor scale weight_scale_2 is missing. The file is damaged",
        ),
        ("compressed", "weight_global_scale", None, "The file is damaged"),
        ("modelopt", "weight_scale_2", replaced(0, np.nan), "The file is damaged"),
        ("compressed", "weight_global_scale", replaced(0, 0), "The file is damaged"),
        ("mlx", "global_scale", replaced(0, 50), "holds 50"),
        ("fp8", "weight", lambda values: values.view(float8_e5m2), "F8_E5M2"),
        ("gptq", "g_idx", replaced(5, 8), "holds 8; expected groups from 0 to 7"),
        ("gptq", "g_idx", replaced(5, -1), "holds -1"),
        ("gptq", "g_idx", replaced(slice(5), 0), "expected a multiple of 16"),
        ("packed", "weight_shape", replaced(1, 255), "holds [512, 255]"),
        ("paro", "pairs", replaced(300, 128), "permutation of 0 to 127"),
        ("paro", "pairs", replaced(300, -1), "permutation"),
        ("paro", "pairs", replaced(slice(2), 7), "permutation"),
        ("paro", "theta", replaced(9, np.inf), "expected finite"),
    ],
)
def test_bad_values_are_named(tmp_path, small, kind, suffix, change, words):
    tensors = with_one_module(small, kind)
    values = tensors.pop(f"{MODULE}.{suffix}")
    if change:
        tensors[f"{MODULE}.{suffix}"] = change(values)
    assert_refused(write(tmp_path, tensors, small[1]), MODULE, words)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"quant_method": "exl3"}, "exl3"),
        ({"quant_method": "awq", "version": "GEMV"}, "GEMV"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "marlin"),
        ({"quant_method": "gptq", "format": "gptq_p"}, "gptq_p"),
        ({"quant_method": "gptq", "rotation": "hadamard"}, "hadamard"),
        ({"quant_method": "fp8", "fmt": "e5m2"}, "e5m2"),
        ({"quant_method": "compressed-tensors", "format": "marlin-24"}, "marlin-24"),
        ({"quant_method": "paroquant"}, "rotation (theta, pairs and channel_scales) is missing"),
    ],
)
def test_what_would_be_misread_is_refused_by_name(tmp_path, small, settings, words):
    tensors = with_one_module(small, "awq")
    nested = {"text_config": small[1] | {"quantization_config": settings}}
    assert_refused(write(tmp_path, tensors, nested), words)
    (tmp_path / "quantize_config.json").write_text(json.dumps(settings))
    assert_refused(write(tmp_path, tensors, small[1]), words)


def test_settings_that_a_converter_carried_along_are_passed_over(tmp_path, small):
    (tmp_path / "quantize_config.json").write_text('{"quant_method": "auto-round"}')
    assert decode(write(tmp_path, *small)).returncode == 0
    settings = {"bits": 4, "group_size": 64, "method": "dwq"}
    config = small[1] | {"quantization": settings, "quantization_config": settings}
    assert decode(write(tmp_path, small[0], config)).returncode == 0


def test_the_older_paroquant_layout_is_refused(tmp_path, small):
    tensors = with_one_module(small, "awq")
    tensors = {name.replace(MODULE, MODULE + ".qlinear"): v for name, v in tensors.items()}
    assert_refused(write(tmp_path, tensors, small[1]), "older layout")


def test_a_fine_tune_may_have_any_modules_beside_the_text_model(tmp_path, small):
    extra = np.ones(4, np.float32)
    tensors = {name.replace("model.", "model.language_model."): v for name, v in small[0].items()}
    tensors |= {"model.audio_tower.weight": extra, "connector.0.bias": extra}
    config = {"model_type": "a_fine_tune", "text_config": small[1]}
    assert decode(write(tmp_path, tensors, config)).returncode == 0
    assert_refused(write(tmp_path, tensors, config | {"model_type": "qwen3_5"}), "left over")
    for name in ("model.language_model.adapter.weight", "lm_head.bias"):
        assert_refused(write(tmp_path, tensors | {name: extra}, config), name, "left over")
