"""Random tiny models of every family and file format, against transformers in float32."""

import random

import pytest
import to_gguf
import to_mlx
import torch
from gguf import GGMLQuantizationType
from harness import Server
from reference import log_probabilities, reference_steps
from safetensors import safe_open
from scoring import (
    FLOAT_LIMIT,
    QUANTISED_LIMIT,
    assert_close,
    assert_greedy,
    complete,
    gaps,
)
from tiny_models import FAMILIES, VOCABULARY, build, save

# Longer than one attention partition, and than the scaled models' original window.
PROMPT = random.Random(0).choices(range(VOCABULARY), k=280)
REPLY = 8

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "original_max_position_embeddings": 128,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
}
ODD_HYBRID = {
    "hidden_size": 72,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "head_dim": 40,
    "linear_num_key_heads": 3,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 24,
    "linear_value_head_dim": 20,
    "rope": {"mrope_section": [2, 2, 1]},
}
ODD_EXPERTS = {"moe_intermediate_size": 44, "shared_expert_intermediate_size": 52}
TIED = {"tie_word_embeddings": True}

MODELS = {
    "dense": ("dense", {}),
    "dense tied": ("dense", TIED),
    "dense with vision": ("dense", {"vision": True}),
    "dense tied with vision": ("dense", TIED | {"vision": True}),
    "dense 1x value heads": ("dense", {"linear_num_value_heads": 2}),
    "dense 3x value heads": ("dense", {"linear_num_value_heads": 6}),
    "dense odd widths": ("dense", ODD_HYBRID | {"intermediate_size": 100}),
    "dense layer types": (
        "dense",
        {"layer_types": ["full_attention", "linear_attention"] * 2, "linear_conv_kernel_dim": 3},
    ),
    "dense yarn": ("dense", {"rope": YARN}),
    "moe": ("moe", {}),
    "moe with vision": ("moe", {"vision": True}),
    "moe 3x value heads": ("moe", {"linear_num_value_heads": 6}),
    "moe odd widths": ("moe", ODD_HYBRID | ODD_EXPERTS),
    "qwen3": ("qwen3", {}),
    "qwen3 tied": ("qwen3", TIED),
    "qwen3 biases": ("qwen3", {"attention_bias": True}),
    "qwen3 yarn": ("qwen3", {"rope": YARN}),
    "qwen3 yarn overridden": (
        "qwen3",
        {"rope": YARN | {"beta_fast": 8, "beta_slow": 2, "attention_factor": 1.3}},
    ),
    "qwen2": ("qwen2", {}),
    "qwen2 odd widths": ("qwen2", TIED | {"hidden_size": 88, "intermediate_size": 75}),
    "llama": ("llama", {}),
    "llama biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama one head each": ("llama", {"num_key_value_heads": 4, "head_dim": 48}),
    "llama linear rope": ("llama", {"rope": {"rope_type": "linear", "factor": 2.0}}),
    "llama3": ("llama", TIED | {"rope": LLAMA3}),
}


def make(name, **options):
    family, changes = MODELS[name]
    return build(family, **changes, **options)


@pytest.fixture
def check(request):
    """Serves a checkpoint, and compares each position of the prompt and of a greedy reply."""

    def compare(checkpoint, model, limit):
        with Server(checkpoint, "-c", 1024) as server:
            choice = complete(server, PROMPT, echo=True, max_tokens=REPLY, ignore_eos=True)
            first, *rest = PROMPT + choice["token_ids"]
            steps = reference_steps(model, [first], rest)
            found = gaps(server, [first], rest, steps, choice["logprobs"]["top_logprobs"][1:])
        assert_close(request.node.name, found, limit)
        for token, step in zip(choice["token_ids"], steps[-REPLY:], strict=True):
            assert_greedy(token, step, limit)

    return compare


@pytest.mark.parametrize("name", MODELS)
def test_safetensors(tmp_path, check, name):
    model = make(name)
    check(save(model, tmp_path), model, FLOAT_LIMIT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("name", ["moe", "dense odd widths", "qwen2"])
def test_float_types(tmp_path, check, name, dtype):
    model = make(name, dtype=dtype)
    check(save(model, tmp_path, dtype), model, FLOAT_LIMIT)


@pytest.mark.parametrize("fused", [True, False], ids=["fused", "per expert"])
def test_expert_layouts_in_shards(tmp_path, check, fused):
    model = make("moe")
    save(model, tmp_path, max_shard_size="500KB", save_original_format=not fused)
    shards = list(tmp_path.glob("*.safetensors"))
    names = [name for shard in shards for name in safe_open(shard, "pt").offset_keys()]
    assert len(shards) > 2
    assert any(name.endswith("gate_up_proj") for name in names) == fused
    check(tmp_path, model, FLOAT_LIMIT)


def check_mlx(tmp_path, check, model, **options):
    source = save(model, tmp_path / "source", save_original_format=False)
    check(to_mlx.convert(model, source, tmp_path / "mlx", **options), model, QUANTISED_LIMIT)


@pytest.mark.parametrize("group", [32, 64, 128])
@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
def test_mlx_widths_and_groups(tmp_path, check, bits, group):
    check_mlx(tmp_path, check, make("moe with vision"), q_bits=bits, q_group_size=group)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", ["dense tied with vision", "qwen3", "qwen2", "llama3"])
def test_mlx_families(tmp_path, check, name, dtype):
    check_mlx(tmp_path, check, make(name), q_bits=4, q_group_size=64, dtype=dtype)


def test_mlx_with_each_matrix_in_its_own_format(tmp_path, check):
    rng = random.Random(0)

    def choose(*_):
        settings = {"bits": rng.choice([3, 4, 5, 6, 8]), "group_size": rng.choice([32, 64, 128])}
        return rng.random() < 0.8 and settings

    check_mlx(tmp_path, check, make("moe with vision"), quant_predicate=choose)


@pytest.mark.parametrize(
    ("name", "weight_type"),
    [
        *(("moe", weight_type) for weight_type in ["F32", "F16", "BF16", "Q8_0", "Q5_0", "Q4_0"]),
        ("moe 3x value heads", "F16"),
        ("dense tied", "Q4_0"),
        ("dense yarn", "BF16"),
        ("qwen3", "Q8_0"),
        ("qwen3 yarn", "F16"),
        ("qwen2", "Q5_0"),
        ("qwen2 odd widths", "F16"),
        ("llama biases", "F16"),
        ("llama3", "BF16"),
    ],
)
def test_gguf(tmp_path, check, name, weight_type):
    model = make(name)
    path = to_gguf.write(model, tmp_path / "tiny.gguf", GGMLQuantizationType[weight_type])
    check(path, model, QUANTISED_LIMIT if weight_type.startswith("Q") else FLOAT_LIMIT)


def distance(model, other):
    best = log_probabilities(model, PROMPT).topk(5)
    return (log_probabilities(other, PROMPT).gather(1, best.indices) - best.values).abs().mean()


@pytest.mark.parametrize("name", ["dense yarn", "qwen3 yarn", "llama linear rope", "llama3"])
def test_ignoring_rope_scaling_would_fail(name):
    family, changes = MODELS[name]
    assert distance(make(name), build(family, **changes | {"rope": None})) > 2 * FLOAT_LIMIT


@pytest.mark.parametrize("family", FAMILIES)
def test_ignoring_a_norm_or_bias_would_fail(family):
    model = build(family)
    vectors = {name for name, value in model.named_parameters() if value.ndim == 1}
    for role in {name.split(".", 3)[-1] if ".layers." in name else name for name in vectors}:
        flattened = build(family)
        for name in vectors:
            if name.endswith(role):
                flattened.get_parameter(name).fill_(model.get_parameter(name).mean().round())
        assert distance(model, flattened) > 2 * FLOAT_LIMIT, role
