"""Functions of two or three tensors, and the layers that were lowered to them."""

from __future__ import annotations

import math

import numpy as np

from kcc.backends.common.op_table import OpTable
from kcc.backends.keras.emitter import KerasEmitter, operands_of, short_float
from kcc.backends.keras.model import Operation, Tensor
from kcc.backends.keras.ops.linear import dense_with_bias
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.compiler.ir.weights import Weight
from kcc.passes.analysis.constants import is_real_constant, scalar_of, varying_axes

table = OpTable()

_MERGES = {"add": "Add", "sub": "Subtract", "mul": "Multiply", "min": "Minimum", "max": "Maximum"}
_FUNCTIONS = _MERGES | {"div": "Divide", "pow": "Power"}
_FUNCTIONS |= {name: f"Logical{name.capitalize()}" for name in ("and", "or", "xor")}


@table.op(ops.Binary)
def binary(op: ops.Binary, e: KerasEmitter, left: Value, right: Value) -> Tensor:
    if op.fn == "add" and (dense := dense_with_bias(e, left, right)):
        return dense
    restore = _LAYERS.get(e.source_class)
    if restore and (layer := restore(op, e, left, right)):
        return layer
    return e.function(_FUNCTIONS.get(op.fn, op.fn.title().replace("_", "")), left, right)


@table.op(ops.Where)
def where(op: ops.Where, e: KerasEmitter, condition: Value, yes: Value, no: Value) -> Tensor:
    return e.function("Where", condition, yes, no)


@table.op(ops.Cast)
def cast(op: ops.Cast, e: KerasEmitter, x: Value) -> Tensor:
    return e.function("Cast", e[x], dtype=str(op.dtype))


def _chain(e: KerasEmitter, op: ops.Binary, left: Value, right: Value) -> list[Value]:
    """The operands of `(a op b) op c`."""
    parts = [right]
    while op.fn != "sub" and left.op == op and e.is_inner(left) and not left.layer_outputs:
        left, right = left.node.operands
        parts.append(right)
    return [left, *reversed(parts)]


def _can_merge(parts: list[Value]) -> bool:
    return all(x.rank > 1 and not x.is_constant and x.shape[0] == parts[0].shape[0] for x in parts)


def _merge(op: ops.Binary, e: KerasEmitter, left: Value, right: Value) -> Tensor | None:
    parts = _chain(e, op, left, right)
    if op.fn == "mul" and left.op == ops.Binary("add") and e.is_inner(left):
        terms = _chain(e, ops.Binary("add"), *left.node.operands)
        if scalar_of(right) == np.float32(1 / len(terms)) and _can_merge(terms):
            return e.layer("Average", terms)
    if op.fn not in _MERGES or not _can_merge(parts):
        return None
    if op.fn not in ("add", "sub") and any(e[x].call.masked for x in parts):
        return None  # these layers skip an operand at its masked steps
    return e.layer(_MERGES[op.fn], parts)


def _rescaling(op: ops.Binary, e: KerasEmitter, x: Value, constant: Value) -> Tensor | None:
    number = scalar_of(constant)
    if number is None or x.type.dtype is not DType.FLOAT32:
        return None
    if op.fn == "mul":
        return e.layer("Rescaling", x, scale=short_float(number), offset=0.0)
    scaling = e[x].call.operation
    if op.fn == "add" and e.is_inner(x) and scaling.config.get("offset") == 0:
        return e.redo(x, operation=scaling.having(offset=short_float(number)))
    return None


def _normalization(op: ops.Binary, e: KerasEmitter, left: Value, spread: Value) -> Tensor | None:
    """(x - mean) / deviation."""
    if op.fn != "div" or left.op != ops.Binary("sub"):
        return None
    x, mean = left.node.operands
    if not (is_real_constant(mean) and is_real_constant(spread)) or x.type != e.result.type:
        return None
    axes = varying_axes(mean)
    if mean.shape != spread.shape or 0 in axes:
        return None
    shape = [mean.weight.shape[axis] for axis in axes]
    statistics = (mean.weight, spread.weight.map(np.square))
    stored = [w.map(lambda data: data.reshape(shape), shape) for w in statistics]
    stored.append(Weight.of(0, np.int64))  # the count, which `adapt` starts anew
    layer = Operation("Normalization", {"axis": axes or None}, variables={"": stored})
    return e.call(layer, e[x])


def _masking(op: ops.Binary, e: KerasEmitter, left: Value, right: Value) -> Tensor | None:
    """The mask is `max(abs(x - value)) > 0`. Unless the value is 0, `x * mask` follows."""
    if op.fn == "mul":
        flags = right
        while isinstance(flags.op, ops.Reshape | ops.Cast):
            flags = flags.node.operands[0]
        x, value = _masked_by(flags) or (None, 0.0)
        return _mask(e, left, value) if x is left else None
    if not (found := _masked_by(e.result)):
        return None
    x, value = found
    flags_of_steps = e.function("Any", e.function("NotEqual", x, value), axis=-1)
    if value == 0:  # the layer changes no number, so the graph has no node for its output
        e.tensors[x] = _mask(e, x, value)
    return flags_of_steps


def _mask(e: KerasEmitter, x: Value, value: float) -> Tensor:
    return e.call(Operation("Masking", {"mask_value": value}), e[x], masks=True)


def _masked_by(flags: Value) -> tuple[Value, float] | None:
    """The tensor and the mask value, if this is the mask of a Masking layer."""
    if flags.op != ops.Binary("greater") or scalar_of(flags.node.operands[1]) != 0:
        return None
    largest = flags.node.operands[0]
    for distances in operands_of(largest, ops.Reduce("max", (largest.rank,))):
        for x in operands_of(distances, ops.Unary("abs")):
            is_shifted = x.op == ops.Binary("sub") and x.node.layer == flags.node.layer
            if is_shifted and (value := scalar_of(x.node.operands[1])) is not None:
                return x.node.operands[0], short_float(value)
            return x, 0.0
    return None


def _masked_mean(op: ops.Binary, e: KerasEmitter, total: Value, count: Value) -> Tensor | None:
    """sum(x * mask) / sum(mask), over the steps."""
    summing = total.op
    if op.fn != "div" or summing != count.op or summing != ops.Reduce("sum", (1,), total.rank == 3):
        return None
    (counted,), product = count.node.operands, total.node.operands[0]
    x, factor = operands_of(product, ops.Binary("mul")) or (product, None)
    if factor is not counted or not isinstance(counted.op, ops.Reshape) or x.rank != 3:
        return None
    for mask in operands_of(counted.node.operands[0], ops.Cast(DType.FLOAT32)):
        if mask.type.dtype is DType.BOOL and counted.shape == (*mask.shape, 1):
            config = {"keepdims": total.rank == 3, "data_format": "channels_last"}
            pool = Operation("GlobalAveragePooling1D", config)
            return e.call(pool, e[x], mask=e[mask])
    return None


def _unit_normalization(op: ops.Binary, e: KerasEmitter, x: Value, norm: Value) -> Tensor | None:
    """x / max(sqrt(sum(x * x)), 1e-12)."""
    for step in (ops.Unary("clip", 1e-12, math.inf), ops.Unary("sqrt")):
        if op.fn != "div" or norm.op != step:
            return None
        (norm,) = norm.node.operands
    total = norm.op
    if isinstance(total, ops.Reduce) and total == ops.Reduce("sum", total.axes, True):
        is_own = operands_of(norm.node.operands[0], ops.Binary("mul")) == (x, x)
        return e.layer("UnitNormalization", x, axis=total.axes) if is_own else None
    return None


_LAYERS = {
    "UnitNormalization": _unit_normalization,
    **dict.fromkeys([*_MERGES.values(), "Average", "Merge", ""], _merge),
    "Rescaling": _rescaling,
    "Normalization": _normalization,
    "Masking": _masking,
    "GlobalAveragePooling1D": _masked_mean,
}
