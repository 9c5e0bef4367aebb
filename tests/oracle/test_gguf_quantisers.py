"""The bundled model in each GGUF type, as llama-quantize writes it.

The reference is transformers in float32, on the weights that the `gguf` package decodes.
"""

import json
import struct
import subprocess
from pathlib import Path

import gguf
import head_files
import numpy as np
import pocket_weights
import pytest
import torch
from harness import POCKET, Server
from llama_server import PROGRAM, needs_llama_server
from reference import reference_steps
from scoring import QUANTISED_LIMIT, assert_close, forced_gaps
from synth_gguf import QUANTISED
from transformers import AutoModelForCausalLM

CASES = json.loads((POCKET.parent / "reference.json").read_bytes())["cases"]


@pytest.fixture(scope="module")
def quantise(tmp_path_factory):
    """Runs llama-quantize. The smallest types need an importance matrix, and get an even one."""
    folder = tmp_path_factory.mktemp("source")
    floats = {
        name: (gguf.dequantize(*stored), gguf.GGMLQuantizationType.F32)
        for name, stored in head_files.gguf_trunk().items()
    }
    source = head_files.write_gguf(folder / "floats.gguf", floats, blocks=4, drafts=0)
    importance = struct.pack("<i", len(floats))
    for name, (values, _) in floats.items():
        count = values.shape[-1] * (len(values) if values.ndim == 3 else 1)
        importance += struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 1, count)
        importance += np.ones(count, "<f4").tobytes()
    (folder / "importance.dat").write_bytes(importance)

    def run(path, recipe, *flags):
        program = Path(PROGRAM).with_name("llama-quantize")
        command = [program, "--imatrix", folder / "importance.dat", *flags, source, path, recipe]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert result.returncode == 0, result.stderr[-2000:]
        return {t.name: (t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors}

    return run


def compare(name, path, tensors):
    folder = path.with_suffix("")
    pocket_weights.write(folder, pocket_weights.trunk(tensors), pocket_weights.MIXTURE)
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"]
    found = []
    with Server(path, "-c", 4096, "-t", 1) as server:
        for case in CASES:
            prompt, reply = case["prompt_ids"], case["ids"]
            found += forced_gaps(server, prompt, reply, reference_steps(model, prompt, reply))
    assert_close(name, found, QUANTISED_LIMIT)


@needs_llama_server
@pytest.mark.parametrize("name", QUANTISED)
def test_one_type_throughout(tmp_path, quantise, name):
    path = tmp_path / "pocket.gguf"
    flags = [
        "--tensor-type",
        f".={name}",
        "--token-embedding-type",
        name,
        "--output-tensor-type",
        name,
    ]
    tensors = quantise(path, "Q8_0", *flags)
    # Rows of 128 cannot hold blocks of 256.
    others = {n for n, (_, kind) in tensors.items() if kind.name not in (name, "F32")}
    assert all("ffn_down" in other for other in others), others
    compare(name, path, tensors)


@needs_llama_server
@pytest.mark.parametrize("recipe", ["IQ2_M", "Q3_K_M", "MXFP4_MOE"])
def test_stock_mixes(tmp_path, quantise, recipe):
    path = tmp_path / "pocket.gguf"
    compare(recipe, path, quantise(path, recipe))
