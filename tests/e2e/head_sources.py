"""A tiny random model, a mock hub that holds its draft head, and ways to see what was fetched."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from harness import Server, run
from mock_hub import REPOSITORY, MockHub, isolate
from safetensors.numpy import load_file, save

SOURCE = REPOSITORY
MODEL = "acme/tuned"
INDEX = "model.safetensors.index.json"
SHARDS = [f"model-0000{part}-of-00003.safetensors" for part in (1, 2, 3)]


def layer_shapes(hidden=64, heads=2, kv_heads=1, head=32, experts=4, width=32):
    shapes = {
        "input_layernorm": [hidden],
        "post_attention_layernorm": [hidden],
        "self_attn.q_proj": [2 * heads * head, hidden],
        "self_attn.k_proj": [kv_heads * head, hidden],
        "self_attn.v_proj": [kv_heads * head, hidden],
        "self_attn.o_proj": [hidden, heads * head],
        "self_attn.q_norm": [head],
        "self_attn.k_norm": [head],
        "mlp.gate": [experts, hidden],
        "mlp.shared_expert_gate": [1, hidden],
    }
    for block in ["shared_expert", *(f"experts.{expert}" for expert in range(experts))]:
        shapes[f"mlp.{block}.gate_proj"] = shapes[f"mlp.{block}.up_proj"] = [width, hidden]
        shapes[f"mlp.{block}.down_proj"] = [hidden, width]
    return {f"layers.0.{name}": shape for name, shape in shapes.items()}


def random_weights(prefix, shapes, seed):
    """Vectors are F32 and matrices F16, so that a file's tensors are not all in name order."""
    generator = np.random.default_rng(seed)
    return {
        f"{prefix}{name}.weight": generator.normal(0, 0.05, shape).astype(
            np.float32 if len(shape) == 1 else np.float16
        )
        for name, shape in shapes.items()
    }


def make_head(prefix="mtp.", seed=1, hidden=64, **sizes):
    norms = dict.fromkeys(["pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"], [hidden])
    shapes = {"fc": [hidden, 2 * hidden]} | norms | layer_shapes(hidden, **sizes)
    return random_weights(prefix, shapes, seed)


def make_trunk(experts=4):
    shapes = {"embed_tokens": [256, 64], "norm": [64]} | layer_shapes(experts=experts)
    return random_weights("model.", shapes, 0)


def model_files(experts=4, **settings):
    """A mixture of one attention layer, which declares a head and has none."""
    config = {
        "model_type": "qwen3_5_moe_text",
        "vocab_size": 256,
        "hidden_size": 64,
        "num_hidden_layers": 1,
        "layer_types": ["full_attention"],
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "num_experts": experts,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "shared_expert_intermediate_size": 32,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 1,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "rope_parameters": {"partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]},
        "max_position_embeddings": 256,
        "tie_word_embeddings": True,
        "mtp_num_hidden_layers": 1,
    }
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {letter: number for number, letter in enumerate(alphabet)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return {
        "config.json": json.dumps(config | settings).encode(),
        "tokenizer.json": tokenizer.to_str().encode(),
        "tokenizer_config.json": b'{"chat_template": "{{ messages[0].content }}"}',
        "model.safetensors": save(make_trunk(experts)),
    }


def sharded(head, experts=4):
    """The whole checkpoint. The first and the last shard each hold half of the head."""
    trunk = list(make_trunk(experts).items())
    halves = list(head.items())
    parts = [dict(trunk[0::3] + halves[0::2]), dict(trunk[1::3]), dict(trunk[2::3] + halves[1::2])]
    weight_map = {name: file for file, part in zip(SHARDS, parts, strict=True) for name in part}
    files = model_files(experts)
    del files["model.safetensors"]
    files[INDEX] = json.dumps({"weight_map": weight_map}).encode()
    return files | {file: save(part) for file, part in zip(SHARDS, parts, strict=True)}


def write_files(folder, files):
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def read_files(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


HEAD = make_head()
TRUNK_FILES = model_files()
CHECKPOINT = sharded(HEAD)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path / "hub home")
    mock = MockHub()
    mock.files = dict(CHECKPOINT)
    mock.others[MODEL] = dict(TRUNK_FILES)
    monkeypatch.setenv("HF_ENDPOINT", mock.url)
    yield mock
    mock.close()


@pytest.fixture
def model(tmp_path):
    return write_files(tmp_path / "my model", TRUNK_FILES)


def pull(*arguments, **env):
    """Returns the last path that is printed, and the log."""
    result = run("pull", *arguments, env=env)
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.splitlines()[-1]), result.stderr


def head_in_use(model, *flags, **env):
    """The file that the server says it drafts with, or None."""
    with Server(model, "-c", 256, "-t", 1, *flags, env=env) as server:
        found = re.search(r"the MTP head \((/.*?\.(?:safetensors|gguf))\b", server.log)
    return found and Path(found[1])


def assert_holds(file, head):
    found = load_file(file)
    assert found.keys() == head.keys()
    for name, tensor in head.items():
        assert (found[name].dtype, found[name].shape) == (tensor.dtype, tensor.shape)
        assert found[name].tobytes() == tensor.tobytes()


def size_of(head):
    return sum(tensor.nbytes for tensor in head.values())


def data_requests(hub):
    """Those that storage got for tensors: a header is asked for from the first byte."""
    return [
        r for r in hub.downloads if not r.headers.get("Range", "bytes=0-").startswith("bytes=0-")
    ]


def data_sent(hub):
    return sum(request.sent for request in data_requests(hub))


def files_touched(hub):
    return {request.path.split("/content/")[1] for request in hub.downloads}
