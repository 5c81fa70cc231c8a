"""Normalizations that keep no statistics of the batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder, normal_axis
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Dim, expect, product, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.layers.common import is_channels_first
from kcc.compiler.keras.layers.noise import in_training
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable
from kcc.compiler.keras.stored import Dialect

table = LayerTable()


def _axes(layer: Layer, x: Value) -> list[int]:
    axes = [normal_axis(axis, x.rank) for axis in layer.ints("axis", default=(-1,))]
    expect(len(set(axes)) == len(axes), f"its axes {axes} repeat")
    return axes


def _scale_and_shift(
    layer: Layer, stored: Sequence[Dim], shape: Sequence[Dim]
) -> tuple[Weight, Weight]:
    """Gamma and beta in a shape that broadcasts; a plain 1 or 0 for one that is switched off."""
    single = (1,) * len(shape)
    gamma, beta = Weight.ones(single), Weight.zeros(single)
    if layer.get("scale", bool, True):
        gamma = layer.weight("gamma", stored).reshape(*static(shape))
    if layer.get("center", bool, True):
        beta = layer.weight("beta", stored).reshape(*static(shape))
    return gamma, beta


@table.lowers("LayerNormalization", keeps_mask=True)
def layer_normalization(layer: Layer, b: Builder, x: Value) -> Value:
    x = floats(b, x)
    axes, epsilon = _axes(layer, x), layer.get("epsilon", float, 1e-3)
    stored = [x.shape[axis] for axis in axes]
    shape = [dim if axis in axes else 1 for axis, dim in enumerate(x.shape)]
    if not layer.get("rms_scaling", bool, False):
        op = ops.Normalize(tuple(sorted(axes)), epsilon)
        return b.add(op, x, *_scale_and_shift(layer, stored, shape))
    # Despite its name this divides by the deviation from the mean, without subtracting the mean.
    layer.ignore("scale", "center")
    centred = b.minus(x, b.reduce("mean", x, axes, keepdims=True))
    variance = b.reduce("mean", b.times(centred, centred), axes, keepdims=True)
    scaled = b.divide(x, b.unary("sqrt", b.plus(variance, epsilon)))
    return b.times(scaled, layer.weight("gamma", stored).reshape(*static(shape)))


@table.lowers("RMSNormalization")
def rms_normalization(layer: Layer, b: Builder, x: Value) -> Value:
    axes = _axes(layer, x)
    # Keras broadcasts the scale from the last axis, whichever axes it was made for.
    x, scale = b.aligned(floats(b, x), layer.weight("scale", [x.shape[a] for a in axes]))
    op = ops.Normalize(tuple(sorted(axes)), layer.get("epsilon", float, 1e-6), center=False)
    return b.add(op, x, scale, Weight.zeros((1,) * x.rank))


@table.normalizes("GroupNormalization")
def normalize_group_normalization(config: dict[str, Any], dialect: Dialect) -> None:
    config["weighs_by_mask"] = (2, 14) <= dialect.version < (3,)


@table.lowers("GroupNormalization", keeps_mask=True)
def group_normalization(layer: Layer, b: Builder, x: Value) -> Value:
    if layer.get("weighs_by_mask", bool) and any(layer.masks):
        layer.refuse("kcc cannot take its statistics under a mask")
    x = floats(b, x)
    axis = normal_axis(layer.get("axis", int, -1), x.rank)
    (channels,) = static([x.shape[axis]])
    groups = layer.get("groups", int)
    groups = channels if groups == -1 else groups
    expect(axis > 0 and groups > 0 and channels % groups == 0, f"{groups} groups of {channels}")
    if groups in (1, channels) and x.rank > 2:
        grouped, group_axis, parameter_axes = x, axis if groups > 1 else 0, [axis]
    else:
        before, after = ([product(d)] if d else [] for d in (x.shape[1:axis], x.shape[axis + 1 :]))
        grouped = b.reshape(x, (x.shape[0], *before, groups, channels // groups, *after))
        group_axis = 1 + len(before)
        parameter_axes = [group_axis, group_axis + 1]
    shape = [dim if i in parameter_axes else 1 for i, dim in enumerate(grouped.shape)]
    axes = tuple(i for i in range(1, grouped.rank) if i != group_axis)
    op = ops.Normalize(axes, layer.get("epsilon", float, 1e-3))
    return b.reshape(b.add(op, grouped, *_scale_and_shift(layer, [channels], shape)), x.shape, [x])


@table.normalizes("UnitNormalization")
def normalize_unit_normalization(config: dict[str, Any], dialect: Dialect) -> None:
    config["least_norm"] = 1e-12 if dialect.version >= (3, 6) else 1e-6


@table.lowers("UnitNormalization", keeps_mask=True)
def unit_normalization(layer: Layer, b: Builder, x: Value) -> Value:
    x = floats(b, x)
    norm = b.unary("sqrt", b.reduce("sum", b.times(x, x), _axes(layer, x), keepdims=True))
    return b.divide(x, b.unary("clip", norm, layer.get("least_norm", float), math.inf))


@table.lowers("SpectralNormalization")
def spectral_normalization(layer: Layer, b: Builder, x: Value) -> Value:
    """Training keeps the inner kernel normalized, so inference uses it as it is stored."""
    layer.ignore("power_iterations")
    inner = layer.sublayer("layer")
    y = inner.call(b, x, masks=layer.masks)[0]
    layer.weight("vector_u", (1, _kernel_columns(inner, x)), trainable=False)
    layer.output_masks = inner.output_masks
    y = b.cast(y, x.type.dtype)
    return in_training(layer, b, ops.TrainingEffect("spectral normalization"), y, 1)


def _kernel_columns(inner: Layer, x: Value) -> Dim:
    if inner.class_name.endswith("Transpose"):
        return x.shape[1 if is_channels_first(inner) else -1]
    if inner.class_name.startswith("DepthwiseConv"):
        return inner.size("depth_multiplier", 1)
    if inner.class_name.startswith("Conv"):
        return inner.size("filters")
    if inner.class_name not in ("Dense", "Embedding"):
        inner.refuse(f"kcc does not know how it wraps a {inner.class_name!r}")
    return inner.size("units" if inner.class_name == "Dense" else "output_dim")
