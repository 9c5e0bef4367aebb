"""SpecPrefill against transformers: the importance, the choice, and the pass over what is kept."""

import math
import random
import subprocess

import pytest
import torch
from harness import BUILD, POCKET
from scoring import FLOAT_LIMIT, assert_close, assert_greedy, complete, spell
from thinned import choices, thinning_server
from tiny_models import END, build, save
from transformers import AutoTokenizer

WATCHED_TEXT, LOOKAHEAD, POOL, CHUNK = 16, 8, 13, 32
TWO_ATTENTION_LAYERS = {"layer_types": ["full_attention", "linear_attention"] * 2}
MODELS = {"dense": TWO_ATTENTION_LAYERS, "moe": {}, "qwen3": {}, "qwen2": {}, "llama": {}}
# Keys are stored in F16, which moves a score by about a thousandth.
IMPORTANCE_LIMIT = 0.005


def ordinary_tokens(seed, count):
    return random.Random(seed).choices(range(END), k=count)


@torch.no_grad()
def weigh(model, ids):
    """The greedy lookahead, and each token's importance."""
    model.set_attn_implementation("eager")
    text = list(ids)
    for _ in range(LOOKAHEAD):
        logits = model(torch.tensor([text]), use_cache=False).logits[0, -1]
        logits[END] = -math.inf
        text.append(int(logits.argmax()))
    layers = model(torch.tensor([text]), use_cache=False, output_attentions=True).attentions
    weights = torch.cat([layer[0] for layer in layers if layer is not None])
    watched = range(max(1, len(ids) - WATCHED_TEXT), len(text))
    importance = torch.zeros(len(ids))
    for row in watched:
        before = min(row, len(ids))
        seen = weights[:, row, :before] / weights[:, row, :before].sum(-1, keepdim=True)
        pooled = torch.nn.functional.avg_pool1d(seen, POOL, stride=1, padding=POOL // 2)
        importance[:before] += pooled.amax(0) / len(watched)
    return text[len(ids) :], importance


def choose(importance, share):
    """The indices to keep, if any of them may be dropped."""
    ends = range(len(importance), 0, -CHUNK)
    first, *others = [range(max(end - CHUNK, 0), end) for end in reversed(ends)]
    budget = math.ceil(share * len(ends))
    closing = min(16, budget // 2)
    ranked = sorted(others[:-closing], key=lambda chunk: -importance[list(chunk)].mean())
    kept = [first, *ranked[: budget - closing - 1], *others[-closing:]]
    return sorted(index for chunk in kept for index in chunk)


@pytest.mark.parametrize("family", MODELS)
@pytest.mark.parametrize("length", [1, 5, 262, 700])
def test_importance(tmp_path, family, length):
    model = build(family, **MODELS[family])
    ids = ordinary_tokens(1, length)
    reply, importance = subprocess.run(
        [BUILD / "tests/importance_driver", save(model, tmp_path)],
        input=" ".join(map(str, ids)),
        capture_output=True,
        text=True,
        check=True,
    ).stdout.splitlines()
    expected_reply, expected = weigh(model, ids)
    assert list(map(int, reply.split())) == expected_reply
    gap = (torch.tensor(list(map(float, importance.split()))) / expected - 1).abs().max()
    print(f"{family}, {length} tokens: largest relative gap {gap:.5f}")
    assert gap < IMPORTANCE_LIMIT


@torch.no_grad()
def steps_at(model, ids, positions, count):
    """The five best after each of the last `count` ids."""
    tokens = torch.tensor([ids])
    # Without a mask, transformers would take a jump in the positions for a new sequence.
    logits = model(
        tokens,
        position_ids=torch.tensor([positions]),
        attention_mask=torch.ones_like(tokens),
        use_cache=False,
    ).logits
    best = logits[0, -count:].log_softmax(-1).topk(5)
    return [
        list(zip(*step, strict=True))
        for step in zip(best.indices.tolist(), best.values.tolist(), strict=True)
    ]


@pytest.mark.parametrize("family", ["dense", "moe", "qwen3"])
@pytest.mark.parametrize("prefix", [0, 270])
def test_the_choice_and_the_reply(tmp_path, family, prefix):
    model = build(family, **MODELS[family])
    folder = save(model, tmp_path)
    prompt = ordinary_tokens(2, 950)
    with thinning_server(folder, folder, "-c", 1024, "--specprefill-keep", 0.35) as server:
        if prefix:
            complete(server, prompt[:prefix], max_tokens=1, specprefill=False, cache_prompt=True)
        choice = complete(server, prompt, max_tokens=8, ignore_eos=True, cache_prompt=True)
        [kept] = choices(server)
        reply = choice["token_ids"]
        ids = [prompt[index] for index in kept] + reply[:-1]
        positions = kept + list(range(len(prompt), len(prompt) + 7))
        steps = steps_at(model, ids, positions, 8)
        packed = steps_at(model, ids, list(range(len(ids))), 8)
        keys = spell(server, [id_ for step in steps + packed for id_, _ in step])

    def gaps(reference):
        return [
            abs(ours[keys[id_]] - value)
            for step, ours in zip(reference, choice["logprobs"]["top_logprobs"], strict=True)
            for id_, value in step
        ]

    importance = weigh(model, prompt)[1][prefix:]
    assert kept == list(range(prefix)) + [prefix + i for i in choose(importance, 0.35)]
    assert_close(f"{family}, {prefix} cached", gaps(steps), FLOAT_LIMIT)
    for token, step in zip(reply, steps, strict=True):
        assert_greedy(token, step, FLOAT_LIMIT)
    assert sum(gaps(packed)) > 10 * sum(gaps(steps)), "the positions should matter"


def test_a_draft_with_another_tokenizer(tmp_path):
    draft = build("qwen3", max_position_embeddings=4096)
    folder = save(draft, tmp_path)
    words = ["the", "river", "about", "table", "story", "你好", "👋", "4821", "wheel,"]
    text = " ".join(random.Random(3).choices(words, k=300))
    with thinning_server(POCKET, folder, "--specprefill-keep", 0.4) as server:
        pieces = server.post("/tokenize", content=text, with_pieces=True)["tokens"]
        complete(server, [piece["id"] for piece in pieces], max_tokens=1)
        [kept] = choices(server)

    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = tokenizer.encode(text)
    # A byte-level token has a character for each of its bytes.
    sizes = torch.tensor([len(token) for token in tokenizer.convert_ids_to_tokens(ids)])
    by_byte = weigh(draft, ids)[1].repeat_interleave(sizes)
    spelled = [piece["piece"] for piece in pieces]
    ours = [len(one.encode() if isinstance(one, str) else one) for one in spelled]
    assert kept == choose(torch.stack([part.max() for part in by_byte.split(ours)]), 0.4)
