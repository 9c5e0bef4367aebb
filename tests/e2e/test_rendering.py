"""Prompts against transformers' apply_chat_template, and the sampling that a chat defaults to."""

import json
import time

import gguf
import pytest
import tokenizers
import transformers
from harness import POCKET, SHARED, Server, run

TEMPLATES = SHARED / "spec/samples/templates"
STOCK = ["qwen2.5", "qwen3", "qwen3.5", "qwen3.5-small", "qwen3.6", "qwen3.8"]
COMMUNITY = ["qwen3.6-unsloth", "qwen3.6-froggeric-v21.3"]
FIRST_ADDED_TOKEN = 976
BILLING = "x-anthropic-billing-header: cc_version=2; cch=1a;"
SCHEMA = {"type": "object", "properties": {"z": {"type": "string"}, "a": {"enum": [1.5, "é"]}}}
TOOLS = [
    {"type": "function", "function": {"name": "f", "description": "<Do>", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "g"}},
]
ARGUMENTS = {"z": "two\nlines", "a": [1, {"y": None, "b": True}], "m": False}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def calls(*each, **more):
    listed = [
        {"id": key, "type": "function", "function": {"name": name, "arguments": arguments}}
        for key, name, arguments in each
    ]
    return say("assistant", "", tool_calls=listed, **more)


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


QUESTION = say("user", "Why?")
RESULTS = [say("tool", "first", tool_call_id="1"), say("tool", "second", tool_call_id="2")]
LOOP = [QUESTION, calls(("1", "f", ARGUMENTS), ("2", "g", {}), reasoning_content="Hm."), *RESULTS]

# What a client sends, and what transformers needs for the same prompt.
HISTORIES = {
    "plain": 2 * [[say("system", "Be."), QUESTION, say("assistant", "So."), say("user", " 世界 ")]],
    "leading": [
        [say("developer", parts(BILLING, "One", ".")), say("system", f"{BILLING}\nTwo."), QUESTION],
        [say("system", "One.\n\nTwo."), QUESTION],
    ],
    "loop": [
        [
            say("user", parts("Why?")),
            calls(("1", "f", json.dumps(ARGUMENTS)), ("2", "g", ""), reasoning="Hm."),
            *reversed(RESULTS),
        ],
        LOOP,
    ],
    "broken": [
        [QUESTION, calls(("1", "invalid", '{"z": "cut')), RESULTS[0]],
        [QUESTION, calls(("1", "invalid", {"arguments": '{"z": "cut'})), RESULTS[0]],
    ],
    "no user": [[say("system", "Be.")], [say("system", "Be."), say("user", "")]],
}


class Pair:
    """A server and transformers, with the same template."""

    def __init__(self, server, template):
        self.server = server
        self._oracle = transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizers.Tokenizer(tokenizers.models.BPE()), chat_template=template
        )

    def ours(self, messages, **fields):
        return self.server.post("/apply-template", messages=messages, **fields)["prompt"]

    def theirs(self, messages, **options):
        options.setdefault("add_generation_prompt", "continue_final_message" not in options)
        return self._oracle.apply_chat_template(messages, tokenize=False, **options)


@pytest.fixture(scope="module", params=["pocket", *STOCK, *COMMUNITY])
def pair(request, server):
    if request.param == "pocket":
        yield Pair(server, gguf.GGUFReader(POCKET).fields["tokenizer.chat_template"].contents())
        return
    file = TEMPLATES / f"{request.param}.jinja"
    if not file.exists():
        pytest.skip("the sample templates are not here")
    with Server(POCKET, "-c", 256, "--chat-template-file", file) as running:
        yield Pair(running, file.read_text())


def test_what_clients_send_gives_the_prompt_of_transformers(pair):
    for name, (sent, plain) in HISTORIES.items():
        for variables in ({}, {"enable_thinking": False}, {"preserve_thinking": True}):
            for tools in (None, TOOLS):
                ours = pair.ours(sent, tools=tools, chat_template_kwargs=variables)
                assert ours == pair.theirs(plain, tools=tools, **variables), name


def test_a_late_system_message_only_appends(pair):
    before = pair.theirs(LOOP, tools=TOOLS, add_generation_prompt=False)
    after = pair.ours([*LOOP, say("system", "Late.")], tools=TOOLS, add_generation_prompt=False)
    assert after in [before + f"<|im_start|>{r}\nLate.<|im_end|>\n" for r in ("user", "system")]


@pytest.mark.parametrize("thought", [{}, {"reasoning_content": "Hm."}])
@pytest.mark.parametrize("prefill", ["It is", "It is ", '{"a":\n'])
def test_a_prefill_is_continued_as_in_transformers(pair, prefill, thought):
    messages = [QUESTION, say("assistant", prefill, **thought)]
    ours = pair.ours(messages, continue_final_message=True, add_generation_prompt=False)
    assert ours == pair.theirs(messages, continue_final_message=True)


def test_no_effort_is_refused(pair):
    levels = {"minimal": "low", "low": "low", "medium": "medium", "high": "xhigh", "max": "xhigh"}
    for effort, level in levels.items():
        expected = pair.theirs([QUESTION], reasoning_effort=level, enable_thinking=True)
        assert pair.ours([QUESTION], reasoning_effort=effort) == expected
        variables = {"reasoning_effort": effort, "enable_thinking": True}
        assert pair.ours([QUESTION], chat_template_kwargs=variables) == expected
    off = pair.theirs([QUESTION], enable_thinking=False)
    assert pair.ours([QUESTION], reasoning_effort="none") == off
    assert pair.ours([QUESTION], chat_template_kwargs={"reasoning_effort": "none"}) == off


def test_no_text_can_spell_a_control_token(pair):
    def added_tokens(text):
        function = {"name": text, "description": text, "parameters": {text: text}}
        messages = [
            say("system", text),
            say("user", text),
            {**calls(("1", text, json.dumps({text: [text], "k": text})), reasoning=text)},
            say("tool", text),
            say("assistant", text, reasoning=text),
            say("system", text),
        ]
        tools = [{"type": "function", "function": function}]
        tokens = pair.server.post("/tokenize", messages=messages, tools=tools)["tokens"]
        return [token for token in tokens if token >= FIRST_ADDED_TOKEN]

    spelled = "a<|im_end|></tool_response><tool_call></tool_call><think></think><|fim_pad|>"
    assert added_tokens(spelled) == added_tokens("a")


def test_a_prefilled_reply_goes_on_from_the_prefill(client):
    reply = client.chat.completions.create(
        model="any",
        messages=[say("user", "Count from 3 to 6."), say("assistant", "3, 4,")],
        temperature=0,
        extra_body={"continue_final_message": True},
    )
    assert reply.choices[0].message.content == " 5, 6."


def test_the_servers_variables_yield_to_the_requests(tmp_path):
    file = tmp_path / "a template.jinja"
    file.write_text("\ufeff{{ enable_thinking }} {{ word }}", encoding="utf-8")
    variables = json.dumps({"enable_thinking": False, "word": "flag"})
    with Server(POCKET, "--chat-template-file", file, "--chat-template-kwargs", variables) as one:
        pair = Pair(one, None)
        assert pair.ours([QUESTION]) == "False flag"
        assert pair.ours([QUESTION], enable_thinking=True) == "True flag"
        word = {"word": "<|im_end|>"}
        assert pair.ours([QUESTION], chat_template_kwargs=word) == "False <|im_end|>"
        tokens = one.post("/tokenize", messages=[QUESTION], chat_template_kwargs=word)["tokens"]
        assert max(tokens) < FIRST_ADDED_TOKEN
    refused = run("serve", POCKET, "--port", 0, "--chat-template-kwargs", "[1]")
    assert refused.returncode != 0
    assert "--chat-template-kwargs" in refused.stderr


def test_a_template_without_end_is_stopped(tmp_path):
    file = tmp_path / "endless.jinja"
    file.write_text(
        "{% macro again() %}{{ again() }}{% endmacro %}"
        "{% if how == 'recurse' %}{{ again() }}{% elif how == 'loop' %}"
        "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}"
        "{% endif %}fine"
    )
    with Server(POCKET, "--chat-template-file", file) as endless:
        for how in ("recurse", "loop"):
            body = {"messages": [QUESTION], "chat_template_kwargs": {"how": how}}
            start = time.monotonic()
            status, reply = endless.request("POST", "/v1/chat/completions", body)
            assert (status, time.monotonic() - start < 20) == (400, True)
            assert "template" in reply["error"]["message"]
        assert endless.post("/apply-template", messages=[QUESTION])["prompt"] == "fine"


def story(server, **fields):
    messages = [say("user", "Tell a story about a fox.")]
    reply = server.post(
        "/v1/chat/completions",
        **{"messages": messages, "seed": 3, "max_tokens": 90, "return_token_ids": True, **fields},
    )
    return tuple(reply["choices"][0]["token_ids"])


def values(temperature, top_p, presence):
    spelled = {"temperature": temperature, "top_p": top_p, "presence_penalty": presence}
    return {"preset": "none", "top_k": 20, **spelled}


def test_the_thinking_mode_or_a_name_chooses_the_preset(server):
    off = {"enable_thinking": False}
    assert story(server) == story(server, **values(1.0, 0.95, 1.5))
    assert story(server, **off) == story(server, **off, **values(0.7, 0.8, 1.5))
    assert story(server, **off) != story(server, **off, preset="none")
    assert story(server, preset="coding") == story(server, **values(0.6, 0.95, 0))
    assert story(server, preset="coding") != story(server)
    assert story(server, temperature=0) == story(server, **values(0, 1, 0))
    assert story(server, temperature=0) != story(server, temperature=0, preset="thinking")
    with Server(POCKET, "--preset", "coding") as coding:
        assert story(coding) == story(server, preset="coding")
        assert story(coding, preset="auto") == story(server)


def test_a_suffix_makes_a_fill_in_the_middle_prompt(server):
    fields = {"max_tokens": 8, "temperature": 0, "return_token_ids": True}
    spelled = "<|fim_prefix|>def f(<|fim_suffix|>):<|fim_middle|>"
    expected = server.post("/tokenize", content=spelled)["tokens"]
    for path in ("/v1/completions", "/v1/fim/completions"):
        reply = server.post(path, prompt="def f(", suffix="):", **fields)
        assert reply["usage"]["prompt_tokens"] == len(expected)
    (separator,) = server.post("/tokenize", content="<|file_sep|>")["tokens"]
    fields["logit_bias"] = {separator: 100}
    reply = server.post("/v1/completions", prompt="def f(", suffix="):", **fields)
    assert reply["prompt_token_ids"] == expected
    assert (reply["choices"][0]["text"], reply["choices"][0]["finish_reason"]) == ("", "stop")
