"""The prefix cache, as clients meet it. Each test keeps to a salt of its own."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import agent
import gguf
import numpy as np
import pytest
from agent import SLACK, common_length
from dialects import DIALECTS, Messages, open_stream, stream_events, user
from harness import POCKET, Server, run, wait_for
from turns import ROUTE, TOOLS

SUM = "What is 17 plus 25?"
THINK = 1000


def words(count, seed=0):
    return " ".join(random.Random(seed).choices(agent.WORDS, k=count)) + "."


def ids(count, seed=0):
    return random.Random(seed).choices(range(900), k=count)


def system(text):
    return [{"role": "system", "content": text}]


def cached(reply):
    return reply["timings"]["cache_n"]


def answer(reply):
    return [reply["choices"][0]["message"]]


def last_index(tokens, token):
    return len(tokens) - 1 - tokens[::-1].index(token)


class Client:
    def __init__(self, server, salt=""):
        self.server, self.salt = server, salt

    def post(self, path, **fields):
        usual = {"cache_salt": self.salt, "temperature": 0, "return_token_ids": True}
        return self.server.post(path, **(usual | fields))

    def chat(self, messages, **fields):
        return self.post(ROUTE, messages=messages, **({"max_tokens": 60} | fields))

    def complete(self, prompt, **fields):
        return self.post("/v1/completions", prompt=prompt, **({"max_tokens": 1} | fields))


@pytest.fixture(scope="module")
def server():
    with Server(POCKET, "-c", 20000, "-t", 1) as running:
        yield running


@pytest.fixture
def own(server, request):
    return Client(server, request.node.name)


def test_a_second_turn_reads_only_the_last_reply_and_the_new_text(own):
    history = user(words(10100) + "\n" + SUM)
    first = own.chat(history, max_tokens=8)
    second = own.chat(history + answer(first) + user("Count from 3 to 6."), max_tokens=1)
    assert len(first["prompt_token_ids"]) > 15000
    assert cached(second) == last_index(first["prompt_token_ids"], THINK)


def test_a_tail_just_short_of_an_edge_is_kept(own):
    own.complete(ids(2047))
    assert cached(own.complete(ids(2047))) == 2046
    assert cached(own.complete([*ids(2047), 5, 6])) == 2047


def test_a_second_turn_hits_with_thinking_off(own):
    history = user(words(150) + "\n" + SUM)
    first = own.chat(history, enable_thinking=False)
    second = own.chat(history + answer(first) + user(SUM), enable_thinking=False)
    assert cached(second) == last_index(first["prompt_token_ids"], THINK)


def test_a_question_after_a_tool_loop_resumes_at_the_last_question(own):
    history = system(words(100)) + user(words(100, 1) + "\nWhat is the weather in Paris?")
    first = own.chat(history, tools=TOOLS, max_tokens=1)
    for turn in range(10):
        call = {"id": "a", "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'}}
        history += [{"role": "assistant", "reasoning": words(20, turn), "tool_calls": [call]}]
        history += [{"role": "tool", "tool_call_id": "a", "content": words(40, turn)}]
        last = own.chat(history, tools=TOOLS, max_tokens=8)
    after = own.chat(history + answer(last) + user(SUM), tools=TOOLS, max_tokens=1)
    assert cached(after) == last_index(first["prompt_token_ids"], THINK)


def test_an_unchanged_reply_is_reused_and_a_rewritten_one_up_to_its_call(own):
    history = user("What is the weather in Rome and Lima?")
    first = own.chat(history, tools=TOOLS, max_tokens=200)
    written = first["prompt_token_ids"] + first["choices"][0]["token_ids"]
    history += answer(first)
    calls = history[1]["tool_calls"]
    history += [{"role": "tool", "tool_call_id": call["id"], "content": "sun"} for call in calls]
    second = own.chat(history, tools=TOOLS)
    assert second["prompt_token_ids"][: len(written)] == written
    assert cached(second) >= len(written) - 1

    calls[1]["function"]["arguments"] = '{"days": 1, "city": "Lima"}'
    (call_open,) = own.server.post("/tokenize", content="<tool_call>")["tokens"]
    third = own.chat(history, tools=TOOLS)
    assert cached(third) == last_index(written, call_open)
    assert third["timings"]["cache_miss"]["place"] == "messages[1] (tool call 2)"


@pytest.mark.parametrize("dialect", agent.DIALECTS, ids=lambda dialect: type(dialect).__name__)
def test_each_turn_of_an_agent_reads_only_from_where_it_differs(own, dialect):
    talk = agent.Agent(lambda path, body: own.post(path, **body), dialect, turns=10, tokens=2400)
    for one in talk.exchanges:
        assert one.read <= one.allowed, one.label
        assert len(one.prompt) - one.read >= one.repeats - 1, one.label
    assert any(one.repeats for one in talk.exchanges)
    assert sum(one.allowed < len(one.prompt) / 2 for one in talk.exchanges) > 6


def check_cached_equals_fresh(own):
    """Over a seeded tree of conversations. Returns the share of their tokens that was cached."""
    chance = random.Random(1)
    histories, hits, total = [system(words(60))], 0, 0
    for turn in range(10):
        history = chance.choice(histories) + user(f"{words(chance.randrange(40), turn)}\n{SUM}")
        fields = {"temperature": turn % 2, "seed": turn, "logprobs": True, "top_logprobs": 5}
        fields |= {"chat_template_kwargs": {"preserve_thinking": turn % 3 > 0}, "max_tokens": 24}
        warm = own.chat(history, **fields)
        fresh = own.chat(history, **fields, cache_prompt=False, draft=False)
        assert (warm["choices"], cached(fresh)) == (fresh["choices"], 0)
        histories.append(history + answer(warm))
        hits, total = hits + cached(warm), total + warm["usage"]["prompt_tokens"]
    return hits / total


def test_cached_equals_fresh_in_tokens_and_log_probabilities(own):
    assert check_cached_equals_fresh(own) > 0.5


def test_scores_of_a_prompt_are_whole_though_it_is_cached(own):
    fields = {"echo": True, "logprobs": 2}
    first = own.complete(ids(100), **fields)
    assert own.complete(ids(100), **fields)["choices"] == first["choices"]


def write_llama(path):
    """Random weights, with the bundled model's tokenizer and template."""
    writer = gguf.GGUFWriter(path, "llama")
    for key, field in gguf.GGUFReader(POCKET).fields.items():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), *field.types[:2])
    writer.add_block_count(1)
    writer.add_context_length(4096)
    writer.add_embedding_length(64)
    writer.add_feed_forward_length(64)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes = {"token_embd": (1024, 64), "output": (1024, 64), "output_norm": (64,)}
    shapes |= {f"blk.0.{name}": (64, 64) for name in matrices}
    shapes |= {f"blk.0.{name}": (64,) for name in ("attn_norm", "ffn_norm")}
    chance = np.random.default_rng(1)
    for name, shape in shapes.items():
        values = chance.normal(len(shape) == 1, 0.2, shape)
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_a_model_with_no_recurrent_layers_resumes_at_any_token(tmp_path):
    with Server(write_llama(tmp_path / "llama.gguf"), "-t", 1) as server:
        own = Client(server)
        own.complete(ids(700))
        for same in (699, 333, 1):
            assert cached(own.complete(ids(same) + [901] * 9)) == same
        assert check_cached_equals_fresh(own) > 0.5


def usage_of(reply):
    """The prompt's length and its cached part, in whichever dialect."""
    reply = reply.get("response", reply)
    if "tokens_cached" in reply:
        return reply["tokens_evaluated"], reply["tokens_cached"]
    usage = reply["usage"]
    if "cache_read_input_tokens" in usage:
        parts = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        return sum(usage[part] for part in parts), usage["cache_read_input_tokens"]
    name = "prompt_tokens" if "prompt_tokens" in usage else "input_tokens"
    return usage[name], usage[f"{name}_details"]["cached_tokens"]


BODIES = {dialect.path: {dialect.history: user(words(50))} for dialect in DIALECTS} | {
    "/v1/completions": {"prompt": words(50)},
    "/v1/fim/completions": {"prompt": words(50), "suffix": "."},
    "/infill": {"input_prefix": words(50), "input_suffix": "."},
}


@pytest.mark.parametrize("path", BODIES)
def test_every_route_takes_the_switch_and_the_salt_and_says_what_was_cached(own, path):
    body = {**BODIES[path], "max_tokens": 1}
    length, count = usage_of(own.post(path, **body, cache_prompt=False))
    assert count == 0
    assert usage_of(own.post(path, **body)) == (length, 0)  # The first one left nothing.
    warm = own.post(path, **body)
    assert usage_of(warm) == (length, length - 1)
    assert (cached(warm), warm["timings"]["prompt_n"]) == (length - 1, 1)
    assert "notices" not in warm and "cache_miss" not in warm["timings"]
    assert usage_of(own.post(path, **body, cache_prompt=False)) == (length, 0)
    stranger = own.post(path, **body, cache_salt=own.salt + "!")
    assert usage_of(stranger) == (length, 0) and "cache_miss" not in stranger["timings"]

    body |= {"cache_salt": own.salt, "stream_options": {"include_usage": True}}
    events = stream_events(own.server, path, **body, return_progress=True)
    assert usage_of(events[-2 if path == Messages.path else -1]) == (length, length - 1)
    for progress in (event["prompt_progress"] for event in events if "prompt_progress" in event):
        assert (progress["total"], progress["cache"]) == (length, length - 1)
    if path == Messages.path:  # It has the count if the request began in time.
        assert usage_of(events[0]["message"]) in ((length, length - 1), (length, 0))


def test_a_list_of_prompts_sums_its_counts(own):
    own.complete(ids(100))
    reply = own.complete([ids(100), ids(50, 1), [*ids(100), 5]])
    assert usage_of(reply) == (251, 199)


@pytest.mark.parametrize(
    "fields",
    [{"cache_prompt": "no"}, {"cache_salt": 7}, {"cache_salt": "s" * 1025}, {"specprefill": 0.2}],
)
def test_a_bad_field_is_named(server, fields):
    status, reply = server.request("POST", "/v1/completions", {"prompt": [1], **fields})
    assert (status, reply["error"]["param"]) == (400, *fields)


def test_asking_for_specprefill_without_a_draft_model_gets_a_notice(own):
    (notice,) = own.complete([1], specprefill=True)["notices"]
    assert notice["code"] == "specprefill_unavailable"
    assert "notices" not in own.complete([1], specprefill=False)


@pytest.mark.parametrize(
    ("dialect", "places"),
    [
        (agent.Chat(), ("messages[5] (tool result)", "messages[0] (system message)")),
        (agent.Responses(), ("input[8] (tool result)", "input[0] (system message)")),
        (agent.Messages(), ("messages[3] (tool result 2)", "the system message")),
    ],
)
def test_a_miss_names_its_token_and_its_message_and_no_text(own, dialect, places):
    say = agent.Message
    history = [say("system", words(20)), say("user", SUM), say("user", "And?")]
    history += [say("assistant", "Well.", "Hm.", {"a": {"city": "Rome"}, "b": {"city": "Oslo"}})]
    history += [say("tool", words(30), answers="a"), say("tool", words(30), answers="b")]

    def ask():
        return own.post(dialect.path, **dialect.body(history, [agent.WEATHER]), max_tokens=1)

    earlier = ask()["prompt_token_ids"]
    for message, place in zip((history[5], history[0]), places, strict=True):
        message.text += " SECRET"
        seen = len(own.server.log)
        reply = ask()
        token = common_length(reply["prompt_token_ids"], earlier)
        again = token - cached(reply)
        miss = {"cause": "diverged", "token": token, "place": place, "read_again": again}
        assert reply["timings"]["cache_miss"] == miss
        (line,) = re.findall(r"cache miss: .*", own.server.log[seen:])
        assert f"diverged at token {token}, in {place}; {again} tokens" in line
    assert "SECRET" not in own.server.log


def test_requests_that_arrive_together_read_their_common_prefix_once(own):
    prompts = [ids(1500) + ids(20, seed) for seed in range(1, 5)]
    fields = {"max_tokens": 4, "logprobs": 3}
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda prompt: own.complete(prompt, **fields), prompts))
    # One that comes after the first has passed the fork falls back on a sparse snapshot.
    assert sum(reply["timings"]["prompt_n"] for reply in replies) < 1500 + 4 * (20 + 500) / 2
    fresh = own.complete(prompts[-1], **fields, cache_prompt=False)
    assert replies[-1]["choices"] == fresh["choices"]


def test_a_cancelled_prefill_keeps_what_it_did(own):
    def leave_after_a_chunk():
        body = {"prompt": ids(19000), "cache_salt": own.salt, "return_progress": True}
        seen = len(own.server.log)
        connection, events = open_stream(own.server, "/v1/completions", **body)
        report = next(event for event in events if "prompt_progress" in event)
        events.close()
        connection.close()
        wait_for(lambda: "the client left" in own.server.log[seen:], "the disconnect")
        return report["prompt_progress"]

    first, retry = leave_after_a_chunk(), leave_after_a_chunk()
    assert 0 == first["cache"] < first["processed"] <= retry["cache"] < 18000


def test_title_requests_do_not_push_out_the_conversation():
    with Server(POCKET, "-c", 4096, "-t", 1, "--cache-ram", "16MiB", "--cache-disk", 0) as server:
        own = Client(server)
        history = system(words(400)) + user(words(400, 1) + "\n" + SUM)
        first = own.chat(history, max_tokens=8)
        titles = [user(f"{n}: name this chat. {words(20, n)}") for n in range(24)]
        for title in titles:
            own.chat(title, max_tokens=2)
        second = own.chat(history + answer(first) + user(SUM), max_tokens=1)
        assert cached(second) >= len(first["prompt_token_ids"]) - SLACK
        assert cached(own.chat(titles[0], max_tokens=1)) < 20  # So something had to go.


def test_the_disk_tier_is_on_by_default_and_a_stop_saves_it(tmp_path):
    env = {"XDG_CACHE_HOME": "", "HOME": str(tmp_path)}
    folder = tmp_path / ".cache/headrace/prefix"
    with Server(POCKET, "-c", 2048, "-t", 1, "-cram", 64, env=env) as server:
        line = rf"up to 64.0 MiB in RAM and [\d.]+ .iB on disk in {re.escape(str(folder))}\n"
        assert re.search(line, server.log)
        Client(server).complete(ids(600))
        assert server.stop() == 0
    env = {"XDG_CACHE_HOME": str(tmp_path / ".cache")}
    with Server(POCKET, "-c", 2048, "-t", 1, "--cache-disk", "0.5G", env=env) as server:
        assert "512.0 MiB on disk" in server.log
        timings = Client(server).complete(ids(600))["timings"]
        assert (timings["cache_n"], timings["cache_disk_n"]) == (599, 599)


def test_flags_switch_the_cache_off(tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path)}
    with Server(POCKET, "-c", 512, "-t", 1, "--cache-ram=0", "--cache-disk=0", env=env) as server:
        assert "the prefix cache is off" in server.log
        assert [cached(Client(server).complete(ids(99))) for _ in range(2)] == [0, 0]
    with Server(POCKET, "-c", 512, "-t", 1, "--no-cache-prompt", "-cram", -1) as server:
        asked = (None, True, None, True)
        counts = [cached(Client(server).complete(ids(99), cache_prompt=one)) for one in asked]
        assert counts == [0, 0, 0, 98]
    chat = run("chat", POCKET, "-c", 512, "-t", 1, "-n", 1, "-p", SUM, env=env)
    assert chat.returncode == 0 and "nothing on disk" in chat.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("size", ["", "GiB", "8 gigs", "-2", "nan", "inf", "1e3", "9999TiB"])
def test_a_bad_size_is_refused(size):
    result = run("serve", POCKET, "--cache-ram", size)
    assert (result.returncode, "--cache-ram must be a size" in result.stderr) == (1, True)
