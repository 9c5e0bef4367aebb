"""`pull MODEL --mtp-from ORG/NAME` against a mock hub."""

import fcntl
import json
import os
import random
import re
import shutil
import signal
import struct
import subprocess

import numpy as np
import pytest
from harness import POCKET, PROGRAM, SHARED, Server, run, wait_for
from head_sources import (
    CHECKPOINT,
    HEAD,
    INDEX,
    MODEL,
    SHARDS,
    SOURCE,
    TRUNK_FILES,
    assert_holds,
    data_requests,
    data_sent,
    files_touched,
    head_in_use,
    make_head,
    make_trunk,
    model_files,
    pull,
    read_files,
    sharded,
    size_of,
    write_files,
)
from head_sources import hub as hub
from head_sources import model as model
from mock_hub import commit_of, reference_client
from safetensors import safe_open
from safetensors.numpy import save

FETCHED = "mtp-fetched.safetensors"
PARTIAL = f".{FETCHED}.incomplete"


def pull_head(model, source=SOURCE, **env):
    return pull(model, "--mtp-from", source, **env)


def refusal(model, source=SOURCE, **env):
    """The message of a pull that must fail, and leave the model's folder as it was."""
    before = read_files(model)
    result = run("pull", model, "--mtp-from", source, env=env)
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert read_files(model) == before
    return result.stderr


def spoil_data(hub, change, times=99):
    """Calls `change` on replies that hold tensors of the first shard."""
    left = [times]

    def on_data(reply):
        if not reply.headers["Content-Range"].startswith("bytes 0-") and left[0]:
            left[0] -= 1
            change(reply)

    hub.spoil("GET", f"/content/{SHARDS[0]}", on_data, times=10_000)


def with_header(content, change):
    (length,) = struct.unpack_from("<Q", content)
    header = json.loads(content[8 : 8 + length])
    change(header)
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + content[8 + length :]


def test_fetches_only_the_heads_785_tensors_in_a_few_requests(hub, tmp_path):
    head = make_head(experts=256)
    assert len(head) == 785
    hub.files = sharded(head, experts=256)
    model = write_files(tmp_path / "model", model_files(experts=256))
    file, log = pull_head(model)

    assert file == model / FETCHED
    assert_holds(file, head)
    assert data_sent(hub) == size_of(head)
    assert len(data_requests(hub)) == 4  # The F32 and the F16 tensors of two shards.
    assert files_touched(hub) == {SHARDS[0], SHARDS[2]}
    assert all(hub.commit in r.path for r in hub.requests if "/resolve/" in r.path)
    with safe_open(file, "numpy") as opened:
        notes = opened.metadata()
    origin = [notes[f"headrace.{key}"] for key in ("format", "repository", "commit")]
    assert origin == ["1", SOURCE, hub.commit]
    assert f"was written to {file}" in log
    assert f"`headrace serve {model}` now finds it" in log
    assert not (tmp_path / "hub home").exists()


def test_serve_finds_the_fetched_head(model):
    assert head_in_use(model) is None
    file, log = pull_head(model)
    assert f"`headrace serve '{model}'`" in log
    assert head_in_use(model) == file


def test_a_real_head_drafts_for_a_conversion_that_lost_it(hub, tmp_path):
    if not SHARED.is_dir():
        pytest.skip("needs ../shared/pocket")
    hub.files = read_files(SHARED / "pocket/hf")
    model = write_files(tmp_path / "mlx", read_files(SHARED / "pocket/mlx-4bit"))
    pull_head(model)
    with Server(model, "-c", 512, "--spec-type", "mtp") as server:
        messages = [{"role": "user", "content": "Count from 3 to 30."}]
        timings = server.post("/v1/chat/completions", messages=messages, temperature=0)["timings"]
    assert timings["draft_n_accepted"] > timings["draft_n"] / 2


@pytest.mark.parametrize(
    "files",
    [
        {name: content for name, content in CHECKPOINT.items() if name != INDEX},
        {"model.safetensors": save(make_trunk() | make_head("model.mtp."))},
        {"model.safetensors": save(make_trunk() | HEAD), INDEX: CHECKPOINT[INDEX]},
        sharded({}) | {"optiq/mtp.safetensors": save(HEAD)},
        sharded({}) | {INDEX: CHECKPOINT[INDEX], "mtp/weights.safetensors": save(HEAD)},
        sharded({}) | {"extra.safetensors": save(make_head("language_model.mtp."))},
        model_files(mtp_file="./deep/er.safetensors") | {"deep/er.safetensors": save(HEAD)},
        {"config.json": b'{"model_type": "qwen3_5_mtp"}', "model.safetensors": save(make_head(""))},
        CHECKPOINT | {INDEX: sharded({})[INDEX]},
    ],
    ids=[
        "unindexed",
        "single",
        "copied-index",
        "optiq",
        "stripped",
        "any-name",
        "config",
        "drafter",
        "unlisted",
    ],
)
def test_finds_the_head_however_it_is_packaged(hub, model, files):
    hub.files = files
    assert_holds(pull_head(model)[0], HEAD)
    assert data_sent(hub) == size_of(HEAD)


@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_tensors_and_of_broken_connections_gives_the_same_head(hub, model, seed):
    chance = random.Random(seed)
    tensors = list((make_trunk() | HEAD).items())
    chance.shuffle(tensors)
    header, data = {}, b""
    for name, tensor in tensors:
        span = [len(data), len(data) + tensor.nbytes]
        header[name] = {
            "dtype": f"F{tensor.itemsize * 8}",
            "shape": tensor.shape,
            "data_offsets": span,
        }
        data += tensor.tobytes()
    text = json.dumps(header).encode()
    hub.files = {"model.safetensors": struct.pack("<Q", len(text)) + text + data}
    cuts = set(chance.sample(range(15), 2))
    for number in range(15):
        cut = {"cut_after": chance.randint(1, 100)} if number in cuts else {}
        hub.spoil("GET", "/content/model.safetensors", **cut)
    assert_holds(pull_head(model)[0], HEAD)


def test_downloads_again_only_if_the_heads_files_changed_or_ours_is_damaged(hub, model):
    file, _ = pull_head(model)
    hub.requests.clear()
    assert "is already in" in pull_head(model)[1]
    assert not hub.downloads
    assert "keeping the draft head" in pull_head(model, HF_HUB_OFFLINE="1")[1]
    hub.files["README.md"] = b"A new commit."
    pull_head(model)
    assert not data_requests(hub)

    newer = make_head(seed=2)
    hub.files = sharded(newer)
    assert_holds(pull_head(model)[0], newer)
    os.truncate(file, file.stat().st_size - 1)
    assert_holds(pull_head(model)[0], newer)


@pytest.mark.parametrize("pushed", [False, True])
def test_an_interrupt_loses_nothing_and_never_mixes_commits(hub, model, pushed):
    def stall(reply):
        if len(reply.body) > 5000:
            reply.cut_after, reply.stall = 5000, True

    spoil_data(hub, stall)
    with subprocess.Popen(
        [PROGRAM, "pull", model, "--mtp-from", SOURCE],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:

        def has_all_that_was_sent():
            if not any(request.sent == 5000 for request in data_requests(hub)):
                return False
            content = (model / PARTIAL).read_bytes()
            return len(content) == 8 + struct.unpack_from("<Q", content)[0] + data_sent(hub)

        wait_for(has_all_that_was_sent, "the first part")
        process.send_signal(signal.SIGINT)
    assert head_in_use(model) is None

    hub.mend()
    head = make_head(seed=2) if pushed else HEAD
    if pushed:
        hub.files = sharded(head)
        hub.requests.clear()
    assert_holds(pull_head(model)[0], head)
    assert data_sent(hub) == size_of(head)
    assert read_files(model).keys() == {*TRUNK_FILES, FETCHED}


def test_waits_for_another_pull_of_the_same_head(hub, model):
    file, _ = pull_head(model)
    file.rename(model / PARTIAL)
    hub.requests.clear()
    with (model / PARTIAL).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        command = [PROGRAM, "pull", model, "--mtp-from", SOURCE]
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert any("waiting for another process" in line for line in process.stderr)
        (model / PARTIAL).rename(file)
    process.communicate(timeout=30)
    assert process.returncode == 0
    assert not data_requests(hub)
    assert_holds(file, HEAD)
    assert not (model / PARTIAL).exists()


@pytest.mark.parametrize("status", [403, 503])
def test_asks_again_when_storage_fails_and_never_shows_it_the_token(hub, model, status):
    spoil_data(hub, lambda reply: vars(reply).update(status=status), times=1)
    assert_holds(pull_head(model, HF_TOKEN="hf_mock")[0], HEAD)
    seen = {(r.to_storage, r.headers.get("Authorization")) for r in hub.requests}
    assert seen == {(False, "Bearer hf_mock"), (True, None)}


def test_a_gated_source_says_so(hub, model):
    hub.spoil("HEAD", "/resolve/", status=401, headers={"X-Error-Code": "GatedRepo"})
    assert "is gated" in refusal(model)


def content_range(reply):
    return map(int, re.findall(r"\d+", reply.headers["Content-Range"]))


def test_a_server_may_send_less_than_it_was_asked_for(hub, model):
    def cap(reply):
        first, _, size = content_range(reply)
        reply.body = reply.body[:3000]
        reply.headers["Content-Range"] = f"bytes {first}-{first + len(reply.body) - 1}/{size}"

    spoil_data(hub, cap)
    file, log = pull_head(model)
    assert_holds(file, HEAD)
    assert "trying again" not in log


@pytest.mark.parametrize("errors", [(1, 1, 0), (-1, -1, 0), (0, 1, 0), (0, 0, 1)])
def test_refuses_a_wrong_content_range(hub, model, errors):
    def shift(reply):
        wrong = (right + error for right, error in zip(content_range(reply), errors, strict=True))
        reply.headers["Content-Range"] = "bytes {}-{}/{}".format(*wrong)

    spoil_data(hub, shift)
    assert "asked for bytes" in refusal(model)


@pytest.mark.parametrize(
    ("fields", "headers", "reason"),
    [
        ({"status": 200, "body": CHECKPOINT[SHARDS[0]]}, {}, "ignores range requests"),
        ({"body": CHECKPOINT[SHARDS[0]]}, {}, "but is sent"),
        ({"body": CHECKPOINT[SHARDS[0]], "sized": False}, {}, "sends more"),
        ({}, {"Content-Range": ""}, "asked for bytes"),
        ({}, {"Content-Encoding": "gzip"}, "got them in GZIP"),
        ({"status": 416}, {}, "HTTP 416"),
    ],
)
def test_refuses_a_body_that_is_not_the_range(hub, model, fields, headers, reason):
    spoil_data(hub, lambda reply: vars(reply).update(fields, headers=reply.headers | headers))
    assert reason in refusal(model)
    assert len(data_requests(hub)) == 1


def test_a_server_without_ranges_is_no_obstacle_once_the_source_is_pulled(hub, model):
    for shard in SHARDS:
        whole = {"status": 200, "body": CHECKPOINT[shard], "headers": {}}
        hub.spoil("GET", f"/content/{shard}", times=99, **whole)
    assert "pull the whole repository first" in refusal(model)
    pull(SOURCE)
    hub.requests.clear()
    assert_holds(pull_head(model)[0], HEAD)
    assert not hub.downloads
    (model / FETCHED).unlink()
    assert_holds(pull_head(model, HF_HUB_OFFLINE="1")[0], HEAD)


def test_copies_a_head_that_mtp_fetched_before(hub, model):
    head_in_use(model, "--mtp", SOURCE)
    hub.requests.clear()
    assert_holds(pull_head(model)[0], HEAD)
    assert not data_requests(hub)


def edited_fc(**fields):
    return with_header(CHECKPOINT[SHARDS[0]], lambda header: header["mtp.fc.weight"].update(fields))


@pytest.mark.parametrize(
    ("reason", "shard"),
    [
        ("found 3 bytes", b"abc"),
        ("found a claim of", struct.pack("<Q", 1 << 60) + b"{}"),
        ("found a claim of", b"version https://git-lfs.github.com/spec/v1\n"),
        ("not valid JSON", struct.pack("<Q", 2) + b"{{"),
        ("expected an object", struct.pack("<Q", 2) + b"[]"),
        ("expected a range within", CHECKPOINT[SHARDS[0]][:-1]),
        ("expected a range within", edited_fc(data_offsets=[8, 0])),
        ("expected a range within", edited_fc(data_offsets=[0, 2**64 - 1])),
        ("lacks a valid", edited_fc(data_offsets=[-1, 8])),
        ("lacks a valid", edited_fc(shape=[1] * 9)),
        ("lacks a valid", edited_fc(dtype=None)),
        ("of shape [64, 127]", edited_fc(shape=[64, 127])),
        ("no file can hold", edited_fc(shape=[2**63 + 64, 128])),
        ("runs into tensor", edited_fc(data_offsets=[0, 64 * 128 * 2])),
        ("unknown type", edited_fc(dtype="F17")),
        ("where it is not", with_header(CHECKPOINT[SHARDS[0]], lambda h: h.pop("mtp.fc.weight"))),
        ("twice", save(HEAD)),
        ("too long a name", save({"mtp." + "x" * 300: np.zeros(1)})),
        ("at most 16384 tensors", save({f"mtp.{n}": np.zeros(0) for n in range(16385)})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_a_bad_header_before_any_tensor(hub, model, reason, shard):
    hub.files[SHARDS[0]] = shard
    assert reason in refusal(model)
    assert not data_requests(hub)


def claim_size(hub, content, size):
    """Makes the source one file that claims to be `size` bytes long, and starts with `content`."""

    def resize(reply):
        reply.headers["Content-Range"] = re.sub(r"/\d+", f"/{size}", reply.headers["Content-Range"])

    hub.files = {"model.safetensors": content}
    hub.spoil("HEAD", "/resolve/", lambda reply: reply.headers.update({"X-Linked-Size": size}))
    hub.spoil("GET", "/content/", resize, times=99)


def test_refuses_a_huge_header_unread(hub, model):
    claim_size(hub, struct.pack("<Q", 1 << 30), 1 << 31)
    assert f"header of at most {32 << 20} bytes" in refusal(model)


def test_refuses_a_head_that_the_disk_cannot_hold(hub, model):
    if shutil.disk_usage(model).free >= 1 << 41:
        pytest.skip("the disk has room for the largest file allowed")
    span = [size_of(HEAD), size_of(HEAD) + (1 << 41)]
    huge = {"mtp.huge": {"dtype": "U8", "shape": [1 << 41], "data_offsets": span}}
    claim_size(hub, with_header(save(HEAD), lambda header: header.update(huge)), 1 << 42)
    assert "of disk space" in refusal(model)
    assert not data_requests(hub)


@pytest.mark.parametrize(
    ("head", "reason"),
    [
        ({}, "has no draft head"),
        ({"mtp.fc.weight": HEAD["mtp.fc.weight"]}, "is incomplete"),
        (make_head(hidden=96), "has shape [96], but this model's hidden size is 64"),
        (make_head(experts=8), "number of experts is 4"),
        (make_head(kv_heads=2), "key width is 32"),
    ],
)
def test_refuses_another_models_head_before_any_tensor(hub, model, head, reason):
    hub.files = sharded(head)
    assert reason in refusal(model)
    assert not data_requests(hub)


def test_a_head_that_cannot_draft_does_not_replace_one_that_can(hub, model):
    pull_head(model)
    hub.files = sharded(HEAD | {"mtp.fc.weight": np.zeros_like(HEAD["mtp.fc.weight"])})
    assert "mtp.fc.weight holds only zeros" in refusal(model)


@pytest.mark.parametrize(
    ("reason", "content"),
    [
        ("did not write", save(HEAD)),
        ("did not write", b""),
        ("in format 2", save(HEAD, {"headrace.format": "2", "headrace.repository": SOURCE})),
    ],
    ids=["a head", "empty", "newer"],
)
def test_never_overwrites_a_file_that_it_did_not_write(hub, model, reason, content):
    (model / FETCHED).write_bytes(content)
    assert reason in refusal(model)
    assert not hub.requests


@pytest.mark.parametrize("source", ["tiny", f"{SOURCE}:Q8_0", "./acme/tiny"])
def test_refuses_a_malformed_source(hub, model, source):
    assert "expected ORG/NAME" in refusal(model, source)
    assert not hub.requests


def test_a_read_only_model_gets_its_head_in_the_cache(hub, model):
    model.chmod(0o555)
    file, log = pull_head(model)
    assert read_files(model) == TRUNK_FILES
    assert_holds(file, HEAD)
    assert "read-only" in log and f"--mtp '{file}'" in log
    hub.requests.clear()
    assert head_in_use(model, "--mtp", SOURCE) == file
    assert not hub.requests
    assert pull_head(model)[0] == file
    assert not hub.downloads


def test_says_when_a_ggufs_own_head_comes_first(hub, tmp_path):
    head = make_head(hidden=256, heads=4, kv_heads=2, head=256, experts=8, width=128)
    hub.files = {"mtp.safetensors": save(head)}
    file, log = pull_head(shutil.copy(POCKET, tmp_path))
    assert file == tmp_path / "pocket-Q4_K_M.mtp.safetensors"
    assert_holds(file, head)
    assert f"--mtp {file}" in log


def test_a_head_in_the_hub_cache_upsets_no_client(hub):
    file, _ = pull_head(MODEL)
    assert file.parent.name == commit_of(TRUNK_FILES)
    assert head_in_use(MODEL, HF_HUB_OFFLINE="1") == file
    head_in_use(MODEL, "--mtp", SOURCE)
    hub.requests.clear()
    call = f"snapshot_download('{MODEL}'), scan_cache_dir().warnings, len(scan_cache_dir().repos)"
    assert reference_client(call) == f"{file.parent} [] 2"

    hub.others[MODEL]["README.md"] = b"A new commit."
    snapshot, _ = pull(MODEL)
    assert snapshot != file.parent
    assert_holds(snapshot / FETCHED, HEAD)
    assert not hub.downloads

    (snapshot / "model.safetensors").unlink()
    assert "no whole copy" in run("pull", MODEL, env={"HF_HUB_OFFLINE": "1"}).stderr
