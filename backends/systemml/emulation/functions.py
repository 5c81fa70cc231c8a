"""Functions that no Caffe2DML layer has, from those that it has, for every float32 magnitude."""

from __future__ import annotations

import math

import numpy as np

from kcc.backends.systemml.emulation.channels import (
    column,
    mix,
    scaled,
    stack,
    step,
    through_circuit,
)
from kcc.backends.systemml.emulation.circuit import OPEN, STEEP, TAIL, Circuit, Signal
from kcc.backends.systemml.net import Layer, Net
from kcc.backends.systemml.spatial import pool_rows

LARGEST = float(np.finfo(np.float32).max)
"""Stands in for infinity, which a zero in a kernel would turn into NaN."""

_LOG_SMALLEST, _LOG_LARGEST = -104.0, 89.0
_EXP_SHIFT = _LOG_LARGEST + TAIL
_LOG_SPACING = 0.4
_LEVEL_SPACING = 5.5
_SMALL_FACTOR = 1e-4
"""With that spacing, it balances the two errors of `Circuit.times_small` at about 1e-9."""


def exp(net: Net, x: Layer) -> Layer:
    """The far tail of a sigmoid."""
    tail = net.add("Sigmoid", [scaled(net, x, 1.0, -_EXP_SHIFT)])
    return scaled(net, tail, math.exp(_EXP_SHIFT))


def log(net: Net, x: Layer) -> Layer:
    """To within 1e-10. From zero down it is `-LARGEST`.

    As a function of log(x), tanh(x * s) is a smooth step. Such steps at even distances add up to a
    straight line; those far to the right are still linear in x, so one lane serves for them all.
    """
    slopes = np.exp(-np.arange(_LOG_SMALLEST - 4, _LOG_LARGEST + 9, _LOG_SPACING))
    heights = np.full(len(slopes), 2 * _LOG_SPACING)
    heights[-1] /= -math.expm1(-_LOG_SPACING)
    at_one = heights @ (1 / (1 + np.exp(-slopes)))
    logits = mix(net, column(net, x), [*slopes, -STEEP], [*0 * slopes, OPEN])
    return mix(net, net.add("Sigmoid", [logits]), [*heights, -LARGEST], -at_one)


def times_sigmoid(net: Net, x: Layer, logit: Layer) -> Layer:
    return through_circuit(net, Circuit.gated, x, logit)


def times_mask(net: Net, x: Layer, mask: Layer) -> Layer:
    """For a mask of zeros and ones; exact."""
    return through_circuit(net, lambda c, x, m: c.gated(x, (m - 0.5) * (2 * OPEN)), x, mask)


def times_exp(net: Net, x: Layer, exponent: Layer) -> Layer:
    def build(circuit: Circuit, x: Signal, exponent: Signal) -> Signal:
        return circuit.gated(x, exponent - _EXP_SHIFT) * math.exp(_EXP_SHIFT)

    return through_circuit(net, build, x, exponent)


def times(net: Net, x: Layer, y: Layer) -> Layer:
    """Any product, to within 5e-9 of itself.

    Counting the bounds that `y` exceeds gives a power of e that brings it to where a sigmoid is
    straight. `x` is multiplied by both.
    """
    exponents = np.arange(_LOG_SMALLEST + _LEVEL_SPACING, _LOG_LARGEST, _LEVEL_SPACING)
    count, bounds = len(exponents), np.tile(np.exp(exponents), 2)
    beyond = step(net, mix(net, column(net, y), np.repeat([1.0, -1.0], count), -bounds))
    level = mix(net, beyond, np.full(2 * count, _LEVEL_SPACING))
    up = _SMALL_FACTOR * math.exp(TAIL) / float(bounds[0])
    top = count * _LEVEL_SPACING + TAIL

    def shrink(circuit: Circuit, y: Signal, level: Signal) -> Signal:
        return circuit.gated(y, (level + TAIL) * -1.0) * up

    def multiply(circuit: Circuit, x: Signal, small: Signal, level: Signal) -> Signal:
        return circuit.times_small(x, small, level - top) * (math.exp(top + TAIL) / up)

    return through_circuit(net, multiply, x, through_circuit(net, shrink, y, level), level)


def extremum(net: Net, sign: float, x: Layer, other: Layer | float) -> Layer:
    """The maximum for sign 1 and the minimum for -1. A pool picks; a sum of ReLUs would round."""
    if isinstance(other, Layer):
        lanes = mix(net, stack(net, x, other), sign * np.eye(2))
    else:
        lanes = mix(net, column(net, x), [sign, 0.0], [0.0, sign * other])
    best = pool_rows(net, "max", lanes, (1, 2, x.size))
    return best if sign > 0 else scaled(net, best, -1.0)


def to_float32(net: Net, x: Layer) -> Layer:
    """Rounds to 24 bits, by Veltkamp's splitting, so that what is a tie in Keras is one here."""
    wide_and_x = mix(net, column(net, x), [2.0**29 + 1, 1.0])
    return mix(net, mix(net, wide_and_x, [[1.0, 1.0], [0.0, -1.0]]), [1.0, -1.0])


def greater(net: Net, left: Layer, right: Layer) -> Layer:
    return step(net, net.sum([scaled(net, right, -1.0), left]))


def nonzero(net: Net, x: Layer) -> Layer:
    return mix(net, step(net, mix(net, column(net, x), [1.0, -1.0])), [1.0, 1.0])


def nearest(net: Net, x: Layer) -> Layer:
    """Adding 1.5 * 2**52 pushes the fraction out of a double, taking halves to even."""
    return _without_gradient(net, scaled(net, scaled(net, x, 1.0, 1.5 * 2**52), 1.0, -1.5 * 2**52))


def floor(net: Net, x: Layer) -> Layer:
    whole = nearest(net, x)
    return mix(net, stack(net, whole, greater(net, whole, x)), [1.0, -1.0])


def truncate(net: Net, x: Layer) -> Layer:
    both_signs = net.add("ReLU", [mix(net, column(net, x), [1.0, -1.0])])
    return mix(net, net.viewed(floor(net, both_signs), both_signs.view), [1.0, -1.0])


def _without_gradient(net: Net, x: Layer) -> Layer:
    """`y + big * (y - x)` for a copy y of x. Going back, the big gradients swallow the true one."""
    if not net.training:
        return x
    copy = net.add("Eltwise", [x])
    nothing = mix(net, stack(net, copy, x), [1.0, -1.0])
    return mix(net, stack(net, copy, nothing), [1.0, 2.0**70])
