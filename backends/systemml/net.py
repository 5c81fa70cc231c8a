"""A Caffe2DML network under construction, and the table of what writes each op into it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from kcc.backends.common.dispatch import Writers
from kcc.backends.systemml.emulation.discontinuities import nodes_before_jumps
from kcc.backends.systemml.sparse import Sparse
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import Sym, known
from kcc.compiler.ir.weights import Weight

MAX_CELLS = 1 << 26
"""Doubles that one layer of a construction may hold for a sample. It is half a gigabyte."""

MAX_LAYERS = 3_000
"""The time that SystemML takes to compile a script grows with the square of its length."""

_CELLS_PER_UNIT = 7
"""An LSTM keeps its gates, its cell and two copies of its output, for every step."""
_MAX_CONCAT_BOTTOMS = 4
"""With more, Caffe2DML's set of bottoms loses their order."""
_MAX_DEPTH, _MAX_DEPTH_IN_TRAINING = 160, 70
"""Layers in a row. SystemML's compiler recurses along them, and overflows its stack near 450."""

Matrix: TypeAlias = Weight | Sparse
View: TypeAlias = tuple[int, int, int]
"""The (C, H, W) that Caffe2DML takes a row to be."""


@dataclass(eq=False)
class Layer:
    """A layer and its one top, which is a matrix with one sample in each row."""

    type: str
    bottoms: list[Layer]
    view: View
    size: int
    """The length of a row. After some layers Caffe2DML's view does not agree with it."""
    settings: dict[str, Any]
    matrices: list[Matrix]
    """None, or the weight and the bias."""
    stem: str
    """The name of the node that it was written for."""
    origin: str
    """The Keras layer that it was written for."""
    depth: int
    """The layers on the longest way back to the data or to a recurrent layer."""
    sources: list[Weight] = field(default_factory=list)
    """The weights that the matrices hold, the bias last."""

    def reads(self) -> list[Layer]:
        return self.bottoms


Operand: TypeAlias = Layer | Weight


def row_shape(value: Value) -> tuple[int, ...]:
    """The sizes of one sample's share of a value, so the first is usually 1."""
    return tuple(dim.scale if isinstance(dim, Sym) else dim for dim in value.shape)


def has_batch(value: Value) -> bool:
    """A value without one is computed from trainable weights alone. Every row holds all of it."""
    return known(value.shape) is None


def natural_view(shape: Sequence[int]) -> View:
    sizes = [shape[0] * math.prod(shape[1:2]), *shape[2:], 1, 1]
    return sizes[0], sizes[1], math.prod(sizes[2:])


class Net:
    def __init__(self, name: str, value: Value, training: bool) -> None:
        self.training = training
        self.layers: list[Layer] = []
        self.stem = self.origin = name
        self.before_jumps = nodes_before_jumps(value.node.graph)
        self.most_cells = 1
        """The most doubles that a layer of a construction holds for a sample."""
        self.data = self.add("Data", [], natural_view(row_shape(value)))
        self.tops = {value: self.data}
        self._zeros: dict[View, Layer] = {}
        self.node: Node

    def add(
        self,
        kind: str,
        bottoms: Sequence[Layer],
        view: View | None = None,
        matrices: Sequence[Matrix] = (),
        **settings: Any,
    ) -> Layer:
        """Adds a layer, which is shaped like its first bottom unless a view is given."""
        size = math.prod(view) if view else bottoms[0].size
        seen = view or bottoms[0].view
        depth = 0 if kind in ("LSTM", "RNN") else 1 + max((x.depth for x in bottoms), default=0)
        layer = Layer(
            kind, [*bottoms], seen, size, settings, [*matrices], self.stem, self.origin, depth
        )
        layer.sources = [matrix for matrix in matrices if isinstance(matrix, Weight)]
        self.layers.append(layer)
        return layer

    def write(self, node: Node) -> None:
        """Adds the layers for a legal node whose operands are written."""
        self.node, self.stem = node, node.name
        self.origin = node.origin
        first, *others = map(self.operand, node.operands)
        if isinstance(first, Weight) and not has_batch(node.result):
            first = self.constant(first)
        tops = writes.call(node.op, self, node.op, first, *others)
        self.tops.update(zip(node.results, map(self._shallow, tops), strict=False))
        if len(self.layers) > MAX_LAYERS:
            raise UnsupportedError(f"it takes the network past the limit of {MAX_LAYERS:,} layers")

    def operand(self, value: Value) -> Operand:
        return value.weight if value.is_constant else self.tops[value]

    def trains(self, weight: Weight) -> bool:
        return self.training and weight.trainable

    def reserve(self, cells: int) -> None:
        """Notes what the next layer will hold for a sample, and refuses if that is too much."""
        if cells > MAX_CELLS:
            raise UnsupportedError(
                f"Caffe2DML has no layer for it, and what stands in would hold {cells:,} numbers "
                f"for each sample, past the limit of {MAX_CELLS:,}"
            )
        self.most_cells = max(self.most_cells, cells)

    def inner_product(self, x: Layer, kernel: Matrix, bias: Matrix | None = None) -> Layer:
        units = kernel.shape[1]
        bias = bias or Weight.zeros(units)
        matrices = [kernel, bias.reshape(1, units) if isinstance(bias, Weight) else bias]
        return self.add("InnerProduct", [x], (units, 1, 1), matrices, num_output=units)

    def recurrent(self, kind: str, x: Layer, matrices: Sequence[Matrix], sequences: bool) -> Layer:
        """An LSTM or an RNN, on `x` seen as (steps, features, 1)."""
        steps, units = x.view[0], matrices[0].shape[0] - x.view[1]
        if isinstance(matrices[0], Sparse):
            self.reserve(_CELLS_PER_UNIT * steps * units)
        view = (steps, units, 1) if sequences else (units, 1, 1)
        return self.add(kind, [x], view, matrices, num_output=units, return_sequences=sequences)

    def concat(self, parts: Sequence[Layer]) -> Layer:
        """Whole rows, end to end."""
        parts = [self.truthful(part) for part in parts]
        while len(parts) > 1:
            starts = range(0, len(parts), _MAX_CONCAT_BOTTOMS)
            parts = [self._join(parts[at : at + _MAX_CONCAT_BOTTOMS]) for at in starts]
        return parts[0]

    def sum(self, parts: Sequence[Layer]) -> Layer:
        return self.add("Eltwise", self.distinct(parts))

    def distinct(self, parts: Sequence[Layer]) -> list[Layer]:
        """Caffe2DML keeps bottoms in a set, so a repeated one must be a copy."""
        return [self.add("Eltwise", [x]) if x in parts[:at] else x for at, x in enumerate(parts)]

    def viewed(self, x: Layer, view: View) -> Layer:
        """There is no Reshape, but a sum is seen in the shape of its first bottom: zeros here."""
        return x if x.view == view else self.add("Eltwise", [self.zeros(view), x])

    def truthful(self, x: Layer) -> Layer:
        """`x` in a view of the right size."""
        return x if math.prod(x.view) == x.size else self.viewed(x, (x.size, 1, 1))

    def zeros(self, view: View) -> Layer:
        if view not in self._zeros:
            channels, height, width = view
            if height * width > 1:
                source = self.zeros((channels, 1, 1))
                made = self.add("Upsample", [source], view, size_h=height, size_w=width)
            else:
                source = self.zeros((1, 1, 1)) if channels > 1 else self.data
                made = self.inner_product(source, Weight.zeros((source.size, channels)))
            made.stem = "zeros_{}x{}x{}".format(*view)
            self._zeros[view] = made
        return self._zeros[view]

    def constant(self, row: Weight) -> Layer:
        """The same numbers for every sample. If they train they are a kernel, which can decay."""
        zero = self.zeros((1, 1, 1))
        if not self.trains(row):
            return self.inner_product(zero, Weight.zeros((1, row.size)), row)
        return self.inner_product(self.constant(Weight.ones(1)), row.reshape(1, row.size))

    def _join(self, parts: Sequence[Layer]) -> Layer:
        if len(parts) == 1:
            return parts[0]
        view = (sum(part.view[0] for part in parts), *parts[0].view[1:])
        joined = self.add("Concat", self.distinct(parts), view, axis=1)
        joined.size = sum(part.size for part in parts)
        return self.truthful(joined)

    def _shallow(self, x: Layer) -> Layer:
        """A recurrent layer ends a block of the script, so a deep `x` gets an idle one."""
        if x.depth < (_MAX_DEPTH_IN_TRAINING if self.training else _MAX_DEPTH):
            return x
        nothing = [Weight.zeros((2, 1)), Weight.zeros((1, 1))]
        zero = self.recurrent("RNN", self.zeros((1, 1, 1)), nothing, sequences=False)
        zeros = self.add("Upsample", [zero], (1, x.size, 1), size_h=x.size, size_w=1)
        x = self.sum([x, zeros])
        x.depth = zeros.depth + 1
        return x


writes = Writers(Layer)
"""Its functions take `(net, op, *operands)`, with each constant as a `Weight`."""
