"""Rescaling and Normalization."""

from __future__ import annotations

from typing import Any

import numpy as np

from kcc.compiler.errors import TypeRuleError
from kcc.compiler.ir.builder import Builder, normal_axis
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import expect, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.layers.common import numbers
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable
from kcc.compiler.keras.stored import Dialect

table = LayerTable()

_LEAST_DEVIATION = 1e-7


@table.normalizes("Rescaling", "Normalization")
def normalize_scaling(config: dict[str, Any], dialect: Dialect) -> None:
    config["passes_mask"] = dialect.version >= (3,)


def _pass_mask(layer: Layer) -> None:
    if layer.get("passes_mask", bool):
        layer.output_masks = layer.masks[:1]


@table.lowers("Rescaling")
def rescaling(layer: Layer, b: Builder, x: Value) -> Value:
    _pass_mask(layer)
    x, scale, offset = floats(b, x), numbers(layer, "scale"), numbers(layer, "offset")
    if scale is None:
        raise TypeRuleError("it has no 'scale'")
    # Where Keras is set to channels first, which no file records, a vector scales the channels.
    if scale.ndim == 1 and x.rank == 4 and x.shape[1] == len(scale) != x.shape[3]:
        scale = scale.reshape(-1, 1, 1)
    x = b.times(x, scale)
    return x if offset is None or not offset.any() else b.plus(x, offset)


@table.lowers("Normalization")
def normalization(layer: Layer, b: Builder, x: Value) -> Value:
    _pass_mask(layer)
    x = floats(b, x)
    axes = sorted(normal_axis(axis, x.rank) for axis in layer.ints("axis", default=()))
    shape = static(dim if axis in axes else 1 for axis, dim in enumerate(x.shape))
    mean, variance = (w.reshape(*shape) for w in _statistics(layer, [shape[a] for a in axes]))
    deviation = variance.map(lambda v: np.maximum(np.sqrt(v), _LEAST_DEVIATION))
    if layer.get("invert", bool, False):
        return b.plus(b.times(x, deviation), mean)
    return b.divide(b.minus(x, mean), deviation)


def _statistics(layer: Layer, shape: list[int]) -> list[Weight]:
    given = [a for key in ("mean", "variance") if (a := numbers(layer, key)) is not None]
    if not given:
        stored = [layer.weight(name, shape, trainable=False) for name in ("mean", "variance")]
        layer.weight("count", (), trainable=False)
        return stored
    expect(len(given) == 2, "it has only one of 'mean' and 'variance'")
    try:
        return [Weight.of(np.broadcast_to(array, shape)) for array in given]
    except ValueError:
        raise TypeRuleError(f"its statistics do not fit the shape {tuple(shape)}") from None
