"""The disk tier of the prefix cache, through the server. Every reply is compared, bit for bit, with
one that was computed with no cache."""

import json
import os
import resource
import shutil
import stat
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from disk_trials import ask, kill_during_writes, random_prompt, serve
from harness import POCKET, Server, run, wait_for

PROMPT = random_prompt(1, 600)
ALL_BUT_ONE = len(PROMPT) - 1


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder that holds PROMPT, and the right reply."""
    folder = tmp_path_factory.mktemp("saved")
    with serve(folder) as server:
        expected = ask(server, PROMPT, cache_prompt=False).bits
        assert not entries(folder)
        ask(server, PROMPT)
        assert server.stop() == 0
    return folder, expected


@pytest.fixture
def expected(saved):
    return saved[1]


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved[0], tmp_path / "the cache")


def entries(folder, kind="*"):
    return sorted(folder.glob(f"prefix-*/*.{kind}"))


def first_page(folder):
    pages = entries(folder, "page")
    keys = {page.name[:32] for page in pages}
    (first,) = [page for page in pages if page.name[33:65] not in keys]
    return first


def warnings(server):
    return [line for line in server.log.splitlines() if "warn" in line[:30]]


def listing(folder, *words):
    result = run("cache", *words, "--cache-dir", folder, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_restart_changes_neither_the_cached_count_nor_the_reply(tmp_path):
    def turn(server, messages, **fields):
        options = {"max_tokens": 40, "seed": 3, "logprobs": True, "top_logprobs": 5}
        reply = server.post("/v1/chat/completions", messages=messages, **options, **fields)
        return reply["choices"][0], reply["timings"]["cache_n"]

    def converse(restart):
        env = {"XDG_CACHE_HOME": str(tmp_path / str(restart))}
        messages = [{"role": "system", "content": "The code is 4821. " * 60}]
        turns = []
        questions = ["What is 17 plus 25?", "Count from 3 to 6.", "What is the code?"]
        for batch in [[question] for question in questions] if restart else [questions]:
            with Server(POCKET, "-t", 1, "-c", 4096, env=env) as server:
                for question in batch:
                    messages.append({"role": "user", "content": question})
                    turns.append(turn(server, messages))
                    assert turn(server, messages, cache_prompt=False) == (turns[-1][0], 0)
                    messages.append(turns[-1][0]["message"])
                assert server.stop() == 0
                assert not warnings(server)
        return turns

    turns = converse(restart=True)
    assert turns == converse(restart=False)
    assert 256 < turns[1][1] < turns[2][1]
    files = list((tmp_path / "True").rglob("*"))
    assert any(file.suffix == ".state" for file in files)
    for file in files:
        assert stat.S_IMODE(file.stat().st_mode) == (0o700 if file.is_dir() else 0o600)


def flip(content, at):
    return content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]


DAMAGE = {
    "is cut off": lambda content: content[:-1],
    "fails its checksum": lambda content: flip(content, len(content) // 2),
    "has a damaged header": lambda content: flip(content, 400),
    "is not a cache file": lambda content: b"%PDF" + content,
    "has format 2": lambda content: content[:8] + struct.pack("<2i", 2, ~2) + content[16:],
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_a_bad_file_is_a_miss_with_one_line(folder, expected, fault):
    page = first_page(folder)
    bad = DAMAGE[fault](page.read_bytes())
    page.write_bytes(bad)
    with serve(folder) as server:
        reply = ask(server, PROMPT)
        assert (reply.bits, reply.cached) == (expected, 0)
        assert server.stop() == 0
        (line,) = warnings(server)
        assert f"{page.name} {fault}" in line
    if fault == "has format 2":
        assert page.read_bytes() == bad
    else:
        with serve(folder) as server:
            reply = ask(server, PROMPT)
            assert (reply.bits, reply.cached, warnings(server)) == (expected, ALL_BUT_ONE, [])


def test_a_folder_in_which_every_file_is_damaged_heals(folder, expected):
    for file in entries(folder):
        file.write_bytes(flip(file.read_bytes(), 5000))
    for cached in (0, ALL_BUT_ONE):
        with serve(folder) as server:
            reply = ask(server, PROMPT)
            assert (reply.bits, reply.cached) == (expected, cached)
            assert server.stop() == 0


def test_a_full_disk_costs_one_warning(folder, expected):
    with serve(folder) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
        before = entries(folder)
        for salt in "ab":
            assert ask(server, PROMPT, cache_salt=salt).bits == expected
        reply = ask(server, PROMPT)
        assert (reply.bits, reply.from_disk) == (expected, ALL_BUT_ONE)
        assert server.stop() == 0
        (line,) = warnings(server)
        assert "takes no entries" in line
    assert entries(folder) == before


def test_a_folder_that_cannot_be_made_leaves_the_cache_in_ram(tmp_path, expected):
    (tmp_path / "file").touch()
    with serve(tmp_path / "file/cache") as server:
        replies = [ask(server, PROMPT) for _ in range(2)]
        assert [(one.bits, one.cached) for one in replies] == [
            (expected, 0),
            (expected, ALL_BUT_ONE),
        ]
        assert server.stop() == 0
        (line,) = warnings(server)
        assert "there is no disk cache" in line


def test_a_folder_that_is_deleted_under_the_server_comes_back(folder, expected):
    with serve(folder) as server:
        shutil.rmtree(folder)
        assert ask(server, PROMPT).bits == expected
        assert server.stop() == 0
    with serve(folder) as server:
        reply = ask(server, PROMPT)
        assert (reply.bits, reply.from_disk) == (expected, ALL_BUT_ONE)


def test_the_key_ignores_the_path_and_options_that_move_no_bit(folder, expected, tmp_path):
    copy = shutil.copy(POCKET, tmp_path / "renamed.gguf")
    flags = ["-t", 2, "-c", 1024, "-np", 1, "-ub", 100, "--spec-draft-n-max", 2]
    with serve(folder, *flags, model=copy) as server:
        reply = ask(server, PROMPT)
        assert (reply.bits, reply.from_disk) == (expected, ALL_BUT_ONE)
        assert ask(server, PROMPT, cache_salt="mine").cached == 0


@pytest.mark.parametrize(
    "flags",
    [
        ["-ctk", "q8_0"],
        ["-ctv", "q8_0"],
        ["--rope-scaling", "linear", "--rope-scale", 2],
        ["--spec-type", "none"],
        "one bit of the weights",
    ],
    ids=str,
)
def test_files_made_under_another_key_stay_and_are_not_used(folder, tmp_path, flags):
    model = POCKET
    if isinstance(flags, str):
        model, flags = tmp_path / POCKET.name, []
        model.write_bytes(flip(POCKET.read_bytes(), POCKET.stat().st_size // 2))
    before = entries(folder)
    with serve(folder, *flags, model=model) as server:
        assert ask(server, PROMPT).cached == 0
        assert server.stop() == 0
        assert not warnings(server)
    assert set(before) < set(entries(folder))
    assert len(listing(folder)["models"]) == 2


def test_two_servers_share_a_folder(tmp_path, expected):
    with serve(tmp_path) as one, serve(tmp_path) as two, ThreadPoolExecutor() as pool:
        # Both write the same files at once.
        for reply in pool.map(lambda server: ask(server, PROMPT), [one, two]):
            assert reply.bits == expected
        ask(one, PROMPT, cache_salt="one's")
        assert one.stop() == 0
        time.sleep(1.5)
        reply = ask(two, PROMPT, cache_salt="one's")
        assert (reply.bits, reply.from_disk) == (expected, ALL_BUT_ONE)
        assert not warnings(one) + warnings(two)
    assert len({page.name[:32] for page in entries(tmp_path, "page")}) <= 2 * 4


def test_the_cap_keeps_the_latest_prompts(tmp_path, expected):
    flags = ["--cache-disk", "14MiB"]
    for salts in ("ab", "c", "d"):
        with serve(tmp_path, *flags) as server:
            for salt in salts:
                ask(server, PROMPT, cache_salt=salt)
            assert server.stop() == 0
        assert sum(file.stat().st_size for file in entries(tmp_path)) <= 14 << 20
    with serve(tmp_path, *flags) as server:
        replies = [ask(server, PROMPT, cache_salt=salt) for salt in "dca"]
        assert [reply.bits for reply in replies] == [expected] * 3
        assert [reply.from_disk for reply in replies] == [ALL_BUT_ONE, ALL_BUT_ONE, 0]


def test_a_prompt_larger_than_the_cap_keeps_its_start(folder):
    prompt = random_prompt(2, 3300)
    with serve(folder, "--cache-disk", "8MiB") as server:
        fresh = ask(server, prompt)
        assert server.stop() == 0
    with serve(folder, "--cache-disk", "8MiB") as server:
        reply = ask(server, prompt)
        assert reply.bits == fresh.bits
        assert reply.from_disk >= 1024


def test_kills_during_writes_give_no_wrong_token(tmp_path):
    kill_during_writes(tmp_path, kills=3)


def test_the_cache_command_lists_and_clears_while_a_server_runs(folder, expected):
    notes = folder / "notes.txt"
    notes.write_text("mine")
    (model,) = listing(folder)["models"]
    assert (model["pages"], model["snapshots"]) == (3, len(entries(folder, "state")))
    assert len(PROMPT) <= model["tokens"] <= len(PROMPT) + 6
    assert 0 <= model["bytes"] - sum(file.stat().st_size for file in entries(folder)) < 50_000
    assert 0 <= time.time() - model["last_used"] < 3600
    table = run("cache", "--cache-dir", folder).stdout
    assert model["name"] in table
    assert model["id"][:8] in table

    with serve(folder, "-ctk", "q8_0") as server:
        ask(server, PROMPT)
        assert server.stop() == 0
    refused = run("cache", "clear", "no such model", "--cache-dir", folder)
    assert refused.returncode == 1
    assert "no such model" in refused.stderr
    assert len(listing(folder, "list", model["name"])["models"]) == 2

    with serve(folder) as server:
        assert listing(folder, "clear", model["id"][:8])["bytes"] == model["bytes"]
        (other,) = listing(folder)["models"]
        assert other["id"] != model["id"]
        reply = ask(server, PROMPT)
        assert (reply.bits, reply.cached) == (expected, 0)
        wait_for(lambda: len(listing(folder)["models"]) == 2, "the server to write again")
    listing(folder, "clear")
    assert os.listdir(folder) == [notes.name]


def test_the_cache_command_makes_no_folder(tmp_path):
    result = run("cache", env={"XDG_CACHE_HOME": str(tmp_path)})
    assert (result.returncode, result.stdout) == (0, f"0 B in {tmp_path}/headrace/prefix\n")
    assert not os.listdir(tmp_path)
