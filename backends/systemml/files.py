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
from kcc.backends.systemml.emitter import ROLES, Layer
from kcc.backends.systemml.sparse import Sparse

_LABEL = "label"
_LAYER_BYTES, _SPARSE_ENTRY_BYTES = 160, 24


def assign_names(layers: Sequence[Layer], output: str) -> None:
    """Names become DML variables and file names. A layer with a model's weights is named first."""
    names = Names(identifier, [_LABEL], ignore_case=True)
    data, scores = layers[0], layers[-1].bottoms[0]
    data.name = names.fresh(data.base_name)
    taken = {data.base_name}

    def name(layer: Layer, plain: bool) -> str:
        return names.fresh(layer.base_name if plain else f"{layer.base_name}_{layer.type.lower()}")

    for layer in layers:
        if any(matrix.name for matrix in layer.sources):
            layer.name = name(layer, plain=layer.base_name not in taken)
            taken.add(layer.base_name)
    if not scores.name and output not in taken:
        scores.name = names.fresh(output)
        taken.add(output)
    last = {layer.base_name: layer for layer in layers}
    for layer in layers:
        plain = layer.base_name not in taken and last[layer.base_name] is layer
        layer.name = layer.name or name(layer, plain)


def message(layer: Layer, specs: Any) -> Message:
    return {
        "name": layer.name,
        "type": layer.type,
        "bottom": [x.name for x in layer.bottoms] + [_LABEL] * layer.type.endswith("Loss"),
        "top": [layer.name] + [_LABEL] * (layer.type == "Data"),
        "param": specs,
        settings_field(layer.type): layer.settings or None,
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


def write_matrices(destination: Destination, layer: Layer) -> None:
    for role, matrix in zip(ROLES, layer.matrices, strict=False):
        path = f"weights/{layer.name}_{role}.mtx"
        if isinstance(matrix, Sparse):
            matrix.write(destination, path)
        elif matrix.dtype == np.float32:
            write_matrix(destination, path, matrix.read())
        else:  # that csv has only the digits of a float32
            Sparse.of(matrix.read().astype(np.float64)).write(destination, path)
