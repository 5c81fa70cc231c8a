"""Turns a legal graph into the layers of a Kerasify file."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Set
from dataclasses import replace

import numpy as np

from kcc.backends.common.pruning import needed_layers
from kcc.backends.cost import owner
from kcc.backends.kerasify.emulation.decisions import warn_of_lost_digits
from kcc.backends.kerasify.format import CHAIN_INPUT, CHAIN_OUTPUT, GRAPH, Dialect, Layer, Model
from kcc.backends.kerasify.inputs import input_layout
from kcc.backends.kerasify.kernels import kernel_by_step
from kcc.backends.kerasify.lstm import lstm, simple_cell_as_lstm
from kcc.backends.kerasify.network import NEEDS_SHAPE, Network
from kcc.backends.kerasify.rewrites import extrema
from kcc.backends.kerasify.rewrites.hidden_layers import blocks
from kcc.backends.kerasify.views import (
    View,
    moved,
    only_moves,
    positions,
    sample_sizes,
    size_of,
    storage_order,
    windows,
)
from kcc.backends.target import PortInfo
from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Graph, Node, Port, Value
from kcc.compiler.ir.types import Axes, inverse, known, product
from kcc.compiler.ir.weights import Weight

_EXACT_FLOATS = 1 << 24


class MisplacedError(Exception):
    """The runtime has layers for these nodes, but the layers cannot stand where the nodes do."""

    def __init__(self, nodes: Iterable[Node], reason: str) -> None:
        super().__init__(reason)
        self.obstacles = dict.fromkeys(nodes, reason)


class Planner:
    """`plan` fills in `net`, `inputs` and `outputs`."""

    def __init__(
        self, graph: Graph, dialect: Dialect, exact_layers: Set[str], flat_after: float = math.inf
    ) -> None:
        self.net = Network(flat_after)
        self.origins: dict[Layer, Node] = {}
        self.exact_layers = exact_layers
        self._flat_after = flat_after
        self.inputs: list[PortInfo] = []
        self.outputs: list[PortInfo] = []
        self._graph = graph
        self._dialect = dialect
        self._named = dialect is GRAPH
        self._views: dict[Value, View] = {}

    def plan(self) -> Model:
        """Its layers may be those that only `straighten` and `with_lstms` make writable."""
        graph, net = self._graph, self.net
        names = [net.names.fresh(port.name) for port in (*graph.inputs, *graph.outputs)]
        if not self._named:
            names = [net.names.fresh(CHAIN_INPUT), net.names.fresh(CHAIN_OUTPUT)]
        input_names, output_names = names[: len(graph.inputs)], names[len(graph.inputs) :]
        nodes = graph.nodes()
        recurrent = any(isinstance(node.op, ops.Recurrent | ops.Binary) for node in nodes)
        node = nodes[0]
        try:
            for port, name in zip(graph.inputs, input_names, strict=True):
                node = port.value.node
                self._input(port, name, recurrent)
            for node in nodes:
                self._place(node)
            for port, name in zip(graph.outputs, output_names, strict=True):
                node = port.value.node
                self._output(port, name)
        except UnsupportedError as error:
            raise UnsupportedError(error.headline, [node.refusal(error.headline)]) from None
        named = {layer.name: layer for layer in net.layers}
        ports = [named[name] for name in names]
        layers = needed_layers(net.layers, ports, lambda x: [named[name] for name in x.inputs])
        return Model(self._dialect, tuple(input_names), tuple(output_names), layers)

    def _input(self, port: Port, name: str, recurrent: bool) -> None:
        axes, shape = input_layout(self._graph, port.value, recurrent)
        if self._flat_after == 0:
            axes, shape = tuple(range(port.value.rank)), (product(port.value.shape[1:]),)
        if len(shape) != 2 and known(shape) is None:
            raise UnsupportedError(NEEDS_SHAPE)
        tensor = self.net.add(Layer("Input", name), [], shape)
        self.origins[tensor] = port.value.node
        cells = positions([port.value.shape[axis] for axis in axes]).transpose(inverse(axes))
        self._views[port.value] = View(tensor, cells)
        self.inputs.append(_port_info(port, name if self._named else CHAIN_INPUT, axes, tensor))

    def _output(self, port: Port, name: str) -> None:
        net, view = self.net, self._views[port.value]
        net.subject = port.name
        axes = storage_order(view.cells, size_of(view.tensor), len(view.tensor.shape) == 3)
        if axes is None:  # no port can say where the elements are, so a Dense puts them in order
            size = view.cells.size
            identity = blocks(np.ones((1, 1)), size)
            view = net.project(view.reshaped((1, size)), identity, Weight.zeros(size))
            axes = tuple(range(port.value.rank))
        tensor = (
            net.flat(view.tensor)
            if port.value.rank <= 2 and known(view.tensor.shape)
            else view.tensor
        )
        tensor = net.add(Layer("Activation", name), [tensor], tensor.shape)
        self.outputs.append(_port_info(port, name if self._named else CHAIN_OUTPUT, axes, tensor))

    def _place(self, node: Node) -> None:
        if isinstance(node.op, ops.Input | ops.Load):
            return
        self.net.subject, before = node.name, len(self.net.layers)
        self.net.origin = owner(node)
        if isinstance(node.op, ops.Recurrent):
            self._recurrent(node, node.op)
        else:
            self._views[node.result] = self._result(node).reshaped(node.result.shape)
        self.origins.update(dict.fromkeys(self.net.layers[before:], node))

    def _result(self, node: Node) -> View:
        op, net = node.op, self.net
        if isinstance(op, ops.Concat):
            return net.join([self._views[part] for part in node.operands], op.axis)
        if isinstance(op, ops.Gather) and not only_moves(node):
            return self._embedding(node)
        if isinstance(op, ops.Binary):
            return self._product(node)
        x = self._views[node.operands[0]]
        if only_moves(node):
            return View(x.tensor, moved(node, x.cells))
        if isinstance(op, ops.Unary):
            return net.activate(x, op)
        if isinstance(op, ops.Reduce):
            return self._reduce_max(node, op, x)
        if isinstance(op, ops.Pool):
            cells = windows(op, x.cells, op.window)
            groups = cells.reshape(-1, math.prod(op.window), cells.shape[-1])
            return _in_layout(op, self._maximum(node, View(x.tensor, groups)), node.result)
        assert isinstance(op, ops.Conv | ops.Linear)
        kernel, bias = (operand.weight for operand in node.operands[1:])
        cells = windows(op, x.cells, kernel.shape[:-2]) if isinstance(op, ops.Conv) else x.cells
        matrix = kernel.reshape(-1, bias.size)
        y = net.project(View(x.tensor, cells.reshape(-1, matrix.shape[0])), matrix, bias)
        y = net.activate(y, op.activation)
        return _in_layout(op, y, node.result) if isinstance(op, ops.Conv) else y

    def _product(self, node: Node) -> View:
        sizes = sample_sizes(node.result.shape)
        left, right = (
            View(x.tensor, np.broadcast_to(x.cells, sizes).reshape(-1, sizes[-1]))
            for x in map(self._views.__getitem__, node.operands)
        )
        return self.net.multiply(left, right)

    def _reduce_max(self, node: Node, op: ops.Reduce, x: View) -> View:
        kept = [axis for axis in range(x.cells.ndim) if axis not in op.axes]
        channels = kept[-1:] if len(kept) > 1 else []
        cells = x.cells.transpose(*kept[: len(kept) - len(channels)], *op.axes, *channels)
        sizes = (math.prod(x.cells.shape[axis] for axis in axes) for axes in (op.axes, channels))
        return self._maximum(node, View(x.tensor, cells.reshape(-1, *sizes)))

    def _maximum(self, node: Node, groups: View) -> View:
        if node.origin in self.exact_layers:
            try:
                return self.net.maximum(groups, extrema.EXACT)
            except UnsupportedError:
                warn_of_lost_digits(node)
        return self.net.maximum(groups, extrema.PLAIN)

    def _embedding(self, node: Node) -> View:
        table, ids = node.operands[0].weight, self._views[node.operands[1]]
        source = ids.tensor
        if source.type != "Input" or len(source.shape) != 2 or source.shape[0] != 1:
            raise MisplacedError(
                [node], "its Embedding must be the only layer that reads the input"
            )
        if table.shape[0] > _EXACT_FLOATS:
            raise UnsupportedError(f"its ids are floats, which count only to {_EXACT_FLOATS:,}")
        rows = table.reshape(table.shape[0], -1)
        count, size = rows.shape
        # The runtime finds a row at the float `id * width`, so that must never be rounded.
        width = next(w for w in itertools.count(size) if count * (w // (w & -w)) <= _EXACT_FLOATS)
        padded = rows.map(lambda data: np.pad(data, ((0, 0), (0, width - size))), (count, width))
        embedding = Layer("Embedding", weights=(padded if width > size else rows,))
        y = self.net.add(embedding, [source], (source.shape[1], width))
        return View(y, positions(y.shape)[ids.cells, :size])

    def _recurrent(self, node: Node, op: ops.Recurrent) -> None:
        x = self._views[node.operands[0]]
        kernel, recurrent, bias = (operand.weight for operand in node.operands[1:])
        by_step = kernel_by_step(View(x.tensor, x.cells[0]), kernel) if len(x.cells) == 1 else None
        if by_step is None or not self.net.keeps_shapes:
            raise MisplacedError(
                [node],
                "its LSTM reads only the steps of the input, of an Embedding or of another LSTM, "
                "with no branch beside it",
            )
        if isinstance(op.cell, ops.LstmCell):
            layer = lstm(op.cell, by_step, recurrent, bias, op.sequences)
        else:
            assert isinstance(op.cell, ops.SimpleCell)
            layer = simple_cell_as_lstm(by_step, recurrent, bias, op.cell.activation, op.sequences)
        y = self.net.recur(layer, x.tensor)
        self._views[node.result] = y.reshaped(node.result.shape)
        self._views[node.results[1]] = View(y.tensor, y.cells[-1:])


def _in_layout(op: ops.SpatialOp, rows: View, result: Value) -> View:
    """Cells (positions, channels) in the shape of a spatial op's result."""
    sizes = sample_sizes((result.shape[0], *op.space(result.type), op.channels(result.type)))
    return replace(
        rows, cells=np.moveaxis(rows.cells.reshape(sizes), -1, op.channel_axis(result.rank))
    )


def _port_info(port: Port, name: str, axes: Axes, tensor: Layer) -> PortInfo:
    shape = (-1, *(size if isinstance(size, int) else -1 for size in tensor.shape))
    return PortInfo(name, "float32", tuple(port.perm[axis] for axis in axes), shape)
