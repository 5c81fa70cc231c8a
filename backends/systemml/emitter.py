"""A Caffe2DML network under construction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from kcc.backends.common.emitter import Emitter
from kcc.backends.common.listing import LayerInfo, tensor_info
from kcc.backends.systemml.rows import View, natural_view, row_shape
from kcc.backends.systemml.sparse import Sparse
from kcc.backends.target import Target
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Graph, Node, Port, Value
from kcc.compiler.ir.weights import Weight

MAX_CELLS = 1 << 26
"""Doubles that one layer of an emulation may hold for a sample. It is half a gigabyte."""

MAX_LAYERS = 3_000
"""The time that SystemML takes to compile a script grows with the square of its length."""

_CELLS_PER_UNIT = 7
"""An LSTM keeps its gates, its cell and two copies of its output, for every step."""
_MAX_CONCAT_BOTTOMS = 4
"""With more, Caffe2DML's set of bottoms loses their order."""
_MAX_DEPTH, _MAX_DEPTH_IN_TRAINING = 160, 70
"""Layers in a row. SystemML's compiler recurses along them, and overflows its stack near 450."""

ROLES = ("weight", "bias")
"""Those of a layer's matrices, in order."""
TRY_SYSTEMDS = "SystemML also runs what --target systemds writes."

Matrix: TypeAlias = Weight | Sparse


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
    base_name: str
    """The name of the node that it was written for."""
    origin: str
    """The Keras layer that it was written for."""
    depth: int
    """The layers on the longest way back to the data or to a recurrent layer."""
    sources: list[Weight] = field(default_factory=list)
    """The weights that the matrices hold, the bias last."""
    name: str = ""
    """Given once the network is complete."""


Operand: TypeAlias = Layer | Weight


class SystemMLEmitter(Emitter[Layer, Layer]):
    def __init__(self, graph: Graph, target: Target) -> None:
        super().__init__(graph, target)
        self.most_cells = 1
        """The most doubles that a layer of an emulation holds for a sample."""

    @property
    def data(self) -> Layer:
        return self.inputs[0]

    def input(self, port: Port) -> Layer:
        return self.add("Data", [], natural_view(row_shape(port.value)))

    def constant(self, value: Value) -> Layer:
        return self.constant_row(value.weight)

    def emit_node(self, node: Node) -> Sequence[Layer]:
        results = list(map(self._limit_depth, super().emit_node(node)))
        self.tensors.update(zip(node.results, results, strict=False))
        return results

    def after_node(self, results: Sequence[Layer], added: Sequence[Layer]) -> None:
        if len(self.layers) > MAX_LAYERS:
            reason = f"it takes the network past the limit of {MAX_LAYERS:,} layers"
            self.refusals.append(self.node.refusal(reason))
            self.raise_refusals()

    def raise_refusals(self) -> None:
        if self.refusals:
            raise self.graph.info.unsupported(
                "this model is too large for the systemml target",
                list(dict.fromkeys(self.refusals)),
                other_targets=TRY_SYSTEMDS,
            )

    def producer(self, tensor: Layer) -> Layer:
        return tensor

    def reads(self, layer: Layer) -> list[Layer]:
        return layer.bottoms

    def describe(self, layer: Layer) -> LayerInfo:
        matrices = zip(ROLES, layer.matrices, strict=False)
        return LayerInfo(
            name=layer.name,
            type=layer.type,
            inputs=[bottom.name for bottom in layer.bottoms],
            tensors=[tensor_info(f"{layer.name}_{role}", m.shape, m.read) for role, m in matrices],
        )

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
            kind, [*bottoms], seen, size, settings, [*matrices], self.base_name, self.origin, depth
        )
        layer.sources = [matrix for matrix in matrices if isinstance(matrix, Weight)]
        return self.append(layer)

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
        parts = [self.well_shaped(part) for part in parts]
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
        """There is no Reshape, but a sum takes the shape of its first bottom: this adds zeros."""
        return x if x.view == view else self.add("Eltwise", [self.zeros(view), x])

    def well_shaped(self, x: Layer) -> Layer:
        """`x`, flattened if the shape that Caffe2DML infers for it does not match its size."""
        return x if math.prod(x.view) == x.size else self.viewed(x, (x.size, 1, 1))

    def zeros(self, view: View) -> Layer:
        return self.once(view, lambda: self._new_zeros(view))

    def _new_zeros(self, view: View) -> Layer:
        channels, height, width = view
        if height * width > 1:
            source = self.zeros((channels, 1, 1))
            made = self.add("Upsample", [source], view, size_h=height, size_w=width)
        else:
            source = self.zeros((1, 1, 1)) if channels > 1 else self.data
            made = self.inner_product(source, Weight.zeros((source.size, channels)))
        made.base_name = "zeros_{}x{}x{}".format(*view)
        return made

    def constant_row(self, row: Weight) -> Layer:
        """The same numbers for every sample. Trainable ones go in a kernel: no bias can decay."""
        zero = self.zeros((1, 1, 1))
        if self.is_fixed(row):
            return self.inner_product(zero, Weight.zeros((1, row.size)), row)
        return self.inner_product(self.constant_row(Weight.ones(1)), row.reshape(1, row.size))

    def _join(self, parts: Sequence[Layer]) -> Layer:
        if len(parts) == 1:
            return parts[0]
        view = (sum(part.view[0] for part in parts), *parts[0].view[1:])
        joined = self.add("Concat", self.distinct(parts), view, axis=1)
        joined.size = sum(part.size for part in parts)
        return self.well_shaped(joined)

    def _limit_depth(self, x: Layer) -> Layer:
        """Adds the zeros of an idle RNN to a deep `x`, since an RNN ends a block of the script."""
        if x.depth < (_MAX_DEPTH_IN_TRAINING if self.training else _MAX_DEPTH):
            return x
        nothing = [Weight.zeros((2, 1)), Weight.zeros((1, 1))]
        zero = self.recurrent("RNN", self.zeros((1, 1, 1)), nothing, sequences=False)
        zeros = self.add("Upsample", [zero], (1, x.size, 1), size_h=x.size, size_w=1)
        x = self.sum([x, zeros])
        x.depth = zeros.depth + 1
        return x
