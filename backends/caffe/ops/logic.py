"""Binary ops, comparisons, casts and choices. A bool is a float that is 0 or 1."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from kcc.backends.caffe.emitter import Blob, CaffeEmitter, Operand
from kcc.backends.caffe.ops.arithmetic import (
    above,
    combine,
    divide,
    eltwise,
    floor,
    maximum,
    minimum,
    sign,
    subtract,
)
from kcc.backends.caffe.ops.movement import broadcast
from kcc.backends.common.op_table import OpTable, Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.types import DType
from kcc.compiler.ir.weights import Weight
from kcc.passes.analysis.ids import is_only_read_as_ids
from kcc.passes.decompose.integers import cast_may_wrap

table = OpTable()

_UNBOUNDED = ("log", "sqrt", "reciprocal", "power", "exp", "div", "pow")
_HUGE = 3e38


def _greater(e: CaffeEmitter, left: Operand, right: Operand) -> Blob:
    if isinstance(left, Blob) and (number := e.number(right)) is not None:
        return above(e, left, number)
    return above(e, subtract(e, left, right))


def _differ(e: CaffeEmitter, left: Operand, right: Operand) -> Blob:
    return above(e, e.add("AbsVal", [subtract(e, left, right)]))


_BINARY: dict[str, Callable[[CaffeEmitter, Operand, Operand], Blob]] = {
    "add": lambda e, a, b: combine(e, "add", a, b),
    "mul": lambda e, a, b: combine(e, "mul", a, b),
    "and": lambda e, a, b: combine(e, "mul", a, b),
    "sub": subtract,
    "div": divide,
    "max": maximum,
    "or": maximum,
    "min": minimum,
    "greater": _greater,
    "less": lambda e, a, b: _greater(e, b, a),
    "less_equal": lambda e, a, b: e.power(_greater(e, a, b), -1, 1),
    "greater_equal": lambda e, a, b: e.power(_greater(e, b, a), -1, 1),
    "not_equal": _differ,
    "xor": _differ,
    "equal": lambda e, a, b: e.power(_differ(e, a, b), -1, 1),
}


def _why_not_binary(op: ops.Binary, query: Query, left: Value, right: Value) -> str | None:
    return "Caffe's Power takes one constant exponent" if op.fn == "pow" else None


@table.op(ops.Binary, why_illegal=_why_not_binary)
def emit_binary(op: ops.Binary, e: CaffeEmitter, left: Value, right: Value) -> Blob:
    return _BINARY[op.fn](e, e.operand(left), e.operand(right))


@table.op(ops.Cast)
def emit_cast(op: ops.Cast, e: CaffeEmitter, x: Value) -> Blob:
    blob = e[x]
    if op.dtype is DType.BOOL:
        return above(e, e.add("AbsVal", [blob]))
    wraps = cast_may_wrap(e.node)
    truncates = op.dtype is not DType.FLOAT32 and x.type.dtype is DType.FLOAT32
    # Embed truncates its ids by itself.
    if truncates and (wraps or not is_only_read_as_ids(e.result, ops.Gather)):
        blob = eltwise(e, "PROD", floor(e, e.add("AbsVal", [blob])), sign(e, blob))
    if wraps:
        return subtract(e, blob, e.power(floor(e, e.power(blob, 1 / 256)), 256))
    return blob


@table.op(ops.OneHot)
def emit_one_hot(op: ops.OneHot, e: CaffeEmitter, indices: Value) -> Blob:
    classes = Weight.of(np.arange(op.depth), np.float32).reshape(*(1,) * indices.rank, -1)
    return _BINARY["equal"](e, e.reshape(e[indices], (*indices.shape, 1)), classes)


@table.op(ops.Where)
def emit_where(op: ops.Where, e: CaffeEmitter, condition: Value, yes: Value, no: Value) -> Blob:
    mask, shape = e[condition], e.result.shape
    if e.once(_maybe_not_finite, lambda: _maybe_not_finite(e.graph)).isdisjoint((yes, no)):
        choices = (mask, e.operand(yes)), (e.power(mask, -1, 1), e.operand(no))
        terms = [combine(e, "mul", *pair) for pair in choices if e.number(pair[1]) != 0]
        terms = terms or [e.power(mask, 0)]
        return broadcast(e, combine(e, "add", *terms) if terms[1:] else terms[0], shape)
    # Zero times a NaN is a NaN, but Eltwise's MAX drops a NaN in its first bottom.
    ceiling = broadcast(e, e.power(e.power(mask, 2, -1), _HUGE), shape)
    larger = partial(eltwise, e, "MAX")
    yes_or_low = larger(e.power(broadcast(e, e[yes], shape), -1), e.power(ceiling, -1))
    no_or_low = larger(e.power(broadcast(e, e[no], shape), -1), ceiling)
    return larger(e.power(yes_or_low, -1), e.power(no_or_low, -1))


def _maybe_not_finite(graph: Graph) -> set[Value]:
    """Values that ordinary inputs can make infinite or NaN, and all that is computed from them."""
    found: set[Value] = set()
    for node in graph.nodes():
        if isinstance(node.op, ops.Binary | ops.Where | ops.Broadcast):
            constants = (x for x in node.operands if x.is_constant)
            found.update(x for x in constants if not np.isfinite(x.weight.read()).all())
        unbounded = isinstance(node.op, ops.Unary | ops.Binary) and node.op.fn in _UNBOUNDED
        if unbounded or not found.isdisjoint(node.operands):
            found.update(node.results)
    return found
