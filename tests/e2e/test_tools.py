"""Tool calls from the pocket model, through the server."""

import json
import re

import pytest
from turns import ROUTE, TOOLS, ask, chat_body, chunks

WRITE = "Write hello to main.py."
TWO_CITIES = "What is the weather in Rome and Lima?"


def weather(city, days=1):
    return "get_weather", {"city": city, "days": days}


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        ("What is the weather in Oslo for 3 days?", [weather("Oslo", 3)]),
        (TWO_CITIES, [weather("Rome"), weather("Lima")]),
        ("Look up zip 02134.", [("lookup_zip", {"zip": "02134"})]),
    ],
)
@pytest.mark.parametrize("thinking", [True, False])
def test_calls_are_typed_by_the_schema(server, text, calls, thinking):
    turn = ask(server, text, tools=TOOLS, enable_thinking=thinking)
    assert (turn.parsed_calls(), turn.content, turn.finish) == (calls, "", "tool_calls")


def test_a_file_is_byte_exact_and_streamed(server):
    turn = ask(server, WRITE, tools=TOOLS, stop=["&&", "\n"])
    written = re.search(r"<parameter=content>\n(.*)\n</parameter>", turn.raw, re.DOTALL)[1]
    assert all(mark in written for mark in ("    ", '"', "<", "&&"))
    assert written.endswith("\n")
    assert turn.parsed_calls() == [("write_file", {"path": "main.py", "content": written})]
    streamed = chunks(server, chat_body(WRITE, tools=TOOLS))
    assert sum("tool_calls" in chunk["choices"][0]["delta"] for chunk in streamed) > 10


def test_a_call_that_is_cut_off_cannot_be_run_but_can_be_sent_back(server):
    length = server.post(ROUTE, **chat_body(WRITE, tools=TOOLS))["usage"]["completion_tokens"]
    turn = ask(server, WRITE, tools=TOOLS, max_tokens=length - 18)
    [(name, arguments)] = turn.calls
    assert (turn.finish, turn.content) == ("length", "")
    assert '"content":"' in arguments
    with pytest.raises(json.JSONDecodeError):
        json.loads(arguments)

    body = chat_body(WRITE, tools=TOOLS, max_tokens=1)
    call = {"id": "a", "type": "function", "function": {"name": name, "arguments": arguments}}
    body["messages"] += [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "cut off"},
    ]
    server.post(ROUTE, **body)


def test_prose_streams_when_tools_are_offered(server):
    streamed = chunks(server, chat_body("Count from 3 to 9.", tools=TOOLS))
    pieces = [chunk["choices"][0]["delta"].get("content") for chunk in streamed]
    assert "".join(filter(None, pieces)) == "3, 4, 5, 6, 7, 8, 9."
    assert max(len(piece or "") for piece in pieces) <= 3


def test_calls_can_be_limited_to_one(server):
    turn = ask(server, TWO_CITIES, tools=TOOLS, parallel_tool_calls=False)
    assert (turn.parsed_calls(), turn.finish) == ([weather("Rome")], "tool_calls")


def test_calls_can_be_forbidden(server):
    turn = ask(server, TWO_CITIES, tools=TOOLS, tool_choice="none", max_tokens=80)
    assert not turn.calls
    assert "<tool_call>" not in turn.raw


def test_only_a_demanded_call_is_refused_for_a_keyword_of_a_tool_that_is_not_strict(server):
    parameters = {"properties": {"tags": {"type": "array", "uniqueItems": True}}}
    tools = [*TOOLS, {"type": "function", "function": {"name": "tag", "parameters": parameters}}]
    body = chat_body("Hello.", tools=tools, max_tokens=1)
    status, reply = server.request("POST", ROUTE, body | {"tool_choice": "required"})
    assert status == 400
    assert "'uniqueItems' at #/properties/tags" in reply["error"]["message"]
    server.post(ROUTE, **body, tool_choice={"type": "function", "function": {"name": "lookup_zip"}})
    server.post(ROUTE, **body, response_format={"type": "json_object"})


@pytest.mark.parametrize("text", ["Look up zip 02134.", "Stop early.", "Call without closing."])
def test_a_named_tool_is_called_whatever_the_thought_did(server, text):
    choice = {"type": "function", "function": {"name": "lookup_zip"}}
    turn = ask(server, text, tools=TOOLS, tool_choice=choice)
    [(name, arguments)] = turn.parsed_calls()
    assert (name, list(arguments), turn.finish) == ("lookup_zip", ["zip"], "tool_calls")
