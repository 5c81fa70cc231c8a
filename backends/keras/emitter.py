"""Turns a graph into calls of Keras layers and of `keras.ops`.

A layer that was lowered to several nodes is put together again at its last node, whose function
looks back and writes one call. What the earlier nodes wrote is then dead, and is dropped. The
class of the layer that a node came from only ever chooses between forms that compute the same.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from kcc.backends.common.emitter import Emitter
from kcc.backends.keras.model import Call, Operation, Tensor
from kcc.backends.keras.parameters import layer_with, parameter_of, roots
from kcc.backends.target import Target
from kcc.compiler.ir.graph import Graph, Node, Port, Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.weights import Origin, Weight

# A larger constant goes in the weights file, since the config would spell out every number.
_MAX_SPELT_ELEMENTS = 1024
_NAMING: dict[str, dict[str, str]] = {"Activation": {"activation": "linear"}, "Identity": {}}
_HAS_ACTIVATION = re.compile(r"Conv\dD|Dense")
_DROPS_MASKS = re.compile(r"Conv\dD|Pooling|Flatten|Reshape")


class KerasEmitter(Emitter[Tensor, Call]):
    def __init__(self, graph: Graph, target: Target, tied: Collection[Weight] = ()) -> None:
        """`tied` are weights that unlike layers share, and that no one layer can thus own."""
        super().__init__(graph, target)
        self._tied = tied
        self.kept_effects: set[Node] = set()
        """The TrainingEffect nodes that some layer has taken over."""

    @property
    def source_class(self) -> str:
        """The class of the layer that the current node came from, if any."""
        return self.graph.info.class_of(self.origin)

    @cached_property
    def parts(self) -> Mapping[str, list[Node]]:
        """The nodes that each layer was lowered to."""
        found: dict[str, list[Node]] = {}
        for node in self.graph.nodes():
            found.setdefault(node.layer, []).append(node)
        return found

    def emit_node(self, node: Node) -> Sequence[Tensor]:
        self.origin = node.layer
        return super().emit_node(node)

    def after_node(self, results: Sequence[Tensor], added: Sequence[Call]) -> None:
        """Brings back the layers that only give a tensor a name, and so have no node."""
        for value in self.node.results:
            for output in value.layer_outputs:
                self.origin = output.layer
                if self.source_class in _NAMING and not (output.layer in self.parts or output.axes):
                    config = _NAMING[self.source_class]
                    self.tensors[value] = self.layer(self.source_class, value, **config)

    def is_inner(self, x: Value) -> bool:
        """Whether it is a step within the current layer, which nothing else reads."""
        return bool(x.node.operands) and x.node.layer == self.origin and self.graph.has_one_use(x)

    def open_layer(self, x: Value) -> Operation | None:
        """The Dense or the convolution that gave `x`, if the current node may become part of it."""
        if not self.is_inner(x):
            return None
        layer = self[x].call.operation
        is_open = _HAS_ACTIVATION.search(layer.kind) and "activity_regularizer" not in layer.config
        return layer if is_open else None

    def is_tied(self, weight: Weight) -> bool:
        return any(root in self._tied for root in roots(weight))

    def call(
        self,
        operation: Operation,
        *args: Any,
        role: str = "",
        masks: bool = False,
        stepwise: bool = False,
        **kwargs: Any,
    ) -> Tensor:
        """The first result of a new call. With `masks`, the layer makes a mask of its own."""
        call = Call(operation, args, kwargs, self.origin, role, stepwise=stepwise)
        passes = operation.is_layer and not _DROPS_MASKS.search(operation.kind)
        passes = passes and operation.config.get("return_sequences", True)
        masked = masks or (passes and ("mask" in kwargs or any(x.call.masked for x in call.inputs)))
        return Tensor(self.append(replace(call, masked=masked)))

    def layer(self, kind: str, x: Value | Tensor | Sequence[Value], **config: Any) -> Tensor:
        """Calls a layer that has no weights."""
        if isinstance(x, Value | Tensor):
            return self.call(Operation(kind, config), self[x] if isinstance(x, Value) else x)
        return self.call(Operation(kind, config), [self[part] for part in x])

    def function(self, kind: str, *args: Any, **config: Any) -> Tensor:
        """Calls one of `keras.ops`. Small constants that never train are spelt out in the call."""
        given = [self._operand(x) if isinstance(x, Value) else x for x in args]
        if isinstance(args[0], Value) and not any(isinstance(x, Tensor) for x in given):
            given[0] = self[args[0]]  # Keras has no node without a tensor
        return self.call(Operation.function(kind, config), *given)

    def redo(self, x: Value, **changes: Any) -> Tensor:
        """The call that gave `x` once more, with other fields."""
        return Tensor(self.append(replace(self[x].call, **changes)), self[x].position)

    def flipped(self, x: Tensor, axis: int) -> Tensor:
        """Two flips cancel: one follows a layer that goes backwards, and the graph has another."""
        if x.call.operation.kind == "Flip" and x.call.operation.config["axis"] == axis:
            return x.call.inputs[0]
        return self.function("Flip", x, axis=axis)

    def unmasked(self, x: Value) -> Tensor:
        """For a layer that would heed a mask which Keras has passed along by itself."""
        if not self[x].call.masked:
            return self[x]
        times = Operation.function("Multiply", {})
        return self.once(("unmasked", self[x]), lambda: self.call(times, self[x], 1.0, role="bare"))

    def _operand(self, x: Value) -> Any:
        if not x.is_constant or self._is_held(x.weight):
            return self[x]
        if x.weight.size == 1 and x.weight.dtype.kind == "f" and x.weight.origin != Origin.MODEL:
            return short_float(x.weight.read().item())
        return x.weight.astype(x.type.dtype)

    def _is_held(self, weight: Weight) -> bool:
        is_large = weight.size > _MAX_SPELT_ELEMENTS
        trains = parameter_of(weight, self.node, in_layer=False).trainable
        return weight.dtype.kind == "f" and (is_large or trains)

    def embedding(self, table: Weight, **config: Any) -> Operation:
        rows, columns = table.shape
        weights = [("embeddings", table)]
        return layer_with(
            "Embedding", self.node, weights, input_dim=rows, output_dim=columns, **config
        )

    def _hold(self, weight: Weight) -> Tensor:
        """A weight by itself. Keras has no layer for that, so it is the rows of an Embedding."""
        return self.once(("held", weight), lambda: self._look_up(weight))

    def _look_up(self, weight: Weight) -> Tensor:
        if weight.sources and self.is_tied(weight):
            return self._rearrange(weight)
        table = weight if len(weight.shape) == 2 else weight.reshape(1, -1)
        trains = parameter_of(weight, self.node, in_layer=self.is_tied(weight)).trainable
        ids = self._anchored(Weight.of(np.arange(table.shape[0]), np.int32))
        role = weight.name.rpartition("/")[2] or "constant"
        rows = self.call(self.embedding(table).having(trainable=trains), ids, role=role)
        return rows if table is weight else self.function("Reshape", rows, newshape=weight.shape)

    def _rearrange(self, weight: Weight) -> Tensor:
        """Moves the elements at run time, so that the gradient reaches the one stored copy."""
        sources = [self._hold(source) for source in weight.sources]
        if weight.move[0] == "transpose":
            return self.function("Transpose", *sources, axes=weight.move[1])
        if weight.move[0] == "reshape":
            return self.function("Reshape", *sources, newshape=weight.shape)
        flat = [self.function("Reshape", source, newshape=(-1,)) for source in sources]
        joined = self.function("Concatenate", flat, axis=0) if len(flat) > 1 else flat[0]
        positions = Weight.synthetic(weight.shape, weight.positions, np.int32)
        return self.function("Take", joined, positions, axis=0)

    def _anchored(self, weight: Weight) -> Tensor:
        """A constant as a tensor. Every tensor must descend from an input, so it is 0 + itself."""

        def zero() -> Tensor:
            element = self.function(
                "GetItem", self.inputs[0], [0] * self.graph.inputs[0].value.rank
            )
            return self.function("ZerosLike", element, dtype=weight.dtype.name)

        kind = "LogicalOr" if weight.dtype.kind == "b" else "Add"
        return self.function(kind, self.once(("zero", weight.dtype), zero), weight)

    def input(self, port: Port) -> Tensor:
        shape = [size if isinstance(size, int) else None for size in port.value.shape]
        shape[0] = shape[0] or self.settings.batch_size
        config = {"batch_shape": shape, "dtype": str(port.value.type.dtype)}
        return self.call(Operation("InputLayer", config))

    def constant(self, value: Value) -> Tensor:
        weight = value.weight
        if self._is_held(weight) or self.is_tied(weight):
            return self._hold(weight)
        return self._anchored(weight.astype(value.type.dtype))

    def can_be_output(self, tensor: Tensor, port: Port) -> bool:
        """Keras names an output after its layer, and losses are matched by those names."""
        is_alone = len(self.graph.outputs) == 1 and port.name in self.graph.info.layers
        return tensor not in self.inputs and (is_alone or tensor.call.origin == port.name)

    def alias(self, tensor: Tensor, port: Port) -> Tensor:
        self.origin = port.name
        return self.layer("Identity", tensor)

    def producer(self, tensor: Tensor) -> Call:
        return tensor.call

    def reads(self, layer: Call) -> list[Tensor]:
        return layer.inputs


def operands_of(x: Value, op: Op) -> tuple[Value, ...]:
    """Those of the node that gave `x`, if it has this op."""
    return x.node.operands if x.op == op else ()


def short_float(number: float) -> float:
    """The shortest decimal that is the same float32."""
    return float(str(np.float32(number))) if math.isfinite(number) else number
