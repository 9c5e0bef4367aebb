"""The draft head's acceptance beside llama-server's, on the same GGUF, prompts and depth."""

import functools
import json

import pytest
from harness import POCKET, Server
from llama_server import llama_server, needs_llama_server

CASES = json.loads((POCKET.parent / "reference.json").read_text())["cases"]


def totals(replies):
    """Accepted drafts, all drafts, and rounds: each token but the first is a draft or a round's."""
    accepted = sum(reply["timings"]["draft_n_accepted"] for reply in replies)
    drafted = sum(reply["timings"]["draft_n"] for reply in replies)
    tokens = sum(reply["timings"]["predicted_n"] - 1 for reply in replies)
    return accepted, drafted, tokens - accepted


@needs_llama_server
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_acceptance_is_at_least_llama_servers(depth):
    flags = ["--spec-type", "draft-mtp", "--spec-draft-n-max", depth]
    # Both stop drafting at the limit. Past an end token, only llama-server would go on.
    limits = [(case["prompt_ids"], len(case["ids"])) for case in CASES]
    with llama_server(POCKET, *flags) as greedy:
        theirs = totals([greedy(prompt, n_predict=limit) for prompt, limit in limits])
    with Server(POCKET, *flags, "--spec-draft-n-min", depth) as server:
        greedy = functools.partial(server.post, "/v1/completions", temperature=0)
        ours = totals([greedy(prompt=prompt, max_tokens=limit) for prompt, limit in limits])
    print(f"depth {depth}: accepted, drafted, rounds: {ours}, and llama-server's {theirs}")
    assert ours[0] / ours[1] >= theirs[0] / theirs[1]
