"""Layers that merge several tensors into one, and their masks too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from kcc.compiler.ir.builder import Builder, normal_axis
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.compiler.keras.builders.batch_dot import batch_dot
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.layers.common import any_along, tensor_list, trailing_axes
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable

table = LayerTable()

Masks = Sequence[Value | None]

_FUNCTIONS = {"Add": "add", "Subtract": "sub", "Multiply": "mul", "Average": "mean"}
_FUNCTIONS |= {"Maximum": "max", "Minimum": "min"}


@table.lowers(*_FUNCTIONS)
def elementwise(layer: Layer, b: Builder, tensors: Any) -> Value:
    function = _FUNCTIONS[layer.class_name]
    parts = _one_type(b, tensor_list(tensors, 2 if function == "sub" else None))
    rank = max(x.rank for x in parts)
    parts = [b.reshape(x, (*x.shape[:1], *[1] * (rank - x.rank), *x.shape[1:])) for x in parts]
    masks = layer.masks
    rule = layer.choice("mask_rule", ("any", "all", "none"), "any")
    if rule != "any":
        layer.output_masks = [join_masks(b, "and", masks) if rule == "all" else None]
        return combine(b, function, parts)
    mask = None if None in masks else join_masks(b, "or", masks)
    layer.output_masks = [mask]
    if function == "mul":
        y = combine(b, "mul", [_fill(b, x, m, 1.0) for x, m in zip(parts, masks, strict=True)])
        return _fill(b, y, mask, 0.0)
    if function in ("max", "min") and any(masks):
        return _skipping_masked(b, function, parts, masks)
    return combine(b, function, parts)


def combine(b: Builder, function: str, parts: Sequence[Value]) -> Value:
    """Folds a function of `Binary`, or "mean", over the parts."""
    if function == "mean":
        return b.times(combine(b, "add", [floats(b, x) for x in parts]), 1 / len(parts))
    return reduce(partial(b.binary, function), parts)


def join_masks(b: Builder, function: str, masks: Masks) -> Value | None:
    """The "and" or the "or" of the masks that are not None."""
    present = list(dict.fromkeys(mask for mask in masks if mask is not None))
    return combine(b, function, present) if present else None


def _one_type(b: Builder, parts: list[Value]) -> list[Value]:
    dtypes = {x.type.dtype for x in parts}
    if len(dtypes) == 1:
        return parts
    widest = next(t for t in (DType.FLOAT32, DType.INT64, DType.INT32, DType.UINT8) if t in dtypes)
    return [b.cast(x, widest) for x in parts]


def _fill(b: Builder, x: Value, mask: Value | None, value: Value | float) -> Value:
    return x if mask is None else b.where(trailing_axes(b, mask, x.rank), x, value)


def _skipping_masked(b: Builder, function: str, parts: Sequence[Value], masks: Masks) -> Value:
    total, seen = parts[0], masks[0]
    for part, mask in zip(parts[1:], masks[1:], strict=True):
        x = _fill(b, part, mask, total)
        total = b.binary(function, _fill(b, total, seen, x), x)
        seen = join_masks(b, "or", [seen, mask]) if seen and mask else None
    return total


@table.lowers("Concatenate", "TFDConcat")
def concatenate(layer: Layer, b: Builder, tensors: Any) -> Value:
    rule = layer.choice("mask_rule", ("any", "all", "none"), "any")
    return concatenate_masked(layer, b, tensor_list(tensors), layer.get("axis", int, -1), rule)


def concatenate_masked(layer: Layer, b: Builder, parts: list[Value], axis: int, rule: str) -> Value:
    """Concatenates the parts and their masks.

    On the last axis, a step is kept if "any" or "all" of the parts keep it.
    """
    y = b.concat(_one_type(b, parts), axis)
    if rule == "none" or not any(layer.masks):
        return y
    masks = [
        any_along(b, mask, -1) if mask and mask.rank == y.rank else mask for mask in layer.masks
    ]
    if normal_axis(axis, y.rank) < y.rank - 1:
        pieces = [
            floats(b, mask) if mask else b.broadcast(1.0, x.shape[:-1], [x])
            for x, mask in zip(parts, masks, strict=True)
        ]
        joined = b.concat(pieces, normal_axis(axis, y.rank))
        layer.output_masks = [b.binary("greater", joined, 0.0)]
    elif rule == "all":
        layer.output_masks = [join_masks(b, "and", masks)]
    elif None in masks:
        # A mask that keeps every step still differs from none, in a later merge.
        present = floats(b, next(mask for mask in masks if mask))
        layer.output_masks = [b.binary("greater", present, -1.0)]
    else:
        layer.output_masks = [join_masks(b, "or", masks)]
    return y


@table.lowers("Dot")
def dot(layer: Layer, b: Builder, tensors: Any) -> Value:
    parts = [floats(b, x) for x in tensor_list(tensors, 2)]
    axes, least = layer.ints("axes", 2), layer.get("least_norm", float, 1e-7)
    if layer.get("normalize", bool, False):
        parts = [_unit(b, x, axis, least) for x, axis in zip(parts, axes, strict=True)]
    return batch_dot(b, parts[0], parts[1], axes, layer.get("above_rank_3", str))


def _unit(b: Builder, x: Value, axis: int, least_norm: float) -> Value:
    squares = b.reduce("sum", b.times(x, x), [axis], keepdims=True)
    return b.divide(x, b.unary("clip", b.unary("sqrt", squares), least_norm, math.inf))
