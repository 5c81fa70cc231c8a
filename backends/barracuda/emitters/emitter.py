"""Walks a legal graph, and keeps track of which layer yields each value."""

from __future__ import annotations

from typing import Any

from kcc.backends.barracuda import constants, shaping
from kcc.backends.barracuda.format import AXES_BY_RANK, Kind, spread
from kcc.backends.barracuda.network import Layer, Network
from kcc.backends.common.dispatch import Writers
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import Shape
from kcc.passes.analysis.constants import scalar_of

writes = Writers(Layer)


def shape_of(value: Value) -> Shape:
    return spread(value.shape, 1)


def axis_of(value: Value, axis: int) -> int:
    return AXES_BY_RANK[value.rank][axis]


class Emitter:
    """`emitter[value]` is the layer that yields a value as float32."""

    node: Node
    """The node that is being written."""

    def __init__(self, net: Network) -> None:
        self.net = net
        self.layers: dict[Value, Layer] = {}
        self.load_nodes: dict[Layer, Node] = {}
        """The node that each Load layer is part of."""
        self._constants: dict[Value | str, Layer] = {}

    def __getitem__(self, value: Value) -> Layer:
        return constants.widened(self.net, self.stored(value))

    @property
    def shape(self) -> Shape:
        """The 8-D shape of the node's result."""
        return shape_of(self.node.result)

    def stored(self, value: Value) -> Layer:
        """The layer of a value, which is float16 for a weight in a float16 file."""
        if value not in self.layers:  # a constant is loaded only if a layer cannot own it
            number = scalar_of(value)
            key = value if number is None else number.hex()
            if key not in self._constants:
                self._constants[key] = self._load(value)
            self.layers[value] = self._constants[key]
        return self.layers[value]

    def _load(self, value: Value) -> Layer:
        layer = constants.exact(self.net, value.weight)
        if layer.kind is Kind.Load:
            layer.name = value.weight.name or f"{self.net.prefix}/constant"
            self.load_nodes[layer] = value.node
        return layer

    def add(self, kind: Kind, *inputs: Layer, **fields: Any) -> Layer:
        """Adds a layer that has the shape of the node's result."""
        return self.net.add(kind, *inputs, shape=self.shape, **fields)

    def as_result(self, x: Layer, *like: Value) -> Layer:
        """`x`, reshaped to the node's result."""
        return shaping.reshape(self.net, x, self.shape, self.lenders(*like))

    def lenders(self, *values: Value) -> list[Layer]:
        """The layers from which open sizes can be read."""
        return [self[value] for value in values if not value.is_constant]

    def emit(self, node: Node) -> None:
        self.node, self.net.prefix = node, node.name
        first_new = len(self.net.layers)
        results = writes.write(node, self)
        self.layers.update(zip(node.results, results, strict=False))  # an LSTM has no last c
        if results[0] in self.net.layers[first_new:]:
            results[0].name = node.name
