"""Chooses the runtime's layers for products, maxima and joins of views."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kcc.backends.common.names import Names
from kcc.backends.kerasify import images
from kcc.backends.kerasify.emulation.growth import check_growth
from kcc.backends.kerasify.format import Layer, activation_layer
from kcc.backends.kerasify.kernels import check_scattered, kernel_by_step, scattered
from kcc.backends.kerasify.rewrites.extrema import Form
from kcc.backends.kerasify.rewrites.hidden_layers import blocks
from kcc.backends.kerasify.views import View, positions, size_of
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.types import Array, Dim, known, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.ops import LINEAR, Unary

NEEDS_SHAPE = "it needs sizes that are unknown; give them with --input-shape"


class Network:
    """The layers so far, operands first. New ones are named after `subject`.

    Every layer after the one at position `flat_after` works on vectors.
    """

    def __init__(self, flat_after: float) -> None:
        self._flat_after = flat_after
        self.layers: list[Layer] = []
        self.names = Names(_storable)
        self.subject = ""
        self.origin = ""
        """The Keras layer that new layers are written for."""
        self._flattened: dict[Layer, Layer] = {}

    @property
    def keeps_shapes(self) -> bool:
        return len(self.layers) <= self._flat_after

    def add(self, layer: Layer, inputs: Sequence[Layer], shape: Sequence[Dim]) -> Layer:
        layer.name = layer.name or self.names.fresh(self.subject)
        layer.inputs, layer.shape = tuple(tensor.name for tensor in inputs), tuple(shape)
        layer.origin = self.origin
        self.layers.append(layer)
        return layer

    def flat(self, x: Layer) -> Layer:
        if known(x.shape) is None:
            raise UnsupportedError(NEEDS_SHAPE)
        if len(x.shape) > 1 and x not in self._flattened:
            name = self.names.fresh(f"{x.name}/flatten")
            self._flattened[x] = self.add(Layer("Flatten", name), [x], [size_of(x)])
        return self._flattened.get(x, x)

    def activate(self, x: View, function: Unary) -> View:
        if function == LINEAR:
            return x
        tensor = x.tensor if self.keeps_shapes else self.flat(x.tensor)
        return View(self.add(activation_layer(function), [tensor], tensor.shape), x.cells)

    def project(self, rows: View, kernel: Weight, bias: Weight) -> View:
        """A matrix of cells times a kernel, plus a bias."""
        if len(rows.cells) > 1 and self.keeps_shapes:
            if self._is_image(rows) and (found := images.convolution(rows, kernel, bias)):
                return self._added(found, rows)
            if (by_step := kernel_by_step(rows, kernel)) is not None:
                dense = Layer("Dense", weights=(by_step, bias))
                return self._by_step(dense, rows.tensor, bias.size)
        return self._dense(rows, kernel, bias)

    def multiply(self, left: View, right: View) -> View:
        """The products of two matrices of cells, element by element."""
        pair = self.join([left, right], 1)
        if len(pair.cells) > 1 and self.keeps_shapes:
            width = pair.cells.shape[1]
            if (by_step := kernel_by_step(pair, blocks(np.ones((1, 1)), width))) is not None:
                gated = Layer("Gated", weights=(by_step, Weight.zeros(width)))
                return self._by_step(gated, pair.tensor, width // 2)
        x, cells = self.flat(pair.tensor), np.concatenate(np.hsplit(pair.cells, 2), None)
        check_growth(size_of(x) * len(cells))
        picks = Weight.synthetic(
            (size_of(x), len(cells)), lambda: np.arange(size_of(x))[:, None] == cells
        )
        gated = Layer("Gated", weights=(picks, Weight.zeros(len(cells))))
        return View(self.add(gated, [x], [left.cells.size]), positions(left.cells.shape))

    def recur(self, lstm: Layer, x: Layer) -> View:
        shape = (x.shape[0] if lstm.sequences else 1, lstm.weights[2].size)
        return View(self.add(lstm, [x], shape), positions(shape))

    def maximum(self, groups: View, form: Form) -> View:
        """The largest along axis 1 of cells (positions, candidates, channels)."""
        if self._is_image(groups) and (pooled := images.max_pool(groups)):
            return self._added(pooled, groups)
        count, candidates, channels = groups.cells.shape
        while candidates > 1:
            candidates = -(-candidates // 2)
            halves = [groups.cells[:, :candidates], groups.cells[:, -candidates:]]
            x = View(groups.tensor, np.concatenate(halves, 1).reshape(count, -1))
            for pattern in form:
                function = LINEAR if pattern is form[-1] else Unary("relu")
                kernel = blocks(pattern, candidates * channels)
                x = self.activate(self.project(x, kernel, Weight.zeros(kernel.shape[1])), function)
            groups = x.reshaped((count, candidates, channels))
        return groups.reshaped((count, channels))

    def join(self, parts: Sequence[View], axis: int) -> View:
        if all(map(self._is_image, parts)):
            size = np.min([static(part.tensor.shape[1:]) for part in parts], 0)
            parts = [self._cropped(part, size) for part in parts]
        tensors = list(dict.fromkeys(part.tensor for part in parts))
        if len(tensors) == 1:
            return View(tensors[0], np.concatenate([part.cells for part in parts], axis))
        along = 1 if len(tensors[0].shape) == 2 else 0  # steps join on their features
        shapes = {(len(x.shape), *x.shape[:along], *x.shape[along + 1 :]) for x in tensors}
        joined = tensors
        if len(shapes) > 1 or not self.keeps_shapes:
            joined, along = [self.flat(x) for x in tensors], 0
        shape, ends = list(joined[0].shape), np.cumsum([x.features for x in joined])
        shape[along] = int(ends[-1])
        places = dict(zip(tensors, np.split(positions(shape), ends[:-1], along), strict=True))
        cells = np.concatenate([places[part.tensor].ravel()[part.cells] for part in parts], axis)
        return View(self.add(Layer("Merge"), joined, shape), cells)

    def _is_image(self, x: View) -> bool:
        return self.keeps_shapes and len(x.tensor.shape) == 3

    def _added(self, result: View, operand: View) -> View:
        self.add(result.tensor, [operand.tensor], result.tensor.shape)
        return result

    def _cropped(self, part: View, size: Array) -> View:
        smaller = part.tensor.shape[1:] != tuple(size) and images.cropped(part, size)
        return self._added(smaller, part) if smaller else part

    def _by_step(self, layer: Layer, steps: Layer, units: int) -> View:
        shape = (steps.shape[0], units)
        return View(self.add(layer, [steps], shape), positions(shape))

    def _dense(self, rows: View, kernel: Weight, bias: Weight) -> View:
        x, (count, _), units = self.flat(rows.tensor), rows.cells.shape, bias.size
        check_scattered(kernel, x.features, count * units)
        matrix = scattered(kernel, rows.cells, x.features)
        weights = (matrix, bias.take(list(range(units)) * count, 0))
        y = self.add(Layer("Dense", weights=weights), [x], [count * units])
        return View(y, positions((count, units)))


def _storable(name: str) -> str:
    return name.replace("\0", "_").encode(errors="replace").decode()
