"""Four layers of the flagship's real shapes, which reach the tiles that tiny models can miss."""

import random
import subprocess
import sys

import pytest
from harness import BUILD, ROOT, Server
from llama_server import llama_server, needs_llama_server
from scoring import QUANTISED_LIMIT, assert_close, assert_greedy, complete, forced_gaps

# Into a third page of attention.
TOKENS = 600


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("synthetic") / "synthetic-4.gguf"
    subprocess.run(
        [sys.executable, ROOT / "tools/synth_gguf.py", path, "--layers", "4"], check=True
    )
    yield path
    path.unlink()


def test_bits_ignore_threads_chunks_and_instruction_sets(model):
    subprocess.run([BUILD / "tests/same_bits", model, str(TOKENS)], check=True)


def llama_steps(model, prompts):
    """For each prompt, llama.cpp's greedy reply and its five best at each step."""
    with llama_server(model) as greedy:
        replies = [greedy(prompt, n_predict=32, n_probs=5) for prompt in prompts]
    return [
        (
            [step["id"] for step in reply["completion_probabilities"]],
            [
                [(top["id"], top["logprob"]) for top in step["top_logprobs"]]
                for step in reply["completion_probabilities"]
            ],
        )
        for reply in replies
    ]


@needs_llama_server
def test_log_probabilities_agree_with_llama_cpp(model):
    generator = random.Random(3)
    prompts = [generator.choices(range(256, 248000), k=length) for length in (8, TOKENS)]
    references = llama_steps(model, prompts)
    with Server(model, "-c", 1024) as server:
        for prompt, (reply, steps) in zip(prompts, references, strict=True):
            assert len(steps) == 32
            found = forced_gaps(server, prompt, reply, steps)
            assert_close(f"after {len(prompt)} tokens", found, QUANTISED_LIMIT)
            first = complete(server, prompt, max_tokens=1)["token_ids"][0]
            assert_greedy(first, steps[0], QUANTISED_LIMIT)
