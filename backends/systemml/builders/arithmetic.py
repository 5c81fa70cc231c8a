"""Arithmetic with constants, and the operands of an elementwise op."""

import math
from collections.abc import Sequence

import numpy as np

from kcc.backends.systemml.builders.axes import selection, tile
from kcc.backends.systemml.builders.images import convolve, filled
from kcc.backends.systemml.emitter import Layer, SystemMLEmitter
from kcc.backends.systemml.rows import row_shape
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.weights import Weight

LARGEST = float(np.finfo(np.float32).max)
"""Stands in for infinity, which a zero in a kernel would turn into NaN."""

_SMALL_DIAGONAL = 64
_NEARLY_ZERO = 2.0**-200


def affine(
    e: SystemMLEmitter, x: Layer, shape: Sequence[int], factor: Weight, offset: Weight
) -> Layer:
    """`x * factor + offset`, for constants of one shape that broadcasts to `shape`."""
    varying = max((axis + 1 for axis, size in enumerate(factor.shape) if size != 1), default=0)
    count, channels = math.prod(shape[:varying]), x.view[0]
    fits = channels % count == 0 and math.prod(x.view) == x.size
    if not fits or channels > max(count, _SMALL_DIAGONAL):
        x, channels = e.viewed(x, (count, x.size // count, 1)), count
    spread = (*shape[:varying], channels // count)
    factor, offset = (_full_row(w.reshape(*w.shape[:varying], 1), spread) for w in (factor, offset))
    # A BatchNorm would use the batch's statistics in training, and it fails on a batch of zeros.
    if e.training or channels <= _SMALL_DIAGONAL:
        diagonal = factor * selection(channels, np.arange(channels))
        return convolve(e, x, diagonal.reshape(1, 1, channels, channels), offset)
    lifted = e.sum([x, filled(e, x.size, Weight.of(_NEARLY_ZERO, np.float64))])
    statistics = [
        Weight.of(np.full((channels, 1), _NEARLY_ZERO), np.float64),
        Weight.ones((channels, 1)),
    ]
    return scale_layer(e, e.add("BatchNorm", [lifted], None, statistics, eps=0.0), factor, offset)


def _full_row(data: Weight, shape: Sequence[int]) -> Weight:
    return data.map(lambda array: np.broadcast_to(array, shape).ravel(), (math.prod(shape),))


def scale_layer(e: SystemMLEmitter, normalized: Layer, factor: Weight, offset: Weight) -> Layer:
    """By itself a Scale does nothing: the BatchNorm before it applies its weights."""
    matrices = [factor.reshape(-1, 1), offset.reshape(-1, 1)]
    return e.add("Scale", [normalized], None, matrices, bias_term=True)


def fixed(e: SystemMLEmitter, value: Value) -> Weight | None:
    """The data of a constant that nothing trains, as finite doubles."""
    if not value.is_constant or not e.is_fixed(value.weight):
        return None
    return value.weight.map(
        lambda data: data.astype(float).clip(-LARGEST, LARGEST), dtype=np.float64
    )


def full(e: SystemMLEmitter, value: Value) -> Layer:
    """An operand, broadcast to the result's shape."""
    x = fixed(e, value) or e.operand(value)
    return tile(e, x, row_shape(value), row_shape(e.result))


def constant_last(e: SystemMLEmitter, left: Value, right: Value) -> tuple[Value, Value]:
    return (right, left) if fixed(e, left) else (left, right)


def times_constant(e: SystemMLEmitter, x: Layer, factor: Weight) -> Layer:
    return affine(e, x, row_shape(e.result), factor, Weight.zeros(factor.shape))
