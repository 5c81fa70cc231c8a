"""Functions that no Caffe2DML layer has, from those that it has, for every float32 magnitude."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from kcc.backends.systemml.builders.arithmetic import LARGEST
from kcc.backends.systemml.builders.axes import contract, from_front
from kcc.backends.systemml.builders.channels import column, mix, scaled, stack
from kcc.backends.systemml.builders.images import convolve, deconvolve, pool_rows
from kcc.backends.systemml.emitter import Layer, SystemMLEmitter
from kcc.backends.systemml.emulation.circuit import OPEN, SMALL, STEEP, TAIL, Circuit, Signal
from kcc.backends.systemml.sparse import Sparse
from kcc.compiler.ir.weights import Weight

_LOG_SMALLEST, _LOG_LARGEST = -104.0, 89.0
_EXP_SHIFT = _LOG_LARGEST + TAIL
_LOG_SPACING = 0.4
_LEVEL_SPACING = 5.5
_SMALL_FACTOR = 1e-4
"""With `_LEVEL_SPACING`, it balances the two errors of `Circuit.times_small` at about 1e-9."""
_COPIES = 4096
_COPIES_IN_TRAINING = 64
"""The gradient of a sparse matrix is dense."""


def step(e: SystemMLEmitter, x: Layer) -> Layer:
    """1 where `x` is positive, else 0. Threshold has no gradient, so training takes a sigmoid."""
    if not e.training:
        return e.add("Threshold", [x], threshold=0.0)
    return e.viewed(e.add("Sigmoid", [scaled(e, x, STEEP, -OPEN)]), x.view)


def through_circuit(e: SystemMLEmitter, build: Callable[..., Signal], *operands: Layer) -> Layer:
    """`build(circuit, *signals)` of each element, in one step of an LSTM.

    The layer holds many copies of the circuit, and takes the elements a batch of those at a time.
    """
    circuit, size = Circuit(len(operands)), operands[0].size
    result = build(circuit, *map(circuit.input, range(circuit.inputs)))
    assert result.delay == 1
    most = _COPIES_IN_TRAINING if e.training else _COPIES
    copies = next(count for count in range(min(most, size), 0, -1) if size % count == 0)
    ones = Weight.of(np.eye(circuit.inputs)[:, None, :, None], np.float32)
    woven = deconvolve(e, stack(e, *operands), ones, strides=(circuit.inputs, 1))
    steps = e.viewed(woven, (size // copies, copies * circuit.inputs, 1))
    shown = e.recurrent("LSTM", steps, circuit.matrices(copies), sequences=True)
    wires, _, factors = Sparse((circuit.inputs + circuit.units, 1), result.entries).entries()
    taps = np.bincount(wires, factors)[circuit.inputs :].reshape(-1, 1, 1, 1)
    return convolve(e, column(e, shown), Weight.of(taps, np.float64), strides=(len(taps), 1))


def exp(e: SystemMLEmitter, x: Layer) -> Layer:
    """The far tail of a sigmoid."""
    tail = e.add("Sigmoid", [scaled(e, x, 1.0, -_EXP_SHIFT)])
    return scaled(e, tail, math.exp(_EXP_SHIFT))


def log(e: SystemMLEmitter, x: Layer) -> Layer:
    """To within 1e-10. From zero down it is `-LARGEST`.

    As a function of log(x), tanh(x * s) is a smooth step. Such steps at even distances add up to a
    straight line; those far to the right are still linear in x, so one channel serves for them all.
    """
    slopes = np.exp(-np.arange(_LOG_SMALLEST - 4, _LOG_LARGEST + 9, _LOG_SPACING))
    heights = np.full(len(slopes), 2 * _LOG_SPACING)
    heights[-1] /= -math.expm1(-_LOG_SPACING)
    at_one = heights @ (1 / (1 + np.exp(-slopes)))
    logits = mix(e, column(e, x), [*slopes, -STEEP], [*0 * slopes, OPEN])
    return mix(e, e.add("Sigmoid", [logits]), [*heights, -LARGEST], -at_one)


def times_sigmoid(e: SystemMLEmitter, x: Layer, logit: Layer) -> Layer:
    return through_circuit(e, Circuit.gated, x, logit)


def times_mask(e: SystemMLEmitter, x: Layer, mask: Layer) -> Layer:
    """For a mask of zeros and ones; exact."""
    return through_circuit(e, lambda c, x, m: c.gated(x, (m - 0.5) * (2 * OPEN)), x, mask)


def times_exp(e: SystemMLEmitter, x: Layer, exponent: Layer) -> Layer:
    def build(circuit: Circuit, x: Signal, exponent: Signal) -> Signal:
        return circuit.gated(x, exponent - _EXP_SHIFT) * math.exp(_EXP_SHIFT)

    return through_circuit(e, build, x, exponent)


def times(e: SystemMLEmitter, x: Layer, y: Layer) -> Layer:
    """Any product, to within 5e-9 of itself.

    A gate multiplies only by a number near 0, where a sigmoid is straight. So `y` is split into
    such a number and a power of e, found by counting the bounds that `|y|` exceeds, and `x` is
    multiplied by both.
    """
    exponents = np.arange(_LOG_SMALLEST + _LEVEL_SPACING, _LOG_LARGEST, _LEVEL_SPACING)
    count, bounds = len(exponents), np.tile(np.exp(exponents), 2)
    beyond = step(e, mix(e, column(e, y), np.repeat([1.0, -1.0], count), -bounds))
    level = mix(e, beyond, np.full(2 * count, _LEVEL_SPACING))
    up = _SMALL_FACTOR * math.exp(TAIL) / float(bounds[0])
    top = count * _LEVEL_SPACING + TAIL

    def shrink(circuit: Circuit, y: Signal, level: Signal) -> Signal:
        return circuit.gated(y, (level + TAIL) * -1.0) * up

    def multiply(circuit: Circuit, x: Signal, small: Signal, level: Signal) -> Signal:
        return circuit.times_small(x, small, level - top) * (math.exp(top + TAIL) / up)

    return through_circuit(e, multiply, x, through_circuit(e, shrink, y, level), level)


def extremum(e: SystemMLEmitter, sign: float, x: Layer, other: Layer | float) -> Layer:
    """The maximum for sign 1 and the minimum for -1. A pool picks; a sum of ReLUs would round."""
    if isinstance(other, Layer):
        channels = mix(e, stack(e, x, other), sign * np.eye(2))
    else:
        channels = mix(e, column(e, x), [sign, 0.0], [0.0, sign * other])
    best = pool_rows(e, "max", channels, (1, 2, x.size))
    return best if sign > 0 else scaled(e, best, -1.0)


def to_float32(e: SystemMLEmitter, x: Layer) -> Layer:
    """Rounds to 24 bits, by Veltkamp's splitting, so that what is a tie in Keras is one here."""
    wide_and_x = mix(e, column(e, x), [2.0**29 + 1, 1.0])
    return mix(e, mix(e, wide_and_x, [[1.0, 1.0], [0.0, -1.0]]), [1.0, -1.0])


def greater(e: SystemMLEmitter, left: Layer, right: Layer) -> Layer:
    return step(e, e.sum([scaled(e, right, -1.0), left]))


def nonzero(e: SystemMLEmitter, x: Layer) -> Layer:
    return mix(e, step(e, mix(e, column(e, x), [1.0, -1.0])), [1.0, 1.0])


def nearest(e: SystemMLEmitter, x: Layer) -> Layer:
    """Adding 1.5 * 2**52 pushes the fraction out of a double, taking halves to even."""
    return _without_gradient(e, scaled(e, scaled(e, x, 1.0, 1.5 * 2**52), 1.0, -1.5 * 2**52))


def floor(e: SystemMLEmitter, x: Layer) -> Layer:
    whole = nearest(e, x)
    return mix(e, stack(e, whole, greater(e, whole, x)), [1.0, -1.0])


def truncate(e: SystemMLEmitter, x: Layer) -> Layer:
    both_signs = e.add("ReLU", [mix(e, column(e, x), [1.0, -1.0])])
    return mix(e, e.viewed(floor(e, both_signs), both_signs.view), [1.0, -1.0])


def one_hot(e: SystemMLEmitter, x: Layer, depth: int) -> Layer:
    """`(x < v + 1) - (x < v)` for each class v, which truncates like a cast; classes first."""
    bounds = Weight.of([math.nextafter(-1, 0), *range(1, depth + 1)], np.float64)
    e.reserve(bounds.size * x.size)
    gaps = convolve(e, column(e, x), Weight.full((1, 1, 1, bounds.size), -1), bounds)
    below = e.viewed(step(e, gaps), (1, bounds.size, x.size))
    return convolve(e, below, Weight.of([-1.0, 1.0]).reshape(2, 1, 1, 1))


def look_up(e: SystemMLEmitter, table: Weight, ids: Layer) -> Layer:
    """The rows of a table, as the product of one-hot vectors with it."""
    count, matrix = table.shape[0], table.reshape(table.shape[0], -1)
    rows = contract(e, one_hot(e, ids, count), (1, count, ids.size), 1, matrix)
    return from_front(e, rows, (ids.size, matrix.shape[1]), 1)


def behind_activation(e: SystemMLEmitter, x: Layer, then: Callable[[Layer], Layer]) -> Layer:
    """`then(x)` for a linear `then`, with a TanH before it whose input is too small to change."""
    return scaled(e, then(e.add("TanH", [scaled(e, x, SMALL)])), 1 / SMALL)


def _without_gradient(e: SystemMLEmitter, x: Layer) -> Layer:
    """`x`, passing no gradient back: it is `y + big * (y - x)` for a copy `y` of `x`.

    The gradient of `y` rounds to `big` times the incoming one, and cancels with that of `x`.
    """
    if not e.training:
        return x
    copy = e.add("Eltwise", [x])
    nothing = mix(e, stack(e, copy, x), [1.0, -1.0])
    return mix(e, stack(e, copy, nothing), [1.0, 2.0**70])
