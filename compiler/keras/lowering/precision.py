"""Warns where float32 cannot stand in for the element type that Keras computes in.

The IR holds float64, and integers such as int16, as float32. Most models that have them compute the
same, so a warning needs a step that tells the types apart.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kcc.compiler import ops
from kcc.compiler.errors import KccError
from kcc.compiler.ir.graph import Graph, Node, Value, operands_first
from kcc.compiler.ir.large_integers import holds_large_integers
from kcc.compiler.ir.types import Array, DType
from kcc.compiler.keras.model import LayerSpec
from kcc.compiler.keras.stored import Dialect

FLOAT64 = "float64"
INTEGER_TYPES = ("int8", "int16", "uint16", "uint32", "uint64")
WHOLE_TYPES = (*INTEGER_TYPES, "bool", "uint8", "int32", "int64")
"""Those without fractions, whether the IR has them or not."""

# Other layers turn integers into floats before they compute.
_KEEP_INTEGERS = ("Add", "Subtract", "Multiply", "Maximum", "Minimum", "Dot", "Concatenate")
_SCALING, _ON_IMAGES = "Rescaling|Resizing", "CenterCrop|Random.*"
_GIVING_INTEGERS = "InputLayer|.*Lookup|Hash.*|Discretization|CategoryEncoding|FeatureSpace"
_MOVES = (ops.Reshape, ops.Flatten, ops.Transpose, ops.Slice, ops.Broadcast, ops.Tile, ops.Pad)
_CHOOSING = ("min", "max", "abs", "relu", "clip", "neg", "sign")
_WRAPPING = ("add", "sub", "mul", "pow", "power", "sum", "prod")
_NEED_EVERY_DIGIT = ("floor", "ceil", "round", "sin", "cos", "tan")
_WEIGHTED = (ops.Linear, ops.SpatialOp, ops.Recurrent, ops.BatchNorm, ops.Normalize)
# In float32, a number this many times the spread around it leaves an error of 1e-4 of that spread.
LARGEST_OFFSET = 1e-4 * 2**24


class _Step(NamedTuple):
    spec: LayerSpec
    node: Node
    dtype: str


def declared_type(spec: LayerSpec) -> str:
    """A layer's dtype, if it is one that the IR lacks."""
    return name if (name := dtype_in(spec.config)) in (FLOAT64, *INTEGER_TYPES) else ""


def warning_of_integer_layer(spec: LayerSpec, given: Iterable[Value], dialect: Dialect) -> str:
    """A layer of an integer dtype cuts off the fractions of its input, and of its own numbers."""
    name = dtype_in(spec.config)
    if name not in WHOLE_TYPES or spec.traced:
        return ""
    has_floats = any(x.type.dtype is DType.FLOAT32 for x in given)
    if re.fullmatch(_SCALING, spec.class_name):
        is_cut = True
    elif re.fullmatch(_ON_IMAGES, spec.class_name):
        is_cut = has_floats
    else:  # only Keras 3 casts the floats that any layer is given
        is_op = spec.takes_objects and spec.class_name != "Lambda"
        casts = dialect.version >= (3,) and not (is_op or spec.model)
        is_cut = has_floats and casts and not re.fullmatch(_GIVING_INTEGERS, spec.class_name)
    if not is_cut:
        return ""
    return (
        f"{spec} has the dtype {name}, so Keras drops the fractions of the numbers that it works "
        "on, but kcc keeps them; give the layer a float dtype"
    )


def dtype_in(config: Mapping[str, Any]) -> str:
    """The name of a layer's dtype, which Keras may save as a policy."""
    name = config.get("dtype")
    if isinstance(name, dict) and isinstance(name.get("config"), dict):
        name = name["config"].get("name")
    return str(name)


class KerasTypes:
    """Follows the element types that the IR lacks from layer to layer."""

    def __init__(self) -> None:
        self._steps: list[_Step] = []

    def follow(
        self,
        spec: LayerSpec,
        given: Mapping[Value, str],
        nodes: Sequence[Node],
        casts: Mapping[Value, str],
    ) -> dict[Value, str]:
        """The types of a call's values, from those `given` to it and the `casts` that it makes."""
        follows_operands = spec.takes_objects and spec.class_name != "Lambda"
        is_wide = not follows_operands and declared_type(spec) == FLOAT64
        # A layer casts floats to its own type.
        types = {x: t for x, t in given.items() if t and (t != FLOAT64 or follows_operands)}
        if is_wide:
            types = dict.fromkeys(given, FLOAT64) | (types if _keeps_integers(spec) else {})
        types = {x: t for x, t in types.items() if x.type.dtype is DType.FLOAT32}
        types |= {x: t for x, t in casts.items() if t != "float" or types.get(x) != FLOAT64}
        for node in nodes:
            found = {types.get(x, "") for x in node.operands if not x.is_constant}
            dtype = ""
            if len(found) == 1 and (only := min(found)) in INTEGER_TYPES:
                dtype = only if _stays_whole(spec, node) or isinstance(node.op, ops.Cast) else ""
            elif FLOAT64 in found or (is_wide and found):
                dtype = FLOAT64
            if dtype:
                self._steps.append(_Step(spec, node, dtype))
                # The integers keep their type, so that a table of large ones can be seen.
                kept = [
                    x for x in node.results if dtype != FLOAT64 or x.type.dtype is DType.FLOAT32
                ]
                types |= {x: dtype for x in kept if x not in casts}
        return types

    def warn(self, graph: Graph) -> None:
        """Warns once for each type, at the first layer where it matters. Needs bound weights."""
        if not self._steps:
            return
        needed = set(operands_first(port.value.node for port in graph.outputs))
        pending = {step.dtype for step in self._steps}
        for spec, node, dtype in self._steps:
            if dtype in pending and node in needed and (loss := _loss(node, dtype)):
                graph.warn(f"{spec} {loss}")
                pending.remove(dtype)


def _keeps_integers(spec: LayerSpec) -> bool:
    return spec.takes_objects or spec.class_name in _KEEP_INTEGERS


def _stays_whole(spec: LayerSpec, node: Node) -> bool:
    if isinstance(node.op, _MOVES) or node.result.type.dtype is not DType.FLOAT32:
        return True
    if isinstance(node.op, ops.Reduce) and spec.is_op and node.op.fn in _WRAPPING:
        return False  # keras.ops widens a sum or a product
    keeps = isinstance(node.op, ops.Concat) or _function(node) in _CHOOSING or _wraps(node)
    return keeps and _keeps_integers(spec)


def _function(node: Node) -> str:
    return str(getattr(node.op, "fn", ""))


def _wraps(node: Node) -> bool:
    return isinstance(node.op, ops.MatMul | ops.CumSum) or _function(node) in _WRAPPING


def _loss(node: Node, dtype: str) -> str:
    if dtype == FLOAT64:
        cause = _needs_float64(node)
        return cause and (
            f"computes in float64 and {cause}, but kcc computes in float32, which keeps only 7 "
            "digits; do that step before the model"
        )
    if dtype in ("uint32", "uint64") and any(map(holds_large_integers, node.operands)):
        return (
            f"works on integers past 2^24, but kcc takes {dtype} as float32, which rounds them; "
            "give the model an int64 input"
        )
    if node.result.type.dtype is DType.FLOAT32 and _wraps(node):
        limits = np.iinfo(dtype)
        return (
            f"computes in {dtype}, which wraps round outside {limits.min:,} to {limits.max:,}, "
            "but kcc computes in float32, which does not"
        )
    return ""


def _needs_float64(node: Node) -> str:
    computed = [x for x in node.operands if not x.is_constant]
    if not any(map(_is_weighted, computed)):
        if _function(node) == "sub" and len(computed) == 2:
            return "takes the difference of two inputs"
        if _function(node) in _NEED_EVERY_DIGIT:
            return f"takes the {_function(node)} of an input"
    try:
        offset, spread = _offset(node)
    except KccError:  # an architecture without weights
        return ""
    with np.errstate(all="ignore"):
        cancelled = np.abs(offset) * (np.abs(offset) > LARGEST_OFFSET * spread)
    return f"has an offset of {cancelled.max():.6g}" if cancelled.any() else ""


def _is_weighted(x: Value) -> bool:
    """Whether a trained layer comes before it, so that it is of ordinary size."""
    return any(isinstance(node.op, _WEIGHTED) for node in operands_first([x.node]))


def _offset(node: Node) -> tuple[Array, Array | float]:
    """The constant that a node adds, subtracts or compares with, and the spread around it."""
    op, last = node.op, node.operands[-1]
    if isinstance(op, ops.BatchNorm):
        return node.operands[-2].weight.read(), np.sqrt(last.weight.read() + op.epsilon)
    if isinstance(op, ops.Linear | ops.Conv) and last.is_constant:
        return last.weight.read(), 1.0
    constants = [x.weight for x in node.operands if x.is_constant]
    if constants and _function(node) in ("add", "sub"):
        return constants[0].read(), _spread(node.result)
    if constants and _function(node) in ops.elementwise.COMPARISONS:
        return constants[0].read(), 2**24 / LARGEST_OFFSET
    return np.zeros(1), 1.0


def _spread(x: Value) -> Array | float:
    """The magnitude that the next op scales to 1, which estimates the spread of `x`."""
    for user in x.node.graph.users(x):
        if _function(user) in ("div", "mul") and user.operands[1].is_constant:
            factor = np.abs(user.operands[1].weight.read())
            return factor if _function(user) == "div" else 1 / np.maximum(factor, 1e-30)
    return 1.0
