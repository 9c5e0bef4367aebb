"""The Jinja engine against transformers' own renderer: whole chat templates, then the language."""

import json
import os
import random
import re
import subprocess
from pathlib import Path

import gguf
import jinja2
import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

ROOT = Path(__file__).resolve().parents[2]
DRIVER = ROOT / os.environ.get("HEADRACE_BUILD", "build") / "tests" / "jinja_render"
SAMPLES = sorted((ROOT.parent / "shared/spec/samples/templates").glob("*.jinja"))
SNIPPETS = Path(__file__).with_name("jinja_snippets.txt")
FROM_TEMPLATE = -1

WORDS = [
    *["hello", " ", "\n", "\n\n", "\t", "\r\n", "\u00a0", "\u3000", "\u2028", "\x1c", "\x85"],
    *["\x00", "\x7f", "\u200b", "'", '"', "\\", "<b>&", "{{ x }}", "%s", "naïve", "你好", "🙂"],
    *["ΟΔΟΣ", "İß", "ǆ", "e\u0301", "<think>", "</think>", "\n</think>\n", "<|im_end|>"],
    *["<|think_off|>", "<|think_on|>", "Error: failed to", "<tool_response>", "</tool_response>"],
]
NUMBERS = [0, -7, 2**63 + 1, -(2**63), 1.0, -0.0, 0.1, 1e15, 1e16, 1e-4, 1e-5, 1.5e300, 5e-324]
OPTIONS = {
    "enable_thinking": [True, False, None],
    "preserve_thinking": [True, False],
    "add_vision_id": [True, False],
    "reasoning_effort": ["xhigh", "medium", "low", "high"],
    "tool_call_format": ["xml", "json"],
    "max_tool_arg_chars": [0, 5],
    "max_tool_response_chars": [0, 7],
}
SNIPPET_VARIABLES = {
    "users": [
        {"name": "Bo", "age": 31, "tags": ["x"], "home": {"city": "Oslo"}},
        {"name": "al", "age": 4, "tags": [], "home": {"city": "Åre"}},
        {"name": "Cy", "age": 31, "home": None},
    ],
    "schema": {"type": "array", "items": {"type": "string"}, "update": 1, "B": None, "a": 2.5},
    "wide": {f"key{i}": i for i in range(40)},
    "words": WORDS,
    "numbers": NUMBERS,
    "text": "\u3000 héllo, wörld 🙂 \x1f\n",
}


def ours(cases):
    lines = "".join(json.dumps({"template": t, "variables": v}) + "\n" for t, v in cases)
    done = subprocess.run([DRIVER], input=lines.encode(), capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def theirs(template, variables):
    try:
        return {"text": _compile_jinja_template(template).render(**variables)}
    except Exception as error:
        # Only raise_exception() raises the base class itself.
        return {"raised": str(error)} if type(error) is jinja2.TemplateError else "error"


def outcome(answer):
    return "error" if "error" in answer else {k: v for k, v in answer.items() if k != "runs"}


def random_text(rng, tag=""):
    return "".join(rng.choices([*WORDS, *[tag] * 8], k=rng.randrange(7)))


def random_value(rng, tag, depth=0):
    kind = rng.randrange(6 if depth < 3 else 4)
    if kind == 4:
        return [random_value(rng, tag, depth + 1) for _ in range(rng.randrange(3))]
    if kind == 5:
        return random_object(rng, tag, depth + 1)
    return [
        random_text(rng, tag),
        rng.choice(NUMBERS),
        rng.choice([True, False, None]),
        rng.random() * 10 ** rng.randrange(-20, 20),
    ][kind]


def random_object(rng, tag, depth=0):
    keys = rng.sample(["path", "items", "type", random_text(rng, tag)], rng.randrange(4))
    return {key: random_value(rng, tag, depth) for key in keys}


def random_content(rng, tag):
    def part():
        text = {"type": "text", "text": random_text(rng, tag)}
        media = [{"type": "image"}, {"type": "image_url", "image_url": {}}, {"type": "video"}]
        return rng.choice([*[text] * 12, *media, {"type": "audio"}])

    parts = [part() for _ in range(rng.randrange(3))]
    wrapped = f"<tool_response>{tag}</tool_response>"
    return rng.choices([random_text(rng, tag), parts, wrapped, None, 5], [50, 6, 3, 2, 0.5])[0]


def random_call(rng, tag):
    arguments = random_object(rng, tag)
    function = {"name": "f" + tag, "arguments": arguments}
    if rng.random() < 0.05:
        function["arguments"] = json.dumps(arguments, ensure_ascii=False)
    wrapped = {"id": "call00001", "type": "function", "function": function}
    return wrapped if rng.random() < 0.9 else function


def random_message(rng, index):
    """Its strings are sprinkled with a tag that gives its index."""
    tag = f"⟦{index}⟧"
    weights = [10, 0, 0, 10, 1] if index == 0 else [10, 12, 8, 0.3, 0.3]
    role = rng.choices(["user", "assistant", "tool", "system", "developer"], weights)[0]
    message = {"role": role, "content": random_content(rng, tag)}
    if role == "assistant" and rng.random() < 0.5:
        message[rng.choice(["reasoning_content", "thinking"])] = random_text(rng, tag)
    if role == "assistant" and rng.random() < 0.5:
        message["tool_calls"] = [random_call(rng, tag) for _ in range(rng.randrange(3))]
    return message


def random_tool(rng):
    def parameter():
        kind = rng.choice(["string", "integer", "array", "object"])
        return {"type": kind, "description": random_text(rng), "default": random_value(rng, "")}

    properties = {name: parameter() for name in rng.sample(["a", "B", "items"], rng.randrange(3))}
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    function = {"name": "f", "description": random_text(rng), "parameters": parameters}
    return {"type": "function", "function": function}


def random_conversation(rng):
    return {
        "messages": [random_message(rng, i) for i in range(rng.randrange(8))],
        "tools": rng.choice([None, [random_tool(rng) for _ in range(rng.randrange(3))]]),
        "add_generation_prompt": rng.random() < 0.7,
        **{name: rng.choice(values) for name, values in OPTIONS.items() if rng.random() < 0.3},
    }


def check_origins(answer):
    text = answer["text"].encode()
    origins = [origin for begin, end, origin in answer["runs"] for _ in range(begin, end)]
    assert len(origins) == len(text)
    for tag in re.finditer(r"⟦(\d+)⟧".encode(), text):
        assert set(origins[tag.start() : tag.end()]) == {int(tag[1])}
    # No message spells this one.
    for marker in re.finditer(rb"<\|im_start\|>", text):
        assert set(origins[marker.start() : marker.end()]) == {FROM_TEMPLATE}


def check_conversations(template, seed):
    rng = random.Random(seed)
    conversations = [random_conversation(rng) for _ in range(300)]
    answers = ours((template, variables) for variables in conversations)
    for variables, answer in zip(conversations, answers, strict=True):
        assert outcome(answer) == theirs(template, variables), (answer, variables)
        if "text" in answer:
            check_origins(answer)
    assert sum("text" in answer for answer in answers) > 100


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_pocket_template(newline):
    reader = gguf.GGUFReader(ROOT / "models/pocket/pocket-Q4_K_M.gguf")
    template = reader.fields["tokenizer.chat_template"].contents()
    check_conversations(template.replace("\n", newline), seed=newline)


@pytest.mark.skipif(not SAMPLES, reason="../shared is not there")
@pytest.mark.parametrize("path", SAMPLES, ids=[path.stem for path in SAMPLES])
def test_sample_template(path):
    check_conversations(path.read_bytes().decode(), seed=path.name)


def check_snippets(snippets):
    """Returns transformers' outcomes, once ours are the same."""
    answers = ours((snippet, SNIPPET_VARIABLES) for snippet in snippets)
    expected = [theirs(snippet, SNIPPET_VARIABLES) for snippet in snippets]
    rows = zip(snippets, answers, expected, strict=True)
    assert not [(s, answer, wanted) for s, answer, wanted in rows if outcome(answer) != wanted]
    return expected


def test_language():
    lines = [line for line in SNIPPETS.read_text("utf-8").splitlines() if line[:1] not in "#"]
    outcomes = check_snippets([line.removeprefix("! ").replace("⏎", "\n") for line in lines])
    # A snippet that failed by mistake would agree with ours and check nothing.
    rows = zip(lines, outcomes, strict=True)
    assert not [line for line, result in rows if line.startswith("! ") != (result == "error")]


def test_whitespace_control():
    rng = random.Random(1)

    def gap():
        return "".join(
            rng.choices([" ", "\t", "\n", "\r\n", "\r", "\u00a0", "x"], k=rng.randrange(4))
        )

    def tag(opener, body, closer, signs=("", "", "-", "+")):
        left, right = rng.choice(["", "", "-", "+"]), rng.choice(signs)
        return f"{gap()}{opener}{left} {body} {right}{closer}{gap()}"

    def piece():
        return rng.choice(
            [
                tag("{{", "1", "}}", ("", "-")),
                tag("{#", "note", "#}"),
                tag("{%", "if 1", "%}") + tag("{%", "endif", "%}"),
                tag("{%", "raw", "%}", ("", "-")) + tag("{%", "endraw", "%}"),
            ]
        )

    assert "error" not in check_snippets([piece() + piece() + piece() for _ in range(500)])


def test_string_operations():
    rng = random.Random(2)

    def string():
        return json.dumps("".join(rng.choices("aab Σé\n'", k=rng.randrange(8))), ensure_ascii=False)

    def part():
        return json.dumps("".join(rng.choices("ab é", k=rng.randrange(1, 3))), ensure_ascii=False)

    def number():
        return rng.randrange(-9, 9)

    def operation():
        return rng.choice(
            [
                f"[{number()}:{number()}:{number() or ''}]",
                f"[{number()}]",
                f".{rng.choice(['split', 'rsplit'])}({rng.choice([part(), None])}, {number()})",
                f".{rng.choice(['strip', 'lstrip', 'rstrip'])}({part()})",
                f".{rng.choice(['partition', 'rpartition'])}({part()})",
                f".{rng.choice(['find', 'rfind', 'count', 'endswith'])}({part()}, {number()})",
                f".replace({rng.choice([part(), repr('')])}, {part()}, {number()})",
                f".{rng.choice(['title', 'capitalize', 'lower', 'upper', 'splitlines'])}()",
                f"|indent(2, {rng.random() < 0.5}, {rng.random() < 0.5})",
            ]
        )

    snippets = [f"{{{{ [{string()}{operation()}] }}}}" for _ in range(1500)]
    assert "error" not in check_snippets(snippets)
