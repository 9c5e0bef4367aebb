"""Requests whose replies must not depend on the disk cache, and servers killed as they write it."""

import contextlib
import ctypes
import json
import random
import select
import struct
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


@contextlib.contextmanager
def changes_in(folder):
    """Yields a function that returns the moment that so many more changes have been made: a file
    is begun, grows, is renamed or is deleted. It gives up when no more come."""
    libc = ctypes.CDLL(None)
    modified, moved_here, created, deleted = 0x2, 0x80, 0x100, 0x200
    with open(libc.inotify_init(), "rb", buffering=0) as events:
        mask = modified | moved_here | created | deleted
        assert libc.inotify_add_watch(events.fileno(), bytes(folder), mask) >= 0

        def wait(count):
            while count > 0 and select.select([events], [], [], 1)[0]:
                batch = events.read(4096)
                while batch:
                    batch = batch[16 + struct.unpack_from("I", batch, 12)[0] :]
                    count -= 1

        yield wait


def kill_during_writes(folder, kills):
    """Checks the reply after each kill. Returns how many kills left half a file, and how many
    replies then came partly from disk."""
    prompt = random_prompt(0, 1400)
    flags = ("--cache-disk", "20MiB")  # Some kills then come during an eviction.
    with serve(folder, *flags) as server:
        expected = ask(server, prompt).bits
        assert server.stop() == 0
    (files,) = folder.iterdir()
    chance = random.Random(1)
    torn = resumed = 0
    for trial in range(kills):
        with serve(folder, *flags) as server, changes_in(files) as wait:
            connection = server.connect()
            body = json.dumps(body_for(prompt, cache_salt=str(trial)))
            connection.request("POST", "/v1/completions", body)
            wait(1)
            if chance.random() < 0.25:
                server.process.terminate()
            wait(chance.randrange(40))
            server.process.kill()
        connection.close()
        torn += any(files.glob("*.part"))
        with serve(folder, *flags) as server:
            assert not any(files.glob("*.part"))
            reply = ask(server, prompt, cache_salt=str(trial))
            assert reply.bits == expected, f"after kill {trial}"
            assert "warning" not in server.log
            resumed += reply.from_disk > 0
    return torn, resumed
