"""Reads the node of TensorFlow's graph that a TensorFlowOpLayer holds, as a call."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from typing import Any

from kcc.compiler.keras.functions.values import COMPLEX_TYPES, dtype_of, refuse

# These attributes only repeat what the operands' types say.
_IMPLIED = (
    *("T", "N", "Index", "Tidx", "Tshape", "Tperm", "Tdim", "Tlen", "Tmultiples", "Tpaddings"),
    *("Tindices", "Tparams", "Taxis", "Tshift", "TI", "index_type"),
)


def raw_call(
    node: Mapping[str, Any], constants: Mapping[str, Any], tensors: list[Any]
) -> tuple[str, list[Any], dict[str, Any]]:
    """The path, operands and keywords. Tensors fill the positions that the constants leave."""
    operands = list(tensors)
    for position in sorted(constants, key=int):
        operands.insert(int(position), constants[position])
    stored = dict(node.get("attr", {}))
    keywords = {
        name: _attribute(value)
        for name, value in stored.items()
        if name not in _IMPLIED and not name.startswith("_")
    }
    if "T" in stored and _attribute(stored["T"]) not in COMPLEX_TYPES:
        dtype_of(_attribute(stored["T"]))
    if "equation" in keywords:
        operands.insert(0, keywords.pop("equation"))
    return f"raw.{node['op']}", operands, keywords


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
