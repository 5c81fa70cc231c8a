"""TensorFlow's nodes, functions, attributes and tensors, as plain values.

Damage raises whatever the parser or NumPy raises, for the caller to report.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kcc.compiler import limits
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.types import BATCH, Array, TensorType
from kcc.compiler.keras.containers.tensors import BFLOAT16, lazy_weight
from kcc.compiler.keras.traced.schema import graphs

_TYPE_NAMES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    7: "string",
    8: "complex64",
    9: "int64",
    10: "bool",
    14: "bfloat16",
    17: "uint16",
    18: "complex128",
    19: "float16",
    20: "resource",
    21: "variant",
    22: "uint32",
    23: "uint64",
}
_VALUE_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "int64": "int64_val",
    "bool": "bool_val",
    **dict.fromkeys(("int32", "uint8", "int16", "int8", "uint16"), "int_val"),
    **dict.fromkeys(("float16", "bfloat16"), "half_val"),
    "complex64": "scomplex_val",
}
_REFERENCE_TYPES = 100
"""TensorFlow 1 adds this to the type of a variable."""
REALS = ("float16", "bfloat16", "float32", "float64")


class TypeName(str):
    """An attribute that names an element type."""


class Callee(str):
    """An attribute that names a function."""


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[int | None, ...] | None
    dtype: str

    @staticmethod
    def of(message: Any, name: str = "") -> TensorSpec:
        return TensorSpec(name or message.name, _shape(message.shape), _type_name(message.dtype))

    def takes(self, x: TensorType) -> bool:
        """Whether a function traced for it is right for such a tensor, but for a fixed batch."""
        if x.dtype != ("float32" if self.dtype in REALS else self.dtype):
            return False
        return self.shape is None or (
            len(self.shape) == x.rank
            and all(
                n in (None, size) or size == BATCH
                for n, size in zip(self.shape, x.shape, strict=True)
            )
        )


class Endpoint(NamedTuple):
    """A result of a node, or a function's parameter."""

    node: str
    port: str = ""
    """The op's name for the result. Only a function's nodes give one."""
    position: int = 0

    @staticmethod
    def parse(text: str) -> Endpoint:
        node, *rest = text.split(":")
        return Endpoint(node, "".join(rest[:-1]), int(rest[-1]) if rest else 0)


class Node(NamedTuple):
    name: str
    op: str
    inputs: list[Endpoint]
    attributes: dict[str, Any]
    after: Sequence[str] = ()
    """The nodes that must run first, though it reads nothing of them."""

    @staticmethod
    def parse(data: bytes) -> Node:
        message = graphs.NodeDef.FromString(data)
        inputs = [Endpoint.parse(text) for text in message.input if not text.startswith("^")]
        attributes = {x.key: _attribute(x.value) for x in message.attr if x.key[:1] != "_"}
        after = [text[1:] for text in message.input if text.startswith("^")]
        return Node(message.name, message.op, inputs, attributes, after)


@dataclass(frozen=True, eq=False)
class Function:
    parameters: Sequence[str]
    nodes: Mapping[str, Node]
    results: Sequence[Endpoint]

    @staticmethod
    def parse(data: bytes) -> Function:
        message = graphs.FunctionDef.FromString(data)
        returned = {entry.key: entry.value for entry in message.ret}
        return Function(
            [argument.name for argument in message.signature.input_arg],
            parse_nodes(message.node_def),
            [Endpoint.parse(returned[result.name]) for result in message.signature.output_arg],
        )

    @cached_property
    def needed(self) -> list[Node]:
        """The nodes that the results depend on, each after its inputs."""
        order: list[Node] = []
        done = dict.fromkeys(self.parameters, True)
        pending = [(end.node, False) for end in reversed(self.results)]
        while pending:
            name, has_inputs = pending.pop()
            if has_inputs:
                done[name] = True
                order.append(self.nodes[name])
            elif name not in done:
                done[name] = False
                node = self.nodes[name]
                # Only this op closes a cycle, in a loop of TensorFlow 1.
                inputs = [] if node.op == "NextIteration" else node.inputs
                pending += [(name, True), *((end.node, False) for end in reversed(inputs))]
            elif not done[name]:
                raise ValueError(f"the node {name!r} depends on itself")
        return order

    def origin(self, end: Endpoint) -> Endpoint:
        """What a result is a copy of."""
        for _ in range(limits.MAX_NESTING):
            node = self.nodes.get(end.node)
            if node is None or node.op != "Identity" or not node.inputs:
                break
            end = node.inputs[0]
        return end


def counted(items: Sequence[Any], what: str) -> Sequence[Any]:
    if len(items) > limits.MAX_NODES:
        raise ValueError(f"its {what} are past the limit of {limits.MAX_NODES:,}")
    return items


def parse_nodes(packed: Sequence[bytes]) -> dict[str, Node]:
    return {node.name: node for node in map(Node.parse, counted(packed, "nodes"))}


def _type_name(number: int) -> TypeName:
    return TypeName(_TYPE_NAMES.get(number % _REFERENCE_TYPES, f"type {number}"))


def _shape(message: Any) -> tuple[int | None, ...] | None:
    if message.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in message.dim)


_READERS: dict[str, Any] = {
    "s": lambda data: data.decode(errors="replace"),
    "type": _type_name,
    "shape": _shape,
    "func": lambda message: Callee(message.name),
}


def _attribute(message: Any) -> Any:
    is_list = message.HasField("list")
    values = [
        _READERS[field.name](item) if field.name in _READERS else item
        for field, items in (message.list if is_list else message).ListFields()
        for item in items
    ]
    return values if is_list else next(iter(values), None)


def array_of(node: Node) -> Array:
    """A constant's elements. A list of them that stops short repeats its last."""
    tensor = node.attributes.get("value")
    if not isinstance(tensor, graphs.Tensor):
        raise ValueError(f"the constant {node.name!r} has no value")
    name, shape = _type_name(tensor.dtype), tuple(dim.size for dim in tensor.tensor_shape.dim)
    if name == "string":
        raise UnsupportedError("it is text, and kcc has only numbers; save a signature without it")
    if name not in _VALUE_FIELDS:
        raise UnsupportedError(f"kcc has no element type {name!r}")
    count, dtype = math.prod(shape), BFLOAT16 if name == "bfloat16" else np.dtype(name)
    if min(shape, default=0) < 0 or count > limits.MAX_SYNTHETIC_ELEMENTS:
        raise UnsupportedError(
            f"a constant is past the limit of {limits.MAX_SYNTHETIC_ELEMENTS:,} elements"
        )
    if content := tensor.tensor_content:
        data = np.frombuffer(content, dtype)
    else:
        listed: dict[str, Any] = {"half_val": np.dtype("u2"), "scomplex_val": np.dtype("f4")}
        field = _VALUE_FIELDS[name]
        data = np.array(getattr(tensor, field)).astype(listed.get(field, dtype)).view(dtype)
        data = data if data.size else np.zeros(min(count, 1), dtype)
        data = data if data.size == count else np.pad(data, (0, count - data.size), "edge")
    data = data.reshape(shape)
    return lazy_weight("", shape, dtype, lambda: data).read() if name in REALS else data


def structure(message: Any) -> Any:
    """Arguments or results, with a `TensorSpec` for each tensor. What kcc cannot read is `...`."""
    for field, value in message.ListFields():
        match field.name:
            case "none":
                return None
            case "tensor":
                return TensorSpec.of(value)
            case "list" | "tuple":
                return [structure(item) for item in value.values]
            case "dict":
                return {entry.key: structure(entry.value) for entry in value.fields}
            case "named_tuple":
                return [structure(entry.value) for entry in value.fields]
        return value[0]
    return ...


def specs_in(items: Iterable[Any]) -> list[TensorSpec]:
    return [item for item in items if isinstance(item, TensorSpec)]
