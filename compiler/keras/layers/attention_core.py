"""The masked softmax and weighted sum of attention. Masks here are floats: 1 keeps, 0 drops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, known
from kcc.compiler.keras.layers.noise import effect_of, in_training
from kcc.compiler.keras.lowering.layer import Layer

# Squared, this is about Keras's penalty of 1e9 for a masked score, yet it fits in float16.
_ROOT_OF_PENALTY = 32000.0

EmptyRows = Literal["average", "zeros", "sum"]
"""What a query gets when every key is masked."""


@dataclass(frozen=True)
class ScoreMask:
    """`keep` broadcasts to the scores. `empty_rows` is None if each query keeps some key."""

    keep: Value
    empty_rows: EmptyRows | None

    def penalty(self, b: Builder) -> Value:
        dropped = b.times(b.minus(self.keep, 1.0), _ROOT_OF_PENALTY)
        return b.times(dropped, b.unary("abs", dropped))

    def live_rows(self, b: Builder) -> Value | None:
        return b.reduce("max", self.keep, [-1], keepdims=True) if self.empty_rows else None


def as_floats(b: Builder, mask: Value) -> Value:
    return b.cast(b.cast(mask, DType.BOOL), DType.FLOAT32)


def all_of(b: Builder, masks: Sequence[Value]) -> Value:
    return reduce(b.times, masks)


def band(
    b: Builder, query: Value, key: Value, axis: int, causal: bool, window: int | None
) -> Value:
    """The (1, query steps, key steps) mask of keys that are not ahead, or within a window."""
    if sizes := known((query.shape[axis], key.shape[axis])):
        return _band(b, sizes[0], sizes[1], causal, window)
    rows = b.reshape(b.positions(query, axis), (1, query.shape[axis], 1))
    columns = b.reshape(b.positions(key, axis), (1, 1, key.shape[axis]))
    age = b.minus(rows, columns)
    margins = [b.plus(age, 1.0)] if causal else []
    if window:
        margins.append(b.minus(float(window), b.unary("abs", age)))
    return all_of(b, [b.unary("clip", margin, 0.0, 1.0) for margin in margins])


def _band(b: Builder, queries: int, keys: int, causal: bool, window: int | None) -> Value:
    """Compares query positions with key positions, so that a large mask need not be stored."""

    def steps(first: int, count: int, axis: int) -> Value:
        return b.along(b.constant(np.arange(first, first + count), DType.INT32), axis, 3)

    reach = min(window or 0, queries + keys)
    columns = steps(0, keys, 2)
    sides = [b.binary("greater", steps(1 if causal else reach, queries, 1), columns)]
    if window:
        sides.append(b.binary("less", steps(-reach, queries, 1), columns))
    return all_of(b, [b.cast(side, DType.FLOAT32) for side in sides])


def attention_weights(b: Builder, scores: Value, mask: ScoreMask | None) -> Value:
    """The softmax of the scores along their last axis."""
    softmax = ops.Softmax(scores.rank - 1)
    if mask is None:
        return b.add(softmax, scores)
    live = mask.live_rows(b)
    # Equal scores give an exact average, however the runtime rounds the penalty.
    scores = scores if live is None else b.times(scores, live)
    weights = b.add(softmax, b.plus(scores, mask.penalty(b)))
    if live is None or mask.empty_rows == "average":
        return weights
    weights = b.times(weights, live)
    return b.plus(weights, b.minus(1.0, live)) if mask.empty_rows == "sum" else weights


def dot_scores(b: Builder, query: Value, key: Value) -> Value:
    return b.matmul(query, b.move_axis(key, -1, -2))


def attend(
    b: Builder, query: Value, key: Value, value: Value, scale: float, mask: ScoreMask | None
) -> Value:
    """Attention on (batch, heads, steps, depth) as one op, for empty rows other than "sum"."""
    if mask is None:
        return b.add(ops.Attention(scale), query, key, value)
    live = mask.live_rows(b)
    query = query if live is None else b.times(query, live)
    result = b.add(ops.Attention(scale), query, key, value, mask.penalty(b))
    return b.times(result, live) if live and mask.empty_rows == "zeros" else result


def with_dropout(layer: Layer, b: Builder, x: Value) -> Value:
    rate = layer.get("dropout", float, 0.0)
    effect = effect_of("Attention", "dropout of attention weights", dropout=rate)
    return in_training(layer, b, effect, x, rate)
