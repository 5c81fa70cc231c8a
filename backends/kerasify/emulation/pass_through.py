"""Runs branches as one chain, in which each layer also passes on the values needed later.

Every value is held as an affine function of the features of the chain's newest layer (see
`stages`). So a linear layer only changes a matrix, and only an activation adds a layer.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kcc.backends.common.names import Names
from kcc.backends.kerasify.emulation.growth import check_growth
from kcc.backends.kerasify.emulation.stages import RELU, Stages, runtime_function
from kcc.backends.kerasify.format import Layer
from kcc.compiler.ir.types import Array
from kcc.compiler.ops import LINEAR, Unary
from kcc.passes.analysis.rounding import cancels


class PassThrough:
    """Makes a chain of a `region` of branches, which all start from `entry`.

    `gated` says that the layers will be LSTMs, whose open gates let values pass unchanged.
    """

    def __init__(self, entry: Layer, region: Sequence[Layer], names: Names, gated: bool) -> None:
        self._stages = Stages(entry, names)
        self._last, self._gated = region[-1], gated
        self._pending = dict.fromkeys(region)
        self._wanted, self._reads = _needed_features(entry, region)
        self._values: dict[str, Array | None] = {entry.name: None}
        """None stands for the entry's identity matrix, which may be large and is seldom needed."""

    def run(self) -> list[Layer]:
        while ready := self._run_linear_layers():
            # Relus go first: a comparison's huge argument would not survive passing through tanh.
            function = self._function(next((r for r in ready if r.activation == RELU), ready[0]))
            self._run_together(function, [r for r in ready if self._function(r) == function])
        return self._stages.finish(self._value(self._last.name), self._last.name)

    def _function(self, layer: Layer) -> Unary:
        return layer.activation if self._gated else runtime_function(layer.activation)

    def _run_linear_layers(self) -> list[Layer]:
        """Evaluates the linear layers whose operands are known, and returns the other such ones."""
        ready = []
        for layer in list(self._pending):
            if not all(name in self._values for name in layer.inputs):
                continue
            if layer.weights and self._cancels_large_input(layer):
                self._advance(LINEAR, [], gated=False, by_value=True)
            if layer.type == "Gated" or layer.activation != LINEAR:
                ready.append(layer)
            else:
                self._values[layer.name] = self._linear_part(layer)
                del self._pending[layer]
        return ready

    def _value(self, name: str) -> Array:
        value = self._values[name]
        if value is None:
            width = self._stages.width
            check_growth(width * width)
            value = self._values[name] = np.eye(width + 1, width, dtype=np.float32)
        return value

    def _cancels_large_input(self, layer: Layer) -> bool:
        """Whether its operand's constant term must be added before this product, to keep digits."""
        value, (read,) = self._values[layer.inputs[0]], self._reads[layer]
        if value is None or not value[-1].any():
            return False
        return cancels(value[-1, read], kernel=_kernel(layer)[read])

    def _linear_part(self, layer: Layer) -> Array:
        check_growth(self._stages.width * layer.features)
        if not layer.weights:
            return np.hstack([self._value(name) for name in layer.inputs])
        (name,), (read,), bias = layer.inputs, self._reads[layer], layer.weights[1].read()
        if self._values[name] is None:
            return np.vstack([_kernel(layer), bias])
        result: Array = self._value(name)[:, read] @ _kernel(layer)[read]
        result[-1] += bias
        return result

    def _run_together(self, function: Unary, layers: Sequence[Layer]) -> None:
        # No gate has elu, and only values of 0 or more pass through it, so a relu stage goes first.
        is_elu = function.fn == "elu"
        if is_elu and not self._stages.is_nonnegative and self._frontier(layers):
            self._advance(RELU, [], gated=False)
        self._advance(function, layers, self._gated and not is_elu)

    def _frontier(self, running: Sequence[Layer]) -> dict[str, Array]:
        """For each value that is known, the features that later layers will read."""
        found: dict[str, Array] = {}
        for layer in (layer for layer in self._pending if layer not in running):
            for name, read in zip(layer.inputs, self._reads[layer], strict=True):
                if name in self._values and read.any():
                    found[name] = found.get(name, False) | read
        return found

    def _advance(
        self, function: Unary, layers: Sequence[Layer], gated: bool, by_value: bool = False
    ) -> None:
        """Runs `layers` as one stage, and expresses the values needed later in its features.

        A value passes through itself, or as the features that it is made of if those are fewer.
        """
        frontier, width = self._frontier(layers), self._stages.width
        later = {name: self._value(name)[:, read] for name, read in frontier.items()}
        sources = {name: value[:-1].any(1) for name, value in later.items()}
        whole = [
            name
            for name, value in later.items()
            if by_value or (function.fn != "elu" and value.shape[1] < sources[name].sum())
        ]
        kept = np.zeros(width + 1, bool)
        for name in later.keys() - whole:
            kept[:-1] |= sources[name]
        features = (np.arange(width + 1)[:, None] == np.flatnonzero(kept)).astype(np.float32)
        passing = [features, *(later[name] for name in whole)]
        arguments = [(layer, self._argument(layer)) for layer in layers]
        results, (features, *values) = self._stages.add_stage(function, arguments, passing, gated)

        for name in later.keys() - whole:
            constant, later[name] = later[name][-1], features @ later[name][kept]
            later[name][-1] += constant
        later.update(zip(whole, values, strict=True))
        for layer, result in zip(layers, results, strict=True):
            later[layer.name], frontier[layer.name] = result, self._wanted[layer.name]
            del self._pending[layer]
        self._restate(later, frontier)

    def _argument(self, layer: Layer) -> Array:
        wanted = self._wanted[layer.name]
        return self._linear_part(layer)[:, np.tile(wanted, 2) if layer.weights else wanted]

    def _restate(self, values: dict[str, Array], features: dict[str, Array]) -> None:
        """Keeps the known values that have readers; the features that nobody reads become zero."""
        read = {name for layer in self._pending for name in layer.inputs} | {self._last.name}
        known = [name for name in {**self._values, **values} if name in read]
        self._values = {}
        for name in known:
            shape = (self._stages.width + 1, len(self._wanted[name]))
            check_growth(shape[0] * shape[1])
            self._values[name] = full = np.zeros(shape, np.float32)
            if name in values:
                full[:, features[name]] = values[name]


def _kernel(layer: Layer) -> Array:
    kernel = layer.weights[0].read()
    return kernel[:, :, 0, 0].T if layer.type == "Convolution2D" else kernel


def _needed_features(
    entry: Layer, region: Sequence[Layer]
) -> tuple[dict[str, Array], dict[Layer, list[Array]]]:
    """Which features of each layer's result matter, and which of each operand a layer reads."""
    wanted = {
        layer.name: np.full(layer.features, layer is region[-1]) for layer in (entry, *region)
    }
    reads: dict[Layer, list[Any]] = {}
    for layer in reversed(region):
        mine = wanted[layer.name]
        if layer.weights:
            columns = np.tile(mine, 2) if layer.type == "Gated" else mine
            reads[layer] = [_kernel(layer)[:, columns].any(1)]
        else:
            sizes = [len(wanted[name]) for name in layer.inputs]
            reads[layer] = np.split(mine, np.cumsum(sizes)[:-1])
        for name, read in zip(layer.inputs, reads[layer], strict=True):
            wanted[name] |= read
    return wanted, reads
