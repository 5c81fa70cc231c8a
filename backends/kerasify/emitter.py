"""Chooses the runtime's layers for matrix products, maxima and concatenations of views."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from typing import Self

import numpy as np

from kcc.backends.common.emitter import Emitter
from kcc.backends.common.listing import LayerInfo, tensor_info
from kcc.backends.common.shapes import declared_sizes
from kcc.backends.cost import owner
from kcc.backends.kerasify import images
from kcc.backends.kerasify.format import (
    CHAIN_INPUT,
    CHAIN_OUTPUT,
    GRAPH,
    Dialect,
    Layer,
    activation_layer,
)
from kcc.backends.kerasify.inputs import input_layout
from kcc.backends.kerasify.kernels import check_scattered, kernel_by_step, scattered
from kcc.backends.kerasify.rewrites.extrema import Form
from kcc.backends.kerasify.rewrites.hidden_layers import blocks
from kcc.backends.kerasify.views import NEEDS_SHAPE, View, positions, size_of, storage_order
from kcc.backends.target import PortInfo, Target
from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Graph, Node, Port
from kcc.compiler.ir.types import Array, Axes, Dim, inverse, known, product, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.ops import LINEAR, Unary
from kcc.passes.transforms.legalize import cannot_express

_NO_CELLS = np.empty(0, np.int32)


class MisplacedError(Exception):
    """The runtime has layers for these nodes, but not at this place among the other layers."""

    def __init__(self, nodes: Iterable[Node], reason: str) -> None:
        super().__init__(reason)
        self.reasons = dict.fromkeys(nodes, reason)


class KerasifyEmitter(Emitter[View, Layer]):
    """Its layers form a graph. For the sequential format, they have yet to be made a chain.

    `exact_layers` are the Keras layers whose maxima must keep their digits beside a huge value.
    Every layer after the one at position `flat_after` works on vectors.
    """

    def __init__(
        self,
        graph: Graph,
        target: Target,
        dialect: Dialect,
        exact_layers: Set[str],
        flat_after: float = math.inf,
    ) -> None:
        super().__init__(graph, target)
        self.dialect, self.exact_layers, self.flat_after = dialect, exact_layers, flat_after
        self.node_of: dict[Layer, Node] = {}
        self.input_ports: list[PortInfo] = []
        self.output_ports: list[PortInfo] = []
        self._by_name: dict[str, Layer] = {}
        self._owner = ""
        self._needs_lstm = any(isinstance(n.op, ops.Recurrent | ops.Binary) for n in graph.nodes())
        # The ports' names are taken first, so that no layer gets one.
        names = [self.names.fresh(port.name) for port in (*graph.inputs, *graph.outputs)]
        if dialect is not GRAPH:
            names = [self.names.fresh(CHAIN_INPUT), self.names.fresh(CHAIN_OUTPUT)]
        self._port_names = iter(names)

    def run(self) -> Self:
        try:
            return super().run()
        except MisplacedError:
            self.raise_refusals()  # the model is refused anyway, so do not rewrite it
            raise

    def input(self, port: Port) -> View:
        x = port.value
        with self._blaming(x.node):
            axes, shape = input_layout(self.graph, x, self._needs_lstm)
            if self.flat_after == 0:
                axes, shape = tuple(range(x.rank)), (product(x.shape[1:]),)
            if len(shape) != 2 and known(shape) is None:
                raise UnsupportedError(NEEDS_SHAPE)
        tensor = self.add(Layer("Input", next(self._port_names)), [], shape)
        self.input_ports.append(self._port_info(port, axes, tensor, CHAIN_INPUT))
        return View(tensor, positions([x.shape[axis] for axis in axes]).transpose(inverse(axes)))

    def emit_node(self, node: Node) -> Sequence[View]:
        self._owner = owner(node)
        return super().emit_node(node)

    def can_be_output(self, tensor: View, port: Port) -> bool:
        """Every output gets a linear Activation with its name, which `fuse_layers` takes away."""
        return False

    def alias(self, tensor: View, port: Port) -> View:
        view, rank = tensor, port.value.rank
        axes = storage_order(view.cells, size_of(view.tensor), len(view.tensor.shape) == 3)
        if axes is None:  # no transposition puts the elements in order, so a Dense does
            size, axes = view.cells.size, tuple(range(rank))
            with self._blaming(port.value.node):
                identity = blocks(np.ones((1, 1)), size)
                view = self.project(view.reshaped((1, size)), identity, Weight.zeros(size))
        x = self.flat(view.tensor) if rank <= 2 and known(view.tensor.shape) else view.tensor
        y = self.add(Layer("Activation", next(self._port_names)), [x], x.shape)
        self.output_ports.append(self._port_info(port, axes, y, CHAIN_OUTPUT))
        return View(y, view.cells)

    def producer(self, tensor: View) -> Layer:
        return tensor.tensor

    def reads(self, layer: Layer) -> list[View]:
        return [View(self._by_name[name], _NO_CELLS) for name in layer.inputs]

    def describe(self, layer: Layer) -> LayerInfo:
        return LayerInfo(
            name=layer.name,
            type=layer.type,
            inputs=list(layer.inputs),
            activation=layer.activation.fn,
            tensors=[tensor_info(w.name, w.shape, w.read) for w in layer.weights],
        )

    @contextmanager
    def _blaming(self, node: Node) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            raise self.refused(node, error.headline) from None

    def refused(self, node: Node, reason: str) -> UnsupportedError:
        return cannot_express(self.graph, self.target.name, [node.refusal(reason)])

    def _port_info(self, port: Port, axes: Axes, tensor: Layer, chain_name: str) -> PortInfo:
        name = tensor.name if self.dialect is GRAPH else chain_name
        shape = (-1, *declared_sizes(tensor.shape))
        return PortInfo(name, "float32", tuple(port.perm[axis] for axis in axes), shape)

    # For the functions of the op table.

    @property
    def keeps_shapes(self) -> bool:
        """Whether a new layer may still work on an image or on steps."""
        return len(self.layers) <= self.flat_after

    def add(self, layer: Layer, inputs: Sequence[Layer], shape: Sequence[Dim]) -> Layer:
        layer.name = layer.name or self.names.fresh(self.base_name)
        layer.inputs, layer.shape = tuple(tensor.name for tensor in inputs), tuple(shape)
        layer.origin = self._owner
        self._by_name[layer.name], self.node_of[layer] = layer, self.node
        return self.append(layer)

    def add_whole(self, layer: Layer, x: Layer, shape: Sequence[Dim]) -> View:
        """Adds a layer, and gives a view of all of its result."""
        return View(self.add(layer, [x], shape), positions(shape))

    def flat(self, x: Layer) -> Layer:
        if known(x.shape) is None:
            raise UnsupportedError(NEEDS_SHAPE)

        def flatten() -> Layer:
            name = self.names.fresh(f"{x.name}/flatten")
            return self.add(Layer("Flatten", name), [x], [size_of(x)])

        return self.once(("flat", x), flatten) if len(x.shape) > 1 else x

    def activate(self, x: View, function: Unary) -> View:
        if function == LINEAR:
            return x
        tensor = x.tensor if self.keeps_shapes else self.flat(x.tensor)
        return View(self.add(activation_layer(function), [tensor], tensor.shape), x.cells)

    def project(self, rows: View, kernel: Weight, bias: Weight) -> View:
        """`rows @ kernel + bias`, as a convolution or a layer over steps if one fits."""
        if len(rows.cells) > 1 and self.keeps_shapes:
            if self._is_image(rows) and (found := images.convolution(rows, kernel, bias)):
                return self._added(found, rows)
            if (by_step := kernel_by_step(rows, kernel)) is not None:
                dense = Layer("Dense", weights=(by_step, bias))
                return self.add_whole(dense, rows.tensor, (rows.tensor.shape[0], bias.size))
        return self._dense(rows, kernel, bias)

    def maximum(self, groups: View, form: Form) -> View:
        """The largest along axis 1 of (positions, candidates, channels): a pool, or else relus."""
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
        """A concatenation. It takes a Merge only if the parts lie in several tensors."""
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

    def _dense(self, rows: View, kernel: Weight, bias: Weight) -> View:
        x, (count, _), units = self.flat(rows.tensor), rows.cells.shape, bias.size
        check_scattered(kernel, x.features, count * units)
        matrix = scattered(kernel, rows.cells, x.features)
        weights = (matrix, bias.take(list(range(units)) * count, 0))
        y = self.add(Layer("Dense", weights=weights), [x], [count * units])
        return View(y, positions((count, units)))
