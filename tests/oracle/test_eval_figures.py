"""The figures of `headrace eval` against those that transformers gives in float32."""

import copy
import json

import pytest
import tiny_models
import torch
from harness import run
from reference import log_probabilities
from transformers import AutoTokenizer

WINDOW = 100
TEXT = "".join(f"Day {day}: the river rose by {day * 7 % 13} cm.\n" for day in range(1, 9))


def evaluate(*arguments):
    result = run("eval", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module", params=["moe", "llama"])
def pair(request, tmp_path_factory):
    """A model, a disturbed copy, and their folders."""
    reference = tiny_models.build(request.param, vocab_size=2500)
    tested = copy.deepcopy(reference)
    for parameter in tested.parameters():
        parameter.copy_((parameter * (1 + 0.1 * torch.randn_like(parameter))).bfloat16())
    folders = [tiny_models.save(m, tmp_path_factory.mktemp("model")) for m in (reference, tested)]
    return reference, tested, folders


def test_perplexity_divergence_and_agreement(pair, tmp_path):
    reference, tested, folders = pair
    (tmp_path / "text").write_text(TEXT)
    windows = torch.tensor(AutoTokenizer.from_pretrained(folders[0]).encode(TEXT)).split(WINDOW)
    p, q = (
        torch.cat([log_probabilities(model, ids.tolist())[:-1] for ids in windows]).double()
        for model in (reference, tested)
    )
    following = torch.cat([ids[1:] for ids in windows])[:, None]
    divergences = (p.exp() * (p - q)).sum(-1)
    expected = {
        "tokens": len(following),
        "perplexity": (-q.gather(1, following).mean()).exp().item(),
        "reference_perplexity": (-p.gather(1, following).mean()).exp().item(),
        "kl_divergence": divergences.mean().item(),
        "kl_divergence_error": divergences.std().item() / len(following) ** 0.5,
        "top1_agreement": (p.argmax(-1) == q.argmax(-1)).double().mean().item(),
    }
    report = evaluate(folders[1], "--against", folders[0], "-f", tmp_path / "text", "-c", WINDOW)
    print(expected, report)
    assert {key: report[key] for key in expected} == pytest.approx(expected, rel=1e-3)


def test_multiple_choice(pair, tmp_path):
    model, _, folders = pair
    tokenizer = AutoTokenizer.from_pretrained(folders[0])
    picks = ""
    with (tmp_path / "small_sums_test.csv").open("w") as file:
        for n in range(20):
            question, choices = f"What is {n} plus {n * n}?" * (1 + n % 3), range(n, n + 4)
            print(question, *choices, "ABCD"[n % 4], sep=",", file=file)
            prompt = (
                "The following are multiple choice questions (with answers) about small sums.\n\n"
                + "{}\nA. {}\nB. {}\nC. {}\nD. {}\nAnswer:".format(question, *choices)
            )
            start = len(tokenizer.encode(prompt))
            totals = {}
            for letter in "ABCD":
                ids = tokenizer.encode(f"{prompt} {letter}")
                rows = log_probabilities(model, ids)
                totals[letter] = sum(rows[i - 1, ids[i]] for i in range(start, len(ids)))
            picks += max(totals, key=totals.get)
    report = evaluate(folders[0], "--multiple-choice", tmp_path)
    assert report["picks"] == picks
    assert report["correct"] == sum(pick == "ABCD"[n % 4] for n, pick in enumerate(picks))
