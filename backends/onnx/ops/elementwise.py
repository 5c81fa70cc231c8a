"""Writes elementwise ops."""

from __future__ import annotations

import math

import numpy as np

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.onnx.emitter import OnnxEmitter, Tensor
from kcc.backends.onnx.ops.checks import needs_opset
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, static
from kcc.compiler.ops.elementwise import COMPARISONS, GELU_CUBIC

table = OpTable()

_FIRST_OPSETS = {"thresholded_relu": 10, "round": 11, "hard_swish": 14, "mish": 18, "gelu": 20}
_STRICT_OPPOSITE = {"less_equal": "Greater", "greater_equal": "Less"}
# With variance 1 - this, a BatchNormalization divides by exactly 1. Some runtimes refuse 0.
_EXACT_EPSILON = 2.0**-16


def onnx_name(fn: str) -> str:
    return fn.title().replace("_", "")


def _why_not_unary(op: ops.Unary, query: Query, x: Value) -> str | None:
    if op.fn == "swish":  # ONNX Runtime has Swish in opset 24 alone
        return "it has no swish"
    return needs_opset(query, _FIRST_OPSETS.get(op.fn, 0), op.fn)


@table.op(ops.Unary, why_illegal=_why_not_unary)
def unary(op: ops.Unary, e: OnnxEmitter, operand: Value) -> Tensor:
    x = e[operand]
    match op.fn:
        case "linear":
            return x
        case "clip":
            return _clip(e, x, op.alpha, op.beta)
        case "power":
            return e.add("Mul", x, x) if op.alpha == 2 else e.add("Pow", x, op.alpha)
        case "gelu_tanh" if e.opset < 20 and not operand.rank:  # the fused kernel needs an axis
            return e.with_axes("Squeeze", _gelu_tanh(e, e.with_axes("Unsqueeze", x, [0])), [0])
        case "gelu_tanh":
            return e.add("Gelu", x, approximate="tanh") if e.opset >= 20 else _gelu_tanh(e, x)
        case "hard_sigmoid" if e.portable and math.isclose(op.alpha, 1 / 6, rel_tol=1e-3):
            # OpenCV takes any product with this HardSigmoid for a HardSwish.
            return e.add("HardSigmoid", e.add("Mul", x, op.alpha), alpha=1.0, beta=float(op.beta))
        case "hard_sigmoid":
            return e.add("HardSigmoid", x, alpha=float(op.alpha), beta=float(op.beta))
        case "leaky_relu" | "elu" | "thresholded_relu":
            return e.add(onnx_name(op.fn), x, alpha=float(op.alpha))
    return e.add(onnx_name(op.fn), x)


def _gelu_tanh(e: OnnxEmitter, x: Tensor) -> Tensor:
    """In exactly the form that ONNX Runtime fuses into one kernel."""
    cubic = e.add("Add", x, e.add("Mul", e.add("Pow", x, 3.0), GELU_CUBIC))
    gate = e.add("Add", e.add("Tanh", e.add("Mul", cubic, math.sqrt(2 / math.pi))), 1.0)
    return e.add("Mul", e.add("Mul", x, 0.5), gate)


def _clip(e: OnnxEmitter, x: Tensor, low: float, high: float) -> Tensor:
    if (low, high) == (0, math.inf):
        return e.add("Relu", x)
    bounds = [None if math.isinf(bound) else float(bound) for bound in (low, high)]
    if e.opset < 11:
        return e.add("Clip", x, min=bounds[0], max=bounds[1])
    return e.add("Clip", x, *bounds)


def _broadcasting(e: OnnxEmitter, *operands: Value) -> list[Tensor]:
    """Constants are trimmed only if some other operand keeps the rank."""
    if all(operand.is_constant for operand in operands):
        return [e[operand] for operand in operands]
    return [e.trimmed(operand) for operand in operands]


@table.op(ops.Binary)
def binary(op: ops.Binary, e: OnnxEmitter, left: Value, right: Value) -> Tensor:
    a, b = _broadcasting(e, left, right)
    dtype = left.type.dtype
    if dtype is not DType.UINT8:
        return _binary(op.fn, e, a, b, dtype)
    wide = _binary(op.fn, e, e.cast(a, DType.INT32), e.cast(b, DType.INT32), DType.INT32)
    return wide if op.fn in COMPARISONS else _to_uint8(e, wide)


def _binary(fn: str, e: OnnxEmitter, a: Tensor, b: Tensor, dtype: DType) -> Tensor:
    is_float = dtype is DType.FLOAT32
    if fn == "not_equal":
        return e.add("Not", _binary("equal", e, a, b, dtype))
    if fn == "equal" and is_float and e.opset < 11:
        return e.add("Not", e.add("Or", e.add("Less", a, b), e.add("Greater", a, b)))
    if fn in _STRICT_OPPOSITE:
        if e.opset < 12:
            return e.add("Not", e.add(_STRICT_OPPOSITE[fn], a, b))
        return e.add(onnx_name(fn.replace("_", "_or_")), a, b)
    if fn in ("min", "max") and not is_float and e.opset < 12:
        return e.add("Where", e.add("Less" if fn == "min" else "Greater", a, b), a, b)
    return e.add(onnx_name(fn), a, b)


@table.op(ops.Where)
def where(op: ops.Where, e: OnnxEmitter, *operands: Value) -> Tensor:
    condition, yes, no = _broadcasting(e, *operands)
    if e.result.type.dtype is not DType.BOOL:
        return e.add("Where", condition, yes, no)
    # ONNX Runtime has no Where on bools.
    return e.add("Or", e.add("And", condition, yes), e.add("And", e.add("Not", condition), no))


@table.op(ops.Cast)
def cast(op: ops.Cast, e: OnnxEmitter, x: Value) -> Tensor:
    if x.type.dtype is op.dtype:
        return e[x]
    if op.dtype is DType.BOOL:
        return _is_nonzero(e, x)
    if op.dtype is DType.UINT8 and x.type.dtype is not DType.BOOL:
        return _to_uint8(e, e.cast(x, DType.INT32) if e.portable else e[x])
    return e.cast(x, op.dtype)


def _is_nonzero(e: OnnxEmitter, x: Value) -> Tensor:
    """Sentis casts to bool as to an integer, which makes 0.5 false."""
    dtype = x.type.dtype
    if dtype is DType.FLOAT32 and e.opset < 11:  # no Equal on floats yet; NaN must count
        return e.add("Not", e.add("Less", e.add("Ceil", e.add("Abs", x)), 1.0))
    wide = DType.INT32 if dtype is DType.UINT8 else dtype
    return e.add("Not", e.add("Equal", x if wide is dtype else e.cast(x, wide), e.literal(0, wide)))


def _to_uint8(e: OnnxEmitter, x: Tensor) -> Tensor:
    """Sentis does not wrap, so the portable form does that first, on `x` as int32."""
    if e.portable:
        span = e.literal(256, np.int32)
        rest = e.add("Sub", x, e.add("Mul", e.add("Div", x, span), span))
        negative = e.add("Less", rest, e.literal(0, np.int32))
        x = e.add("Where", negative, e.add("Add", rest, span), rest)
    return e.cast(x, DType.UINT8)


@table.op(ops.PRelu)
def prelu(op: ops.PRelu, e: OnnxEmitter, x: Value, slope: Value) -> Tensor:
    return e.add("PRelu", x, e.trimmed(slope))


@table.op(ops.ChannelAffine)
def channel_affine(op: ops.ChannelAffine, e: OnnxEmitter, x: Value, *vectors: Value) -> Tensor:
    scale, shift = vectors
    (channels,) = static(scale.shape)
    scales, shifts = not e.is_all(scale, 1), not e.is_all(shift, 0)
    if scales and shifts and op.axis == 1 and x.rank > 2:
        # One pass over the image, which also stays in ONNX Runtime's blocked layout.
        mean, variance = (e.literal([n] * channels, np.float32) for n in (0, 1 - _EXACT_EPSILON))
        return e.add("BatchNormalization", x, scale, shift, mean, variance, epsilon=_EXACT_EPSILON)
    trailing = x.rank - 1 - op.axis
    y = e.add("Mul", x, _along(e, scale, trailing)) if scales else e[x]
    return e.add("Add", y, _along(e, shift, trailing)) if shifts else y


def _along(e: OnnxEmitter, vector: Value, trailing: int) -> Tensor:
    """A vector shaped to broadcast along the axis that has `trailing` axes after it."""
    if not trailing:
        return e[vector]
    if vector.is_constant:
        return e.constant(vector, (-1, *(1,) * trailing))
    return e.with_axes("Unsqueeze", vector, range(1, trailing + 1))
