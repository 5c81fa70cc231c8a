"""Elementwise work in doubles. A tensor is one column, and several are the channels of an image."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kcc.backends.systemml.emulation.circuit import OPEN, STEEP, Circuit, Signal
from kcc.backends.systemml.net import Layer, Net
from kcc.backends.systemml.sparse import Sparse
from kcc.backends.systemml.spatial import convolve, deconvolve
from kcc.compiler.ir.weights import Weight

_COPIES = 4096
_COPIES_IN_TRAINING = 64
"""The gradient of a sparse matrix is dense."""


def column(net: Net, x: Layer) -> Layer:
    return net.viewed(x, (1, x.size, 1))


def stack(net: Net, *parts: Layer) -> Layer:
    """One lane for each part."""
    return net.concat([column(net, part) for part in parts])


def mix(net: Net, lanes: Layer, matrix: Any, bias: Any = 0.0) -> Layer:
    """New lanes from old, by a matrix (old, new). Each sum is rounded to a double."""
    weights = np.reshape(matrix, (1, 1, lanes.view[0], -1))
    shift = np.broadcast_to(bias, weights.shape[-1])
    net.reserve(lanes.size // lanes.view[0] * len(shift))
    return convolve(net, lanes, Weight.of(weights, np.float64), Weight.of(shift, np.float64))


def scaled(net: Net, x: Layer, factor: float, offset: float = 0.0) -> Layer:
    return mix(net, column(net, x), factor, offset)


def step(net: Net, x: Layer) -> Layer:
    """1 where `x` is positive, else 0. Threshold has no gradient, so training takes a sigmoid."""
    if not net.training:
        return net.add("Threshold", [x], threshold=0.0)
    return net.viewed(net.add("Sigmoid", [scaled(net, x, STEEP, -OPEN)]), x.view)


def through_circuit(net: Net, build: Callable[..., Signal], *operands: Layer) -> Layer:
    """`build(circuit, *signals)` of each element, in one step of an LSTM.

    The layer holds many copies of the circuit, and takes the elements a batch of those at a time.
    """
    circuit, size = Circuit(len(operands)), operands[0].size
    result = build(circuit, *map(circuit.input, range(circuit.inputs)))
    assert result.delay == 1
    most = _COPIES_IN_TRAINING if net.training else _COPIES
    copies = next(count for count in range(min(most, size), 0, -1) if size % count == 0)
    ones = Weight.of(np.eye(circuit.inputs)[:, None, :, None], np.float32)
    woven = deconvolve(net, stack(net, *operands), ones, strides=(circuit.inputs, 1))
    steps = net.viewed(woven, (size // copies, copies * circuit.inputs, 1))
    shown = net.recurrent("LSTM", steps, circuit.matrices(copies), sequences=True)
    wires, _, factors = Sparse((circuit.inputs + circuit.units, 1), result.entries).entries()
    taps = np.bincount(wires, factors)[circuit.inputs :].reshape(-1, 1, 1, 1)
    return convolve(net, column(net, shown), Weight.of(taps, np.float64), strides=(len(taps), 1))
