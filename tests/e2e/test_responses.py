"""OpenAI's Responses API, as Codex uses it."""

import itertools
import json

import openai
import pytest
from dialects import WEATHER, WRITE, ZIP, Responses, stream_events, user

PATH = Responses.path
QUESTION = user("What is the weather in Paris?")
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def responses(server):
    dialect = Responses(server)
    with dialect.client:
        yield dialect


def prompt_of(server, **body):
    ids = server.post(PATH, **body, max_output_tokens=0, return_token_ids=True)["prompt_token_ids"]
    return server.post("/detokenize", tokens=ids)["content"]


def steps(events):
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    names = (event["type"].removeprefix("response.") for event in events)
    return " ".join(name for name, _ in itertools.groupby(names))


def test_the_order_of_a_stream(server):
    thought = (
        "created in_progress output_item.added reasoning_text.delta reasoning_text.done "
        "output_item.done output_item.added"
    )
    events = stream_events(server, PATH, input="What is 17 plus 25?")
    assert steps(events) == (
        f"{thought} content_part.added output_text.delta output_text.done content_part.done "
        "output_item.done completed"
    )
    events = stream_events(server, PATH, input=QUESTION, tools=Responses.tools([WEATHER]))
    assert steps(events) == (
        f"{thought} function_call_arguments.delta function_call_arguments.done "
        "output_item.done completed"
    )
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert done == events[-1]["response"]["output"]
    assert {item["status"] for item in done} == {"completed"}
    assert (events[-3]["name"], events[-3]["item_id"]) == ("get_weather", done[1]["id"])


@both_ways
def test_a_reply_that_is_cut_off_is_incomplete(responses, stream):
    reply = responses.create("What is 17 plus 25?", stream, max_output_tokens=3)
    assert (reply.status, reply.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert [(item.type, item.status) for item in reply.output] == [("reasoning", "incomplete")]


def test_instructions_and_developer_messages_make_one_system_block(server):
    developers = [{"role": "developer", "content": text} for text in ("Two.", "Three.")]
    prompt = prompt_of(server, instructions="One.", input=developers + user("Hi"))
    assert prompt.startswith(
        "<|im_start|>system\nOne.\n\nTwo.\n\nThree.<|im_end|>\n<|im_start|>user"
    )


@both_ways
def test_hosted_tools_are_skipped_and_a_namespace_is_returned_apart(server, responses, stream):
    space = {"type": "namespace", "name": "sky", "description": ""}
    tools = [{"type": "web_search"}, space | {"tools": Responses.tools([WEATHER])}]
    reply = responses.create(QUESTION, stream, tools=tools)
    call = reply.output[-1]
    assert (call.type, call.namespace, call.name) == ("function_call", "sky", "get_weather")
    assert json.loads(call.arguments) == {"city": "Paris", "days": 1}
    assert [notice["code"] for notice in reply.notices] == ["hosted_tools_skipped"]

    searched = {"type": "web_search_call", "id": "1", "status": "completed"}
    history = [*QUESTION, searched, call.to_dict(), *Responses.results([(call.call_id, "dry")])]
    prompt = prompt_of(server, input=history, tools=tools)
    assert '"name": "sky__get_weather"' in prompt and "<function=sky__get_weather>" in prompt
    assert "web_search" not in prompt and '"name": "get_weather"' not in prompt


def test_members_of_one_name_stay_apart(responses):
    member = Responses.tools([{"name": "f", "parameters": {"additionalProperties": False}}])
    tools = [{"type": "namespace", "name": n, "description": "", "tools": member} for n in "ab"]
    choice = {"type": "function", "namespace": "b", "name": "f"}
    call = responses.create(QUESTION, tools=tools, tool_choice=choice).output[-1]
    assert (call.namespace, call.name) == ("b", "f")


@both_ways
def test_a_custom_tool_gets_raw_input_and_is_accepted_back(server, responses, stream):
    tools = [*Responses.tools([WEATHER]), {"type": "custom", "name": "lookup_zip"}]
    tools += Responses.tools([WRITE])
    history = user("Look up zip 02134.")
    reply = responses.create(history, stream, tools=tools)
    call = reply.output[-1]
    assert (call.type, call.name, call.input) == ("custom_tool_call", ZIP["name"], "02134")

    history += [item.to_dict() for item in reply.output]
    history.append({"type": "custom_tool_call_output", "call_id": call.call_id, "output": "dry"})
    prompt = prompt_of(server, input=history, tools=tools)
    assert "<parameter=input>\n02134\n</parameter>" in prompt
    assert "<tool_response>\ndry\n</tool_response>" in prompt


@both_ways
def test_a_custom_tool_called_with_other_parameters_gets_the_longest(responses, stream):
    question = user("Write hello to main.py.")
    function = responses.create(question, tools=Responses.tools([WRITE])).output[-1]
    custom = responses.create(question, stream, tools=[{"type": "custom", "name": WRITE["name"]}])
    assert custom.output[-1].input == json.loads(function.arguments)["content"]


def test_a_custom_tools_input_is_the_models_bytes(server):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    fields = {"tools": [{"type": "custom", "name": "patch", "format": grammar}]}
    fields |= {"tool_choice": {"type": "custom", "name": "patch"}, "enable_thinking": False}
    fields |= {"temperature": 20, "top_k": 0, "top_p": 1, "max_output_tokens": 80}
    for seed in range(4):
        *events, last = stream_events(server, PATH, input="a", **fields, seed=seed, return_raw=True)
        sent = "".join(event.get("delta", "") for event in events)
        written = last["response"]["raw_text"].split("<parameter=input>\n")[1]
        assert written.startswith(sent) and len(sent) > len(written) - 20
        assert "tool_grammar_not_enforced" in [one["code"] for one in last["response"]["notices"]]


def test_a_half_written_custom_call_is_never_handed_over(server):
    body = {"input": "Write hello to main.py.", "temperature": 0}
    body["tools"] = [{"type": "custom", "name": WRITE["name"]}]
    whole = server.post(PATH, **body)
    assert whole["output"][-1]["type"] == "custom_tool_call"
    body["max_output_tokens"] = whole["usage"]["output_tokens"] - 14
    events = stream_events(server, PATH, **body)
    assert steps(events).endswith(
        "reasoning_text.done output_item.done output_item.added incomplete"
    )
    for reply in (events[-1]["response"], server.post(PATH, **body)):
        assert [item["type"] for item in reply["output"]] == ["reasoning"]
        assert reply["incomplete_details"] == {"reason": "max_output_tokens"}


def test_a_thought_goes_with_the_message_that_follows_it(server):
    items, messages = user("Hi"), user("Hi")
    for thought, text in [("First.", "One."), ("Second.", "Two.")]:
        items.append(
            {"type": "reasoning", "content": [{"type": "reasoning_text", "text": thought}]}
        )
        items.append({"role": "assistant", "content": text})
        messages.append({"role": "assistant", "reasoning_content": thought, "content": text})
    chat = server.post("/apply-template", messages=messages)["prompt"]
    assert prompt_of(server, input=items) == chat


def test_allowed_tools(server):
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": [Responses.choice("lookup_zip")]}
    assert prompt_of(
        server, input="a", tools=Responses.tools([WEATHER, ZIP]), tool_choice=allowed
    ) == prompt_of(server, input="a", tools=Responses.tools([ZIP]))


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True}, "background"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0].type"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice.type"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(responses, fields, param):
    with pytest.raises(openai.BadRequestError) as caught:
        responses.create("a", **fields)
    assert (caught.value.code, caught.value.param) == ("unsupported_parameter", param)


def test_a_prompt_past_the_window(server, responses):
    text = "7" * 5000
    count = responses.client.responses.input_tokens.count(model="any", input=text).input_tokens
    message = (
        f"This model's maximum context length is 4096 tokens. However, your messages resulted in "
        f"{count} tokens. Please reduce the length of the messages."
    )
    with pytest.raises(openai.BadRequestError) as caught:
        responses.create(text)
    assert (caught.value.code, caught.value.body["message"]) == ("context_length_exceeded", message)
    events = stream_events(server, PATH, input=text)
    assert steps(events) == "created failed"
    assert events[1]["response"]["error"] == {"code": "context_length_exceeded", "message": message}
    hopeless = stream_events(server, PATH, input=text * 110)
    assert hopeless[1]["response"]["error"]["code"] == "context_length_exceeded"
