"""Reads the node of TensorFlow's graph as a call. A TensorFlowOpLayer holds one in JSON."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from typing import Any

from kcc.compiler.keras.functions.values import COMPLEX_TYPES, dtype_of, refuse

# These attributes only repeat what the operands' types say.
_IMPLIED = (
    *("T", "N", "Index", "Tidx", "Tshape", "Tperm", "Tdim", "Tlen", "Tmultiples", "Tpaddings"),
    *("Tindices", "Tparams", "Taxis", "Tshift", "TI", "index_type", "Tk", "Ta", "Tb", "Tindex"),
    *("Tnumsegments", "grad_a", "grad_b", "grad_x", "grad_y"),
)


def raw_call(
    node: Mapping[str, Any], constants: Mapping[str, Any], tensors: list[Any]
) -> tuple[str, list[Any], dict[str, Any]]:
    """The path, operands and keywords. Tensors fill the positions that the constants leave."""
    operands = list(tensors)
    for position in sorted(constants, key=int):
        operands.insert(int(position), constants[position])
    stored = dict(node.get("attr", {}))
    wanted = [name for name in stored if name == "T" or _is_keyword(name)]
    return node_call(node["op"], operands, {name: _attribute(stored[name]) for name in wanted})


def node_call(
    op: str, operands: list[Any], attributes: Mapping[str, Any]
) -> tuple[str, list[Any], dict[str, Any]]:
    """The same for a node whose attributes are plain values."""
    keywords = {name: value for name, value in attributes.items() if _is_keyword(name)}
    if attributes.get("T") not in COMPLEX_TYPES:
        dtype_of(attributes.get("T"))
    if "equation" in keywords:
        operands = [keywords.pop("equation"), *operands]
    return f"raw.{op}", operands, keywords


def _is_keyword(attribute: str) -> bool:
    return attribute not in _IMPLIED and not attribute.startswith("_")


def _attribute(stored: Any) -> Any:
    """An attribute in protobuf's JSON, where integers are strings and strings are base64."""
    ((kind, value),) = dict(stored).items()
    match kind:
        case "i":
            return int(value)
        case "f":
            return float(value)
        case "b":
            return value
        case "s":
            return base64.b64decode(value).decode()
        case "type":
            return str(value).removeprefix("DT_").lower()
        case "list":
            return [_attribute({kind: x}) for kind, items in dict(value).items() for x in items]
    return refuse(f"kcc does not read attributes of kind {kind!r}")
