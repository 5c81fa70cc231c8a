"""BatchNormalization."""

from __future__ import annotations

from collections.abc import Sequence

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder, normal_axis
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import expect, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.layers.common import trailing_axes
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.model import LayerSpec
from kcc.compiler.keras.registry import LayerTable

table = LayerTable()

_RUNNING, _EACH_SAMPLE, _EACH_BATCH = range(3)  # Keras 1's modes
_KERAS_EPSILON = 1e-7


@table.lowers("BatchNormalization", keeps_mask=True)
def batch_normalization(layer: Layer, b: Builder, x: Value) -> Value:
    layer.ignore("synchronized", "fused", "renorm_clipping", "renorm_momentum")
    x = floats(b, x)
    axes = sorted({normal_axis(axis, x.rank) for axis in layer.ints("axis", None, -1)})
    expect(bool(axes), "it has no axis")
    spread = static(size if axis in axes else 1 for axis, size in enumerate(x.shape))
    shape = spread if len(axes) > 1 else (spread[axes[0]],)
    has_gamma, has_beta = layer.get("scale", bool, True), layer.get("center", bool, True)
    gamma = layer.weight("gamma", shape) if has_gamma else Weight.ones(shape)
    beta = layer.weight("beta", shape) if has_beta else Weight.zeros(shape)
    mean = layer.weight("moving_mean", shape, trainable=False)
    variance = layer.weight("moving_variance", shape, trainable=False)
    epsilon, momentum = layer.get("epsilon", float, 1e-3), layer.get("momentum", float, 0.99)
    mask_rule = layer.get("mask_rule", str, None)
    sees_one_step = layer.get("sees_one_step", bool, False) and _is_distributed(layer.spec)
    x = _mark_other_training(layer, b, x, shape)

    uses_batch = layer.get("frozen_uses_batch", bool, False) or layer.trainable
    mode = _EACH_BATCH if layer.training and uses_batch else layer.get("mode", int, _RUNNING)
    if mode == _EACH_SAMPLE:
        return b.plus(b.times(_per_sample(b, x, epsilon), gamma), beta)
    if mode == _EACH_BATCH and sees_one_step:
        layer.refuse(
            "a saved training=True makes it use the statistics of each step's batch; "
            "--inference compiles it for inference"
        )
    if mode == _EACH_BATCH:
        cause = (
            ": it runs with training=True, which --inference overrides" if layer.training else ""
        )
        b.graph.warn(
            f"layer {layer.name!r} uses the statistics of the batch, even at inference{cause}"
        )
        others = tuple(axis for axis in range(x.rank) if axis not in axes)
        scale, shift = gamma.reshape(*spread), beta.reshape(*spread)
        if mask_rule and (mask := layer.masks[0]):
            if mask_rule == "unless_fused" and x.rank > 3:
                layer.refuse("the file does not show whether its mask counts; give --inference")
            weights = b.broadcast(trailing_axes(b, floats(b, mask), x.rank), x.shape, [x])
            return b.plus(b.times(_under_mask(b, x, weights, others, epsilon), scale), shift)
        return b.add(ops.Normalize(others, epsilon), x, scale, shift)
    expect(mode == _RUNNING, f"it has no mode {mode}")
    if len(axes) > 1:
        if not layer.training:
            x = b.add(ops.TrainingEffect("statistics along several axes"), x)
        scale = gamma / (variance + epsilon).map(lambda data: data**0.5)
        return b.plus(b.times(x, scale), beta - mean * scale)
    op = ops.BatchNorm(axes[0], epsilon, momentum, layer.training is False or not uses_batch)
    return b.add(op, x, gamma, beta, mean, variance)


def _is_distributed(spec: LayerSpec | None) -> bool:
    return spec is not None and (
        spec.class_name == "TimeDistributed" or _is_distributed(spec.parent)
    )


def _mark_other_training(layer: Layer, b: Builder, x: Value, shape: Sequence[int]) -> Value:
    """Marks the result if Keras would train with other statistics than the `BatchNorm` op does."""
    if layer.get("renorm", bool, False):
        for name in ("moving_stddev", "renorm_mean", "renorm_stddev"):
            layer.weight(name, shape, trainable=False)
        return b.add(ops.TrainingEffect("batch renormalization"), x)
    if layer.get("virtual_batch_size", int, None):
        return b.add(ops.TrainingEffect("a virtual batch size"), x)
    return x


def _under_mask(b: Builder, x: Value, weights: Value, axes: Sequence[int], epsilon: float) -> Value:
    """Normalizes by the statistics of the unmasked steps alone."""
    count = b.plus(b.reduce("sum", weights, axes, keepdims=True), _KERAS_EPSILON)

    def mean(y: Value) -> Value:
        return b.divide(b.reduce("sum", b.times(y, weights), axes, keepdims=True), count)

    centred = b.minus(x, mean(x))
    return b.divide(centred, b.unary("sqrt", b.plus(mean(b.times(centred, centred)), epsilon)))


def _per_sample(b: Builder, x: Value, epsilon: float) -> Value:
    centred = b.minus(x, b.reduce("mean", x, [-1], keepdims=True))
    variance = b.reduce("mean", b.times(centred, centred), [-1], keepdims=True)
    return b.divide(centred, b.plus(b.unary("sqrt", b.plus(variance, epsilon)), epsilon))
