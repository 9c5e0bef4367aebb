"""Each pocket file against what transformers computes in float32 from that file's weights."""

import json

import pytest
from harness import POCKET, SHARED, Server
from scoring import (
    FLOAT_LIMIT,
    QUANTISED_LIMIT,
    assert_close,
    assert_greedy,
    complete,
    forced_gaps,
)

OTHERS = SHARED / "pocket"
FILES = {
    "gguf": (POCKET, POCKET.parent / "reference.json", QUANTISED_LIMIT),
    "bf16": (OTHERS / "hf", OTHERS / "reference/hf.json", FLOAT_LIMIT),
    "mlx": (OTHERS / "mlx-4bit", OTHERS / "reference/mlx-4bit.json", QUANTISED_LIMIT),
}


@pytest.fixture(scope="module", params=FILES)
def pocket(request):
    """A server, the reference's cases, and the limit of the mean gap."""
    model, reference, limit = FILES[request.param]
    if not model.exists():
        pytest.skip("../shared is not there")
    with Server(model, "-c", 4096) as server:
        yield server, json.loads(reference.read_bytes())["cases"], limit


def test_log_probabilities(pocket, request, capsys):
    server, cases, limit = pocket
    found = []
    for case in cases:
        found += forced_gaps(server, case["prompt_ids"], case["ids"], case["top"])
    with capsys.disabled():
        assert_close(request.node.name, found, limit)


def test_greedy_tokens(pocket):
    server, cases, limit = pocket
    for case in cases:
        ours = complete(server, case["prompt_ids"], max_tokens=len(case["ids"]))["token_ids"]
        for token, expected, step in zip(ours, case["ids"], case["top"], strict=False):
            assert_greedy(token, step, limit)
            if token != expected:
                break
        else:
            assert ours == case["ids"], case["name"]


def test_prompts(pocket):
    server, cases, _ = pocket
    for case in cases:
        fields = {key: case[key] for key in ("messages", "tools") if key in case}
        if "enable_thinking" in case:
            fields["chat_template_kwargs"] = {"enable_thinking": case["enable_thinking"]}
        assert server.post("/apply-template", **fields)["prompt"] == case["text"]
        assert server.post("/tokenize", content=case["text"])["tokens"] == case["prompt_ids"]
        reply = server.post("/v1/chat/completions", max_tokens=1, return_token_ids=True, **fields)
        assert reply["prompt_token_ids"] == case["prompt_ids"], case["name"]


def test_tokenizer_cases(pocket):
    server, _, _ = pocket
    for case in json.loads((POCKET.parent / "tokenizer-cases.json").read_bytes())["cases"]:
        assert server.post("/tokenize", content=case["text"])["tokens"] == case["ids"]
        assert server.post("/detokenize", tokens=case["ids"])["content"] == case["decoded"]
