"""Compares a server's log-probabilities with a reference's.

A reference is a list of steps, one for each token after the prompt. A step holds the five best
(id, log-probability) pairs, best first.
"""

from statistics import fmean

# The largest mean gap to transformers in float32.
FLOAT_LIMIT = 0.01
QUANTISED_LIMIT = 0.08

LISTED = 20
NO_PENALTIES = {"presence_penalty": 0, "frequency_penalty": 0, "repetition_penalty": 1}


def complete(server, prompt, **fields):
    """The only choice of a completion, greedy and uncached unless `fields` say otherwise."""
    defaults = {"temperature": 0, "logprobs": LISTED, "return_token_ids": True, **NO_PENALTIES}
    defaults["cache_prompt"] = False
    return server.post("/v1/completions", prompt=prompt, **(defaults | fields))["choices"][0]


def score(server, ids):
    """The `logprobs` object of the given tokens."""
    return complete(server, ids, echo=True, max_tokens=0)["logprobs"]


def spell(server, ids):
    """The key under which `top_logprobs` lists each id."""
    ids = sorted(set(ids))
    return dict(zip(ids, score(server, ids)["tokens"], strict=True))


def gaps(server, prompt, reply, steps, listed):
    """The distance to each of the reference's values, given the server's `top_logprobs`."""
    keys = spell(server, [id_ for step in steps for id_, _ in step])
    found = []
    for position, (step, ours) in enumerate(zip(steps, listed, strict=True)):
        for id_, expected in step:
            value = ours.get(keys[id_])
            if value is None:
                value = score(server, [*prompt, *reply[:position], id_])["token_logprobs"][-1]
            found.append(abs(value - expected))
    return found


def forced_gaps(server, prompt, reply, steps):
    """The gaps when the server reads `reply` as part of the prompt."""
    listed = score(server, prompt + reply)["top_logprobs"][len(prompt) :]
    return gaps(server, prompt, reply, steps, listed)


def assert_greedy(token, step, limit):
    """`token` is the reference's best, or so near that two errors of `limit` would swap them."""
    margin = step[0][1] - dict(step).get(token, float("-inf"))
    assert margin < 2 * limit, f"chose {token}, but the reference has {step}"


def assert_close(name, found, limit):
    mean = fmean(found)
    print(f"{name}: mean gap {mean:.5f}, largest {max(found):.4f}, over {len(found)} values")
    assert mean < limit
