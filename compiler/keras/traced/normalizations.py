"""Finds batch, layer and RMS normalization in the arithmetic that TensorFlow spells them with."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Axes, known, product
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.traced.patterns import (
    either_way,
    filling,
    operand_of,
    operands_of,
    unreshaped,
    with_number,
)


class _Scale(NamedTuple):
    """`gamma / sqrt(variance + epsilon)`."""

    variance: Value
    epsilon: float
    gamma: Value | None = None


def _deviation(y: Value | None) -> _Scale | None:
    """Reads `sqrt(variance + epsilon)`."""
    total = operand_of(y, "sqrt")
    found = total and with_number(total, "add")
    return _Scale(*found) if found else None


def _scale(y: Value) -> _Scale | None:
    for inverse, gamma in [(y, None), *either_way(y, "mul")]:
        found = _deviation(operand_of(inverse, "reciprocal"))
        if found and (gamma is None or gamma.is_constant):
            return found._replace(gamma=gamma)
    return None


def _mean(y: Value) -> tuple[Value, Axes] | None:
    if isinstance(y.op, ops.Reduce) and y.op.fn == "mean" and y.op.keepdims:
        return y.node.operands[0], y.op.axes
    return None


def _centred(y: Value) -> tuple[Value, Axes] | None:
    """Reads `x - mean(x, axes)`."""
    x, mean = operands_of(y, "sub") or (None, None)
    found = mean and _mean(mean)
    return found if found and found[0] is x else None


def _squared(y: Value) -> Value | None:
    return next((left for left, right in either_way(y, "mul") if left is right), None)


def _moment(y: Value) -> tuple[Value, Axes, bool] | None:
    """Reads the mean square of a tensor, or its variance, in which case the last item is true."""
    difference = operand_of(y, "relu")
    if difference and (terms := operands_of(difference, "sub")):
        # Keras 3 takes off the square of what rounding has left of the centred tensor's mean.
        found, rest = _moment(terms[0]), _squared(terms[1])
        left = rest and _mean(rest)
        is_variance = found and left and found == (*(_centred(left[0]) or ()), True)
        return found if is_variance and found and left and found[1] == left[1] else None
    squares, axes = _mean(y) or (None, ())
    x = squares and _squared(squares)
    if not x:
        return None
    centred = _centred(x)
    return (*centred, True) if centred and centred[1] == axes else (x, axes, False)


def _normalize(b: Builder, x: Value, op: ops.Normalize, *affine: Value | None) -> Value | None:
    scale, shift = (
        b.with_rank(b.constant(given or Weight.full((), default)), x.rank)
        for given, default in zip(affine, (1.0, 0.0), strict=True)
    )
    pairs = (pair for y in (scale, shift) for pair in zip(y.shape, x.shape, strict=True))
    return b.add(op, x, scale, shift) if all(n in (1, size) for n, size in pairs) else None


def scaled_by_deviation(b: Builder, y: Value) -> Value | None:
    """`d * rsqrt(mean(d * d) + epsilon)`, or with a division, where `d` may be centred."""
    candidates = [(d, _scale(scale)) for d, scale in either_way(y, "mul")]
    if quotient := operands_of(y, "div"):
        candidates.append((quotient[0], _deviation(quotient[1])))
    for d, scale in candidates:
        if scale and (moment := _moment(scale.variance)):
            x, axes, center = moment
            if _centred(d) == (x, axes) if center else d is x:
                op = ops.Normalize(axes, scale.epsilon, center)
                return _normalize(b, x, op, scale.gamma, None)
    return None


def _shifts(y: Value, scale: Value) -> Iterator[tuple[Value, Value | None]]:
    """Reads `beta - mean * scale`, however it is signed, as the mean and beta."""
    beta, taken = operands_of(y, "sub") or (None, operand_of(y, "neg"))
    for mean, same in either_way(taken, "mul") if taken else ():
        if same is scale:
            yield mean, beta
    for term, beta in [(y, None), *either_way(y, "add")]:
        for negated, same in either_way(term, "mul"):
            if same is scale and (source := operand_of(negated, "neg")):
                yield source, beta


def batch_normalization(b: Builder, y: Value) -> Value | None:
    """`x * scale + (beta - mean * scale)`, with stored statistics or those of `x`."""
    for scaled, shift in either_way(y, "add"):
        for x, spread in either_way(scaled, "mul"):
            scale = _scale(unreshaped(spread))
            for mean, beta in _shifts(unreshaped(shift), unreshaped(spread)) if scale else ():
                if not scale or x.shape != y.shape or not (beta is None or beta.is_constant):
                    continue
                if (moment := _mean(mean)) and _moment(scale.variance) == (x, moment[1], True):
                    op = ops.Normalize(moment[1], scale.epsilon)
                    is_own = moment[0] is x and unreshaped(spread) is spread
                    return _normalize(b, x, op, scale.gamma, beta) if is_own else None
                if spread.shape == shift.shape:
                    return _stored_statistics(b, x, spread, scale, mean, beta)
    return None


def _stored_statistics(
    b: Builder, x: Value, spread: Value, scale: _Scale, mean: Value, beta: Value | None
) -> Value | None:
    axes = [axis for axis, size in enumerate(spread.shape) if size != 1] or [x.rank - 1]
    size = x.shape[axes[0]]
    given = [v for v in (scale.gamma, beta, mean, scale.variance) if v]
    fits = all(v.is_constant and v.weight.size == size for v in given)
    if len(axes) > 1 or not isinstance(size, int) or not fits:
        return None
    gamma = scale.gamma or b.constant(Weight.ones(size))
    vectors = (gamma, beta or b.constant(Weight.zeros(size)), mean, scale.variance)
    op = ops.BatchNorm(axes[0], scale.epsilon, frozen=True)
    return b.add(op, x, *(b.reshape(v, [size]) for v in vectors))


def into_normalization(b: Builder, y: Value) -> Value | None:
    """A normalization, times or plus a constant."""
    for position, fn in ((1, "mul"), (2, "add")):
        for normalized, constant in either_way(y, fn):
            op, given = normalized.op, list(normalized.node.operands)
            if isinstance(op, ops.Normalize) and constant.is_constant:
                is_bare = filling(given[2]) == 0 and (fn == "add" or filling(given[1]) == 1)
                given[position] = constant
                return _normalize(b, given[0], op, *given[1:]) if is_bare else None
    return None


def normalization_of_rows(b: Builder, y: Value) -> Value | None:
    """tf.keras's LayerNormalization makes each row a channel of a batch normalization."""
    normalized = unreshaped(y)
    if not isinstance(op := normalized.op, ops.Normalize) or normalized is y:
        return None
    rows, scale, shift = normalized.node.operands
    x, shape = unreshaped(rows), rows.shape
    is_rows = op.axes == (0, 2, 3) and len(shape) == 4 and shape[0] == shape[3] == 1
    if not is_rows or (filling(scale), filling(shift)) != (1, 0) or known(shape[2:]) is None:
        return None
    first = next((a for a in reversed(range(y.rank)) if product(y.shape[a:]) == shape[2]), None)
    if first is None:
        return None
    op = replace(op, axes=tuple(range(first, y.rank)))
    return _normalize(b, b.reshape(x, y.shape, y.node.operands[1:]), op, None, None)
