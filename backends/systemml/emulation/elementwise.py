"""The elementwise ops that Caffe2DML has no layer for. A bool is 0 or 1."""

from __future__ import annotations

from collections.abc import Callable

from kcc.backends.common.op_table import OpTable
from kcc.backends.systemml.builders.arithmetic import constant_last, fixed, full, times_constant
from kcc.backends.systemml.builders.axes import from_front, tile
from kcc.backends.systemml.builders.channels import scaled
from kcc.backends.systemml.emitter import Layer, SystemMLEmitter
from kcc.backends.systemml.emulation import functions
from kcc.backends.systemml.emulation.discontinuities import before_discontinuities
from kcc.backends.systemml.rows import row_shape
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.passes.analysis.ids import is_only_read_as_ids
from kcc.passes.decompose.integers import cast_may_wrap
from kcc.passes.decompose.reductions import normalize_by_power

table = OpTable()


UNARY: dict[str, Callable[[SystemMLEmitter, Layer], Layer]] = {
    "exp": functions.exp,
    "log": functions.log,
    "round": lambda e, x: functions.nearest(e, functions.to_float32(e, x)),
    "floor": lambda e, x: functions.floor(e, functions.to_float32(e, x)),
}


def _in_float32(e: SystemMLEmitter, value: Value) -> Layer:
    """An operand, rounded from the engine's doubles to what Keras holds."""
    exact = fixed(e, value) or value.type.dtype is not DType.FLOAT32
    return full(e, value) if exact else functions.to_float32(e, full(e, value))


def summand(e: SystemMLEmitter, value: Value) -> Layer:
    """An operand of a sum, rounded to float32 if a comparison or a rounding reads the sum."""
    sensitive = e.once(before_discontinuities, lambda: before_discontinuities(e.graph))
    return _in_float32(e, value) if e.node in sensitive else full(e, value)


def _product(e: SystemMLEmitter, left: Value, right: Value) -> Layer:
    for x, gate in ((left, right), (right, left)):
        if found := _as_gate(gate):
            times, source = found
            wide = tile(e, e.operand(source), row_shape(gate), row_shape(e.result))
            return times(e, full(e, x), wide)
    product = functions.times(e, full(e, left), full(e, right))
    return product if left.type.dtype is DType.FLOAT32 else functions.nearest(e, product)


def _as_gate(
    factor: Value,
) -> tuple[Callable[[SystemMLEmitter, Layer, Layer], Layer], Value] | None:
    """For a factor that an LSTM's gate can be: how to multiply by it, and what it is made from."""
    while isinstance(factor.op, ops.Reshaping):
        factor = factor.node.operands[0]
    match factor.op:
        case ops.Unary(fn="sigmoid"):
            return functions.times_sigmoid, factor.node.operands[0]
        case ops.Unary(fn="exp"):
            return functions.times_exp, factor.node.operands[0]
        case ops.Cast() if factor.node.operands[0].type.dtype is DType.BOOL:
            return functions.times_mask, factor
    return None


def _extremum(e: SystemMLEmitter, sign: float, left: Value, right: Value) -> Layer:
    left, right = constant_last(e, left, right)
    bound = fixed(e, right)
    other = float(bound.read().item()) if bound and bound.size == 1 else full(e, right)
    return functions.extremum(e, sign, full(e, left), other)


def _greater(e: SystemMLEmitter, left: Value, right: Value) -> Layer:
    return functions.greater(e, _in_float32(e, left), _in_float32(e, right))


def _not_equal(e: SystemMLEmitter, left: Value, right: Value) -> Layer:
    opposite = scaled(e, _in_float32(e, right), -1.0)
    return functions.nonzero(e, e.sum([opposite, _in_float32(e, left)]))


BINARY: dict[str, Callable[[SystemMLEmitter, Value, Value], Layer]] = {
    "mul": _product,
    "max": lambda e, left, right: _extremum(e, 1.0, left, right),
    "min": lambda e, left, right: _extremum(e, -1.0, left, right),
    "and": lambda e, left, right: _extremum(e, -1.0, left, right),
    "greater": _greater,
    "not_equal": _not_equal,
}


@table.op(ops.Where)
def emit_where(op: ops.Where, e: SystemMLEmitter, condition: Value, yes: Value, no: Value) -> Layer:
    def masked(value: Value, mask: Layer) -> Layer:
        if constant := fixed(e, value):
            return times_constant(e, mask, constant)
        return functions.times_mask(e, full(e, value), mask)

    mask = full(e, condition)
    return e.sum([masked(yes, mask), masked(no, scaled(e, mask, -1.0, 1.0))])


@table.op(ops.Cast)
def emit_cast(op: ops.Cast, e: SystemMLEmitter, source: Value) -> Layer:
    if op.dtype is DType.BOOL:
        return functions.nonzero(e, full(e, source))
    if op.dtype is DType.FLOAT32 or source.type.dtype is not DType.FLOAT32:
        x = full(e, source)
    else:
        x = _in_float32(e, source)
        # A look-up truncates its ids by itself.
        if op.dtype is DType.UINT8 or not is_only_read_as_ids(e.result):
            x = functions.truncate(e, x)
    if cast_may_wrap(e.node):
        return e.sum([x, scaled(e, functions.floor(e, scaled(e, x, 1 / 256)), -256.0)])
    return x


@table.op(ops.OneHot)
def emit_one_hot(op: ops.OneHot, e: SystemMLEmitter, x: Value) -> Layer:
    return from_front(e, functions.one_hot(e, e[x], op.depth), (e[x].size, op.depth), 1)


table.lacks(ops.Normalize, prefer=[normalize_by_power])
