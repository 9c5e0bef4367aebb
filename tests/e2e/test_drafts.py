"""Drafts change no token and no log-probability; their flags, fields and reports."""

import json
import re
import shlex

import pytest
from harness import POCKET, Server, run, wait_for
from head_files import gguf_trunk, write_gguf
from wire import begin, read_stream

WINDOW = 600
STORY = "Tell a story about a fox."
ECHO = "Repeat: red apple green pear red apple green pear red apple"
SEEDED = {"temperature": 0.9, "top_k": 40, "top_p": 0.97, "min_p": 0.01, "seed": 7}
PENALTIES = {"presence_penalty": 0.3, "frequency_penalty": 0.05, "repetition_penalty": 1.1}


def serve(*flags, model=POCKET):
    return Server(model, "-c", WINDOW, "-t", 1, *flags)


def fixed(depth):
    return ["--spec-draft-n-min", depth, "--spec-draft-n-max", depth]


def user(text):
    return [{"role": "user", "content": text}]


def complete(server, request):
    return server.post("/v1/completions", **request)


def counts(reply):
    return reply["timings"]["draft_n"], reply["timings"]["draft_n_accepted"]


def make_requests(server):
    story, echo = (
        server.post("/tokenize", messages=user(text), enable_thinking=False)["tokens"]
        for text in (STORY, ECHO)
    )
    usual = {"prompt": story, "temperature": 0, "logprobs": 2, "return_token_ids": True}
    told = complete(server, usual)["choices"][0]
    # With a story behind it, the next has something to copy.
    again = usual | {"prompt": story + told["token_ids"] + story}
    endless = {"ignore_eos": True}
    return {
        "prose": usual | endless | {"max_tokens": 500},
        "seeded": again | endless | SEEDED | {"max_tokens": 80},
        "penalties": again | PENALTIES | {"max_tokens": 60},
        "seeded penalties": again | SEEDED | PENALTIES | {"repeat_last_n": 9, "max_tokens": 60},
        "stop string": again | {"stop": told["text"][61:75]},
        "stop token": again | {"stop_token_ids": [told["token_ids"][20]]},
        "min_tokens": usual | {"prompt": echo, "min_tokens": 30, "max_tokens": 40},
        "several": usual | SEEDED | {"prompt": [story, echo, again["prompt"]], "max_tokens": 20},
        "window's end": usual | endless | {"prompt": (again["prompt"] * 5)[: WINDOW - 21]},
        **{f"max_tokens {n}": usual | {"prompt": echo, "max_tokens": n} for n in range(7)},
    }


@pytest.fixture(scope="module")
def plain():
    """Requests by name, each with its reply from a server that does not draft."""
    with serve("--spec-type", "none", "--no-cache-prompt") as server:
        cases = {name: (one, complete(server, one)) for name, one in make_requests(server).items()}
    assert all(counts(reply) == (0, 0) for _, reply in cases.values())
    return cases


@pytest.fixture(scope="module")
def drafting():
    with serve(*fixed(4)) as server:
        yield server


def test_the_requests_end_as_they_are_meant_to(plain):
    def ending(name):
        choice = plain[name][1]["choices"][0]
        return choice["finish_reason"], len(choice["token_ids"])

    assert ending("prose") == ("length", 500)
    assert ending("window's end") == ("length", 21)
    assert ending("min_tokens")[1] > 30
    for name in ("stop string", "stop token"):
        reason, length = ending(name)
        assert (reason, 1 < length < 40) == ("stop", True)


@pytest.mark.parametrize("depth", [1, 2, 3, 4, 8, 15, None], ids=lambda depth: depth or "measured")
@pytest.mark.parametrize("kind", ["mtp", "ngram", "auto"])
def test_drafted_equals_plain(plain, kind, depth):
    found = {}
    with serve("--spec-type", kind, *(fixed(depth) if depth else [])) as server:
        for name, (request, expected) in plain.items():
            reply = complete(server, request)
            # Floats are sent with enough digits to tell any two apart.
            assert reply["choices"] == expected["choices"], name
            assert reply["usage"]["total_tokens"] == expected["usage"]["total_tokens"], name
            found[name] = counts(reply)
    assert found["prose"][0] > 0
    if depth:  # Otherwise how many are tried depends on the machine.
        assert 0 < found["prose"][1] < found["prose"][0]
        assert 0 < found["seeded"][1] < found["seeded"][0]
        assert found["penalties"][1] > 0


def test_a_request_can_decline_drafts(plain, drafting):
    for name, (request, expected) in plain.items():
        reply = complete(drafting, request | {"draft": False})
        assert (reply["choices"], counts(reply)) == (expected["choices"], (0, 0)), name
    assert counts(complete(drafting, plain["seeded"][0] | {"draft": True}))[0] > 0


@pytest.mark.parametrize("value", ["false", 0, {}])
def test_draft_must_be_true_or_false(drafting, value):
    status, reply = drafting.request("POST", "/v1/completions", {"prompt": "a", "draft": value})
    assert (status, reply["error"]["param"]) == (400, "draft")


@pytest.mark.parametrize("name", ["seeded", "stop string", "stop token", "min_tokens"])
def test_a_round_of_tokens_streams_one_by_one(plain, drafting, name):
    request, expected = plain[name]
    with begin(drafting, request | {"stream": True}, "1.0") as connection:
        chunks = list(read_stream(connection))
    pieces = [chunk["choices"][0] for chunk in chunks]
    whole = expected["choices"][0]
    assert "".join(piece["text"] for piece in pieces) == whole["text"]
    ids = [piece["token_ids"] for piece in pieces if piece.get("token_ids")]
    assert ids == [[token] for token in whole["token_ids"]]
    assert pieces[-1]["finish_reason"] == whole["finish_reason"]
    assert counts(chunks[-1])[1] > 0


def test_a_chat_is_drafted_through_its_thought_and_answer(drafting):
    body = {"messages": user("What is 17 plus 25?"), "temperature": 0, "logprobs": True}
    reply = drafting.post("/v1/chat/completions", **body)
    assert reply["choices"] == drafting.post("/v1/chat/completions", **body, draft=False)["choices"]
    assert reply["choices"][0]["message"]["content"] == "17 plus 25 is 42."
    assert counts(reply)[1] > 0


def test_timings_and_the_log_add_up_over_prompts_and_positions(plain):
    request = plain["several"][0]
    with serve("--spec-type", "mtp", *fixed(3)) as server:
        verified, accepted = counts(complete(server, request))
        pattern = rf"{accepted} of {verified} drafts accepted \(by position: (.*?)\)"
        listed = wait_for(lambda: re.search(pattern, server.log), "the request's line")[1]
        alone = [counts(complete(server, request | {"prompt": one})) for one in request["prompt"]]
    assert [sum(column) for column in zip(*alone, strict=True)] == [verified, accepted]
    kept, tried = zip(*(map(int, pair.split("/")) for pair in listed.split()), strict=True)
    assert (len(kept), sum(kept), sum(tried)) == (3, accepted, verified)
    assert kept[0] >= kept[1] >= kept[2] > 0


def chat(*flags, model=POCKET, stdin="Count from 3 to 6.\n"):
    """The log of a short chat."""
    result = run("chat", model, "-c", WINDOW, "--temp", 0, "-rea", "off", *flags, stdin=stdin)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("3, 4, 5, 6.\n")
    return result.stderr


def warnings(log):
    return re.findall(r"^\S+ warning (.*)", log, re.MULTILINE)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("", "up to 15 a round with copies from the context and the MTP head ("),
        ("--spec-type draft-mtp --draft-max 3", "up to 3 a round with the MTP head ("),
        (
            "--spec-type ngram-mod --draft-min 2 --draft 5",
            "2 to 5 a round with copies from the context\n",
        ),
        (
            "--spec-type ngram-simple,mtp --spec_draft_n_min=20",
            "20 a round with copies from the context and",
        ),
        ("--spec-type mtp --spec-type ngram", "up to 15 a round with copies from the context and"),
        ("--spec-type none --spec-type mtp", "up to 15 a round with the MTP head ("),
        ("--spec-type mtp --spec-type none", "is off"),
        ("--spec-draft-n-max 0", "is off"),
    ],
)
def test_one_line_says_what_drafts(flags, said):
    log = chat(*flags.split())
    assert log.count(f" drafting {said}") == 1
    # A minimum that does not fix the depth has probably come from llama-server's command line.
    assert len(warnings(log)) == flags.count("--draft-min")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--mtp absent/head --spec-type none", "--mtp, because --spec-type is none"),
        ("--spec-type ngram --mtp-norms raw", "--mtp-norms, because --spec-type leaves out mtp"),
        ("--spec-type mtp --draft 0", "--spec-type, because --spec-draft-n-max is 0"),
        ("--spec-type none --draft-min 2", "--spec-draft-n-min, because --spec-type is none"),
    ],
)
def test_an_idle_flag_is_not_silent(flags, said):
    assert warnings(chat(*flags.split())) == [f"ignoring {said}"]


@pytest.fixture
def damaged(tmp_path):
    """The model with one of its head's tensors under a wrong name, at an awkward path."""
    data = POCKET.read_bytes()
    assert data.count(b"nextn.hnorm") == 1
    path = tmp_path / "Ann's $models" / "pocket.gguf"
    path.parent.mkdir()
    path.write_bytes(data.replace(b"nextn.hnorm", b"nextn.xnorm"))
    return path


def test_an_unusable_head_gives_one_warning_and_a_notice(plain, damaged):
    request, expected = plain["several"]
    with serve(model=damaged) as server:
        reply = complete(server, request)
        assert "notices" not in complete(server, request | {"draft": False})
        (warning,) = warnings(server.log)
    assert reply["choices"] == expected["choices"]
    command = shlex.split(warning.partition("run: ")[2])
    assert command == ["headrace", "pull", str(damaged), "--mtp-from", "ORG/NAME"]
    (notice,) = reply["notices"]
    assert notice["code"] == "draft_head_unusable"
    assert notice["message"].endswith("headrace pull MODEL --mtp-from ORG/NAME")
    assert "$models" not in json.dumps(reply)


def test_the_terminal_says_it_once_and_only_if_the_head_is_wanted(damaged):
    assert len(warnings(chat(model=damaged, stdin="Count from 3 to 6.\n" * 3))) == 1
    assert warnings(chat("--spec-type", "ngram", model=damaged)) == []


def test_a_model_that_claims_no_head_warns_only_if_one_is_asked_for(tmp_path):
    model = write_gguf(tmp_path / "headless.gguf", gguf_trunk(), blocks=4, drafts=0)
    log = chat(model=model)
    assert ("with copies from the context\n" in log, warnings(log)) == (True, [])
    log = chat("--spec-type", "mtp", model=model)
    (warning,) = warnings(log)
    assert "headless has none" in warning
    assert warning.endswith(f"headrace pull {model} --mtp-from ORG/NAME")
    assert "drafting is off" in log


def test_a_head_from_another_file_mends_it(damaged):
    log = chat("-md", POCKET, model=damaged)
    assert ("the MTP head (" in log, warnings(log)) == (True, [])
