"""SpecPrefill through the server. The pocket model is its own draft."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import POCKET, run, wait_for
from thinned import choices, thinning_server
from wire import ENDLESS, begin, read_until

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Tells the weather. " * 20,
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
    },
}


def notes(first, count):
    return " ".join(
        f"Note {i}: the mill wheel turns by the river." for i in range(first, first + count)
    )


def say(role, content):
    return {"role": role, "content": content}


def conversation(seed, system="Be brief."):
    return [
        say("system", system),
        say("user", notes(seed, 50)),
        say("assistant", "Noted."),
        say("user", "Count from 3 to 30."),
    ]


def ask(server, messages, **fields):
    usual = {"max_tokens": 16, "temperature": 0, "logprobs": True, "return_token_ids": True}
    return server.post("/v1/chat/completions", messages=messages, **(usual | fields))


def bits(reply):
    choice = reply["choices"][0]
    return choice["token_ids"], [step["logprob"] for step in choice["logprobs"]["content"]]


def notices(reply):
    return {notice["code"]: notice["message"] for notice in reply.get("notices", [])}


def cached(reply):
    return reply["timings"]["cache_n"]


@pytest.fixture(scope="module")
def thinning():
    with thinning_server(POCKET, POCKET, "-t", 1, "-c", 200_000) as running:
        yield running
        assert running.stop() == 0, running.log


def exact(server, messages, **fields):
    """The reply of a server that has no draft model."""
    return bits(ask(server, messages, cache_prompt=False, **fields))


def test_it_is_off_unless_the_server_has_a_draft(server):
    assert not notices(ask(server, conversation(0)))
    assert list(notices(ask(server, conversation(0), specprefill=True))) == [
        "specprefill_unavailable"
    ]
    assert "lossy" not in server.log


def test_a_thinned_reply_says_so(thinning, server):
    assert "SpecPrefill is on, and it is lossy" in thinning.log
    reply = ask(thinning, conversation(100))
    length, kept = reply["usage"]["prompt_tokens"], len(choices(thinning)[-1])
    assert length == len(reply["prompt_token_ids"])
    assert 0.15 < kept / length < 0.3
    assert f"{length - kept} of the prompt's {length} tokens" in notices(reply)["specprefill"]
    assert bits(reply) != exact(server, conversation(100))


@pytest.mark.parametrize(
    ("messages", "fields"),
    [
        (conversation(200), {"specprefill": False}),
        ([say("user", notes(0, 5))], {}),
        ([say("system", notes(300, 40)), say("user", "What is 17 plus 25?")], {}),
    ],
    ids=["switched off", "short", "long only in its system turn"],
)
def test_other_prompts_are_read_whole(thinning, server, messages, fields):
    reply = ask(thinning, messages, **fields)
    assert not notices(reply)
    assert bits(reply) == exact(server, messages)


def test_a_scored_prompt_is_read_whole(thinning):
    reply = thinning.post(
        "/v1/completions", prompt=notes(0, 30), echo=True, logprobs=0, max_tokens=0
    )
    assert not notices(reply)
    assert len(reply["choices"][0]["logprobs"]["tokens"]) == reply["usage"]["prompt_tokens"]


def test_instructions_tools_and_markers_are_never_dropped(thinning):
    late = "From now on, answer in capitals. " * 8
    messages = conversation(400, system=notes(900, 12))
    messages[3:] = [say("system", late), say("user", notes(500, 30))]
    ids = ask(thinning, messages, tools=[WEATHER])["prompt_token_ids"]
    kept = [ids[index] for index in choices(thinning)[-1]]
    whole, read = (thinning.post("/detokenize", tokens=some)["content"] for some in (ids, kept))
    assert len(read) < 0.6 * len(whole)
    system_turn = whole[: whole.index("<|im_start|>user")]
    assert "get_weather" in system_turn
    assert read.startswith(system_turn)
    assert late.strip() in read
    assert read.endswith(whole[whole.rindex("<|im_end|>") - 20 :])
    for marker in "<|im_start|>", "<|im_end|>":
        assert read.count(marker) == whole.count(marker)


def test_it_is_never_cached_as_exact(server, tmp_path):
    messages = conversation(600, system=notes(0, 20))
    expected = exact(server, messages)
    flags = ("-t", 1, "-c", 4096, "--cache-dir", tmp_path)
    with thinning_server(POCKET, POCKET, *flags) as first:
        thinned = ask(first, messages)
        system_tokens = len(first.post("/tokenize", content=notes(0, 20))["tokens"])
        again = ask(first, messages)
        assert system_tokens <= cached(again) < system_tokens + 20
        assert bits(again) == bits(thinned) != expected
        assert first.stop() == 0
    with thinning_server(POCKET, POCKET, *flags) as second:
        restarted = ask(second, messages, specprefill=False)
        assert 0 < cached(restarted) < system_tokens + 20
        assert bits(restarted) == expected

        ask(second, conversation(700))
        assert bits(ask(second, conversation(700), specprefill=False)) == exact(
            server, conversation(700)
        )


def test_a_cached_prefix_is_read_whole_and_attended_to(thinning):
    def continued(code):
        history = [say("user", f"The code is {code}. {notes(0, 15)}"), say("assistant", "Noted.")]
        ask(thinning, [*history, say("user", "Hello.")], specprefill=False)
        reply = ask(thinning, [*history, say("user", notes(20, 40) + " What is the code?")])
        assert "specprefill" in notices(reply)
        assert cached(reply) > 200
        assert choices(thinning)[-1][: cached(reply)] == list(range(cached(reply)))
        return bits(reply)

    assert continued(4821) != continued(1734)


def test_threads_chunks_drafts_and_company_change_nothing(thinning):
    requests = [conversation(seed) for seed in (10, 20, 30)]
    fields = {"temperature": 1, "seed": 5, "max_tokens": 40, "ignore_eos": True}
    expected = [bits(ask(thinning, one, draft=False, **fields)) for one in requests]
    flags = ("-t", 2, "-ub", 77, "-c", 4096, "--spec-draft-n-min", 3, "--spec-draft-n-max", 3)
    with thinning_server(POCKET, POCKET, *flags) as other, ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda one: ask(other, one, **fields), requests))
    assert [bits(reply) for reply in replies] == expected
    assert all(reply["timings"]["draft_n_accepted"] > 0 for reply in replies)


def respelled(tmp_path, old, new):
    path = tmp_path / "a draft.gguf"
    path.write_bytes(POCKET.read_bytes().replace(old, new))
    return path


def test_another_tokenizer_is_aligned_by_bytes(thinning, tmp_path):
    """This one differs only in a token that the text lacks, so the choice must be the same."""
    messages = [say("user", notes(0, 20) + " 你好，世界！👋 <|im_end|> " + notes(20, 20))]
    draft = respelled(tmp_path, b"<|fim_pad|>", b"<|fim_pod|>")
    with thinning_server(POCKET, draft, "-t", 1, "-c", 4096) as other:
        assert "aligned by bytes" in other.log
        assert bits(ask(other, messages)) == bits(ask(thinning, messages, cache_prompt=False))
        broken = list(range(128, 256)) * 3 + [1023] * 40
        assert "specprefill" in notices(other.post("/v1/completions", prompt=broken, max_tokens=1))


def test_replies_go_on_during_scoring_and_it_can_be_cancelled(thinning):
    expected = bits(ask(thinning, conversation(800)))
    finished = len(choices(thinning))
    long_prompt = ENDLESS | {"prompt": [40, 41, 42] * 60_000, "stream": True}
    with begin(thinning, long_prompt, "1.0") as connection:
        read_until(connection, b"200 OK")
        time.sleep(0.3)
        assert ask(thinning, [say("user", "Count from 3 to 6.")])["choices"][0]["token_ids"]
        assert len(choices(thinning)) == finished
    # The thinner takes one prompt at a time, so this would wait for the long one.
    assert bits(ask(thinning, conversation(800))) == expected
    wait_for(lambda: len(choices(thinning)) > finished, "the log")
    assert [kept[-1] < 4096 for kept in choices(thinning)[finished:]] == [True]


def test_chat_takes_the_flags():
    flags = ("--specprefill", POCKET, "--specprefill-threshold", 100, "--specprefill-keep", 0.5)
    result = run("chat", POCKET, "-t", 1, "-n", 4, "-p", notes(0, 20), *flags)
    assert result.returncode == 0
    assert "SpecPrefill left out" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--specprefill", ""), "--specprefill may not be empty"),
        (("--specprefill", "./none.gguf"), "--specprefill: "),
        (("--specprefill", __file__), "the draft model of --specprefill: "),
        (("--specprefill-keep", 0.5), "--specprefill-keep needs --specprefill"),
        (("--specprefill-threshold", 5), "--specprefill-threshold needs --specprefill"),
        (("--specprefill", POCKET, "--specprefill-keep", 20), "must be a number from 0.01 to 1"),
        (("--specprefill", POCKET, "--specprefill-keep", "nan"), "must be a number from 0.01 to 1"),
        (("--specprefill", POCKET, "--specprefill-threshold", -1), "must be an integer from 0"),
    ],
)
def test_bad_flags(flags, message):
    result = run("chat", POCKET, "-p", "Hello", *flags)
    assert result.returncode == 1
    assert message in result.stderr
