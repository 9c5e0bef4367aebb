"""A draft head drafts well from every packaging, and a bad one costs one warning and no token."""

import json
import re

import gguf
import numpy as np
import pytest
from harness import POCKET, SHARED, Server, run
from head_files import (
    LAYER,
    NORMS,
    gguf_head,
    gguf_head_alone,
    gguf_trunk,
    hf_head,
    link_folder,
    mlx_head,
    ollama_head,
    write_gguf,
    write_safetensors,
)

CASES = json.loads((POCKET.parent / "reference.json").read_text())["cases"][:4]
THREE_DEEP = ("--spec-type", "mtp", "--spec-draft-n-min", 3, "--spec-draft-n-max", 3)

# llama-server keeps 93% of this head's drafts at this depth.
GOOD_ACCEPTANCE = 0.85

HF = SHARED / "pocket/hf"
MLX = SHARED / "pocket/mlx-4bit"
HEAD_SHARD = "model-00002-of-00002.safetensors"
needs_shared = pytest.mark.skipif(not HF.exists(), reason="../shared is not there")


def decode(model, *flags):
    """Checks the reference's tokens. Returns the drafts made, those kept, and the log."""
    drafted = accepted = 0
    with Server(model, "-c", 1024, "-t", 1, *THREE_DEEP, *flags) as server:
        for case in CASES:
            reply = server.post(
                "/v1/completions",
                prompt=case["prompt_ids"],
                max_tokens=len(case["ids"]),
                temperature=0,
                return_token_ids=True,
            )
            assert reply["choices"][0]["token_ids"] == case["ids"]
            drafted += reply["timings"].get("draft_n", 0)
            accepted += reply["timings"].get("draft_n_accepted", 0)
        return drafted, accepted, server.log


def warnings_in(log):
    return re.findall(r"^\S+ warning (.*)", log, re.MULTILINE)


def expect_drafts(model, *flags, norms):
    drafted, accepted, log = decode(model, *flags)
    assert accepted > GOOD_ACCEPTANCE * drafted, log
    assert f"norms {norms}" in log
    assert warnings_in(log) == []


def expect_warning(model, *flags, words):
    drafted, _, log = decode(model, *flags)
    assert drafted == 0
    (warning,) = warnings_in(log)
    assert words in warning


@pytest.fixture(scope="module")
def headless(tmp_path_factory):
    """The bundled model, with no head and no word of one."""
    path = tmp_path_factory.mktemp("headless") / "pocket.gguf"
    return write_gguf(path, gguf_trunk(), blocks=4, drafts=0)


@pytest.fixture
def model(headless, tmp_path):
    """A link to that, alone in its folder."""
    link = tmp_path / "pocket-Q4_K_M.gguf"
    link.symlink_to(headless)
    return link


def test_embedded():
    expect_drafts(POCKET, norms="shifted")


def test_embedded_in_a_split_file(tmp_path):
    first = write_gguf(tmp_path / "pocket.gguf", gguf_trunk() | gguf_head(), part_tensors=42)
    expect_drafts(first, norms="shifted")


def test_bundled_by_ollama(tmp_path):
    blob = write_gguf(tmp_path / "sha256-0a1b", gguf_trunk() | ollama_head(), blocks=4, drafts=0)
    expect_drafts(blob, norms="mixed")


def test_gguf_of_the_head_alone(model):
    write_gguf(model.with_name("mtp-pocket-Q4_K_M.gguf"), gguf_head_alone())
    expect_drafts(model.parent, norms="shifted")


def test_taken_from_another_model(model):
    expect_drafts(model, "--mtp", POCKET, norms="shifted")


@pytest.mark.parametrize("experts", ["fused", "separate"])
def test_side_file(model, experts):
    write_safetensors(model.with_name("mtp.safetensors"), hf_head(experts=experts))
    model.with_name("config.json").write_text('{"model_type": "qwen3_5_moe"}')
    expect_drafts(model.parent, norms="raw")


def test_quantised_drafter_repository(model, tmp_path):
    folder = write_safetensors(tmp_path / "a drafter/model.safetensors", mlx_head(), "").parent
    (folder / "config.json").write_text('{"model_type": "qwen3_5_mtp"}')
    expect_drafts(model, "--mtp", folder, norms="shifted")


@pytest.mark.parametrize(
    ("raw", "verdict"),
    [
        (
            {name for name in NORMS if "pre_fc" not in name and "input" not in name},
            "mixed (raw: q_norm, k_norm, post_attention_layernorm, norm;",
        ),
        (NORMS - {"norm"}, "mixed (raw: pre_fc_norm_embedding,"),
    ],
    ids=["older oQ", "only the last shifted"],
)
def test_mixed_norms(model, raw, verdict):
    write_safetensors(model.parent / "optiq/mtp.safetensors", hf_head(raw), "language_model.mtp.")
    expect_drafts(model, norms=verdict)


def test_a_wrong_override_costs_drafts_and_no_token(model):
    write_safetensors(model.with_name("mtp.safetensors"), hf_head())
    drafted, accepted, log = decode(model, "--mtp-norms", "shifted")
    assert accepted < drafted / 2
    assert "norms shifted, as asked" in log


def test_a_sound_head_mends_a_bad_one(tmp_path):
    head = gguf_head()
    del head["blk.4.attn_v.weight"]
    model = write_gguf(tmp_path / "pocket.gguf", gguf_trunk() | head)
    expect_warning(model, words="blk.4.attn_v.weight is missing")
    write_safetensors(tmp_path / "pocket.mtp.safetensors", hf_head())
    expect_drafts(model, norms="raw")


@pytest.mark.parametrize(("drafts", "key"), [(1, "nextn_predict_layers"), (0, "block_count")])
def test_declared_and_missing(tmp_path, drafts, key):
    expect_warning(write_gguf(tmp_path / "pocket.gguf", gguf_trunk(), drafts=drafts), words=key)


def test_zeros_in_a_quantised_matrix(tmp_path):
    tensors = gguf_trunk() | gguf_head()
    data, kind = tensors["blk.4.nextn.eh_proj.weight"]
    assert kind == gguf.GGMLQuantizationType.Q4_K
    tensors["blk.4.nextn.eh_proj.weight"] = (np.zeros_like(data), kind)
    expect_warning(write_gguf(tmp_path / "pocket.gguf", tensors), words="holds only zeros")


QUERY = f"{LAYER}self_attn.q_proj.weight"
FAULTS = {
    "only zeros": lambda head: {name: np.zeros_like(values) for name, values in head.items()},
    "is missing": lambda head: {name: head[name] for name in head if name != QUERY},
    "has shape [256, 256]": lambda head: head | {"fc.weight": head["fc.weight"][:, :256]},
    "expected finite": lambda head: head | {QUERY: head[QUERY] * np.nan},
    "is of I8": lambda head: head | {QUERY: np.ones_like(head[QUERY], np.int8)},
}


@pytest.mark.parametrize("words", FAULTS)
def test_bad_side_file(model, words):
    write_safetensors(model.with_name("mtp.safetensors"), FAULTS[words](hf_head()))
    expect_warning(model, words=words)


def test_a_given_file_is_the_only_one_tried(tmp_path):
    path = write_safetensors(tmp_path / "mine.safetensors", hf_head())
    path.write_bytes(path.read_bytes()[:-1])
    expect_warning(POCKET, "--mtp", path, words="cut off")


def test_a_given_file_must_exist(tmp_path):
    result = run("chat", POCKET, "-p", "Hi", "--mtp", tmp_path / "absent.safetensors")
    assert result.returncode != 0
    assert "absent.safetensors" in result.stderr


@needs_shared
def test_in_the_shards():
    expect_drafts(HF, norms="raw")


@needs_shared
def test_a_shard_of_the_heads_own_is_missing(tmp_path):
    (link_folder(HF, tmp_path) / HEAD_SHARD).unlink()
    expect_warning(tmp_path, words=HEAD_SHARD)


@needs_shared
def test_mlx_declares_a_head_and_borrows_one():
    expect_warning(MLX, words="mtp_num_hidden_layers")
    expect_drafts(MLX, "--mtp", HF, norms="raw")
    expect_drafts(MLX, "--mtp", POCKET, norms="shifted")


@needs_shared
def test_named_by_the_config(tmp_path):
    link_folder(MLX, tmp_path, mlx_lm_extra_tensors={"mtp_file": "extra/a.safetensors"})
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra/a.safetensors").symlink_to(HF / HEAD_SHARD)
    expect_drafts(tmp_path, norms="raw")
