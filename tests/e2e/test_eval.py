"""`headrace eval`. tests/oracle/test_eval_figures.py compares its figures with transformers'."""

import csv
import io
import json
import math
from statistics import fmean

import pytest
from harness import POCKET, SHARED, run
from scoring import score

TEXT = (
    "<|im_start|>user\nCount from 3 to 9.<|im_end|>\n<|im_start|>assistant\n3, 4, 5, 6, 7, 8, 9.\n"
    "A fox lived by the river. 你好，世界！\n"
) * 4

QUESTIONS = [
    ("What is 17 plus 25?", ["42", "41", "7", "25"], 0),
    ('Which is a "fruit", as\nmost say?', ["owl", "red, ripe apple", "it's a goat", "Oslo"], 1),
    ("What is the weather; in Paris?", ["sun", "rain", "snow", "fog"], 3),
    ("Say hello in Chinese.", ["hola", "hallo", "你好", "<|im_end|>"], 2),
]


def evaluate(*flags, model=POCKET):
    result = run("eval", model, "-t", 1, "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refusal(*flags):
    result = run("eval", POCKET, "-t", 1, *flags)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "some text.txt"
    path.write_text(TEXT)
    return path


@pytest.mark.parametrize("window", [2048, 70, 2])
def test_perplexity_is_that_of_the_served_log_probabilities(server, text, window):
    ids = server.post("/tokenize", content=TEXT)["tokens"][: 5 * window]
    windows = [ids[first : first + window] for first in range(0, len(ids) - 1, window)]
    served = [value for part in windows for value in score(server, part)["token_logprobs"][1:]]
    report = evaluate("--text", text, "-c", window, "--chunks", 5)
    assert (report["tokens"], report["windows"]) == (len(served), len(windows))
    assert report["perplexity"] == pytest.approx(math.exp(-fmean(served)), rel=1e-6)


def test_a_model_agrees_with_itself_until_its_cache_is_quantised(text):
    same = evaluate("--text", text, "--against", POCKET, "-ub", 37)
    assert (same["kl_max"], same["top1_agreement"]) == (0, 1)
    assert same["perplexity"] == same["reference_perplexity"]
    coarse = evaluate("--text", text, "--against", POCKET, "-ctk", "q4_0", "-ctv", "q4_0")
    assert coarse["reference_perplexity"] == same["perplexity"]
    assert coarse["kl_divergence"] > 0


def test_another_checkpoint_as_the_reference(text):
    if not SHARED.exists():
        pytest.skip("../shared is not there")
    original = SHARED / "pocket/hf"
    report = evaluate("--text", text, "--against", original)
    assert report["reference_perplexity"] == evaluate("--text", text, model=original)["perplexity"]
    assert 0 < report["kl_median"] <= report["kl_p99"] <= report["kl_max"]


def test_text_as_windows_saves_it(text, tmp_path):
    saved = tmp_path / "windows.txt"
    saved.write_bytes(b"\xef\xbb\xbf" + TEXT.replace("\n", "\r\n").encode())
    perplexity = evaluate("--text", text)["perplexity"]
    assert f"{perplexity:.4f}" in run("eval", POCKET, "-t", 1, "-f", saved).stdout


def table(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


def lines(records):
    return "".join(json.dumps(record) + "\n\n" for record in records)


PLAIN_ROWS = [[question, *choices, "ABCD"[answer]] for question, choices, answer in QUESTIONS]
RECORDS = [dict(zip(("question", "choices", "answer"), row, strict=True)) for row in QUESTIONS]
FORMS = {
    "original.csv": table(PLAIN_ROWS),
    "excel.csv": "\ufeff" + table([["Question", *"ABCD", "Answer"], *PLAIN_ROWS], delimiter=";"),
    "tabs.tsv": table(PLAIN_ROWS, delimiter="\t"),
    "pandas.csv": table([["", *RECORDS[0]], *([i, *row] for i, row in enumerate(QUESTIONS))]),
    "numpy.csv": table(
        [RECORDS[0], *([q, "[" + "\n ".join(map(repr, c)) + "]", a] for q, c, a in QUESTIONS)]
    ),
    "datasets.jsonl": lines(RECORDS),
    "letters.jsonl": lines(
        dict(zip(["input", *"ABCD", "target"], r, strict=True)) for r in PLAIN_ROWS
    ),
    "array.json": json.dumps(RECORDS, indent=2),
}


@pytest.fixture(scope="module")
def served_picks(server):
    picks = ""
    for question, choices, _ in QUESTIONS:
        listed = "".join(f"{letter}. {c}\n" for letter, c in zip("ABCD", choices, strict=True))
        prompt = f"The following are multiple choice questions (with answers).\n\n{question}\n"
        ids = server.post("/tokenize", content=prompt + listed + "Answer:", parse_special=False)
        totals = {}
        for letter in "ABCD":
            answer = server.post("/tokenize", content=" " + letter)["tokens"]
            scores = score(server, ids["tokens"] + answer)["token_logprobs"]
            totals[letter] = sum(scores[-len(answer) :])
        picks += max(totals, key=totals.get)
    return picks


@pytest.mark.parametrize("name", FORMS)
def test_questions_as_people_save_them(name, served_picks, tmp_path):
    (tmp_path / name).write_bytes(FORMS[name].encode())
    report = evaluate("--multiple-choice", tmp_path / name)
    right = sum(pick == row[-1] for pick, row in zip(served_picks, PLAIN_ROWS, strict=True))
    assert (report["picks"], report["correct"]) == (served_picks, right)
    assert report["accuracy"] == right / len(QUESTIONS)


def test_a_folder_of_subjects(tmp_path):
    for subject in ("small_talk", "sums"):
        (tmp_path / f"{subject}_test.csv").write_text(FORMS["original.csv"])
    report = evaluate("--mmlu", tmp_path, "--multiple-choice-tasks", 4, "--against", POCKET)
    assert {name: one["questions"] for name, one in report["subjects"].items()} == {
        "small_talk": 2,
        "sums": 2,
    }
    assert (report["answer_agreement"], report["reference_accuracy"]) == (1, report["accuracy"])


@pytest.mark.parametrize(
    ("flag", "content", "message"),
    [
        ("--text", b"", "at least 2 tokens, found 0"),
        ("--text", "hello there".encode("utf-16"), "found UTF-16"),
        ("--text", b"fine\nna\xefve", "0xef on line 2"),
        ("--mmlu", b"\n", "expected questions, found none"),
        ("--mmlu", b'"a\nb",1,2,A\nq,1,2,C\n', "input:3: expected an answer from A to B"),
        ("--mmlu", b"q,1,2,A\nq,1,A\n", "input:2: expected 4 columns, found 3"),
        ("--mmlu", b'q,1,"2,A\n', "a quote is never closed"),
        ("--mmlu", b'{"question": "q", "choices": ["a", "b"], "answer": 2}', "found '2'"),
        ("--mmlu", b'{"question": "q", "choices": [], "answer": 0}', "choices, found 0"),
        ("--mmlu", b'{"question": "q", "choices": ["a", "b"], "answer": 0}\n{', "input:2"),
        ("--mmlu", b"[1]", "item 1: expected an object"),
    ],
)
def test_bad_files(flag, content, message, tmp_path):
    (tmp_path / "input").write_bytes(content)
    assert message in refusal(flag, tmp_path / "input")


def test_bad_flags(text):
    assert "nothing to measure" in refusal()
    assert "at least 2 tokens, not 1" in refusal("--text", text, "-c", 1)
    assert "--json takes no value" in refusal("--text", text, "--json=no")
