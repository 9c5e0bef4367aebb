"""Four layers of the flagship's real shapes, which reach the tiles that tiny models can miss."""

import json
import os
import random
import shutil
import socket
import subprocess
import sys
import urllib.request

import pytest
from harness import BUILD, ROOT, Server, wait_for
from scoring import QUANTISED_LIMIT, assert_close, assert_greedy, complete, forced_gaps

# Into a third page of attention.
TOKENS = 600
LLAMA_SERVER = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")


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
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    def fetch(path, **body):
        data = json.dumps(body).encode() if body else None
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)

    def ready():
        assert process.poll() is None, "llama-server did not start"
        try:
            return fetch("/health")
        except OSError:
            return False

    command = [LLAMA_SERVER, "-m", model, "--host", "127.0.0.1", "--port", str(port), "-c", "1024"]
    with subprocess.Popen(
        [*command, "-np", "1", "-ngl", "0"], stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_for(ready, "llama-server", 600)
            greedy = {"temperature": 0, "n_predict": 32, "n_probs": 5, "cache_prompt": False}
            replies = [fetch("/completion", prompt=prompt, **greedy) for prompt in prompts]
        finally:
            process.kill()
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


@pytest.mark.skipif(not LLAMA_SERVER, reason="no llama-server on the path or in LLAMA_SERVER")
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
