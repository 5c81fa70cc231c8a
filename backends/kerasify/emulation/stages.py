"""Layers that apply a function to some features, and let the others pass unchanged.

A value is given as an affine function of the newest layer's features: a matrix with a row for each
feature, and a last row for the constant term.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kcc.backends.common.names import Names
from kcc.backends.kerasify.emulation.growth import check_growth
from kcc.backends.kerasify.emulation.lstm_gates import LEVELS
from kcc.backends.kerasify.format import Layer, activation_layer
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight
from kcc.compiler.ops import LINEAR, Unary

RELU, SIGMOID, TANH = map(Unary, ("relu", "sigmoid", "tanh"))

_TINY = 2.0**-56
"""In float32, tanh(x * _TINY) is x * _TINY for any x below 2 ** 43."""


class _Sum(NamedTuple):
    """`constant` plus, for each (scale, weight), `weight * f(scale * x)`."""

    terms: tuple[tuple[float, float], ...] = ((1, 1),)
    constant: float = 0


_SIGMOID_BY_TANH = _Sum(((0.5, 0.5),), 0.5)
_IDENTITIES = {"relu": _Sum(((1, 1), (-1, -1))), "tanh": _Sum(((_TINY, 1),))}
"""How a value passes through an activation: x is relu(x) - relu(-x), or a rescaled tanh."""


def runtime_function(function: Unary) -> Unary:
    """The activation of a stage without gates. Values can pass through tanh, but not sigmoid."""
    return TANH if function == SIGMOID else function


class Stages:
    """A chain of layers after `entry`, which treat each of its pixels or steps alike."""

    def __init__(self, entry: Layer, names: Names) -> None:
        self.is_nonnegative = False
        self._layers = [entry]
        self._names = names
        self._gains = np.ones(entry.features, np.float32)
        """For each of the newest features, the factor that undoes its scaling by `_TINY`."""
        self._elements = 0
        self._origin = entry.origin

    @property
    def width(self) -> int:
        return len(self._gains)

    def add_stage(
        self,
        function: Unary,
        arguments: Sequence[tuple[Layer, Array]],
        passing: Sequence[Array],
        gated: bool,
    ) -> tuple[list[Array], list[Array]]:
        """Applies `function` to the arguments. Returns their results and the passing values."""
        self._origin = arguments[0][0].origin if arguments else self._origin
        add = self._add_gated if gated else self._add_plain
        restated = add(function, arguments, passing)
        return restated[: len(arguments)], restated[len(arguments) :]

    def finish(self, result: Array, name: str) -> list[Layer]:
        is_newest = len(self._layers) > 1 and (self._gains == 1).all()
        if not (is_newest and np.array_equal(result, np.eye(self.width + 1, self.width))):
            self._add_matrix(result)
        self._layers[-1].name = name
        return self._layers[1:]

    def _add_plain(
        self, function: Unary, arguments: Sequence[tuple[Layer, Array]], passing: Sequence[Array]
    ) -> list[Array]:
        parts = [
            (x, _SIGMOID_BY_TANH if of.activation == SIGMOID else _Sum()) for of, x in arguments
        ]
        computed = sum(x.shape[1] * len(how.terms) for x, how in parts)
        parts += [(x, _IDENTITIES.get(function.fn, _Sum())) for x in passing]
        columns = np.hstack([x * scale for x, how in parts for scale, _ in how.terms])
        live = np.ones(columns.shape[1], bool)
        if function == RELU and self.is_nonnegative:
            live &= (columns > 0).any(0)
        self._add_matrix(columns[:, live])
        self._add(activation_layer(function), self.width)
        self.is_nonnegative = function == RELU
        if function == TANH:
            self._gains[computed:] = 1 / _TINY
        rows = np.append(live, [not live.any(), True])  # a placeholder feature, and the constant
        return [r[rows] for r in _readouts([(x.shape[1], how) for x, how in parts], len(live) + 1)]

    def _add_gated(
        self, function: Unary, arguments: Sequence[tuple[Layer, Array]], passing: Sequence[Array]
    ) -> list[Array]:
        _, open_, level = LEVELS[function.fn]
        pairs = [
            np.hsplit(x, 2) if layer.type == "Gated" else [x, _filled(x, 1)]
            for layer, x in arguments
        ]
        pairs += [[_filled(x, open_), x / level] for x in passing]
        gates, factors = (np.hstack([pair[side] for pair in pairs]) for side in (0, 1))
        self._add_matrix(gates, factors, activation=function)
        return _readouts([(gate.shape[1], _Sum()) for gate, _ in pairs], self.width)

    def _add_matrix(self, *halves: Array, activation: Unary = LINEAR) -> None:
        """Adds a Dense, or on an image a 1x1 convolution. Two halves make a "Gated" layer."""
        if not halves[0].size:  # everything is a constant, but a layer needs a feature
            halves = tuple(np.zeros((len(half), 1), np.float32) for half in halves)
        matrix, units = np.hstack(halves), halves[0].shape[1]
        kernel, bias = matrix[:-1] * self._gains[:, None], matrix[-1]
        kind = "Gated" if len(halves) == 2 else "Dense"
        if len(self._layers[0].shape) == 3:
            kind, kernel = "Convolution2D", kernel.T[:, :, None, None]
        self._elements += 4 * (self.width + units) * units if kind == "Gated" else kernel.size
        check_growth(self._elements)
        weights = (Weight.of(kernel, np.float32), Weight.of(bias, np.float32))
        self._add(Layer(kind, weights=weights, activation=activation), units)
        self._gains, self.is_nonnegative = np.ones(units, np.float32), False

    def _add(self, layer: Layer, features: int) -> None:
        entry = self._layers[0]
        shape = entry.shape
        layer.shape = (features, *shape[1:]) if len(shape) == 3 else (*shape[:-1], features)
        layer.name, layer.inputs = self._names.fresh(entry.name), (self._layers[-1].name,)
        layer.origin = self._origin
        self._layers.append(layer)


def _filled(like: Array, number: float) -> Array:
    constants = np.zeros_like(like)
    constants[-1] = number
    return constants


def _readouts(parts: Sequence[tuple[int, _Sum]], width: int) -> list[Array]:
    """For each part, the matrix that adds up its terms. The terms lie side by side, in order."""
    readouts, start = [], 0
    for size, how in parts:
        readout = np.zeros((width + 1, size), np.float32)
        for _, weight in how.terms:
            np.fill_diagonal(readout[start : start + size], weight)
            start += size
        readout[-1] = how.constant
        readouts.append(readout)
    return readouts
