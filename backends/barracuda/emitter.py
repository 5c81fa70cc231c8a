"""Turns a legal graph into a model: its constants, ports, memories and final names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kcc.backends.barracuda import constants, shaping
from kcc.backends.barracuda.format import AXES_BY_RANK, Kind, N, spread
from kcc.backends.barracuda.network import Layer, Network
from kcc.backends.barracuda.writer import Memory, Model
from kcc.backends.target import Target
from kcc.compiler.ir.graph import Graph, Node, Port, Value
from kcc.compiler.ir.types import Shape, known
from kcc.passes.analysis.constants import scalar_of


def shape_of(value: Value) -> Shape:
    return spread(value.shape, 1)


def axis_of(value: Value, axis: int) -> int:
    return AXES_BY_RANK[value.rank][axis]


class BarracudaEmitter(Network):
    """`e[value]` is the layer that yields a value as float32."""

    def __init__(self, graph: Graph, target: Target) -> None:
        super().__init__(graph, target)
        self._load_nodes: dict[Layer, Node] = {}
        """The node that each Load layer is part of."""

    def __getitem__(self, value: Value) -> Layer:
        return constants.widened(self, self.stored(value))

    def stored(self, value: Value) -> Layer:
        """The layer of a value, which is float16 for a weight in a float16 file."""
        return super().__getitem__(value)

    @property
    def shape(self) -> Shape:
        """The 8-D shape of the node's result."""
        return shape_of(self.result)

    def add_result(self, kind: Kind, *inputs: Layer, **fields: Any) -> Layer:
        """Adds a layer that has the shape of the node's result."""
        return self.add(kind, *inputs, shape=self.shape, **fields)

    def as_result(self, x: Layer, *like: Value) -> Layer:
        """`x`, reshaped to the node's result."""
        return shaping.reshape(self, x, self.shape, self.shape_operands(*like))

    def shape_operands(self, *values: Value) -> list[Layer]:
        """The layers from which dynamic sizes can be read."""
        return [self[value] for value in values if not value.is_constant]

    def input(self, port: Port) -> Layer:
        return Layer(None, (), shape_of(port.value), port.name)

    def emit_inputs(self) -> None:
        super().emit_inputs()
        ports = list(zip(self.graph.inputs, self.inputs, strict=True))
        self.data_inputs = [layer for port, layer in ports if not port.state]
        self.tensors |= {port.value: self._read_memory(port, x) for port, x in ports if port.state}

    def _read_memory(self, port: Port, memory: Layer) -> Layer:
        """A memory that is not fed has batch 1, so it is stretched to the input's.

        Adding to it also keeps the runtime from forecasting a wrong shape for whatever reads it.
        """
        if known(port.value.shape[1:]) is None:
            raise self.graph.info.unsupported(
                f"the state {port.name!r} needs a fixed size; use --input-shape"
            )
        self.base_name = port.name
        batch = shaping.filled(self, shaping.corner(self, self.data_inputs[0], N), 0.0)
        return self.add(Kind.Add, memory, batch, shape=memory.shape)

    def constant(self, value: Value) -> Layer:
        number = scalar_of(value)
        return self.once(value if number is None else number.hex(), lambda: self._load(value))

    def _load(self, value: Value) -> Layer:
        layer = constants.exact(self, value.weight)
        if layer.kind is Kind.Load:
            layer.name = value.weight.name or f"{self.base_name}/constant"
            self._load_nodes[layer] = value.node
        return layer

    def after_node(self, results: Sequence[Layer], added: Sequence[Layer]) -> None:
        if results[0] in added:
            results[0].name = self.base_name

    def can_be_output(self, tensor: Layer, port: Port) -> bool:
        return tensor.kind not in (None, Kind.Load)

    def alias(self, tensor: Layer, port: Port) -> Layer:
        return self.add(Kind.Nop, tensor)

    def finish(self) -> Model:
        """Call it once, after `run`."""
        results = list(zip(self.graph.outputs, self.outputs, strict=True))
        for port, layer in results:
            layer.name = port.name
        constants.add_table(self)
        layers = self.live_layers()
        for layer in dict.fromkeys((*self.inputs, *self.outputs, *layers)):
            layer.rename(self.names.fresh(layer.name))
        states = {port.state: layer for port, layer in results if port.state}
        sources = zip(self.graph.inputs, self.inputs, strict=True)
        return Model(
            self.version,
            self.half,
            self.data_inputs,
            [layer for port, layer in results if not port.state],
            [Memory(layer, states[port.state]) for port, layer in sources if port.state],
            self._join_loads(layers),
            self.graph.info.keras_version,
        )

    def _join_loads(self, layers: Sequence[Layer]) -> list[Layer]:
        """The constants of one Load node as one layer, which yields each under its own name."""
        groups: dict[Node | Layer, list[Layer]] = {}
        for layer in layers:
            groups.setdefault(self._load_nodes.get(layer, layer), []).append(layer)
        joined = []
        for first, *others in groups.values():
            if others:
                tensors = tuple(layer.tensors[0] for layer in (first, *others))
                first = replace(first, name=self.names.fresh("constants"), tensors=tensors)
            joined.append(first)
        return joined
