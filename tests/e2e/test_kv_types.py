"""The KV types through the program. tests/oracle/test_kv_formulas.py checks their numbers."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import POCKET, Server, run
from scoring import complete

# For a head of 256: 8 blocks of 34 or 18 bytes, or 4 or 3 bits each and one scale.
HEAD_BYTES = {"f16": 512, "q8_0": 272, "q4_0": 144, "tq4": 130, "tq3": 98}
KV_HEADS = 2

LONG = {"prompt": random.Random(0).choices(range(976), k=250), "max_tokens": 12, "ignore_eos": True}
COUNT = "<|im_start|>user\nCount from 3 to 9.<|im_end|>\n<|im_start|>assistant\n"
REQUESTS = [LONG, {"prompt": COUNT + "<think>\n\n</think>\n\n", "max_tokens": 32}]


def answers(server, copies=1):
    with ThreadPoolExecutor(copies) as pool:
        choices = pool.map(lambda request: complete(server, **request), REQUESTS * copies)
        return [(choice["text"], choice["logprobs"]) for choice in choices]


@pytest.mark.parametrize(("keys", "values"), [("q8_0", "tq4"), ("tq3", "q4_0")])
def test_a_setting_has_bits_of_its_own(server, keys, values):
    flags = ["-c", 1024, "-ctk", keys, "--cache-type-v", values]
    with Server(POCKET, *flags, "-t", 1, "--spec-type", "none") as plain:
        size = KV_HEADS * (HEAD_BYTES[keys] + HEAD_BYTES[values])
        assert f"{keys} keys and {values} values, in {size} bytes a token" in plain.log
        expected = answers(plain)
    assert expected[1][0] == "3, 4, 5, 6, 7, 8, 9."
    assert expected[0] != answers(server)[0]
    with Server(POCKET, *flags, "-t", 2, "-ub", 37, "--spec-draft-n-min", 3) as busy:
        assert answers(busy, copies=3) == expected * 3


def test_bench_reports_the_types():
    flags = ["-p", 0, "-n", 2, "-r", 1, "-t", 1, "-o", "json", "-ctv", "tq3"]
    (entry,) = json.loads(run("bench", POCKET, *flags).stdout)
    assert (entry["type_k"], entry["type_v"]) == ("f16", "tq3")
    assert entry["kv_bytes_per_token"] == KV_HEADS * (HEAD_BYTES["f16"] + HEAD_BYTES["tq3"])
