"""Attention, normalization and dropout, called as functions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, expect, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.matrices import in_band
from kcc.compiler.keras.functions.reductions import EPSILON
from kcc.compiler.keras.functions.table import define
from kcc.compiler.keras.functions.values import integer, number, refuse, truth

_MASKED_SCORE = -0.7 * 3.38953e38


def _attention(
    c: Context, query: Any, key: Any, value: Any, bias: Any, mask: Any, scale: Any, causal: Any
) -> Value:
    """On (batch, steps, heads, depth). Several heads of the query may share one of the key."""
    given = [c.real(x) for x in (query, key, value)]
    expect(all(x.rank == 4 for x in given), "attention needs operands of rank 4")
    q, k, v = (c.b.transpose(x, (0, 2, 1, 3)) for x in given)
    heads, shared = static((q.shape[1], k.shape[1]))
    if heads > shared:
        k, v = (c.b.take(x, np.arange(shared).repeat(heads // shared), 1) for x in (k, v))
    factor = 1 / math.sqrt(static(k.shape[-1:])[0]) if scale is None else scale
    scores = c.b.times(c.b.matmul(q, c.b.move_axis(k, 3, 2)), c.real(factor))
    scores = scores if bias is None else c.b.plus(scores, c.real(bias))
    masks = [] if mask is None else [c.b.cast(c.tensor(mask), DType.BOOL)]
    masks += [in_band(c, scores, None, 0)] if truth(causal) else []
    for keep in masks:
        scores = c.b.where(keep, scores, c.real(_MASKED_SCORE))
    return c.b.transpose(c.b.matmul(c.b.add(ops.Softmax(3), scores), v), (0, 2, 1, 3))


def _normalized(c: Context, x: Value, axes: Sequence[int], epsilon: Any, center: bool) -> Value:
    op = ops.Normalize(tuple(sorted(axes)), EPSILON if epsilon is None else number(epsilon), center)
    single = (1,) * x.rank
    return c.b.add(op, x, Weight.ones(single), Weight.zeros(single))


def _spread(c: Context, x: Value, axes: Sequence[int], parameter: Any) -> Value | None:
    """A parameter with one value for each position along `axes`, shaped to broadcast to `x`."""
    if parameter is None:
        return None
    value = c.real(parameter)
    if value.rank == x.rank or list(axes) == [x.rank - 1]:
        return value
    return c.b.reshape(value, [size if a in axes else 1 for a, size in enumerate(x.shape)])


def _affine(c: Context, x: Value, scale: Any, shift: Any) -> Value:
    x = x if scale is None else c.b.times(x, c.real(scale))
    return x if shift is None else c.b.plus(x, c.real(shift))


def _layer_normalization(c: Context, x: Any, gamma: Any, beta: Any, axis: Any, eps: Any) -> Value:
    value = c.real(x)
    axes = c.axes(value, axis)
    parameters = (_spread(c, value, axes, parameter) for parameter in (gamma, beta))
    return _affine(c, _normalized(c, value, axes, eps, True), *parameters)


def _rms_normalization(c: Context, x: Any, scale: Any, axis: Any, epsilon: Any) -> Value:
    value = c.real(x)
    return _affine(c, _normalized(c, value, c.axes(value, axis), epsilon, False), scale, None)


def _batch_normalization(
    c: Context, x: Any, mean: Any, variance: Any, shift: Any, scale: Any, epsilon: Any
) -> Value:
    spread = c.b.unary("sqrt", c.b.plus(c.real(variance), c.real(epsilon)))
    return _affine(c, c.b.divide(c.b.minus(c.real(x), c.real(mean)), spread), scale, shift)


def _batch_normalization_along(
    c: Context, x: Any, mean: Any, variance: Any, axis: Any, shift: Any, scale: Any, epsilon: Any
) -> Value:
    value = c.real(x)
    axes = c.axes(value, axis)
    parameters = [_spread(c, value, axes, p) for p in (mean, variance, shift, scale)]
    return _batch_normalization(c, value, *parameters, epsilon)  # type: ignore[call-arg]


def _local_response(c: Context, x: Any, radius: Any, bias: Any, alpha: Any, beta: Any) -> Value:
    value = c.real(x)
    channels = np.arange(static(value.shape[-1:])[0])
    c.spend(len(channels) ** 2)
    near = np.abs(channels[:, None] - channels) <= integer(radius)
    total = c.b.linear(c.b.times(value, value), c.real(near * number(alpha)))
    return c.b.times(value, c.b.unary("power", c.b.plus(total, number(bias)), -number(beta)))


def _dropout(c: Context, x: Any, rate: Any) -> Any:
    if number(rate):
        refuse("this dropout is random, so no compiled model could give the same numbers")
    c.training_effect = "a function that acts differently in training"
    return x


def _tf_dropout(c: Context, x: Any, second: Any, rate: Any, kept: Any) -> Any:
    """The second argument is the rate in TensorFlow 2, and the share that is kept in 1."""
    if second is not None:
        if c.semantics.tensorflow is None:
            refuse("TensorFlow 1 and 2 differ on the second argument of `dropout`; give its name")
        rate, kept = (second, None) if c.semantics.tensorflow == 2 else (None, second)
    return _dropout(c, x, 1 - number(kept) if rate is None else rate)


define(
    "ops.dot_product_attention",
    "query key value bias=None mask=None scale=None is_causal=False ~flash_attention "
    "!attn_logits_soft_cap",
    _attention,
)
define(
    "ops.layer_normalization",
    "x gamma=None beta=None axis=-1 epsilon=None * !rms_scaling=False",
    _layer_normalization,
)
define("ops.rms_normalization", "x scale=None axis=-1 epsilon=None", _rms_normalization)
define(
    "ops.batch_normalization",
    "x mean variance axis offset=None scale=None epsilon=0.001",
    _batch_normalization_along,
)
define(
    "tf.nn.batch_normalization",
    "x mean variance offset scale variance_epsilon ~name",
    _batch_normalization,
)
define(
    "K.batch_normalization", "x mean var beta gamma * !axis=-1 epsilon=0.001", _batch_normalization
)
define(
    "tf.nn.local_response_normalization tf.nn.lrn",
    "input depth_radius=5 bias=1 alpha=1 beta=0.5 ~name",
    _local_response,
)
define(
    "tf.nn.dropout",
    "x second=None * rate=None keep_prob=None ~noise_shape ~seed ~name",
    _tf_dropout,
)
define("K.dropout keras.random.dropout", "x|inputs level|rate ~noise_shape ~seed", _dropout)
