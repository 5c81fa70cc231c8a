"""The text form of a graph: one line for each node, stable enough to diff and to test against."""

import dataclasses
import json
import re

from kcc.compiler.ir.graph import Graph, Node, Port, Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ops import Load, Unary

_PLAIN_NAME = re.compile(r"[\w./#-]+", re.ASCII)


def format_graph(graph: Graph) -> str:
    lines = [f"graph {quote(graph.info.name)}({', '.join(map(_format_port, graph.inputs))}) {{"]
    lines += [f"  {format_node(node)}" for node in graph.nodes()]
    lines += [f"  return {', '.join(map(_format_port, graph.outputs))}", "}"]
    return "\n".join(lines) + "\n"


def format_node(node: Node) -> str:
    results = ", ".join(map(_reference, node.results))
    operands = f"({', '.join(map(_reference, node.operands))})" if node.operands else ""
    types = ", ".join(str(value.type) for value in node.results)
    origin = f"  // {', '.join(map(quote, node.layers))}" if len(node.layers) > 1 else ""
    return f"{results} = {format_op(node.op)}{operands} : {types}{origin}"


def format_op(op: Op) -> str:
    fields = ", ".join(f"{key}={text}" for key, text in op_fields(op).items())
    return f"{type(op).__name__}<{fields}>" if fields else type(op).__name__


def op_fields(op: object) -> dict[str, str]:
    """The fields that differ from their defaults, as text."""
    if isinstance(op, Load):
        fields = {"stored": "f16"} if any(w.dtype == "float16" for w in op.weights) else {}
        only = op.weights[0]
        if len(op.weights) == 1 and only.size == 1 and not only.name:
            fields["value"] = _format_field(only.read().item())
        return fields
    if not dataclasses.is_dataclass(op):
        return {}
    return {
        field.name: _format_field(getattr(op, field.name))
        for field in dataclasses.fields(op)
        if field.repr and getattr(op, field.name) != field.default
    }


def quote(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else json.dumps(name)


def _reference(value: Value) -> str:
    return f"%{quote(value.name)}"


def _format_port(port: Port) -> str:
    axes = f" axes={_format_field(port.axes)}" if port.axes else ""
    return f"{quote(port.name)}={_reference(port.value)}{axes}"


def _format_field(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str):
        return quote(value)
    if isinstance(value, tuple):
        return f"[{','.join(map(_format_field, value))}]"
    if isinstance(value, Unary) and not value.alpha and not value.beta:
        return value.fn
    if dataclasses.is_dataclass(value) and type(value).__str__ is object.__str__:
        fields = ", ".join(f"{key}={text}" for key, text in op_fields(value).items())
        return f"{type(value).__name__}({fields})"
    return str(value)
