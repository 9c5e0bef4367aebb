"""Constrained replies of the pocket model, through the server, judged by `jsonschema` and `re`.

The model knows nothing of these schemas, so the masks alone make its replies valid. It may ramble
in an unbounded string; a reply that reaches the limit is reported as cut off, and is not judged.
"""

import json
import random
import re
from typing import NamedTuple

import pytest
from harness import POCKET, Server
from random_schemas import errors, load, random_parameters, random_regex, random_schema

LIMIT = 160
WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer", "minimum": 1}},
    "required": ["city"],
    "additionalProperties": False,
}
ZIP = {
    "type": "object",
    "properties": {"zip": {"type": "string", "pattern": r"^\d{5}$"}},
    "required": ["zip"],
}
TOOLS = {"get_weather": WEATHER, "lookup_zip": ZIP}
SUM = {
    "type": "object",
    "properties": {"sum": {"type": "integer", "minimum": 0, "maximum": 99}},
    "required": ["sum"],
}


class Reply(NamedTuple):
    ended: bool
    text: str
    calls: list  # Of names and arguments as JSON text.
    body: dict


class RefusedError(Exception):
    pass


def post(server, path, prompt_key, prompt, thinking, fields):
    body = {"model": "pocket", "temperature": 0, prompt_key: [{"role": "user", "content": prompt}]}
    body["chat_template_kwargs"] = {"enable_thinking": thinking}
    status, reply = server.request("POST", path, body | fields)
    if status == 400:
        raise RefusedError(reply["error"]["message"])
    assert status == 200, reply
    return reply


def chat(server, prompt, *, schema=None, tools=None, choice=None, thinking=False, **fields):
    fields["max_tokens"] = LIMIT
    if schema is not None:
        wrapped = {"name": "answer", "schema": schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": wrapped}
    if tools:
        fields["tools"] = [
            {"type": "function", "function": {"name": name, "parameters": each, "strict": True}}
            for name, each in tools.items()
        ]
        named = {"type": "function", "function": {"name": choice}}
        fields["tool_choice"] = named if choice in tools else choice
    body = post(server, "/v1/chat/completions", "messages", prompt, thinking, fields)
    [first] = body["choices"]
    calls = [call["function"] for call in first["message"].get("tool_calls") or []]
    calls = [(call["name"], call["arguments"]) for call in calls]
    return Reply(first["finish_reason"] != "length", first["message"]["content"] or "", calls, body)


def responses(server, prompt, *, schema=None, tools=None, choice=None, thinking=False, **fields):
    fields["max_output_tokens"] = LIMIT
    if schema is not None:
        fields["text"] = {"format": {"type": "json_schema", "name": "answer", "schema": schema}}
    if tools:
        fields["tools"] = [
            {"type": "function", "name": name, "parameters": each, "strict": True}
            for name, each in tools.items()
        ]
        fields["tool_choice"] = {"type": "function", "name": choice} if choice in tools else choice
    body = post(server, "/v1/responses", "input", prompt, thinking, fields)
    items = body["output"]
    text = "".join(
        p["text"] for item in items if item["type"] == "message" for p in item["content"]
    )
    calls = [(item["name"], item["arguments"]) for item in items if item["type"] == "function_call"]
    return Reply(body["status"] == "completed", text, calls, body)


def messages(server, prompt, *, schema=None, tools=None, choice=None, thinking=False, **fields):
    fields["max_tokens"] = LIMIT
    if schema is not None:
        fields["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    if tools:
        fields["tools"] = [
            {"name": name, "input_schema": each, "strict": True} for name, each in tools.items()
        ]
        kinds = {"required": {"type": "any"}, "auto": {"type": "auto"}}
        fields["tool_choice"] = kinds.get(choice, {"type": "tool", "name": choice})
    body = post(server, "/v1/messages", "messages", prompt, thinking, fields)
    blocks = body["content"]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    calls = [(b["name"], json.dumps(b["input"])) for b in blocks if b["type"] == "tool_use"]
    return Reply(body["stop_reason"] != "max_tokens", text, calls, body)


DIALECTS = [chat, responses, messages]
each_dialect = pytest.mark.parametrize("ask", DIALECTS)
thinking_or_not = pytest.mark.parametrize("thinking", [False, True])


def ended_reply(ask, server, seed, **fields):
    """None if the schema is refused for good reason, or the reply is cut off."""
    try:
        prompt = "What is 17 plus 25?"
        reply = ask(server, prompt, thinking=seed % 2 == 0, temperature=1, seed=seed, **fields)
    except RefusedError as error:
        assert re.search("can satisfy|cannot be enforced", str(error)), fields
        return None
    return reply if reply.ended else None


def seeds(ask, count):
    return range(DIALECTS.index(ask), 3 * count, 3)


@each_dialect
def test_a_reply_validates_under_a_random_schema(server, ask):
    judged = 0
    for seed in seeds(ask, 20):
        schema = random_schema(random.Random(seed))
        if reply := ended_reply(ask, server, seed, schema=schema):
            assert not errors(schema, load(reply.text)), (schema, reply.text)
            judged += 1
    assert judged >= 6


@each_dialect
def test_a_forced_call_validates_under_random_parameters(server, ask):
    judged = 0
    for seed in seeds(ask, 20):
        tools = {"get_weather": random_parameters(random.Random(seed))}
        choice = "required" if seed % 4 == 0 else "get_weather"
        if reply := ended_reply(ask, server, seed, tools=tools, choice=choice):
            assert reply.calls
            assert not reply.text
            for name, arguments in reply.calls:
                assert not errors(tools[name], load(arguments)), (tools, arguments)
            judged += 1
    assert judged >= 6


def test_a_reply_matches_a_random_regex(server):
    judged = 0
    for seed in range(20):
        regex = random_regex(random.Random(seed))
        if reply := ended_reply(chat, server, seed, structured_outputs={"regex": regex}):
            assert re.fullmatch(regex, reply.text), (regex, reply.text)
            judged += 1
    assert judged >= 10


@thinking_or_not
def test_a_choice_is_exact_and_leaves_the_thought_free(server, thinking):
    prompt = "What is 17 plus 25?"
    free = chat(server, prompt, thinking=thinking)
    for choices in [["Nine.", free.text, "17"], [" padded\n"], ["<tool_call></think>"]]:
        reply = chat(server, prompt, thinking=thinking, structured_outputs={"choice": choices})
        assert reply.text == (free.text if free.text in choices else choices[0])
        thoughts = [r.body["choices"][0]["message"].get("reasoning_content") for r in (reply, free)]
        assert thoughts[0] == thoughts[1]
        assert bool(thoughts[0]) == thinking


def test_json_object_gives_an_object(server):
    # A bias towards closing keeps a model that never learnt JSON from rambling.
    closers = server.post("/tokenize", content='"')["tokens"]
    closers += server.post("/tokenize", content="}")["tokens"]
    bias = {str(token): 30 for token in closers}
    reply = chat(server, "Repeat: red", response_format={"type": "json_object"}, logit_bias=bias)
    assert isinstance(load(reply.text), dict)


@each_dialect
@thinking_or_not
def test_tool_choice_forces_a_call_and_keeps_one_that_the_model_wanted(server, ask, thinking):
    def calls(prompt, choice):
        reply = ask(server, prompt, tools=TOOLS, choice=choice, thinking=thinking)
        return [(name, load(arguments)) for name, arguments in reply.calls]

    prompt = "What is the weather in Rome and Lima?"
    assert [arguments["city"] for _, arguments in calls(prompt, "required")] == ["Rome", "Lima"]
    [(name, arguments)] = calls(prompt, "lookup_zip")
    assert name == "lookup_zip"
    assert not errors(ZIP, arguments)


@each_dialect
def test_beside_a_format_the_model_may_call_or_answer(server, ask):
    fields = {"schema": SUM, "tools": TOOLS, "choice": "auto"}
    reply = ask(server, "Look up zip 02134.", **fields)
    assert [(name, load(text)) for name, text in reply.calls] == [("lookup_zip", {"zip": "02134"})]
    [opener] = server.post("/tokenize", content="<tool_call>")["tokens"]
    reply = ask(server, "What is 17 plus 25?", logit_bias={str(opener): -100}, **fields)
    assert not errors(SUM, load(reply.text))


@pytest.fixture(scope="module")
def drafting():
    """At a fixed depth. Left to itself, a server drafts only while its timings say that it pays."""
    flags = ("--spec-type", "mtp", "--spec-draft-n-min", 3, "--spec-draft-n-max", 3)
    with Server(POCKET, "-c", 4096, "--alias", "pocket", *flags) as running:
        yield running


@pytest.mark.parametrize("temperature", [0, 1])
def test_drafts_are_accepted_under_a_grammar_and_change_no_token(drafting, temperature):
    cases = [
        ("What is the weather in Rome and Lima?", {"tools": TOOLS, "choice": "required"}),
        ("Count from 3 to 30.", {"structured_outputs": {"regex": r"(\d{1,2}, ){20}done"}}),
        ("What is 17 plus 25?", {"schema": SUM, "thinking": True}),
    ]
    for prompt, fields in cases:
        options = {"temperature": temperature, "seed": 5, "return_token_ids": True, **fields}
        drafted, plain = (chat(drafting, prompt, draft=on, **options).body for on in (True, False))
        assert drafted["choices"][0]["token_ids"] == plain["choices"][0]["token_ids"]
        assert drafted["timings"]["draft_n_accepted"] > 0
        assert not plain["timings"].get("draft_n")


@each_dialect
def test_a_keyword_that_cannot_be_enforced_is_a_400_even_when_streaming(server, ask):
    schema = {"type": "object", "properties": {"tags": {"type": "array", "uniqueItems": True}}}
    for fields in [{"schema": schema}, {"tools": {"tag": schema}, "choice": "required"}]:
        with pytest.raises(RefusedError, match="'uniqueItems' at #/properties/tags"):
            ask(server, "Hello", stream=True, **fields)
