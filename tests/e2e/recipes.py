"""Quantises a model with any encoder, and compares the result with what the program reads.

An encoder takes a matrix. It returns the tensors of its module, by suffix, and the matrix that they
stand for.
"""

import io
import json
import re
import subprocess
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pocket_weights
from harness import BUILD, POCKET

CASES = json.loads((POCKET.parent / "reference.json").read_bytes())["cases"]
EXPERT = re.compile(r"(.*)\.experts\.(\d+)\.(\w+)_proj")
USUALLY_PLAIN = re.compile(r"embed_tokens|lm_head|in_proj_[ab]$|mlp\.gate$|expert_gate$")
ROTATION_GROUP = 128


@dataclass
class Quantised:
    tensors: dict = field(default_factory=dict)  # As they are stored.
    decoded: dict = field(default_factory=dict)  # By stored module, before any rotation.
    weights: dict = field(default_factory=dict)  # The plain model that computes the same.


def usual(encoder):
    """Most quantisers leave the embedding, the output head and the small matrices alone."""
    return lambda module: None if USUALLY_PLAIN.search(module) else encoder


def random_rotation(columns, rng, rounds=8):
    groups = np.tile(np.arange(ROTATION_GROUP), (rounds, columns // ROTATION_GROUP, 1))
    return {
        "theta": rng.uniform(-np.pi, np.pi, (rounds, columns // 2)).astype(np.float16),
        "pairs": rng.permuted(groups, axis=-1).reshape(rounds, columns).astype(np.int16),
        "channel_scales": rng.uniform(0.6, 1.6, (1, columns)).astype(np.float16),
    }


def rotate(rows, theta, pairs, channel_scales):
    columns = np.ascontiguousarray((rows * channel_scales.astype(np.float64)).T)
    starts = np.arange(pairs.shape[1]) // ROTATION_GROUP * ROTATION_GROUP
    for angles, indices in zip(theta.astype(np.float64), pairs + starts, strict=True):
        i, j = indices[::2], indices[1::2]
        one, other = columns[i], columns[j]
        cosine, sine = np.cos(angles)[:, None], np.sin(angles)[:, None]
        columns[i], columns[j] = one * cosine + other * sine, other * cosine - one * sine
    return columns.T


class Rotations:
    """ParoQuant's: one for each module, and two for all the routed experts of a layer."""

    def __init__(self, tensors, apply):
        self.tensors, self.apply, self.rng = tensors, apply, np.random.default_rng(0)
        self.matrices = {}

    def of(self, module, columns):
        """The matrix R for which the module's input is R x, and its inverse."""
        prefix = module + "."
        if expert := EXPERT.fullmatch(module):
            prefix = f"{expert[1]}.experts.{'down' if expert[3] == 'down' else 'gate_up'}_weight_"
        if prefix not in self.matrices:
            parts = random_rotation(columns, self.rng)
            self.tensors |= {prefix + name: values for name, values in parts.items()}
            matrix = self.apply(np.eye(columns), **parts).T
            self.matrices[prefix] = matrix, matrix.T / np.square(matrix).sum(0)[:, None]
        return self.matrices[prefix]


def _modules(weights, experts):
    """Each stored module's matrices, and for each of those the names of its pieces."""
    modules = defaultdict(lambda: defaultdict(list))
    for name, values in weights.items():
        module = name.removesuffix(".weight")
        if values.ndim != 2:
            continue
        expert = EXPERT.fullmatch(module)
        if not expert or experts == "separate":
            modules[module][None].append(name)
        elif experts == "stacked":
            modules[f"{expert[1]}.switch_mlp.{expert[3]}_proj"][int(expert[2])].append(name)
        else:
            fused = "down" if expert[3] == "down" else "gate_up"
            modules[f"{expert[1]}.experts.{fused}_proj"][int(expert[2])].append(name)
    return modules


def _stored_name(module, suffix):
    if not re.search(r"\.experts\.\w+_proj$", module):
        return f"{module}.{suffix}"
    return module if suffix == "weight" else f"{module}_{suffix}"


def quantise(weights, choose, experts="separate", rotation=None):
    """`choose` gives a module's encoder, or None. `rotation` is a function like `rotate`."""
    result = Quantised({name: values for name, values in weights.items() if values.ndim != 2})
    result.weights = dict(weights)
    rotations = Rotations(result.tensors, rotation)
    for module, members in _modules(weights, experts).items():
        encoder = choose(module)
        stored, decoded = [], []
        for names in map(sorted, members.values()):
            matrix = np.vstack([weights[name] for name in names])
            if encoder and rotation:
                forward, back = rotations.of(module, matrix.shape[1])
                matrix = (matrix @ back).astype(np.float32)
            parts, matrix = encoder(matrix) if encoder else ({"weight": matrix}, matrix)
            stored.append(parts)
            decoded.append(matrix)
            if encoder and rotation:
                matrix = matrix @ forward
            matrix = (matrix * parts.get("pre_quant_scale", 1)).astype(np.float32)
            result.weights |= zip(names, np.split(matrix, len(names)), strict=True)
        for suffix in stored[0]:
            values = np.stack([parts[suffix] for parts in stored])
            result.tensors[_stored_name(module, suffix)] = values[0] if None in members else values
        result.decoded[module] = np.vstack(decoded)
    return result


def as_mlx(tensors):
    """MLX's prefix, its axes for the convolution, and its norms, which hold 1 + w."""
    converted = {}
    for name, values in tensors.items():
        if "conv1d" in name:
            values = values.swapaxes(1, 2)
        shifted = pocket_weights.is_zero_centred(name)
        converted["language_model." + name] = values + 1 if shifted else values
    return converted


def decode(folder):
    return subprocess.run([BUILD / "tests/decode_weights", folder], capture_output=True)


def read_matrices(folder):
    """What the program reads of each module, and the names of the codecs."""
    process = decode(folder)
    assert process.returncode == 0, process.stderr.decode()
    found, codecs, stream = defaultdict(list), set(), io.BytesIO(process.stdout)
    while line := stream.readline():
        name, rows, columns, codec = line.decode().strip().split(" ", 3)
        module = re.sub(r"^language_model\.|[._](weight|qweight|weight_packed)$", "", name)
        values = np.frombuffer(stream.read(4 * int(rows) * int(columns)), np.float32)
        found[module].append(values.reshape(int(rows), -1))
        codecs.add(codec)
    return {module: np.vstack(parts) for module, parts in found.items()}, codecs


def assert_decodes(folder, decoded):
    """Every matrix is read to the bit. Returns the names of the codecs."""
    found, codecs = read_matrices(folder)
    assert found.keys() == decoded.keys(), decode(folder).stderr.decode()
    for module, expected in decoded.items():
        if not np.array_equal(found[module], expected):
            np.testing.assert_array_equal(found[module], expected, err_msg=module)
    return codecs
