"""A pretrained model from the hub, through the openai client, against transformers in float32."""

import openai
import pytest
import torch
from harness import Server, run
from reference import reference_steps
from scoring import FLOAT_LIMIT, assert_close, assert_greedy, gaps
from transformers import AutoModelForCausalLM, AutoTokenizer

MODELS = [
    "Qwen/Qwen3.5-0.8B",
    "Qwen/Qwen3-0.6B",
    "Qwen/Qwen2.5-0.5B-Instruct",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]

PROMPTS = [
    "What is the capital of France?",
    "Write a Python function that reverses a string.",
    "What is 17 times 23? Show your work.",
    "Translate into German: The weather is lovely today.",
    "Explain in two sentences why the sky is blue.",
    "请用中文介绍一下长城。",
    'Turn this into YAML:\n\n{"name": "Ada", "languages": ["C++", "Python"], "age": 36}',
    "Write a haiku about a water wheel. 🌊",
    "Sort these words:\n\n1. pear\n2. apple\n3. mango",
    "Summarise this log.\n"
    + "".join(f"Day {day}: the river rose by {day * 7 % 13} cm.\n" for day in range(1, 40)),
]

GREEDY = {"temperature": 0, "presence_penalty": 0, "frequency_penalty": 0, "max_tokens": 32}
EXTRA = {"repetition_penalty": 1, "return_token_ids": True}


@pytest.fixture(scope="module")
def pulled():
    """The name and folder of the first model that the hub serves."""
    refusals = []
    for name in MODELS:
        result = run("pull", name, timeout=3600)
        if result.returncode == 0:
            return name, result.stdout.strip()
        refusals.append(result.stderr)
    pytest.fail("the hub served none of the models:\n" + "".join(refusals))


@pytest.fixture(scope="module")
def server(pulled):
    with Server(pulled[0], "-c", 4096) as running:
        yield running


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as opened:
        yield opened


def conversation(prompt):
    return [{"role": "user", "content": prompt}]


def test_answers_whole_and_streamed(client):
    request = GREEDY | {
        "model": client.models.list().data[0].id,
        "messages": conversation(PROMPTS[0]),
        "extra_body": EXTRA | {"chat_template_kwargs": {"enable_thinking": False}},
    }
    answer = client.chat.completions.create(**request).choices[0].message.content
    chunks = client.chat.completions.create(stream=True, **request)
    assert "Paris" in answer
    assert "".join(c.choices[0].delta.content or "" for c in chunks if c.choices) == answer


def test_agrees_with_transformers(pulled, server, client, capsys):
    name, folder = pulled
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    found = []
    for prompt in PROMPTS:
        messages = conversation(prompt)
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        chat = client.chat.completions.create(
            model=name, messages=messages, extra_body=EXTRA, **GREEDY
        )
        assert chat.prompt_token_ids == ids

        choice = client.completions.create(
            model=name, prompt=ids, logprobs=20, extra_body=EXTRA, **GREEDY
        ).choices[0]
        assert choice.token_ids == chat.choices[0].token_ids
        steps = reference_steps(model, ids, choice.token_ids)
        for token, step in zip(choice.token_ids, steps, strict=True):
            assert_greedy(token, step, FLOAT_LIMIT)
        found += gaps(server, ids, choice.token_ids, steps, choice.logprobs.top_logprobs)
    with capsys.disabled():
        assert_close(name, found, FLOAT_LIMIT)
