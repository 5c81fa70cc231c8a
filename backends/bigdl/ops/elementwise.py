"""Elementwise ops as modules. Every tensor is float: a bool is 0 or 1, an integer a whole float."""

from __future__ import annotations

import math

import numpy as np

from kcc.backends.bigdl.emitter import BigDLEmitter
from kcc.backends.bigdl.modules import Module
from kcc.backends.common.op_table import OpTable, Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, Shape, broadcast_shapes

table = OpTable()

_PLAIN = {
    "linear": "Identity",
    "relu": "ReLU",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "softplus": "SoftPlus",
    "softsign": "SoftSign",
    "exp": "Exp",
    "log": "Log",
    "sqrt": "Sqrt",
    "abs": "Abs",
    "neg": "Negative",
    "erf": "ops.Erf",
    "floor": "ops.Floor",
    "ceil": "ops.Ceil",
    "round": "ops.Rint",
}
_WITH_ALPHA = {"leaky_relu": ("LeakyReLU", "negval"), "elu": ("ELU", "alpha")}
_WITH_ALPHA |= {"thresholded_relu": ("Threshold", "th")}
_UNARY = {*_PLAIN, *_WITH_ALPHA, "hard_sigmoid", "clip", "power", "reciprocal", "sign", "not"}

_TABLES = {"add": "CAddTable", "sub": "CSubTable", "mul": "CMulTable", "div": "CDivTable"}
_TABLES |= {"min": "CMinTable", "max": "CMaxTable", "and": "CMulTable", "or": "CMaxTable"}
_OPPOSITES = {"equal": "not_equal", "less_equal": "greater", "greater_equal": "less"}


def _why_not_unary(op: ops.Unary, query: Query, x: Value) -> str | None:
    if query.settings.train and _PLAIN.get(op.fn, "").startswith("ops."):
        return f"BigDL's {op.fn} has no backward pass"
    return None if op.fn in _UNARY else f"BigDL has no {op.fn}"


@table.op(ops.Unary, why_illegal=_why_not_unary)
def unary(op: ops.Unary, e: BigDLEmitter, value: Value) -> Module:
    x, alpha, beta = e[value], float(op.alpha), float(op.beta)
    if op.fn in _PLAIN:
        return e.add(_PLAIN[op.fn], x)
    if op.fn in _WITH_ALPHA:
        kind, key = _WITH_ALPHA[op.fn]
        return e.add(kind, x, **{key: alpha})
    match op.fn:
        case "hard_sigmoid":
            return _clip(e, _affine(e, x, alpha, beta), 0.0, 1.0)
        case "clip":
            return _clip(e, x, alpha, beta)
        case "power":
            return _power(e, x, alpha)
        case "reciprocal":
            return _power(e, x, -1.0)
        case "sign":
            return e.add("CSubTable", _positive(e, x), _positive(e, e.add("Negative", x)))
    return _affine(e, x, -1.0, 1.0)


def _why_not_binary(op: ops.Binary, query: Query, *operands: Value) -> str | None:
    return "BigDL's powers have a constant exponent" if op.fn == "pow" else None


@table.op(ops.Binary, why_illegal=_why_not_binary)
def binary(op: ops.Binary, e: BigDLEmitter, left: Value, right: Value) -> Module:
    shape = broadcast_shapes(left.shape, right.shape)
    if op.fn in ("add", "mul") and left.is_constant:
        left, right = right, left
    if left.shape == shape and right.is_constant and (short := _by_constant(op, e, left, right)):
        return short
    a, b = (e.broadcast(x, shape, (left, right)) for x in (left, right))
    if op.fn in _TABLES:
        return e.add(_TABLES[op.fn], a, b)
    fn = _OPPOSITES.get(op.fn, op.fn)
    difference = e.add("CSubTable", *((b, a) if fn == "less" else (a, b)))
    holds = _positive(e, difference if fn in ("less", "greater") else e.add("Abs", difference))
    return holds if fn == op.fn else _affine(e, holds, -1.0, 1.0)


@table.op(ops.Where)
def where(op: ops.Where, e: BigDLEmitter, condition: Value, yes: Value, no: Value) -> Module:
    operands = (condition, yes, no)
    shape = broadcast_shapes(*(x.shape for x in operands))
    chosen = e.broadcast(condition, shape, operands)
    first = _masked(e, yes, e.add("Negative", chosen), shape, operands)
    if e.scalar(no) == 0:
        return first
    others = e.add("AddConstant", chosen, constant_scalar=-1.0)
    return e.add("CAddTable", first, _masked(e, no, others, shape, operands))


@table.op(ops.Cast)
def cast(op: ops.Cast, e: BigDLEmitter, x: Value) -> Module:
    if op.dtype is DType.BOOL:
        return _positive(e, e.add("Abs", e[x]))
    if op.dtype is DType.FLOAT32 or x.type.dtype is DType.BOOL:
        return e[x]
    whole = e[x]
    if x.type.dtype is DType.FLOAT32:
        above = e.add("ops.Floor", _clip(e, whole, 0.0, math.inf))
        below = e.add("ops.Ceil", _clip(e, whole, -math.inf, 0.0))
        whole = e.add("CAddTable", above, below)
    if op.dtype is not DType.UINT8:
        return whole
    wraps = e.add("ops.Floor", _affine(e, whole, 1 / 256, 0.0))
    return e.add("CAddTable", whole, _affine(e, wraps, -256.0, 0.0))


def _by_constant(op: ops.Binary, e: BigDLEmitter, x: Value, constant: Value) -> Module | None:
    if op.fn not in ("add", "sub", "mul"):
        return None
    if (number := e.scalar(constant)) is not None:
        if op.fn == "mul":
            return _affine(e, e[x], number, 0.0)
        return _affine(e, e[x], 1.0, number if op.fn == "add" else -number)
    if e.training:  # CAdd writes its gradient over other layers'
        return None
    weight = constant.weight.astype(np.float32)
    kind = "CMul" if op.fn == "mul" else "CAdd"
    module = e.module(kind, -weight if op.fn == "sub" else weight, size=list(weight.shape))
    return e.attach(module, e[x])


def _masked(
    e: BigDLEmitter, x: Value, keep: Module, shape: Shape, like: tuple[Value, ...]
) -> Module:
    """`x` where `keep` is -1, and 0 where it is 0. A product would let a NaN there through."""
    lowest = e.add("Threshold", keep, th=-0.5, v=-math.inf)
    capped = e.add("CMinTable", e.add("Negative", lowest), e.broadcast(x, shape, like))
    return e.add("CMaxTable", lowest, capped)


def _affine(e: BigDLEmitter, x: Module, scale: float, shift: float) -> Module:
    if scale != 1:
        x = e.add("MulConstant", x, constant=scale)
    return e.add("AddConstant", x, constant_scalar=shift) if shift else x


def _clip(e: BigDLEmitter, x: Module, low: float, high: float) -> Module:
    if low >= high:
        return e.filled(x, high)
    if (low, high) == (0, 6):
        return e.add("ReLU6", x)
    return e.add("HardTanh", x, minValue=low, maxValue=high)


def _power(e: BigDLEmitter, x: Module, exponent: float) -> Module:
    if exponent == 0:
        return e.filled(x, 1.0)
    if exponent == 1:
        return x
    if e.training and exponent > 1 and exponent != 2:
        # Power's gradient is its output over its input, which is NaN at 0: move 0 off it.
        zero = _affine(e, _positive(e, e.add("Abs", x)), -1e-30, 1e-30)
        x = e.add("CAddTable", x, zero)
    return e.add("Power", x, power=exponent)


def _positive(e: BigDLEmitter, x: Module) -> Module:
    step = e.add("BinaryThreshold", x, th=0.0)
    # BinaryThreshold lets the gradient through; a clip at both its values stops it.
    return _clip(e, step, 0.0, 1.0) if e.training else step
