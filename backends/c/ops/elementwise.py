"""Elementwise ops: on vectors where there is a kernel, and otherwise one element at a time."""

from __future__ import annotations

from kcc.backends.c import text
from kcc.backends.c.emitter import CEmitter
from kcc.backends.c.ops.fusion import compute_chain, take_followers, vector_formula
from kcc.backends.c.tensors import C_TYPES, Tensor
from kcc.backends.common.op_table import OpTable
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import DType

table = OpTable()

_UNARY = {"not": "!{0}", "sign": "sign_of({0})", "round": "rintf({0})"}
_WRAPPING = {"add": "+", "sub": "-", "mul": "*"}
_COMPARISONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="}
_COMPARISONS |= {"greater": ">", "greater_equal": ">="}
_BINARY = {fn: f"{{0}} {sign} {{1}}" for fn, sign in _COMPARISONS.items()} | {
    "and": "{0} && {1}",
    "or": "{0} || {1}",
    "xor": "!{0} != !{1}",
    "pow": "powf({0}, {1})",
    "min": "LESSER({0}, {1})",
    "max": "GREATER({0}, {1})",
}


@table.op(ops.Unary, ops.Binary, ops.PRelu, ops.ChannelAffine, ops.Where, ops.Cast)
def elementwise(op: Op, e: CEmitter, *operands: Value) -> Tensor:
    y = e.new_result()
    with e.function() as f:
        if vector_formula(e.node):
            compute_chain(e, f, y, [e.node, *take_followers(e)])
        else:
            f.assign(y, _scalar_formula(op, operands[0].type.dtype), *(e[x] for x in operands))
    return y


def _scalar_formula(op: Op, dtype: DType) -> str:
    match op:
        case ops.Unary("power", exponent):
            return f"powf({{0}}, {text.number(exponent)})"
        case ops.Unary(fn):
            return _UNARY.get(fn, f"{fn}f({{0}})")
        case ops.Binary(fn) if fn in _WRAPPING:  # only unsigned integers may overflow
            wide = "uint64_t" if dtype is DType.INT64 else "uint32_t"
            return f"({C_TYPES[dtype]})(({wide}){{0}} {_WRAPPING[fn]} ({wide}){{1}})"
        case ops.Binary(fn):
            return _BINARY[fn]
        case ops.Cast(DType.BOOL):
            return "{0} != 0"
        case ops.Cast(wanted) if dtype is DType.FLOAT32 and wanted is not DType.FLOAT32:
            return f"({C_TYPES[wanted]})to_int{64 if wanted is DType.INT64 else 32}({{0}})"
        case ops.Cast(wanted):
            return f"({C_TYPES[wanted]}){{0}}"
    return "{0} ? {1} : {2}"
