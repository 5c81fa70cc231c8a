"""Locally connected layers: convolutions with a kernel of their own at each position."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array, expect, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.layers.activations import lower_activation
from kcc.compiler.keras.layers.common import is_channels_first, spatial_rank
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable

table = LayerTable()


@table.lowers("LocallyConnected1D", "LocallyConnected2D")
def locally_connected(layer: Layer, b: Builder, x: Value) -> Value:
    rank, first = spatial_rank(layer, x), is_channels_first(layer)
    layer.choice("padding", ("valid",), "valid")
    window, strides = layer.sizes("kernel_size", rank), layer.sizes("strides", rank, 1)
    sample, filters = static(x.shape[1:]), layer.size("filters")
    space, channels = (sample[1:], sample[0]) if first else (sample[:-1], sample[-1])
    counts = [(n - k) // s + 1 for n, k, s in zip(space, window, strides, strict=True)]
    expect(min(counts) > 0, f"an input of shape {x.shape} is too small for it")
    positions, patch = math.prod(counts), math.prod(window) * channels
    cells = Weight.synthetic(
        (positions, 1, patch), lambda: _patches(sample, window, strides, first), np.int32
    )
    patches = b.add(ops.Gather(1), b.add(ops.Flatten(), floats(b, x)), cells)
    y = b.matmul(patches, _kernel(layer, cells, sample, counts, filters))
    y = b.move_axis(b.reshape(y, (x.shape[0], *counts, filters)), -1, 1 if first else -1)
    if layer.get("use_bias", bool, True):
        shape = (1, *static(y.shape[1:]))  # Keras reshapes it for channels first, as is done here
        y = b.plus(y, layer.weight("bias", (*counts, filters), arrange=lambda w: w.reshape(*shape)))
    return lower_activation(layer, b, y)


def _patches(
    sample: Sequence[int], window: Sequence[int], strides: Sequence[int], first: bool
) -> Array:
    """For each position, where the cells of its patch lie in a flattened sample."""
    cells = np.arange(math.prod(sample)).reshape(sample)
    extents = (sample[0], *window) if first else (*window, sample[-1])
    steps = (1, *strides) if first else (*strides, 1)
    views = sliding_window_view(cells, extents)[tuple(np.s_[::step] for step in steps)]
    return np.asarray(views.reshape(-1, 1, math.prod(extents)))


def _kernel(
    layer: Layer, cells: Weight, sample: Sequence[int], counts: Sequence[int], filters: int
) -> Weight:
    """(1, positions, patch, filters), from any of the three ways that tf.keras stores it."""
    positions, _, patch = cells.shape
    shape, first = (1, positions, patch, filters), is_channels_first(layer)

    def from_sparse(data: Array) -> Array:
        if first:
            return np.moveaxis(data.reshape(filters, 1, positions, patch), 0, -1)
        return data.reshape(1, positions, filters, patch).swapaxes(2, 3)

    def from_dense(data: Array) -> Array:
        if first:
            data = np.moveaxis(data, len(sample), -1)
        rows = data.reshape(-1, positions, filters)
        return np.asarray(rows[cells.read()[:, 0], np.arange(positions)[:, None]][None])

    implementation = layer.get("implementation", int, 1)
    if implementation == 2:
        stored = (*sample, filters, *counts) if first else (*sample, *counts, filters)
        return layer.weight("kernel", stored, arrange=lambda w: w.rearranged(from_dense, shape))
    if implementation == 3:
        stored = (math.prod(shape),)
        return layer.weight("kernel", stored, arrange=lambda w: w.rearranged(from_sparse, shape))
    return layer.weight("kernel", shape[1:], arrange=lambda weight: weight.reshape(*shape))
