"""The walk that turns a legal graph into a runtime's layers. Every target builds on it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from kcc.backends.common.listing import LayerInfo, tensor_info
from kcc.backends.common.names import Names, utf8_name
from kcc.backends.output import Destination
from kcc.backends.target import PortInfo, Program, Target
from kcc.compiler import ops
from kcc.compiler.errors import NoDataError, Refusal, UnsupportedError, cause_of
from kcc.compiler.ir.graph import Graph, Node, Port, Value
from kcc.compiler.ir.weights import Weight
from kcc.passes.transforms.legalize import cannot_express

Tensor = TypeVar("Tensor", bound=Hashable)
Layer = TypeVar("Layer", bound=Hashable)
Made = TypeVar("Made")


class Emitter(Generic[Tensor, Layer]):
    """Calls the op table's function for each node. `emitter[value]` is the value's tensor.

    A subclass says what its runtime's tensors and layers are, with the methods under "What a target
    supplies". A function of the table may raise `UnsupportedError`; all are reported together.
    """

    node: Node
    """The node that is being written."""

    def __init__(self, graph: Graph, target: Target, names: Names | None = None) -> None:
        assert target.table is not None
        self.graph, self.target, self.settings = graph, target, target.settings
        self.table, self.training = target.table, target.settings.train
        self.names = names or Names(utf8_name)
        self.tensors: dict[Value, Tensor] = {}
        self.layers: list[Layer] = []
        """In the order of their making, which has producers first."""
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.refusals: list[Refusal] = []
        self.base_name = ""
        """What new layers are named after: the current node or port."""
        self.origin = ""
        """The Keras layer that new layers are written for."""
        self._memo: dict[Hashable, Any] = {}

    # What a target supplies.

    def input(self, port: Port) -> Tensor:
        raise NotImplementedError

    def constant(self, value: Value) -> Tensor:
        """Called once for each constant that is read as a tensor, and not owned by a layer."""
        raise NotImplementedError

    def alias(self, tensor: Tensor, port: Port) -> Tensor:
        """A new tensor with the same elements, for an output that needs one of its own."""
        raise NotImplementedError

    def can_be_output(self, tensor: Tensor, port: Port) -> bool:
        """Whether the port can simply give its name to this tensor, which no earlier output has."""
        return tensor not in self.inputs and not port.value.is_constant

    def producer(self, tensor: Tensor) -> Layer | None:
        raise NotImplementedError

    def reads(self, layer: Layer) -> Iterable[Tensor]:
        raise NotImplementedError

    def describe(self, layer: Layer) -> LayerInfo:
        raise NotImplementedError

    def placeholder(self, value: Value) -> Tensor | None:
        """Stands for a refused node's result, so that the nodes after it can be judged too."""
        return None

    def after_node(self, results: Sequence[Tensor], added: Sequence[Layer]) -> None:
        """A chance to name or annotate what the current node has added."""

    # The walk.

    def run(self) -> Self:
        self.emit_inputs()
        self.emit_nodes(self.graph.nodes())
        self.emit_outputs()
        return self

    def emit_inputs(self) -> None:
        for port in self.graph.inputs:
            self.node, self.base_name, self.origin = port.value.node, port.name, port.name
            self.tensors[port.value] = self.input(port)
            self.inputs.append(self.tensors[port.value])

    def emit_nodes(self, nodes: Iterable[Node]) -> None:
        """Writes those that have no tensors yet, and then raises if any was refused."""
        unwritten: set[Node] = set()
        for node in nodes:
            if isinstance(node.op, ops.Input | ops.Load) or node.result in self.tensors:
                continue
            if unwritten and any(x.node in unwritten for x in node.operands):
                unwritten.add(node)
                continue
            self.base_name, self.origin, first = node.name, node.origin, len(self.layers)
            try:
                results = self.emit_node(node)
            except UnsupportedError as error:
                if cause_of(error, NoDataError):
                    raise  # a weight without values is no limit of the target
                self.refusals.append(node.refusal(error.headline))
                for value in node.results:
                    if (tensor := self.placeholder(value)) is None:
                        unwritten.add(node)
                    else:
                        self.tensors[value] = tensor
            else:
                self.after_node(results, self.layers[first:])
        self.raise_refusals()

    def emit_node(self, node: Node) -> Sequence[Tensor]:
        """Writes one node under the current names."""
        self.node = node
        found = self.table.emitter_of(node.op)(node.op, self, *node.operands)
        results: Sequence[Tensor] = found if len(node.results) > 1 else [found]
        self.node = node
        # A function leaves out the last results if the runtime lacks them and nothing reads them.
        self.tensors.update(zip(node.results, results, strict=False))
        return results

    def emit_body(self, body: Graph) -> None:
        """Writes a loop's body among this graph's layers. Its inputs must have their tensors."""
        loop, name = self.node, self.base_name
        for value in (x for node in body.nodes() if node.operands for x in node.results):
            self.tensors.pop(value, None)  # another loop may have the same body
        for node in body.nodes():
            if node.operands and node.result not in self.tensors:
                self.base_name = f"{name}_{node.name}"
                self.emit_node(node)
        self.node, self.base_name = loop, name

    def emit_outputs(self) -> None:
        for port in self.graph.outputs:
            self.node, self.base_name = port.value.node, port.name
            self.outputs.append(self.emit_output(port))

    def emit_output(self, port: Port) -> Tensor:
        tensor = self[port.value]
        if tensor in self.outputs or not self.can_be_output(tensor, port):
            return self.alias(tensor, port)
        return tensor

    def raise_refusals(self) -> None:
        if self.refusals:
            raise cannot_express(self.graph, self.target.name, self.refusals)

    # For the functions of the op table.

    def __getitem__(self, value: Value) -> Tensor:
        if value not in self.tensors:
            self.tensors[value] = self.constant(value)
        return self.tensors[value]

    @property
    def result(self) -> Value:
        return self.node.result

    def operand(self, value: Value) -> Tensor | Weight:
        """A constant stays a Weight, which a layer may yet hold itself."""
        return value.weight if value.is_constant else self[value]

    def append(self, layer: Layer) -> Layer:
        self.layers.append(layer)
        return layer

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """What `make` gave the first time that it was called with this key."""
        if key not in self._memo:
            self._memo[key] = make()
        made: Made = self._memo[key]
        return made

    def is_fixed(self, weight: Weight) -> bool:
        """Whether it may be computed on, since nothing will train it."""
        return not (self.training and weight.trainable)

    def scalar(self, value: Value) -> float | None:
        """The number in a constant of one element that never changes."""
        if value.is_constant and value.weight.size == 1 and self.is_fixed(value.weight):
            return float(value.weight.read().item())
        return None

    # For the writer.

    def live_layers(
        self,
        roots: Iterable[Tensor] | None = None,
        reads: Callable[[Layer], Iterable[Tensor]] | None = None,
    ) -> list[Layer]:
        """The layers that the `roots` need, or else the ports, in order.

        `reads` is for a variant of the network in which layers read other tensors.
        """
        needed = set(map(self.producer, [*self.inputs, *self.outputs] if roots is None else roots))
        for layer in reversed(self.layers):
            if layer in needed:
                needed.update(map(self.producer, (reads or self.reads)(layer)))
        return [layer for layer in self.layers if layer in needed]

    def ports(
        self, describe: Callable[[Port, Tensor], PortInfo]
    ) -> tuple[list[PortInfo], list[PortInfo]]:
        """The inputs and the outputs of a `Program`."""
        inputs = list(map(describe, self.graph.inputs, self.inputs))
        return inputs, list(map(describe, self.graph.outputs, self.outputs))

    def listing(self, layers: Iterable[Layer] | None = None) -> list[LayerInfo]:
        """What `--print-layers` shows: these layers, or else the live ones."""
        return list(map(self.describe, self.live_layers() if layers is None else layers))


@dataclass(eq=False)
class Instruction:
    """A layer of a plain runtime, and the one tensor that it yields."""

    name: str
    kind: str
    inputs: list[Instruction] = field(default_factory=list)
    weights: list[Weight] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)


class InstructionEmitter(Emitter[Instruction, Instruction]):
    """Ready for a runtime that is a list of named layers.

    It adds three kinds of its own: "Input", "Constant", and "Identity" for an output's alias.
    """

    def add(
        self, kind: str, *operands: Value | Instruction | Weight, **attributes: Any
    ) -> Instruction:
        """Adds a layer, which owns those of its operands that are constants."""
        layer = Instruction(self.names.fresh(self.base_name), kind, attributes=attributes)
        for x in operands:
            if isinstance(x, Weight):
                layer.weights.append(x)
            elif isinstance(x, Instruction):
                layer.inputs.append(x)
            elif x.is_constant:
                layer.weights.append(x.weight)
            else:
                layer.inputs.append(self[x])
        return self.append(layer)

    def program(self, write: Callable[[Destination], None]) -> Program:
        inputs, outputs = self.ports(lambda port, layer: PortInfo.of(port, layer.name))
        return Program(inputs, outputs, write, self.listing())

    def input(self, port: Port) -> Instruction:
        return self.add("Input")

    def constant(self, value: Value) -> Instruction:
        return self.add("Constant", value)

    def alias(self, tensor: Instruction, port: Port) -> Instruction:
        return self.add("Identity", tensor)

    def producer(self, tensor: Instruction) -> Instruction:
        return tensor

    def reads(self, layer: Instruction) -> list[Instruction]:
        return layer.inputs

    def describe(self, layer: Instruction) -> LayerInfo:
        return LayerInfo(
            name=layer.name,
            type=layer.kind,
            inputs=[x.name for x in layer.inputs],
            tensors=[tensor_info(w.name, w.shape, w.read) for w in layer.weights],
            attributes=layer.attributes,
        )
