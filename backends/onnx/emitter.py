"""Builds ONNX nodes.

Repeats are merged and unused nodes are dropped, so an op's function may add whatever it might need.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from kcc.backends.common.emitter import Emitter
from kcc.backends.common.listing import LayerInfo, tensor_info
from kcc.backends.common.names import Names
from kcc.backends.onnx.schema import element_type
from kcc.backends.target import Target
from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Port, Value
from kcc.compiler.ir.types import Array, DType, Shape
from kcc.compiler.ir.weights import Weight

# A constant up to this size is read once and kept, since ops look at biases and scales.
_KEPT_ELEMENTS = 1 << 13


@dataclass(eq=False, slots=True)
class Tensor:
    """A value in the ONNX graph. The writer makes its unique `name` from `hint`."""

    hint: str = ""
    call: Call | None = None
    weight: Weight | None = None
    """An initializer's data."""
    is_literal: bool = False
    """Whether it is a small initializer that shape inference may need to read."""
    shape: Shape | None = None
    name: str = ""
    grid: ops.FakeQuantize | None = None
    """Only on a port that is int8."""


@dataclass(eq=False, slots=True)
class Call:
    """One ONNX node. An optional input that is left out is None."""

    op_type: str
    inputs: tuple[Tensor | None, ...]
    attributes: dict[str, Any]
    label: str
    outputs: list[Tensor] = field(default_factory=list)
    body: OnnxEmitter | None = None
    """The subgraph of a Scan."""


Source: TypeAlias = Tensor | Value | float | None


class OnnxEmitter(Emitter[Tensor, Call]):
    """Builds one ONNX graph: the model's, or the body of a Scan."""

    def __init__(self, graph: Graph, target: Target, names: Names | None = None) -> None:
        super().__init__(graph, target, names)
        self.opset: int = self.settings.options.opset
        self.portable: bool = self.settings.options.unroll
        """Whether to spend nodes on suiting other runtimes than ONNX Runtime."""
        self.joined: dict[tuple[int, tuple[Value, ...]], Tensor] = {}
        """Concatenations, by axis and parts, that some node already gives in one piece."""
        self._kept: dict[Weight, Weight] = {}
        """For each small constant that has been read, a copy in memory."""

    def input(self, port: Port) -> Tensor:
        return Tensor(port.name, shape=port.value.shape)

    def can_be_output(self, tensor: Tensor, port: Port) -> bool:
        return tensor.call is not None

    def alias(self, tensor: Tensor, port: Port) -> Tensor:
        return self.new_call("Identity", (tensor,), {}, 1).outputs[0]

    def producer(self, tensor: Tensor) -> Call | None:
        return tensor.call

    def reads(self, layer: Call) -> list[Tensor]:
        return [tensor for tensor in layer.inputs if tensor]

    def describe(self, layer: Call) -> LayerInfo:
        """It needs the names that the writer gives."""
        read, outputs = self.reads(layer), [x.name for x in layer.outputs if x.name]
        return LayerInfo(
            name=outputs[0],
            type=layer.op_type,
            inputs=[x.name for x in read if x.weight is None],
            outputs=outputs,
            tensors=[tensor_info(x.name, x.weight.shape, x.weight.read) for x in read if x.weight],
            attributes=layer.attributes,
        )

    def after_node(self, results: Sequence[Tensor], added: Sequence[Call]) -> None:
        self.bind(self.node.results, results)

    def bind(self, values: Iterable[Value], tensors: Iterable[Tensor]) -> None:
        for value, tensor in zip(values, tensors, strict=True):
            self.tensors[value] = tensor
            tensor.hint = tensor.hint or value.name
            tensor.shape = value.shape

    def __getitem__(self, source: Tensor | Value | float) -> Tensor:
        if isinstance(source, Value):
            return super().__getitem__(source)
        return source if isinstance(source, Tensor) else self.literal(source, np.float32)

    def add(self, op_type: str, *inputs: Source, **attributes: Any) -> Tensor:
        return self.add_many(op_type, 1, *inputs, **attributes)[0]

    def add_many(self, op_type: str, count: int, *inputs: Source, **given: Any) -> list[Tensor]:
        """A node with `count` outputs. Attributes are hashable, and None leaves one out."""
        tensors = [None if source is None else self[source] for source in inputs]
        while tensors and tensors[-1] is None:
            tensors.pop()
        attributes = {name: value for name, value in given.items() if value is not None}
        key = (op_type, *tensors, *attributes.items())
        return self.once(key, lambda: self.new_call(op_type, tensors, attributes, count)).outputs

    def new_call(
        self, op_type: str, inputs: Sequence[Tensor | None], attributes: dict[str, Any], count: int
    ) -> Call:
        call = Call(op_type, tuple(inputs), attributes, self.base_name)
        call.outputs = [Tensor(call=call) for _ in range(count)]
        return self.append(call)

    def cast(self, x: Source, dtype: DType) -> Tensor:
        return self.add("Cast", x, to=element_type(dtype))

    def fenced(self, x: Tensor) -> Tensor:
        """`x` through a Max that changes nothing, and that ONNX Runtime fuses nothing across."""
        return self.add("Max", x, -np.inf)

    def with_axes(
        self, op_type: str, x: Source, axes: Iterable[int], since: int = 13, **attributes: Any
    ) -> Tensor:
        """An op whose `axes` are an input from opset `since`, and an attribute before."""
        if self.opset >= since:
            return self.add(op_type, x, self.ints(axes), **attributes)
        return self.add(op_type, x, axes=tuple(axes), **attributes)

    def ints(self, numbers: Iterable[int]) -> Tensor:
        return self.literal(list(numbers), np.int64)

    def literal(self, data: Any, dtype: Any) -> Tensor:
        array = np.asarray(data, dtype)
        key, hint = (array.dtype, array.shape, array.tobytes()), f"{self.base_name}/const"
        return self.once(key, lambda: Tensor(hint, weight=Weight.of(array, dtype), is_literal=True))

    def constant(
        self, value: Value, shape: Sequence[int] | None = None, perm: Sequence[int] | None = None
    ) -> Tensor:
        """The initializer of a constant, transposed or reshaped."""

        def make() -> Tensor:
            weight = self._kept.get(value.weight, value.weight)
            weight = weight if perm is None else weight.transpose(*perm)
            weight = weight if shape is None else weight.reshape(*shape)
            return self.initializer(weight, value.weight.name or value.name)

        layout = (None if axes is None else tuple(axes) for axes in (shape, perm))
        return self.once((value.weight, *layout), make)

    def initializer(self, weight: Weight, hint: str) -> Tensor:
        """Runtimes fold the Cast after a float16 initializer when they load the model."""
        tensor = Tensor(hint, weight=weight)
        return self.cast(tensor, DType.FLOAT32) if weight.dtype == np.float16 else tensor

    def read(self, value: Value) -> Array:
        weight = value.weight
        if weight.size > _KEPT_ELEMENTS:
            return weight.read()
        if weight not in self._kept:
            self._kept[weight] = Weight.of(weight.read(), weight.dtype)
        return self._kept[weight].read()

    def is_all(self, value: Value, number: float) -> bool:
        return value.is_constant and bool((self.read(value) == number).all())

    def unless_zero(self, bias: Value) -> Value | None:
        return None if self.is_all(bias, 0) else bias

    def trimmed(self, value: Value) -> Tensor:
        """An operand that broadcasts: a constant loses its leading 1s, as fusions expect."""
        if not value.is_constant:
            return self[value]
        shape = value.weight.shape
        first = next((axis for axis, size in enumerate(shape) if size != 1), len(shape))
        return self.constant(value, shape[first:] if first else None)
