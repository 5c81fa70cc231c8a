"""Layers that move, repeat, add or drop elements."""

from __future__ import annotations

from typing import Any

from kcc.compiler import limits, ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Dim, expect, product, quotient, static
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.layers.common import is_channels_first, spatial_rank
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.model import brief
from kcc.compiler.keras.registry import LayerTable, ranked

table = LayerTable()


@table.lowers("Flatten")
def flatten(layer: Layer, b: Builder, x: Value) -> Value:
    if is_channels_first(layer) and x.rank > 2:
        x = b.move_axis(x, 1, -1)
    return b.add(ops.Flatten(), x)


@table.lowers("Reshape")
def reshape(layer: Layer, b: Builder, x: Value) -> Value:
    shape: list[Dim] = list(layer.ints("target_shape"))
    problem = f"cannot reshape {x.shape[1:]} to {brief(tuple(shape))}"
    dynamic_axes = [axis for axis, size in enumerate(static(shape)) if size < 0]
    expect(x.rank > 0 and len(dynamic_axes) <= 1 and 0 not in shape, problem)
    total = product(x.shape[1:])
    for axis in dynamic_axes:
        shape[axis] = quotient(total, product(shape[:axis] + shape[axis + 1 :]))
    expect(not isinstance(total, int) or product(shape) == total, problem)
    return b.reshape(x, (x.shape[0], *shape))


@table.lowers("Permute")
def permute(layer: Layer, b: Builder, x: Value) -> Value:
    dims = layer.ints("dims")
    expect(sorted(dims) == list(range(1, x.rank)), f"{brief(dims)} does not permute {x.shape}")
    return b.transpose(x, (0, *dims))


@table.lowers("RepeatVector")
def repeat_vector(layer: Layer, b: Builder, x: Value) -> Value:
    expect(x.rank == 2, f"it needs rank 2, not shape {x.shape}")
    return b.add(ops.Tile((1, layer.size("n"), 1)), b.expand_dims(x, 1))


@table.lowers(*ranked("ZeroPadding{}D"))
def zero_padding(layer: Layer, b: Builder, x: Value) -> Value:
    return b.pad(x, _margins(layer, x, "padding"))


@table.lowers(*ranked("Cropping{}D"))
def cropping(layer: Layer, b: Builder, x: Value) -> Value:
    return b.pad(x, [(-before, -after) for before, after in _margins(layer, x, "cropping")])


def _margins(layer: Layer, x: Value, key: str) -> ops.Pads:
    """(before, after) for every axis of `x`."""
    rank, given = spatial_rank(layer, x), layer.get(key, object)
    per_axis: Any = given if isinstance(given, list) else [given] * rank
    if rank == 1 and len(per_axis) == 2:
        per_axis = [per_axis]
    pairs = [tuple(item) if isinstance(item, list) else (item, item) for item in per_axis]
    sound = all(type(n) is int and 0 <= n <= limits.MAX_SIZE for pair in pairs for n in pair)
    expect(sound and [len(pair) for pair in pairs] == [2] * rank, f"its {key} is {brief(given)}")
    return ops.SpatialOp(channels_first=is_channels_first(layer)).on_all_axes(pairs)


@table.lowers(*ranked("UpSampling{}D"))
def up_sampling(layer: Layer, b: Builder, x: Value) -> Value:
    rank, first = spatial_rank(layer, x), is_channels_first(layer)
    factors = layer.sizes("size", rank, 2)
    method = layer.get("interpolation", str, "nearest")
    if layer.get("grid_is_ambiguous", bool, False) and method == "bilinear":
        b.graph.warn(
            f"layer {layer.name!r} samples at half-pixel centres, as in TensorFlow 2; the file's "
            "version also fits TensorFlow 1.13, which does not"
        )
    if method in ("nearest", "bilinear"):
        grid = layer.choice("grid", ("half_pixel", "asymmetric"), "half_pixel")
        kind = "nearest" if method == "nearest" else "linear"
        y = b.add(ops.Resize(kind, factors, grid=grid, channels_first=first), floats(b, x))
        return b.cast(y, x.type.dtype) if method == "nearest" else y
    from kcc.compiler.keras.builders.resizing import resize

    space = static(x.shape[2:] if first else x.shape[1:-1])
    size = [n * factor for n, factor in zip(space, factors, strict=True)]
    return resize(b, x, size, method, channels_first=first)
