"""Requests whose replies must not depend on the disk cache, and servers killed as they write it."""

import json
import random
import time
from dataclasses import dataclass

from harness import POCKET, Server


@dataclass
class Reply:
    bits: tuple  # The tokens, and the five best log-probabilities of each.
    cached: int
    from_disk: int


def random_prompt(seed, length):
    return random.Random(seed).choices(range(976), k=length)


def body_for(prompt, **fields):
    usual = {"max_tokens": 6, "seed": 1, "logprobs": 5, "ignore_eos": True}
    return {"prompt": prompt, "return_token_ids": True, **usual, **fields}


def ask(server, prompt, **fields):
    reply = server.post("/v1/completions", **body_for(prompt, **fields))
    choice, timings = reply["choices"][0], reply["timings"]
    bits = (choice["token_ids"], choice["logprobs"]["top_logprobs"])
    return Reply(bits, timings["cache_n"], timings.get("cache_disk_n", 0))


def serve(folder, *flags, model=POCKET):
    return Server(model, "-t", 1, "-c", 4096, "--cache-dir", folder, *flags)


def wait_for_writes(folder, count, seconds):
    """Returns as the `count`th file from now is begun, or when no more come."""
    seen = {path.name[:32] for path in folder.glob("*/*")}
    count += len(seen)
    deadline = time.monotonic() + seconds
    while len(seen) < count and time.monotonic() < deadline:
        seen |= {path.name[:32] for path in folder.glob("*/*")}


def kill_during_writes(folder, kills):
    """Checks the reply after each kill. Returns how many kills left half a file, and how many
    replies then came partly from disk."""
    prompt = random_prompt(0, 1400)
    with serve(folder) as server:
        expected = ask(server, prompt, cache_prompt=False).bits
    chance = random.Random(kills)
    torn = resumed = 0
    for trial in range(kills + 1):
        # The cap is small, so that some kills come during an eviction.
        with serve(folder, "--cache-disk", "20MiB") as server:
            assert not list(folder.glob("*/*.part"))
            assert "cache miss: the file" not in server.log
            if trial > 0:
                reply = ask(server, prompt, cache_salt=str(trial - 1))
                assert reply.bits == expected, f"after kill {trial}"
                resumed += reply.from_disk > 0
            connection = server.connect()
            body = json.dumps(body_for(prompt, cache_salt=str(trial)))
            connection.request("POST", "/v1/completions", body)
            if chance.random() < 0.25:
                wait_for_writes(folder, 2, seconds=1)
                server.process.terminate()
            wait_for_writes(folder, chance.randint(1, 9), seconds=1)
        connection.close()
        torn += trial < kills and any(folder.glob("*/*.part"))
    return torn, resumed
