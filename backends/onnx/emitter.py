"""ONNX nodes in the making.

Repeats are merged and unused nodes are dropped, so a writer may add whatever it might need.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from onnx import helper

from kcc.backends.common.dispatch import Writers, computing_nodes
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.types import Array, DType, Shape, TensorType
from kcc.compiler.ir.weights import Weight

# A constant up to this size is read once and kept, since writers look at biases and scales.
_KEPT_ELEMENTS = 1 << 13


@dataclass(eq=False, slots=True)
class Tensor:
    """A value in the ONNX graph. `hint` is the name that it would like."""

    hint: str = ""
    call: Call | None = None
    weight: Weight | None = None
    """An initializer's data."""
    is_literal: bool = False
    """Whether it is a small initializer that shape inference may need to read."""
    shape: Shape | None = None


@dataclass(eq=False, slots=True)
class Call:
    """One ONNX node. An optional input that is left out is None."""

    op_type: str
    inputs: tuple[Tensor | None, ...]
    attributes: dict[str, Any]
    label: str
    outputs: list[Tensor] = field(default_factory=list)
    body: Body | None = None


@dataclass(eq=False)
class Body:
    """An ONNX graph: the model's, or that of a Scan."""

    calls: list[Call]
    inputs: list[tuple[Tensor, TensorType]]
    outputs: list[tuple[Tensor, TensorType]]


Source: TypeAlias = Tensor | Value | float | None

writes = Writers(Tensor)


def element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Emitter:
    """Writes one graph. `node` is the node being written."""

    node: Node

    def __init__(self, graph: Graph, opset: int, portable: bool = False) -> None:
        self.graph = graph
        self.opset = opset
        self.portable = portable
        """Whether to spend nodes on suiting other runtimes than ONNX Runtime."""
        self.calls: list[Call] = []
        self.tensors: dict[Value, Tensor] = {}
        self.joined: dict[tuple[int, tuple[Value, ...]], Tensor] = {}
        """Concatenations, by axis and parts, that some node already gives in one piece."""
        self._label = ""
        self._memo: dict[Hashable, Any] = {}

    def body(self) -> Body:
        inputs = [(Tensor(p.name, shape=p.value.shape), p.value.type) for p in self.graph.inputs]
        for port, (tensor, _) in zip(self.graph.inputs, inputs, strict=True):
            self.tensors[port.value] = tensor
        for node in computing_nodes(self.graph):
            if node.result not in self.tensors:  # one node may have written both directions
                self.node, self._label = node, node.name
                self.bind(node.results, writes.write(node, self))
        outputs: dict[Tensor, TensorType] = {}
        for port in self.graph.outputs:
            tensor = self[port.value]
            if tensor.call is None or tensor in outputs:  # a port needs a name of its own
                tensor = self.append("Identity", (tensor,), {}, 1).outputs[0]
            tensor.hint = port.name
            outputs[tensor] = port.value.type
        return Body(self.calls, inputs, list(outputs.items()))

    def bind(self, values: Iterable[Value], tensors: Iterable[Tensor]) -> None:
        for value, tensor in zip(values, tensors, strict=True):
            self.tensors[value] = tensor
            tensor.hint = tensor.hint or value.name
            tensor.shape = value.shape

    @property
    def result(self) -> Value:
        return self.node.result

    def __getitem__(self, source: Tensor | Value | float) -> Tensor:
        if isinstance(source, Tensor):
            return source
        if not isinstance(source, Value):
            return self.literal(source, np.float32)
        return self.constant(source) if source.is_constant else self.tensors[source]

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._memo:
            self._memo[key] = make()
        return self._memo[key]

    def add(self, op_type: str, *inputs: Source, **attributes: Any) -> Tensor:
        return self.add_many(op_type, 1, *inputs, **attributes)[0]

    def add_many(self, op_type: str, count: int, *inputs: Source, **given: Any) -> list[Tensor]:
        """A node with `count` outputs. Attributes are hashable, and None leaves one out."""
        tensors = [None if source is None else self[source] for source in inputs]
        while tensors and tensors[-1] is None:
            tensors.pop()
        attributes = {name: value for name, value in given.items() if value is not None}
        key = (op_type, *tensors, *attributes.items())
        call: Call = self.once(key, lambda: self.append(op_type, tensors, attributes, count))
        return call.outputs

    def append(
        self, op_type: str, inputs: Sequence[Tensor | None], attributes: dict[str, Any], count: int
    ) -> Call:
        call = Call(op_type, tuple(inputs), attributes, self._label)
        call.outputs = [Tensor(call=call) for _ in range(count)]
        self.calls.append(call)
        return call

    def cast(self, x: Source, dtype: DType) -> Tensor:
        return self.add("Cast", x, to=element_type(dtype))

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
        tensor: Tensor = self.once(
            (array.dtype, array.shape, array.tobytes()),
            lambda: Tensor(f"{self._label}/const", weight=Weight.of(array, dtype), is_literal=True),
        )
        return tensor

    def constant(
        self, value: Value, shape: Sequence[int] | None = None, perm: Sequence[int] | None = None
    ) -> Tensor:
        """The initializer of a constant, transposed or reshaped."""

        def make() -> Tensor:
            weight = self._memo.get(value.weight, value.weight)
            weight = weight if perm is None else weight.transpose(*perm)
            weight = weight if shape is None else weight.reshape(*shape)
            return self.initializer(weight, value.weight.name or value.name)

        layout = (None if axes is None else tuple(axes) for axes in (shape, perm))
        tensor: Tensor = self.once((value.weight, *layout), make)
        return tensor

    def initializer(self, weight: Weight, hint: str) -> Tensor:
        """Runtimes fold the Cast after a float16 initializer when they load the model."""
        tensor = Tensor(hint, weight=weight)
        return self.cast(tensor, DType.FLOAT32) if weight.dtype == np.float16 else tensor

    def read(self, value: Value) -> Array:
        weight = value.weight
        if weight.size > _KEPT_ELEMENTS:
            return weight.read()
        kept: Weight = self.once(weight, lambda: Weight.of(weight.read(), weight.dtype))
        return kept.read()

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
