"""Anthropic's Messages API, as Claude Code uses it."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest
from dialects import CASES, WEATHER, WRITE, ZIP, Messages, open_stream, stream_events, user
from harness import POCKET, Server

PATH = Messages.path
SUM = user("What is 17 plus 25?")
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def messages(server):
    dialect = Messages(server)
    with dialect.client:
        yield dialect


def prompt_of(server, **body):
    reply = server.post(f"{PATH}?beta=true", **body, max_tokens=0, return_token_ids=True)
    return server.post("/detokenize", tokens=reply["prompt_token_ids"])["content"]


def test_the_order_of_a_stream(server):
    body = {"messages": CASES["weather"]["messages"], "tools": Messages.tools([WEATHER])}
    events = stream_events(server, PATH, **body, thinking={"type": "adaptive"}, cache_prompt=False)
    steps = [(e.get("delta", {}).get("type", e["type"]), e.get("index")) for e in events]
    assert [step for step, _ in itertools.groupby(steps)] == [
        ("message_start", None),
        ("content_block_start", 0),
        ("thinking_delta", 0),
        ("signature_delta", 0),
        ("content_block_stop", 0),
        ("content_block_start", 1),
        ("input_json_delta", 1),
        ("content_block_stop", 1),
        ("message_delta", None),
        ("message_stop", None),
    ]
    start = events[0]["message"]
    assert (start["content"], start["stop_reason"]) == ([], None)
    assert start["usage"]["input_tokens"] == len(CASES["weather"]["prompt_ids"])
    assert events[steps.index(("content_block_start", 1))]["content_block"]["input"] == {}
    assert events[-2]["delta"] == {"stop_reason": "tool_use", "stop_sequence": None}


@both_ways
def test_thinking_is_off_unless_asked_for(messages, stream):
    for off in (None, {"type": "disabled"}):
        reply, _ = messages.create(SUM, stream, thinking=off, output_config={"effort": "high"})
        assert [block.type for block in reply.content] == ["text"]
    reply, _ = messages.create(SUM, stream, thinking={"type": "adaptive", "display": "omitted"})
    assert reply.content[0].thinking and reply.content[0].signature


@both_ways
def test_what_ends_a_reply(messages, stream):
    reply, _ = messages.create(SUM, stream, stop_sequences=["never", " is"])
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", " is")
    assert reply.content[-1].text == "17 plus 25"


def test_a_full_window_is_told_from_the_limit():
    with Server(POCKET, "-c", 64) as server:
        body = {"messages": SUM, "ignore_eos": True}
        assert server.post(PATH, **body, max_tokens=4)["stop_reason"] == "max_tokens"
        reply = server.post(PATH, **body, max_tokens=32000)
        assert reply["stop_reason"] == "model_context_window_exceeded"


def test_a_last_assistant_message_is_continued(server, messages):
    history = [*SUM, {"role": "assistant", "content": "17 plus 25"}]
    assert prompt_of(server, messages=history).endswith("</think>\n\n17 plus 25")
    assert messages.ask(history, thinking=None).content == " is 42."


def test_what_claude_code_sends(server):
    def block(text):
        return {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}

    late = {"role": "system", "content": [block("Be brief.")]}
    sent = prompt_of(
        server,
        system=[block("x-anthropic-billing-header: cc_version=1"), block("You help.")],
        messages=[*user([block("Hi")]), late],
        tools=[{"type": "web_search_20250305", "name": "web_search"}],
        metadata={"user_id": "1"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    )
    plain = [*user("Hi"), late | {"content": "Be brief."}]
    assert sent == prompt_of(server, system="You help.", messages=plain)


def test_a_deferred_tool_appears_where_a_result_refers_to_it(server):
    weather, deferred = Messages.tools([WEATHER, ZIP])
    tools = [weather, deferred | {"defer_loading": True}]
    assert prompt_of(server, messages=SUM, tools=tools) == prompt_of(
        server, messages=SUM, tools=[weather]
    )
    call = {"type": "tool_use", "id": "1", "name": "search", "input": {}}
    hidden = {"type": "redacted_thinking", "data": "abc"}
    found = Messages.results([("1", [{"type": "tool_reference", "tool_name": ZIP["name"]}])])
    history = [*SUM, {"role": "assistant", "content": [hidden, call]}, *found]
    before, result = prompt_of(server, messages=history, tools=tools).rsplit("<tool_response>", 1)
    assert ZIP["description"] in result and ZIP["description"] not in before


@both_ways
@pytest.mark.parametrize("digits", [5000, 300_000])
def test_a_prompt_past_the_window_is_counted_and_refused(messages, stream, digits):
    history = user("7" * digits)
    count = messages.client.messages.count_tokens(model="any", messages=history).input_tokens
    with pytest.raises(anthropic.BadRequestError) as caught:
        messages.create(history, stream, thinking=None)
    assert count > digits
    assert caught.value.body["error"] == {
        "type": "invalid_request_error",
        "message": f"prompt is too long: {count} tokens > 4096 maximum",
    }


def test_counts_do_not_wait_for_a_prefill():
    requests = [
        {"model": "any", "messages": user("a " * n), "tools": Messages.tools([WEATHER, WRITE])}
        for n in range(1, 26)
    ]
    with Server(POCKET, "-np", 1, "-c", 200_000, "-t", 1) as server:
        connection, events = open_stream(server, PATH, messages=user("7" * 199_000))
        next(events)
        with Messages(server).client as client, ThreadPoolExecutor(25) as pool:
            counts = list(pool.map(lambda body: client.messages.count_tokens(**body), requests))
        assert "/v1/messages 200" not in server.log, "the prefill ended too soon to show anything"
        events.close()
        connection.close()
        real = [server.post(PATH, **body, max_tokens=0)["usage"] for body in requests]
    lengths = [usage["input_tokens"] + usage["cache_read_input_tokens"] for usage in real]
    assert [count.input_tokens for count in counts] == lengths


def test_models(messages):
    assert [model.id for model in messages.client.models.list()] == ["pocket", "toys/pocket"]
    assert messages.client.models.retrieve("pocket").max_input_tokens == 4096
    with pytest.raises(anthropic.NotFoundError) as caught:
        messages.client.models.retrieve("other")
    assert caught.value.body["error"]["type"] == "not_found_error"
