"""What transformers computes, in the form that scoring.py compares with."""

import torch


@torch.no_grad()
def log_probabilities(model, ids):
    """Row i is the distribution of the token after ids[i]."""
    return model(torch.tensor([ids]), use_cache=False).logits[0].log_softmax(-1)


def reference_steps(model, prompt, reply):
    best = log_probabilities(model, prompt + reply)[len(prompt) - 1 : -1].topk(5)
    return [
        list(zip(ids, values, strict=True))
        for ids, values in zip(best.indices.tolist(), best.values.tolist(), strict=True)
    ]
