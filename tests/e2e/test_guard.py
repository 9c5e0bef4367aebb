"""A turn ends in an answer or a call, and says when it was helped there."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import POCKET, Server
from turns import ROUTE, TOOLS, ask, chat_body

RESCUES = [
    ("Think only.", "Here is my answer after all.", "answer_guard"),
    ("Stop early.", "I stopped, but here is my answer.", "answer_guard"),
    ("Think forever.", "I have thought enough.", "thinking_loop"),
]


@pytest.fixture(scope="module")
def drafting():
    """Always drafts deeply, so that every rescue falls inside a round."""
    with Server(POCKET, "-c", 4096, "--spec-draft-n-min", 6, "--spec-draft-n-max", 6) as running:
        yield running


def end_token(server):
    return server.post("/tokenize", content="<|im_end|>")["tokens"][0]


@pytest.mark.parametrize(("text", "answer", "notice"), RESCUES)
def test_a_turn_with_no_answer_is_rescued(drafting, text, answer, notice):
    turn = ask(drafting, text)
    assert (turn.content, turn.finish, turn.notices) == (answer, "stop", [notice])
    assert turn.raw.count("<|im_end|>") == 1


def test_rescues_do_not_depend_on_company(drafting):
    def answer(text):
        reply = drafting.post(ROUTE, **chat_body(text, temperature=1, seed=7, logprobs=True))
        return reply["choices"], reply.get("notices")

    texts = [text for text, _, _ in RESCUES]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(answer, texts)) == [answer(text) for text in texts]


@pytest.mark.parametrize("text", ["Call inside thinking.", "Call without closing."])
def test_a_call_inside_the_thought_needs_no_rescue(drafting, text):
    turn = ask(drafting, text, tools=TOOLS)
    assert [name for name, _ in turn.parsed_calls()] == ["get_weather"]
    assert (turn.content, turn.finish, turn.notices) == ("", "tool_calls", [])
    assert "<" not in turn.reasoning
    assert ask(drafting, text).content.strip()


@pytest.mark.parametrize("thinking", [True, False])
def test_a_model_that_only_wants_to_end_still_answers(drafting, thinking):
    turn = ask(drafting, "Hello.", logit_bias={end_token(drafting): 100}, enable_thinking=thinking)
    assert turn.content.strip()
    assert (turn.finish, turn.notices) == ("stop", ["answer_guard"])


@pytest.mark.parametrize("text", ["Think only.", "Stop early."])
def test_without_the_guard_the_answer_is_empty(drafting, text):
    turn = ask(drafting, text, answer_guard=False)
    assert (turn.content, turn.finish, turn.notices) == ("", "stop", ["no_answer"])
    assert turn.raw.startswith(turn.reasoning)
    assert turn.raw.endswith("<|im_end|>")


def test_a_guard_that_does_not_act_changes_nothing(server):
    """The bias keeps the end token among the top k, where a mask would have let another in."""
    fields = {"temperature": 3, "top_k": 3, "max_tokens": 12, "logprobs": True, "top_logprobs": 3}
    fields["logit_bias"] = {end_token(server): 8}
    acted = 0
    for seed in range(20):
        body = chat_body("Tell a story about a fox.", seed=seed, **fields)
        guarded, free = (server.post(ROUTE, **body, answer_guard=on) for on in (True, False))
        if "notices" in free:
            acted += 1
            assert guarded["notices"][0]["code"] == "answer_guard"
        else:
            assert guarded["choices"] == free["choices"]
    assert 0 < acted < 20


def test_a_budget_closes_the_thought(drafting):
    turn = ask(drafting, "Think forever.", thinking_budget=12)
    assert (turn.content, turn.notices) == ("I have thought enough.", ["thinking_budget"])
    assert len(drafting.post("/tokenize", content=turn.reasoning)["tokens"]) == 12
    assert ask(drafting, "Think forever.", thinking_budget=0).reasoning == ""
    assert ask(drafting, "What is 2 plus 3?", thinking_budget=300).notices == []
    told = ask(drafting, "Think forever.", thinking_budget=12, thinking_budget_message="Enough.")
    assert told.reasoning == turn.reasoning + "\nEnough."


@pytest.mark.parametrize("budget", [1, 20])
def test_a_budget_holds_inside_a_call(drafting, budget):
    body = chat_body("Call inside thinking.", tools=TOOLS, thinking_budget=budget)
    reply = drafting.post(ROUTE, **body)
    closing = drafting.post("/tokenize", content="...\n</think>")["tokens"]
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] <= budget + len(closing)
    message = reply["choices"][0]["message"]
    assert message["content"] or message["tool_calls"]


def test_the_guard_acts_where_a_format_allows_nothing_to_be_said(drafting):
    fields = {
        "structured_outputs": {"regex": "[a-z]{0,3}"},
        "logit_bias": {end_token(drafting): 100},
    }
    turn = ask(drafting, "Hello.", enable_thinking=False, **fields)
    assert (turn.content.isalpha(), turn.notices) == (True, ["answer_guard"])
    assert (
        ask(drafting, "Hello.", enable_thinking=False, answer_guard=False, **fields).content == ""
    )


def test_a_string_in_which_the_model_would_end_is_closed(drafting):
    schema = {"type": "object", "properties": {"x": {"type": "string"}}, "required": ["x"]}
    wanted = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    turn = ask(drafting, "Stop early.", response_format=wanted)
    assert json.loads(turn.content) == {"x": "I stopped, but here is my answer."}
    fields = {"logit_bias": {end_token(drafting): 100}, "enable_thinking": False}
    named = {"type": "function", "function": {"name": "write_file"}}
    turn = ask(drafting, "Hello.", tools=TOOLS, tool_choice=named, **fields)
    assert turn.parsed_calls() == [("write_file", {"path": "", "content": ""})]
    assert turn.notices == ["answer_guard"]


def test_a_thought_that_is_continued_keeps_its_first_space(server):
    whole = ask(server, "Stop early.").reasoning
    start = whole.split(" ")[0]
    body = chat_body("Stop early.", continue_final_message=True, add_generation_prompt=False)
    body["messages"].append({"role": "assistant", "content": "", "reasoning_content": start})
    assert start + server.post(ROUTE, **body)["choices"][0]["message"]["reasoning_content"] == whole


@pytest.mark.parametrize("limit", [5, 300])
def test_the_output_limit_cuts_a_thought_off_as_reasoning(drafting, limit):
    turn = ask(drafting, "Think forever.", max_tokens=limit, loop_breaker=False)
    assert (turn.reasoning, turn.content, turn.finish) == (turn.raw, "", "length")


def test_with_thinking_off_all_is_content(server):
    turn = ask(server, "What is 17 plus 25?", enable_thinking=False)
    assert (turn.reasoning, turn.content) == ("", "17 plus 25 is 42.")


@pytest.mark.parametrize("level", ["debug", "trace"])
def test_only_the_trace_level_logs_text(level):
    with Server(POCKET, "-c", 512, "--log-level", level) as logging:
        ask(logging, "Stop early.")
        for text in ("Stop early.<|im_end|>", "here is my answer.<|im_end|>", "stop right here"):
            assert (text in logging.log) == (level == "trace")


def test_flags_set_the_defaults_and_a_request_wins():
    with Server(POCKET, "-c", 512, "--answer-guard", "off", "--reasoning-budget", 30) as flagged:
        assert ask(flagged, "Stop early.").notices == ["no_answer"]
        assert ask(flagged, "Stop early.", answer_guard=True).notices == ["answer_guard"]
        assert ask(flagged, "Think forever.").notices == ["thinking_budget"]
        assert ask(flagged, "Think forever.", thinking_budget=-1).notices == ["thinking_loop"]
