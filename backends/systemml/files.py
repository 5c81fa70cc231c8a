"""Names a network's layers, and writes its text and its matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kcc.backends.common.matrices import estimated_bytes, write_matrix
from kcc.backends.common.names import Names, identifier
from kcc.backends.common.prototxt import Message, settings_field
from kcc.backends.cost import Cost
from kcc.backends.output import Destination
from kcc.backends.systemml.net import Layer
from kcc.backends.systemml.sparse import Sparse

_LABEL = "label"
_ROLES = ("weight", "bias")
_LAYER_BYTES, _SPARSE_ENTRY_BYTES = 160, 24


def name_layers(layers: Sequence[Layer], output: str) -> dict[Layer, str]:
    """Names become DML variables and file names. A layer with a model's weights has first pick."""
    pool = Names(identifier, [_LABEL], ignore_case=True)
    data, scores = layers[0], layers[-1].bottoms[0]
    names = {data: pool.fresh(data.stem)}
    stems = {data.stem}
    for layer in layers:
        if any(matrix.name for matrix in layer.sources):
            kind = f"_{layer.type.lower()}" if layer.stem in stems else ""
            names[layer] = pool.fresh(layer.stem + kind)
            stems.add(layer.stem)
    if scores not in names and output not in stems:
        names[scores] = pool.fresh(output)
        stems.add(output)
    last_of_stem = {layer.stem: layer for layer in layers}
    for layer in layers:
        if layer not in names:
            own = layer.stem not in stems and last_of_stem[layer.stem] is layer
            names[layer] = pool.fresh(layer.stem if own else f"{layer.stem}_{layer.type.lower()}")
    return names


def message(layer: Layer, names: dict[Layer, str], specs: Any) -> Message:
    return {
        "name": names[layer],
        "type": layer.type,
        "bottom": [names[x] for x in layer.bottoms] + [_LABEL] * layer.type.endswith("Loss"),
        "top": [names[layer]] + [_LABEL] * (layer.type == "Data"),
        "param": specs,
        settings_field(layer.type): layer.settings or None,
    }


def describe(layer: Layer, names: dict[Layer, str]) -> dict[str, Any]:
    pairs = zip(_ROLES, layer.matrices, strict=False)
    return {
        "name": names[layer],
        "type": layer.type,
        "inputs": [names[bottom] for bottom in layer.bottoms],
        "tensors": [
            {"name": f"{names[layer]}_{role}", "shape": list(m.shape)} for role, m in pairs
        ],
    }


def cost(layer: Layer) -> Cost:
    """A kernel is used once for each cell of a convolution, or each step of a recurrent layer."""
    size, counts = _LAYER_BYTES, []
    for matrix in layer.matrices:
        if isinstance(matrix, Sparse):
            counts.append(matrix.count_entries())
            size += _SPARSE_ENTRY_BYTES * counts[-1]
        else:
            counts.append(matrix.size)
            size += estimated_bytes(matrix)
    uses = 1
    if layer.type in ("LSTM", "RNN"):
        uses = layer.bottoms[0].view[0]
    elif layer.type in ("Convolution", "Deconvolution"):
        _, height, width = (layer if layer.type == "Convolution" else layer.bottoms[0]).view
        uses = height * width
    return Cost(layer.origin, size, uses * sum(counts[:1]))


def write_matrices(destination: Destination, layer: Layer, name: str) -> None:
    for role, matrix in zip(_ROLES, layer.matrices, strict=False):
        path = f"weights/{name}_{role}.mtx"
        if isinstance(matrix, Sparse):
            matrix.write(destination, path)
        elif matrix.dtype == np.float32:
            write_matrix(destination, path, matrix.read())
        else:  # that csv has only the digits of a float32
            Sparse.of(matrix.read().astype(np.float64)).write(destination, path)
