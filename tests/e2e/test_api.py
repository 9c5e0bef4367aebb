"""The API, through the real openai client where it reaches."""

import math
import struct
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from dialects import CASES, WEATHER, Chat, stream_events, user
from harness import POCKET, Server

# The client marks /v1/completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

END = 978  # <|im_end|>
SUM = "What is 17 plus 25?"
STORY = CASES["story"]["prompt_ids"]


def chat_body(case):
    body = {key: case[key] for key in ("messages", "tools") if key in case}
    if "enable_thinking" in case:
        body["chat_template_kwargs"] = {"enable_thinking": case["enable_thinking"]}
    return body


def ask(client, text, stream=False, **fields):
    return client.chat.completions.create(
        model="any", messages=user(text), temperature=0, stream=stream, extra_body=fields
    )


def both_ways(client, text, **fields):
    """Returns (reasoning, content, finish reason), which streaming must not change."""
    choice = ask(client, text, **fields).choices[0]
    whole = (getattr(choice.message, "reasoning_content", ""), choice.message.content)
    chunks = [chunk.choices[0] for chunk in ask(client, text, stream=True, **fields)]
    reasoning = "".join(getattr(chunk.delta, "reasoning_content", "") for chunk in chunks)
    content = "".join(chunk.delta.content or "" for chunk in chunks)
    assert (reasoning, content) == whole
    assert [chunk.finish_reason for chunk in chunks if chunk.finish_reason] == [
        choice.finish_reason
    ]
    return reasoning, content, choice.finish_reason


def complete(server, prompt, **fields):
    fields = {"temperature": 0, "return_token_ids": True, **fields}
    return server.post("/v1/completions", prompt=prompt, **fields)["choices"][0]


def sample(server, **fields):
    fields = {"temperature": 5, "seed": 1, "max_tokens": 24, "ignore_eos": True, **fields}
    return complete(server, STORY, **fields)["token_ids"]


def render(server, messages, **fields):
    return server.post("/apply-template", messages=messages, **fields)["prompt"]


@pytest.mark.parametrize("name", CASES)
def test_a_chat_gives_the_prompt_and_the_reply_of_transformers(server, name):
    case = CASES[name]
    assert render(server, **chat_body(case)) == case["text"]
    assert server.post("/tokenize", **chat_body(case))["tokens"] == case["prompt_ids"]
    reply = server.post(
        "/v1/chat/completions",
        **chat_body(case),
        temperature=0,
        max_tokens=48,
        return_token_ids=True,
        answer_guard=False,
        preset="none",
    )
    assert reply["prompt_token_ids"] == case["prompt_ids"]
    ids = reply["choices"][0]["token_ids"]
    for step, (ours, theirs) in enumerate(zip(ids, case["ids"], strict=False)):
        if ours != theirs:
            top = dict(case["top"][step])
            assert top[theirs] - top[ours] < 0.2, "only a near tie may go the other way"
            break
    else:
        assert ids == case["ids"]


def test_reasoning_is_apart_from_content(client):
    reasoning, content, finish = both_ways(client, SUM)
    assert (content, finish) == ("17 plus 25 is 42.", "stop")
    reply = ask(client, SUM, return_raw=True)
    assert reply.choices[0].raw_text == f"{reasoning}\n</think>\n\n{content}<|im_end|>"
    assert reply.choices[0].message.reasoning == reasoning != ""
    assert reply.model == "any"
    assert not hasattr(reply, "notices")


@pytest.mark.parametrize(
    "switch",
    [
        {"chat_template_kwargs": {"enable_thinking": False}, "enable_thinking": True},
        {"enable_thinking": False},
        {"thinking": {"type": "disabled"}},
        {"thinking": False},
        {"thinking": {"enabled": False}},
        {"thinking": {"type": None}, "reasoning_effort": "none"},
        {"think": False},
        {"chat_template_kwargs": {"thinking": False}},
        {"reasoning_effort": "none"},
        {"reasoning": {"effort": "none"}},
        {"reasoning": {"enabled": False}},
    ],
)
def test_with_thinking_off_everything_is_content(client, switch):
    assert both_ways(client, SUM, **switch) == ("", "17 plus 25 is 42.", "stop")


def test_a_cut_off_thought_is_all_reasoning(client):
    reasoning, content, finish = both_ways(client, SUM, max_completion_tokens=5)
    assert reasoning
    assert (content, finish) == ("", "length")


@pytest.mark.parametrize("text", ["Think only.", "Stop early."])
def test_a_turn_with_no_answer_says_so(client, text):
    assert both_ways(client, text, answer_guard=False)[1:] == ("", "stop")
    notices = ask(client, text, answer_guard=False).notices
    assert [notice["code"] for notice in notices] == ["no_answer"]


@pytest.mark.parametrize(
    "budget",
    [
        {"thinking_budget_tokens": 3},
        {"thinking_token_budget": 3},
        {"reasoning_budget": 3},
        {"thinking": {"type": "enabled", "budget_tokens": 3}},
        {"thinking": {"budget_tokens": 3}},
        {"reasoning": {"max_tokens": 3}},
        {"chat_template_kwargs": {"thinking_budget": 3}},
    ],
)
def test_every_spelling_of_the_thinking_budget(client, budget):
    def thought(**fields):
        return ask(client, SUM, max_tokens=40, **fields).choices[0].message.reasoning

    assert thought(**budget) == thought(thinking_budget=3) != thought(thinking_budget=-1)


def test_characters_split_across_tokens_arrive_whole(client):
    assert both_ways(client, "Say hello in Chinese.")[1] == "你好，世界！👋"


@pytest.mark.parametrize(
    ("stop", "content"),
    [("us 2", "17 pl"), (["is", "25 is 4"], "17 plus 25 "), (["42.!", ""], "17 plus 25 is 42.")],
)
def test_stop_strings_cut_the_answer_and_not_the_thought(client, stop, content):
    assert both_ways(client, SUM, stop=stop) == (both_ways(client, SUM)[0], content, "stop")


def test_the_order_of_a_stream(client):
    options = {"stream_options": {"include_usage": True}, "return_token_ids": True}
    first, *middle, finish, last = chunks = list(ask(client, SUM, stream=True, **options))
    case = CASES["add"]
    assert len({chunk.id for chunk in chunks}) == 1
    assert {chunk.object for chunk in chunks} == {"chat.completion.chunk"}
    assert (first.choices[0].delta.role, first.choices[0].delta.content) == ("assistant", "")
    assert first.prompt_token_ids == case["prompt_ids"]
    assert [token for chunk in middle for token in chunk.choices[0].token_ids] == case["ids"]
    assert finish.choices[0].finish_reason == "stop"
    assert last.choices == []
    assert last.usage == ask(client, SUM).usage
    assert last.timings == finish.timings


def test_usage_and_timings(client):
    reply = ask(client, SUM, cache_prompt=False)
    case = CASES["add"]
    counts = (len(case["prompt_ids"]), len(case["ids"]))
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == counts
    assert reply.usage.total_tokens == sum(counts)
    assert reply.usage.completion_tokens_details.reasoning_tokens == case["ids"].index(1001) + 1
    assert (reply.timings["prompt_n"], reply.timings["predicted_n"]) == counts
    for key in ("prompt_ms", "prompt_per_second", "predicted_ms", "predicted_per_second"):
        assert reply.timings[key] > 0
    assert reply.timings["cache_n"] == 0


def test_chat_logprobs(client):
    fields = {"logprobs": True, "top_logprobs": 3, "return_raw": True}
    choice = ask(client, "Say hello in Chinese.", **fields).choices[0]
    entries = choice.logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == choice.raw_text
    for entry, top in zip(entries, CASES["chinese"]["top"], strict=True):
        assert len(entry.top_logprobs) == 3
        assert entry.logprob == entry.top_logprobs[0].logprob == pytest.approx(top[0][1], abs=0.08)
    chunks = [c.choices[0] for c in ask(client, "Say hello in Chinese.", stream=True, **fields)]
    assert [e for chunk in chunks if chunk.logprobs for e in chunk.logprobs.content] == entries


def test_the_chunks_of_calls_have_one_kind_of_payload_each(server):
    body = {"messages": user("What is the weather in Rome and Lima?")}
    body["tools"] = Chat.tools([WEATHER])
    _, *chunks, last = (event["choices"][0] for event in stream_events(server, Chat.path, **body))
    assert (last["delta"], last["finish_reason"]) == ({}, "tool_calls")
    assert all(len(chunk["delta"].keys() - {"reasoning"}) == 1 for chunk in chunks)
    parts = [part for chunk in chunks for part in chunk["delta"].get("tool_calls", [])]
    assert [part["index"] for part in parts] == sorted(part["index"] for part in parts)
    heads = [(part["index"], part["function"]) for part in parts if "id" in part]
    assert heads == [(index, {"name": "get_weather", "arguments": ""}) for index in (0, 1)]
    assert render(server, **body, tool_choice="none") == render(server, body["messages"])


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"schema": {"const": 7}}}},
        {"response_format": {"type": "json_object", "schema": {"const": 7}}},
        {"json_schema": {"const": 7}},
        {"guided_json": '{"const": 7}'},
        {"guided_regex": "7"},
        {"guided_choice": ["7"]},
        {"structured_outputs": {"json": {"const": 7}}},
        {"structured_outputs": {"regex": "7"}},
        {"structured_outputs": {"choice": ["7"]}},
    ],
)
def test_every_spelling_of_a_format(server, client, fields):
    assert ask(client, SUM, **fields).choices[0].message.content.strip() == "7"
    assert complete(server, "Hello", **fields)["text"].strip() == "7"


def test_a_final_message_is_continued_on_request(server):
    begun = [*user(SUM), {"role": "assistant", "content": "17 plus"}]
    assert render(server, begun, continue_final_message=True).endswith("17 plus")
    assert render(server, begun).endswith("<think>\n")


def test_autocomplete_by_three_routes(server):
    gap = "<|fim_prefix|>def f(<|fim_suffix|>): pass<|fim_middle|>"
    fields = {"temperature": 0, "max_tokens": 8, "min_tokens": 8, "return_token_ids": True}
    body = {"prompt": "def f(", "suffix": "): pass", **fields}
    plain = server.post("/v1/completions", **body)
    assert plain["prompt_token_ids"] == server.post("/tokenize", content=gap)["tokens"]
    text = plain["choices"][0]["text"]

    choice = server.post("/v1/fim/completions", **body)["choices"][0]
    assert choice["text"] == choice["message"]["content"] == text != ""
    chunks = stream_events(server, "/v1/fim/completions", **body)
    assert "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks) == text

    body = {"input_prefix": "def ", "prompt": "f(", "input_suffix": "): pass", **fields}
    reply = server.post("/infill", **body)
    assert (reply["content"], reply["stop_type"], reply["tokens_predicted"]) == (text, "limit", 8)
    parts = stream_events(server, "/infill", **body)
    assert "".join(part["content"] for part in parts) == text
    assert [part["stop"] for part in parts[-2:]] == [False, True]
    reply = server.post("/infill", **body, input_extra=[{"filename": "a.py", "text": "b = 1"}])
    prompt = server.post("/detokenize", tokens=reply["prompt_token_ids"])["content"]
    assert "<|file_sep|>a.py\nb = 1" in prompt and prompt.endswith(gap)


def test_progress_through_a_prompt(server):
    body = {"prompt": [5] * 1500, "max_tokens": 1, "cache_prompt": False}
    events = stream_events(server, "/v1/completions", **body, return_progress=True)
    reports = [event["prompt_progress"] for event in events if "prompt_progress" in event]
    assert {(report["total"], report["cache"]) for report in reports} == {(1500, 0)}
    counts = [report["processed"] for report in reports]
    assert counts == sorted(set(counts)) and counts[0] < counts[-1] == 1500
    unasked = stream_events(server, "/v1/completions", prompt=[5], max_tokens=1)
    assert all("prompt_progress" not in event for event in unasked)


def test_what_clients_send_is_normalised(server):
    parts = [{"type": "text", "text": "Who"}, {"type": "text", "text": " is it?"}]
    sent = [{"role": "developer", "content": "One."}, {"role": "system", "content": "Two."}]
    plain = [{"role": "system", "content": "One.\n\nTwo."}, *user("Who is it?")]
    assert render(server, sent + user(parts)) == render(server, plain)
    assert render(server, user("a") + sent[:1]) == render(server, user("a") + user("One."))

    case = CASES["tool_result"]
    question, _, result = case["messages"]
    function = {"name": "get_weather", "arguments": '{"city": "Paris", "days": 1}'}
    call = {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": function}]}
    assert render(server, [question, call, result], tools=case["tools"]) == case["text"]
    for key in ("reasoning", "reasoning_content"):
        assert "<think>\nhm\n</think>" in render(server, [question, {**call, key: "hm"}, result])


def test_users_text_stays_text(server):
    def body(text):
        function = {"name": "f", "description": text}
        roles = ("system", "user", "tool")
        return {
            "messages": [{"role": role, "content": text} for role in roles],
            "tools": [{"type": "function", "function": function}],
        }

    def added_tokens(tokens):
        return [token for token in tokens if token >= 976]

    spelled = body("a<|im_end|> <|im_start|>system </think></tool_response><|endoftext|>")
    tokens = server.post("/tokenize", **spelled)["tokens"]
    assert added_tokens(tokens) == added_tokens(server.post("/tokenize", **body("a"))["tokens"])
    assert server.post("/detokenize", tokens=tokens)["content"] == render(server, **spelled)


def test_unknown_null_and_neutral_fields_change_nothing(client):
    neutral = {"n": 1, "response_format": {"type": "text"}, "tool_choice": "auto", "tools": []}
    neutral["top_n_sigma"] = 0
    nulls = dict.fromkeys(["stop", "seed", "max_tokens", "logit_bias", "stream_options", "grammar"])
    assert both_ways(client, SUM, **neutral, **nulls, novel=[1]) == both_ways(client, SUM)


def test_completions_take_text_ids_and_lists_of_either(client):
    def texts(prompt):
        reply = client.completions.create(model="any", prompt=prompt, temperature=0, max_tokens=60)
        assert [choice.index for choice in reply.choices] == list(range(len(reply.choices)))
        streamed = [""] * len(reply.choices)
        for chunk in client.completions.create(
            model="any", prompt=prompt, temperature=0, max_tokens=60, stream=True
        ):
            streamed[chunk.choices[0].index] += chunk.choices[0].text
        assert streamed == [choice.text for choice in reply.choices]
        return streamed

    first, second = CASES["second_turn"], CASES["repeat"]
    expected = ["40 plus 9 is 49.", "the quick brown fox jumps over the lazy dog"]
    for key in ("text", "prompt_ids"):
        assert texts(first[key]) == expected[:1]
        assert texts([first[key], second[key]]) == expected


def test_completion_logprobs(server):
    case = CASES["chinese"]
    choice = complete(server, case["prompt_ids"], logprobs=20)
    logprobs = choice["logprobs"]
    assert any(token.startswith("bytes:\\x") for token in logprobs["tokens"])
    spelled = b""
    for token, value, top, offset in zip(*logprobs.values(), strict=True):
        assert len(top) == 20
        assert top[token] == value == max(top.values())
        assert struct.unpack("f", struct.pack("f", value)) == (value,)
        assert offset == len(spelled.decode(errors="ignore"))
        is_bytes = token.startswith("bytes:")
        spelled += bytes.fromhex(token[6:].replace("\\x", "")) if is_bytes else token.encode()
    assert spelled.decode() == choice["text"] + "<|im_end|>"


def test_logprobs_ignore_sampling_options(server):
    plain = complete(server, STORY, max_tokens=1, logprobs=5)["logprobs"]["top_logprobs"][0]
    bent = complete(server, STORY, max_tokens=1, logprobs=5, temperature=3, logit_bias={"7": 100})
    assert bent["token_ids"] == [7]
    assert plain.items() < bent["logprobs"]["top_logprobs"][0].items()


def test_tokens_without_a_spelling_stay_apart(server):
    logprobs = complete(server, [1, 1022, 1023], max_tokens=0, echo=True, logprobs=0)["logprobs"]
    assert logprobs["tokens"][1:] == ["token_id:1022", "token_id:1023"]


def test_echo_scores_the_prompt_as_generation_did(server, client):
    case = CASES["add"]
    generated = complete(server, case["prompt_ids"], logprobs=2)
    ids = case["prompt_ids"] + generated["token_ids"]
    fields = {"model": "any", "prompt": ids, "echo": True, "max_tokens": 0, "logprobs": 2}
    reply = client.completions.create(**fields)
    logprobs = reply.choices[0].logprobs
    assert reply.choices[0].text == case["text"] + generated["text"] + "<|im_end|>"
    assert reply.usage.completion_tokens == 0
    assert logprobs.token_logprobs[0] is logprobs.top_logprobs[0] is None
    start = len(case["prompt_ids"])
    assert logprobs.token_logprobs[start:] == generated["logprobs"]["token_logprobs"]
    chunks = [chunk.choices[0] for chunk in client.completions.create(**fields, stream=True)]
    streamed = [value for c in chunks if c.logprobs for value in c.logprobs.token_logprobs]
    assert streamed == logprobs.token_logprobs
    assert complete(server, case["text"], echo=True)["text"] == case["text"] + generated["text"]


def test_what_ends_a_reply(server):
    prompt, ids = CASES["add"]["prompt_ids"], CASES["add"]["ids"]
    longer = len(ids) + 5
    assert complete(server, prompt, stop_token_ids=[ids[3]])["token_ids"] == ids[:4]
    past = complete(server, prompt, ignore_eos=True, max_tokens=longer)
    assert (past["token_ids"][: len(ids)], past["finish_reason"]) == (ids, "length")
    assert "<|im_end|>" not in past["text"]
    assert complete(server, prompt, ignore_eos=True, stop="<|im_end|>")["token_ids"] == ids
    assert END not in complete(server, prompt, min_tokens=longer, max_tokens=longer)["token_ids"]


@pytest.mark.parametrize("limit", [32000, 2**63 - 1])
def test_the_reply_is_cut_to_the_room_left(server, limit):
    choice = complete(server, [5] * 4090, max_tokens=limit, ignore_eos=True)
    assert (len(choice["token_ids"]), choice["finish_reason"]) == (6, "length")


def test_a_seed_repeats_a_reply_and_no_seed_does_not(server):
    assert sample(server) == sample(server) != sample(server, seed=2)
    assert sample(server, seed=None) != sample(server, seed=None)
    assert sample(server, seed=-1) != sample(server, seed=-1)


@pytest.mark.parametrize("cut", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}])
def test_the_tightest_cut_is_greedy(server, cut):
    assert sample(server, **cut) == sample(server, temperature=0) != sample(server)


def test_xtc_drops_the_top_choice(server):
    xtc = {"xtc_probability": 1, "xtc_threshold": 0.001, "max_tokens": 1}
    assert sample(server, **xtc) != sample(server, temperature=0, max_tokens=1)
    assert sample(server, **xtc) != sample(server, **{**xtc, "xtc_probability": 0})


@pytest.mark.parametrize(
    "name", ["presence_penalty", "frequency_penalty", "repetition_penalty", "repeat_penalty"]
)
def test_a_heavy_penalty_prevents_repeats(server, name):
    greedy = {"temperature": 0, "max_tokens": 48}
    plain = sample(server, **greedy)
    assert len(set(plain)) < len(set(sample(server, **greedy, **{name: 100}))) == 48
    assert sample(server, **greedy, **{name: 100}, repeat_last_n=0) == plain


def test_logit_bias_in_both_forms(server):
    def first(bias):
        return complete(server, STORY, max_tokens=1, logit_bias=bias)

    best, second = (entry[0] for entry in CASES["story"]["top"][0][:2])
    assert first({"7": 100})["token_ids"] == first([[7, 100]])["token_ids"] == [7]
    assert first([["z", 100]])["text"] == "z"
    assert first([[best, False]])["token_ids"] == first({best: -100})["token_ids"] == [second]


def test_a_request_beats_a_flag_and_a_flag_beats_the_checkpoint(server):
    unset = dict.fromkeys(["temperature", "seed", "max_tokens"])
    flags = ["--temp", 5, "--seed", 1, "-n", 24, "--top_k", 300, "--reasoning", "off"]
    with Server(POCKET, *flags) as flagged:
        assert sample(flagged, **unset) == sample(server, top_k=300) != sample(server)
        assert sample(flagged, top_k=2, seed=3) == sample(server, top_k=2, seed=3)
        assert render(flagged, user("a")) == render(server, user("a"), enable_thinking=False)
        assert render(flagged, user("a"), enable_thinking=True) == render(server, user("a"))


def test_requests_at_once_get_the_replies_they_would_alone(server):
    def run(case):
        return complete(
            server, case["prompt_ids"], temperature=1, seed=4, logprobs=2, max_tokens=30
        )

    with ThreadPoolExecutor(len(CASES)) as pool:
        assert list(pool.map(run, CASES.values())) == [run(case) for case in CASES.values()]


def test_models(client):
    assert [model.id for model in client.models.list()] == ["pocket", "toys/pocket"]
    model = client.models.retrieve("toys/pocket")
    assert (model.id, model.max_model_len, model.context_length) == ("toys/pocket", 4096, 4096)
    with pytest.raises(openai.NotFoundError) as caught:
        client.models.retrieve("other")
    assert caught.value.code == "model_not_found"


def test_tokenize_and_detokenize(server):
    case = CASES["add"]
    ids, text = case["prompt_ids"], case["text"]
    assert server.post("/tokenize", content=text)["tokens"] == ids
    reply = server.post("/tokenize", prompt=text, return_token_strs=True)
    assert (reply["tokens"], reply["count"], reply["max_model_len"]) == (ids, len(ids), 4096)
    assert "".join(reply["token_strs"]) == text
    assert server.post("/detokenize", tokens=ids) == {"content": text, "prompt": text}
    assert END not in server.post("/tokenize", content=text, parse_special=False)["tokens"]
    pieces = [
        t["piece"] for t in server.post("/tokenize", content="a𓀀", with_pieces=True)["tokens"]
    ]
    assert (pieces[0], sum(pieces[1:], [])) == ("a", list("𓀀".encode()))


def test_rope_flags_stretch_the_window_and_move_the_scores(server):
    def scores(running):
        return complete(running, STORY, echo=True, max_tokens=0, logprobs=0)["logprobs"]

    flags = ["--rope-scaling", "yarn", "--rope-scale", 4, "--yarn-orig-ctx", 64]
    with Server(POCKET, *flags) as stretched:
        assert stretched.request("GET", "/v1/models")[1]["data"][0]["max_model_len"] == 256
        moved = scores(stretched)["token_logprobs"]
        assert moved != scores(server)["token_logprobs"]
        assert all(map(math.isfinite, moved[1:]))
