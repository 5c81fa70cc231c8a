"""Writes a graph as the text that `parser` reads, one node a line. See docs/reference/ir.md."""

from __future__ import annotations

import dataclasses
import json
import numbers
import re
from collections.abc import Iterator
from enum import Enum
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np

from kcc.compiler.ir import syntax
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.protocols import GraphLike, NodeLike, PortLike, ValueLike
from kcc.compiler.ir.sources import Input, Load
from kcc.compiler.ir.types import Dim, DType, TensorType
from kcc.compiler.ir.weights import Origin, Weight

G = TypeVar("G", bound=GraphLike)

_MAX_LISTED_ELEMENTS = 64
_MAX_FILLED_ELEMENTS = 1 << 16
"""A larger constant is not read just to see whether all its elements are equal."""
_FLAG = "(set)"
"""The value of a field that is written as its name alone."""


def format_graph(graph: GraphLike) -> str:
    return "\n".join(_lines(graph, f"graph {quote(graph.info.name)}", "")) + "\n"


def weights_in_order(graph: GraphLike) -> Iterator[Weight]:
    """The weight of each result of each Load, bodies included, in the order of the text."""
    for node in graph.nodes():
        if isinstance(node.op, Load):
            yield from node.op.weights
        for body in bodies(node.op).values():
            yield from weights_in_order(body)


def graphs_in_order(graph: G) -> Iterator[G]:
    """The graph and the bodies in it, in the order of the text."""
    yield graph
    for node in graph.nodes():
        for body in bodies(node.op).values():
            yield from graphs_in_order(cast(G, body))


def unreadable_fields(op: object) -> list[str]:
    """The fields that could not be read back from the op's text, such as an array."""
    if isinstance(op, Input | Load):
        return []
    if not dataclasses.is_dataclass(op):
        return list(vars(op))
    defaults = {field.name: field.default for field in dataclasses.fields(op)}
    return [
        key
        for key, value in _attributes(op).items()
        if not (value is defaults[key] or _is_graph(value) or _has_text(value))
    ]


def _has_text(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(_has_text, value))
    if dataclasses.is_dataclass(value):
        return not unreadable_fields(value)
    return value is None or isinstance(value, Enum | str | np.bool_ | numbers.Real)


def _lines(graph: GraphLike, heading: str, indent: str) -> Iterator[str]:
    yield f"{indent}{heading}({', '.join(map(_format_port, graph.inputs))}) {{"
    for node in graph.nodes():
        yield f"{indent}  {format_node(node)}{_format_layers(node, in_body=bool(indent))}"
        for name, body in bodies(node.op).items():
            yield from _lines(body, name, f"{indent}    ")
    yield f"{indent}  return {', '.join(map(_format_port, graph.outputs))}"
    yield f"{indent}}}"


def format_node(node: NodeLike) -> str:
    results = ", ".join(map(_reference, node.results))
    operands = f"({', '.join(map(_reference, node.operands))})" if node.operands else ""
    types = ", ".join(format_type(value.type) for value in node.results)
    return f"{results} = {format_op(node.op)}{operands} : {types}"


def _format_layers(node: NodeLike, in_body: bool) -> str:
    if node.layers == syntax.implied_layers(node.name, in_body):
        return ""
    return f"  // {', '.join(map(quote, node.layers)) or syntax.NO_LAYER}"


def format_op(op: Op) -> str:
    if isinstance(op, Load):
        each = [_joined(_weight_fields(weight)) for weight in op.weights]
        text = each[0] if len(set(each)) == 1 else "; ".join(own or "weight" for own in each)
    else:
        text = _joined(op_fields(op))
    kind: type = type(op)
    return class_name(kind) + (f"<{text}>" if text else "")


@cache
def class_name(kind: type) -> str:
    """A plugin's op that is named like one of kcc's own gets a prefix."""
    namesakes = (other for other in syntax.subclasses(Op) if other.__name__ == kind.__name__)
    hidden = not _is_built_in(kind) and any(map(_is_built_in, namesakes))
    return quote("plugin." * hidden + kind.__name__)


def _is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("kcc.")


def bodies(op: Op) -> dict[str, GraphLike]:
    """The fields of an op that hold graphs."""
    return {key: value for key, value in _attributes(op).items() if _is_graph(value)}


def _is_graph(value: object) -> bool:
    return hasattr(value, "nodes") and isinstance(value, GraphLike)  # the first test is faster


def _attributes(op: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(op):
        return dict(vars(op))
    return {field.name: getattr(op, field.name) for field in dataclasses.fields(op) if field.init}


def op_fields(op: object) -> dict[str, str]:
    """The fields that differ from their defaults, as text. Bodies are left out."""
    if isinstance(op, Input):
        return {}
    if isinstance(op, Load):
        each = [_weight_fields(weight) for weight in op.weights]
        keys = dict.fromkeys(key for fields in each for key in fields)
        texts = {key: [fields.get(key, "") for fields in each] for key in keys}
        return {key: own[0] if len(set(own)) == 1 else "; ".join(own) for key, own in texts.items()}
    kind: type = type(op)
    defaults = _defaults(kind)
    fields = {key: _format_field(x) for key, x in _attributes(op).items() if not _is_graph(x)}
    return {key: text for key, text in fields.items() if text != defaults.get(key)}


@cache
def _defaults(kind: type) -> dict[str, str]:
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return {
        f.name: _format_field(f.default) for f in fields if f.default is not dataclasses.MISSING
    }


def _joined(fields: dict[str, str]) -> str:
    return ", ".join(key if text == _FLAG else f"{key}={text}" for key, text in fields.items())


def _weight_fields(weight: Weight) -> dict[str, str]:
    """A model's weight is never read: it may be absent, or large."""
    fields = {}
    if weight.origin is not Origin.MODEL and (value := _literal(weight)):
        fields["value"] = value
        if weight.origin is Origin.LITERAL and weight.size > 1:
            fields["literal"] = _FLAG
    elif weight.origin is not Origin.MODEL or weight.elided:
        fields["elided"] = _FLAG
    if weight.precision_sensitive:
        fields["sensitive"] = _FLAG
    if weight.dtype == np.float16:
        fields["stored"] = "f16"
    return fields


def _literal(weight: Weight) -> str | None:
    """One number if all the elements are equal, else a flat list if that is short."""
    if weight.size > _MAX_FILLED_ELEMENTS:
        return None
    data = weight.read().ravel()
    if data.size and data.tobytes() == data[:1].tobytes() * data.size:
        return _format_element(data[0])
    if data.size > _MAX_LISTED_ELEMENTS:
        return None
    texts = [_format_element(element) for element in data]
    return texts[0] if set(texts) == {"nan"} else f"[{','.join(texts)}]"


def _format_element(element: Any) -> str:
    """With the fewest digits that give the same element back."""
    if isinstance(element, np.floating) and type(element)(short := float(str(element))) == element:
        return _format_field(short)
    return _format_field(element.item())


def format_type(type_: TensorType) -> str:
    if type_.dtype is DType.UNKNOWN:
        return "?"
    return f"{syntax.TYPE_NAMES[type_.dtype]}[{','.join(map(_format_size, type_.shape))}]"


def _format_size(size: Dim) -> str:
    if isinstance(size, numbers.Integral | int):
        return str(size)
    names = (n if syntax.symbol_end(n, 0) == len(n) else json.dumps(n) for n in size.names)
    return str(dataclasses.replace(size, names=tuple(names)))


def quote(name: str) -> str:
    return name if syntax.WORD.fullmatch(name) else json.dumps(name)


def _reference(value: ValueLike) -> str:
    if value.label or len(value.node.results) == 1:
        return f"%{quote(value.name)}"
    return f"%{quote(value.node.name)}#{value.index}"


def _format_port(port: PortLike) -> str:
    axes = f" axes={_format_field(port.axes)}" if port.axes else ""
    state = f" state={quote(port.state)}" if port.state else ""
    return f"{quote(port.name)}={_reference(port.value)}{axes}{state}"


def _format_field(value: object) -> str:
    if isinstance(value, Enum):
        return quote(value.name.lower())
    if isinstance(value, str):
        looks_like_a_word = re.match("[A-Za-z_]", value) and value not in syntax.KEYWORDS
        return quote(value) if looks_like_a_word else json.dumps(value)
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if value is None or isinstance(value, numbers.Integral):
        return str(value)
    if isinstance(value, numbers.Real):
        return repr(float(value)).removesuffix(".0")
    if isinstance(value, tuple | list):
        return f"[{','.join(map(_format_field, value))}]"
    if not dataclasses.is_dataclass(value):
        return f"?{quote(type(value).__name__)}"
    if syntax.SIZE_OF.fullmatch(str(value)):
        return str(value)
    fields = op_fields(value)
    if isinstance(value, Op) and list(fields) == ["fn"]:  # an activation
        return fields["fn"]
    return f"{class_name(value.__class__)}({_joined(fields)})"
