"""A model whose matrices take every GGUF type in turn, against the floats that `gguf` decodes."""

import itertools
import re

import gguf
import head_files
import numpy as np
import pytest
from harness import Server
from scoring import QUANTISED_LIMIT, assert_close, score
from synth_gguf import QUANTISED, RESIDUAL_GAIN, Kind, fitted_pool

F32 = gguf.GGMLQuantizationType.F32
TOKENS = list(range(100, 900, 20))


def random_trunk(first):
    """The embedding takes the type `first`. Sizes are chosen as in synth_gguf.py."""
    rng = np.random.default_rng(0)
    names = itertools.islice(itertools.cycle(QUANTISED), QUANTISED.index(first), None)
    tensors = head_files.gguf_trunk()
    for name in sorted(tensors, reverse=True):
        if tensors[name][1] == F32:
            continue
        data, old_type = tensors[name]
        *rows, columns = gguf.quant_shape_from_byte_shape(data.shape, old_type)
        kind = Kind[next(names)] if columns % 256 == 0 else Kind.IQ4_NL
        gain = RESIDUAL_GAIN if re.search("_out|_down", name) else 1
        pool = fitted_pool(rng, 1 if "embd" in name else gain / columns**0.5, kind, 512)
        blocks = rng.choice(pool, (*rows, columns // kind.block_weights))
        tensors[name] = blocks.reshape(*rows, -1), gguf.GGMLQuantizationType[kind.name]
    return tensors


def log_probabilities(path, tensors):
    with Server(head_files.write_gguf(path, tensors, blocks=4, drafts=0), "-t", 1) as server:
        return np.array(score(server, TOKENS)["token_logprobs"][1:])


@pytest.mark.parametrize("first", ["IQ2_XS", "NVFP4"])
def test_every_type_in_one_model(tmp_path, first):
    tensors = random_trunk(first)
    assert {kind.name for _, kind in tensors.values()} == {"F32", *QUANTISED}
    floats = {name: (gguf.dequantize(*stored), F32) for name, stored in tensors.items()}
    expected = log_probabilities(tmp_path / "floats.gguf", floats)
    assert expected.std() > 5 * QUANTISED_LIMIT
    found = log_probabilities(tmp_path / "types.gguf", tensors)
    assert_close(first, abs(found - expected).tolist(), QUANTISED_LIMIT)
