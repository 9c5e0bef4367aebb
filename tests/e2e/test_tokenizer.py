"""The tokenizer against transformers, on vocabularies trained here in each family's style."""

import json
import random
import subprocess
import unicodedata

import pytest
from harness import BUILD
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, processors
from tokenizers.models import BPE
from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence, Split
from tokenizers.trainers import BpeTrainer
from transformers import AutoTokenizer
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX as QWEN2
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX as QWEN35

LLAMA3 = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")

WORDS = r"""
the The tokenizer isn't WE'LL they'Re it’s 'ſ naïve Straße İstanbul ǅ
Привет мир αλφα 你好 世界 こんにちは がぎ 한국어 مرحبًا שָׁלוֹם नमस्ते क़ สวัสดี Tiếng
0 7 42 2024 3.14159 ١٢٣ ½ Ⅷ ² . , ... !? -> == {} () _ # $ \ 👋 👩‍💻 🇳🇴 ❤️
<|endoftext|> <|im_end|> <|im_ <think> </think> <think>> [L] [R] word <late>
"""
FRAGMENTS = [
    *WORDS.split(),
    *[" "] * 12,
    *["  ", "    ", "\t", "\n", "\n\n", "\r\n", " \n", "\x0b", "\x1c", "\x85", "\xa0", "\x00"],
    *["\u180e", "\u200b", "\u2028", "\u3000", "\ufeff", "\ufffd", "\u212b", "\u0344"],
    *["e\u0301", "\u0301", "\u0316", "\u0323\u0307", "\u1100\u1161", "\u11a7", "\u11a8"],
]

ADDED = [
    AddedToken("<|endoftext|>", special=True),
    AddedToken("<|im_end|>", special=True),
    AddedToken("<think>", normalized=False),
    AddedToken("</think>", normalized=False),
    AddedToken("<think>>", normalized=False),
    AddedToken("[L]", lstrip=True, normalized=False),
    AddedToken("[R]", rstrip=True, normalized=False),
    AddedToken("word", single_word=True, normalized=False),
    AddedToken("k><", normalized=True),
]

# Libraries disagree about characters that are newer than their tables.
OLD_CHARACTERS = [
    chr(code)
    for code in range(0x3400)
    if unicodedata.ucd_3_2_0.category(chr(code)) == unicodedata.category(chr(code)) != "Cn"
]


def random_texts(seed, count):
    rng = random.Random(seed)

    def fragment():
        return rng.choice(OLD_CHARACTERS if rng.random() < 0.1 else FRAGMENTS)

    return ["".join(fragment() for _ in range(rng.randrange(30))) for _ in range(count)]


def byte_level(*steps, use_regex=False):
    return Sequence([*steps, ByteLevel(add_prefix_space=False, use_regex=use_regex)])


def isolate(pattern):
    return Split(Regex(pattern), "isolated")


@pytest.fixture(scope="module")
def trained():
    """Trained without a pattern, so that a wrong cut anywhere in a text changes its ids."""
    tokenizer = Tokenizer(BPE())
    tokenizer.pre_tokenizer = byte_level()
    tokenizer.decoder = decoders.ByteLevel()
    trainer = BpeTrainer(
        vocab_size=3000, initial_alphabet=ByteLevel.alphabet(), show_progress=False
    )
    texts = random_texts(0, 4000)
    for added in ADDED:
        texts = [text.replace(added.content, "") for text in texts]
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.add_tokens(ADDED)
    return tokenizer.to_str()


def write_json(path, value):
    path.write_text(json.dumps(value))


def edit_json(path, change):
    value = json.loads(path.read_text())
    change(value)
    write_json(path, value)


def save(folder, trained, model_type, tokenizer_class, pre_tokenizer, nfc=False):
    tokenizer = Tokenizer.from_str(trained)
    tokenizer.pre_tokenizer = pre_tokenizer
    if nfc:
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "config.json", {"model_type": model_type})
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": tokenizer_class})
    return tokenizer


def run_driver(folder, requests=()):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    command = [BUILD / "tests" / "tokenizer_driver", folder]
    return subprocess.run(command, input=lines.encode(), capture_output=True, check=False)


def assert_agrees(folder, oracle=None):
    oracle = oracle or AutoTokenizer.from_pretrained(folder)
    requests = [
        {"text": text, "add_special": i % 2 == 0, "parse_special": i % 3 != 0}
        for i, text in enumerate(random_texts(1, 1500))
    ]
    result = run_driver(folder, requests)
    assert result.returncode == 0, result.stderr
    for request, line in zip(requests, result.stdout.splitlines(), strict=True):
        ids = oracle.encode(
            request["text"],
            add_special_tokens=request["add_special"],
            split_special_tokens=not request["parse_special"],
        )
        assert json.loads(line) == {"ids": ids, "decoded": oracle.decode(ids)}, ascii(request)


GENERIC = "PreTrainedTokenizerFast"
STYLES = {
    "qwen3.5": ("qwen3_5_moe", "Qwen3_5Tokenizer", byte_level(isolate(QWEN35)), True),
    "qwen3": ("qwen3", "Qwen2Tokenizer", byte_level(isolate(QWEN2)), True),
    "qwen3.5 re-saved as qwen2": ("qwen3_5", "Qwen2Tokenizer", byte_level(isolate(QWEN2)), True),
    "qwen2 under another class": ("qwen2", "LlamaTokenizerFast", byte_level(isolate(LLAMA3))),
    "qwen3 under no class of its own": ("qwen3", GENERIC, byte_level(isolate(LLAMA3))),
    "smollm2": ("llama", "GPT2Tokenizer", byte_level(Digits(True), use_regex=True)),
    "single digits": ("llama", GENERIC, byte_level(Digits(True), use_regex=True)),
    "runs of digits": ("llama", GENERIC, byte_level(Digits(False), Split(".", "isolated")), True),
}


@pytest.mark.parametrize("style", STYLES)
def test_family(tmp_path, trained, style):
    save(tmp_path, trained, *STYLES[style])
    assert_agrees(tmp_path)


def test_llama3_takes_whole_pieces_and_has_a_template(tmp_path, trained):
    tokenizer = save(tmp_path, trained, "llama", GENERIC, byte_level(isolate(LLAMA3)))
    specials = [(name, tokenizer.token_to_id(name)) for name in ("<|endoftext|>", "<|im_end|>")]
    template = processors.TemplateProcessing("<|endoftext|> $A <|im_end|>", special_tokens=specials)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    def change(file):
        # Dropping merges leaves tokens that only ignore_merges reaches.
        merges = [" ".join(pair) for pair in file["model"]["merges"][::2]]
        file["model"].update(ignore_merges=True, merges=merges)

    edit_json(tmp_path / "tokenizer.json", change)
    assert_agrees(tmp_path)


def added_tokens_decoder(tokenizer):
    return {i: token.__getstate__() for i, token in tokenizer.get_added_tokens_decoder().items()}


def test_tokens_that_only_the_config_names(tmp_path, trained):
    tokenizer = save(tmp_path, trained, *STYLES["qwen3.5"])
    tokenizer.add_special_tokens(["<late>"])
    extra = {"added_tokens_decoder": added_tokens_decoder(tokenizer), "pad_token": "#"}
    edit_json(tmp_path / "tokenizer_config.json", lambda config: config.update(extra))
    assert_agrees(tmp_path)


def test_vocab_and_merges_as_windows_saves_them(tmp_path, trained):
    tokenizer = save(tmp_path, trained, *STYLES["qwen3"])
    (tmp_path / "tokenizer.json").unlink()
    tokenizer.model.save(str(tmp_path))
    extra = {
        "added_tokens_decoder": added_tokens_decoder(tokenizer),
        "bos_token": "<|im_end|>",
        "add_bos_token": True,
    }
    edit_json(tmp_path / "tokenizer_config.json", lambda config: config.update(extra))
    oracle = AutoTokenizer.from_pretrained(tmp_path)
    for path in tmp_path.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_agrees(tmp_path, oracle)


@pytest.mark.parametrize(
    ("keys", "value", "named"),
    [
        (["model", "type"], "Unigram", "Unigram"),
        (["model", "byte_fallback"], True, "byte_fallback"),
        (["model", "end_of_word_suffix"], "</w>", "end_of_word_suffix"),
        (["model", "vocab"], [], "vocab"),
        (["model", "vocab", "a"], 2**40, "expected a token id"),
        (["model", "vocab", "a"], -1, "expected a token id"),
        (["model", "vocab", "a"], 0, "two tokens have id 0"),
        (["model", "merges", 0], ["zzz", "y"], "zzz y"),
        (["model", "merges", 0], 5, "merges"),
        (["normalizer"], {"type": "NFKC"}, "NFKC"),
        (["pre_tokenizer"], {"type": "Metaspace"}, "Metaspace"),
        (["pre_tokenizer"], None, "expected ByteLevel"),
        (["pre_tokenizer", "pretokenizers", 0, "behavior"], "Removed", "Removed"),
        (["pre_tokenizer", "pretokenizers", 0, "pattern", "Regex"], "(", "'(' is not valid"),
        (["pre_tokenizer", "pretokenizers", 1, "add_prefix_space"], True, "add_prefix_space"),
        (["post_processor"], {"type": "BertProcessing"}, "BertProcessing"),
        (["added_tokens", 0, "content"], "", "is empty"),
        (["added_tokens", 0, "special"], "yes", "special"),
    ],
)
def test_refuses_by_name(tmp_path, trained, keys, value, named):
    save(tmp_path, trained, "llama", GENERIC, byte_level(isolate(LLAMA3)))

    def change(file):
        for key in keys[:-1]:
            file = file[key]
        file[keys[-1]] = value

    edit_json(tmp_path / "tokenizer.json", change)
    result = run_driver(tmp_path)
    assert result.returncode == 1
    assert "tokenizer.json" in result.stderr.decode()
    assert named in result.stderr.decode()


def test_refuses_sentencepiece(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(b"\n\x0e\n\x05<unk>")
    result = run_driver(tmp_path)
    assert result.returncode == 1
    assert b"SentencePiece" in result.stderr
