"""Writes elementwise ops."""

from __future__ import annotations

import numpy as np

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.tflite.emitter import TfliteEmitter
from kcc.backends.tflite.micro import why_not_for_micro
from kcc.backends.tflite.ops.checks import (
    FUSED,
    PLAINER,
    why_not_broadcast,
    why_not_narrow,
    why_not_rank,
)
from kcc.backends.tflite.schema import Quantization, Tensor
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import DType, product
from kcc.passes.analysis.constants import scalar_of
from kcc.passes.decompose.activations import power_as_products, power_as_quotient, scale_unit_elu
from kcc.passes.decompose.arithmetic import pow_as_power

table = OpTable()

_NAMESAKES = "relu tanh hard_swish leaky_relu gelu neg abs floor ceil round exp log sqrt sin cos"
_UNARY = {fn: fn.upper() for fn in _NAMESAKES.split()}
_UNARY |= {"sigmoid": "LOGISTIC", "gelu_tanh": "GELU", "not": "LOGICAL_NOT"}
_EXACTLY = {
    ops.Unary("clip", 0, 6): "RELU6",
    ops.Unary("elu", 1): "ELU",
    ops.Unary("power", 0.5): "SQRT",
    ops.Unary("power", -0.5): "RSQRT",
}
_BINARY = {"min": "MINIMUM", "max": "MAXIMUM", "xor": "NOT_EQUAL"}
_BINARY |= {"and": "LOGICAL_AND", "or": "LOGICAL_OR"}
_FORMULAS = (scale_unit_elu, power_as_products, power_as_quotient)


def _why_not_unary(op: ops.Unary, query: Query, x: Value) -> str | None:
    kind = _EXACTLY.get(op) or _UNARY.get(op.fn)
    if kind is None:
        return f"it has no {op.fn}"
    return why_not_for_micro(query, kind) if kind == "GELU" else None


@table.op(ops.Unary, why_illegal=_why_not_unary, prefer=_FORMULAS)
def unary(op: ops.Unary, e: TfliteEmitter, x: Value) -> Tensor:
    producer = e[x].producer
    is_arithmetic = isinstance(x.op, ops.Binary) and x.op.fn in ("add", "sub", "mul")
    if op in FUSED and producer and is_arithmetic and e.graph.has_one_use(x):
        producer.options["activation"] = FUSED[op]
        return e[x]
    match kind := _EXACTLY.get(op) or _UNARY[op.fn]:
        case "LEAKY_RELU":
            return e.add(kind, x, alpha=op.alpha)
        case "GELU":
            return e.add(kind, x, approximate=op.fn == "gelu_tanh")
    return e.add(kind, x)


def _is_simple(exponent: Value) -> bool:
    """Whether the power can be made of products, a quotient or a root."""
    number = scalar_of(exponent)
    return bool(number and (abs(number) == 0.5 or number % 1 == 0))


def _leads_away_from_pow(node: Node) -> bool:
    """As a Unary, any other constant power would only be rewritten to a POW again."""
    return _is_simple(node.operands[1]) or scalar_of(node.operands[1]) is None


def _why_not_binary(op: ops.Binary, query: Query, left: Value, right: Value) -> str | None:
    if op.fn == "pow" and _is_simple(right):
        return "XNNPACK has no POW"
    micro = why_not_for_micro(query, "POW") if op.fn == "pow" else None
    return micro or why_not_narrow(left, takes_bool=True) or why_not_broadcast(left, right)


@table.op(
    ops.Binary,
    why_illegal=_why_not_binary,
    prefer=[pow_as_power.when(_leads_away_from_pow), *PLAINER],
)
def binary(op: ops.Binary, e: TfliteEmitter, left: Value, right: Value) -> Tensor:
    return e.add(_BINARY.get(op.fn, op.fn.upper()), left, right)


def _why_not_where(op: ops.Where, query: Query, *operands: Value) -> str | None:
    return why_not_narrow(query.result) or why_not_broadcast(*operands)


@table.op(ops.Where, why_illegal=_why_not_where, prefer=PLAINER)
def where(op: ops.Where, e: TfliteEmitter, *operands: Value) -> Tensor:
    return e.add("SELECT_V2", *operands)


@table.op(ops.PRelu, why_illegal=lambda op, query, x, _: why_not_rank(x, 4), prefer=PLAINER)
def prelu(op: ops.PRelu, e: TfliteEmitter, x: Value, slope: Value) -> Tensor:
    return e.add("PRELU", x, slope)


@table.op(ops.Cast)
def cast(op: ops.Cast, e: TfliteEmitter, operand: Value) -> Tensor:
    x = e[operand]
    if x.dtype == op.dtype:
        return x
    if x.dtype == "uint8" and x in e.inputs and op.dtype is DType.FLOAT32:
        # Pixels. Unlike a CAST, this is in Micro and in XNNPACK.
        readers = e.graph.users(operand)
        if all(isinstance(n.op, ops.Cast) for n in readers) and not e.graph.is_output(operand):
            x.quantization = Quantization(np.ones(1), np.zeros(1))
            return e.add("DEQUANTIZE", x)
    if op.dtype is DType.BOOL:  # Micro cannot cast to it
        x = e.add("CAST", x, dtype="int32") if x.dtype == "uint8" else x
        flat = x if len(x.shape) <= 4 else e.reshape(x, [product(x.shape)])
        is_set = e.add("NOT_EQUAL", flat, e.literal(0, x.dtype), shape=flat.shape)
        return e.reshape(is_set, x.shape, x)
    if op.dtype is DType.UINT8 and x.dtype == "float32":  # only an integer wraps round
        x = e.add("CAST", x, dtype="int32")
    return e.add("CAST", x)
