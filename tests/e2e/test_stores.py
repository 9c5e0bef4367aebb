"""Models are used where other programs put them, and checked against their hashes."""

import hashlib
import json
import shutil

import pytest
from harness import POCKET, SHARED, Server, run
from head_files import gguf_head_alone, gguf_trunk, write_gguf
from mock_hub import REPOSITORY, MockHub, isolate, reference_client

MODEL = POCKET.read_bytes()
BLOB = f"sha256-{hashlib.sha256(MODEL).hexdigest()}"
FILE = "tiny-Q4_K_M.gguf"
OTHER_BUILD = MODEL[:-2000] + bytes(4) + MODEL[-1996:]
HF = SHARED / "pocket/hf"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path / "hub home")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("OLLAMA_MODELS", raising=False)
    return tmp_path


@pytest.fixture(autouse=True)
def hub(home, monkeypatch):
    mock = MockHub()
    mock.files = {FILE: MODEL}
    monkeypatch.setenv("HF_ENDPOINT", mock.url)
    yield mock
    mock.close()


def inspect(model, *flags, **env):
    return json.loads(run("inspect", model, "--json", "-t", 1, *flags, env=env).stdout)


def verify(model, *flags, **env):
    report = inspect(model, "--verify", *flags, **env)
    return report["verified_files"], [finding["code"] for finding in report["findings"]]


def put(path, content=MODEL):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def put_in_ollama(store, manifest, kinds=("model", "params"), digest=BLOB):
    layers = [
        {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": digest.replace("-", ":")}
        for kind in kinds
    ]
    put(store / "manifests" / manifest, json.dumps({"layers": layers}).encode())
    return put(store / "blobs" / BLOB)


@pytest.mark.parametrize(
    ("name", "manifest"),
    [
        ("qwen3.5:9b", "registry.ollama.ai/library/qwen3.5/9b"),
        ("Pocket", "registry.ollama.ai/library/pocket/latest"),
        ("someone/pocket:q4", "registry.ollama.ai/someone/pocket/q4"),
        ("hf.co/acme/tiny:Q4_K_M", "hf.co/acme/tiny/Q4_K_M"),
        ("acme/tiny:q4_k_m", "hf.co/acme/tiny/Q4_K_M"),
    ],
)
def test_a_name_in_ollama(hub, home, name, manifest):
    blob = put_in_ollama(home / ".ollama/models", manifest)
    report = inspect(name)
    assert (report["path"], report["name"], report["runnable"]) == (str(blob), name, True)
    assert not hub.requests


def test_ollamas_model_is_served_under_its_name_and_verified_by_its_blobs(home, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(home / "big disk"))
    blob = put_in_ollama(home / "big disk", "registry.ollama.ai/library/pocket/9m")
    with Server("pocket:9m", "-t", 1, "-c", 256) as server:
        assert server.request("GET", "/v1/models")[1]["data"][0]["id"] == "pocket:9m"
    assert verify("pocket:9m") == (1, [])
    blob.write_bytes(OTHER_BUILD)
    assert verify(blob) == (0, ["hash_mismatch"])


@pytest.mark.parametrize(
    ("said", "manifest"),
    [
        ("adapters", {"kinds": ["model", "adapter"]}),
        ("MLX", {"kinds": ["tensor"]}),
        ("cloud", {"kinds": []}),
        ("64 hex digits", {"digest": "sha256:../../../outside.gguf"}),
    ],
)
def test_a_manifest_that_cannot_be_served(home, said, manifest):
    put_in_ollama(home / ".ollama/models", "registry.ollama.ai/library/pocket/latest", **manifest)
    report = inspect("pocket")
    assert not report["runnable"] and said in report["findings"][0]["message"]


@pytest.mark.parametrize("store", [".lmstudio/models", ".cache/lm-studio/models", "big disk"])
def test_a_name_in_lm_studio(hub, home, store):
    put(home / ".lmstudio-home-pointer", f"{home}/moved\r\n".encode())
    put(home / "moved/settings.json", json.dumps({"downloadsFolder": f"{home}/big disk"}).encode())
    folder = home / store / "Acme/Tiny"
    put(folder / "mmproj-F16.gguf", b"")
    files = {quant: put(folder / f"tiny-{quant}.gguf") for quant in ("Q4_K_M", "Q8_0")}
    assert inspect(f"{REPOSITORY}:q8_0")["path"] == str(files["Q8_0"])
    assert inspect(REPOSITORY)["path"] == str(files["Q4_K_M"])
    assert not hub.requests


def test_an_unfinished_download_in_lm_studio_is_passed_over(hub, home):
    put(home / ".lmstudio/models" / REPOSITORY / f"downloading_{FILE}.part")
    put(home / ".lmstudio/models" / REPOSITORY / "tiny-Q4_K_M-00001-of-00002.gguf")
    assert inspect(f"hf.co/{REPOSITORY}:latest")["runnable"] and hub.downloads


def test_a_file_at_an_older_commit_is_still_used(hub):
    path = inspect(REPOSITORY)["path"]
    hub.files["tiny-Q8_0.gguf"] = b"added later"
    run("pull", f"{REPOSITORY}:Q8_0")
    hub.requests.clear()
    assert inspect(f"{REPOSITORY}:Q4_K_M")["path"] == path
    assert not hub.requests


def test_parts_in_a_folder_take_the_head_from_above(hub, home):
    (home / "Q8_0").mkdir()
    write_gguf(home / "Q8_0/tiny-Q8_0.gguf", gguf_trunk(), part_tensors=40)
    write_gguf(home / "mtp-tiny-Q8_0.gguf", gguf_head_alone())
    hub.files |= {str(f.relative_to(home)): f.read_bytes() for f in home.glob("**/*Q8_0*.gguf")}
    report = inspect(f"{REPOSITORY}:Q8_0", "--verify")
    assert (report["findings"], report["mtp"]["usable"]) == ([], True)
    assert report["verified_files"] == len(hub.files) - 1

    # Any other folder's parent is none of the model's business.
    assert not inspect((home / "Q8_0").rename(home / "models"))["mtp"]["usable"]


def test_verifies_the_cache_with_or_without_a_network(hub, home):
    assert verify(REPOSITORY) == verify(REPOSITORY, HF_HUB_OFFLINE="1") == (1, [])
    link = next(home.glob(f"**/{FILE}"))
    link.write_bytes(OTHER_BUILD)
    assert inspect(REPOSITORY)["runnable"]
    assert verify(REPOSITORY, HF_HUB_OFFLINE="1") == (0, ["hash_mismatch"])
    assert run("inspect", REPOSITORY, "--verify").returncode == 1

    link.unlink()  # As on a file system without links.
    link.write_bytes(OTHER_BUILD)
    assert verify(link) == (0, ["hash_mismatch"])
    assert verify(link, HF_HUB_OFFLINE="1") == (0, ["not_verified"])
    run("pull", REPOSITORY)
    assert verify(link) == (1, [])


def test_verifies_files_from_elsewhere(home):
    assert verify(put(home / ".lmstudio/models" / REPOSITORY / FILE)) == (1, [])
    loose = put(home / FILE)
    assert verify(loose) == (0, ["not_verified"])
    assert verify(loose, "--verify-against", REPOSITORY) == (1, [])
    assert verify(put(loose, OTHER_BUILD), "--verify-against", REPOSITORY) == (0, ["hash_mismatch"])


def test_verifies_what_huggingface_hub_put_in_a_folder(hub, home):
    file = reference_client(f"hf_hub_download({REPOSITORY!r}, {FILE!r}, local_dir='{home}/here')")
    hub.requests.clear()
    assert verify(file) == (1, [])
    assert verify(put(home / "here" / FILE, OTHER_BUILD)) == (0, ["hash_mismatch"])
    assert not hub.requests


@pytest.mark.skipif(not HF.exists(), reason="../shared is not there")
def test_a_folder_of_safetensors(hub, home):
    hub.files = {file.name: file.read_bytes() for file in HF.iterdir()}
    folder = shutil.copytree(HF, home / ".lmstudio/models" / REPOSITORY)
    assert verify(REPOSITORY) == (len(hub.files), [])
    assert not hub.downloads
    hub.files["chat_template.jinja"] += b"\n"
    assert verify(folder) == (len(hub.files) - 1, ["hash_mismatch"])


def test_says_when_a_checkpoint_was_uploaded_anew(hub):
    assert "anew" not in run("pull", REPOSITORY).stderr
    hub.files["README.md"] = b"Only the card changes."
    assert verify(REPOSITORY) == (1, [])
    assert "anew" not in run("pull", REPOSITORY).stderr

    old_commit = hub.commit
    hub.files[FILE] = OTHER_BUILD
    assert verify(REPOSITORY) == (1, ["uploaded_anew"])
    said = f"uploaded anew since commit {old_commit[:7]}: {FILE} changed"
    assert said in run("pull", REPOSITORY).stderr
    assert verify(REPOSITORY) == (1, [])
    assert "anew" not in run("pull", REPOSITORY).stderr
