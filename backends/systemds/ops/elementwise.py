"""Elementwise ops in DML, where a bool is 0 or 1 and an integer is a whole double."""

from __future__ import annotations

import math

import numpy as np

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.systemds import text
from kcc.backends.systemds.emitter import DmlEmitter
from kcc.backends.systemds.matrix import Matrix
from kcc.backends.systemds.ops.movement import expand
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, Shape, product
from kcc.compiler.ops.elementwise import COMPARISONS

table = OpTable()

_BUILT_IN = "abs sign floor ceil exp log sqrt sin cos tan asin acos atan sinh cosh tanh"
_FORMULAS = {
    **{name: name + "({x})" for name in _BUILT_IN.split()},
    "linear": "{x}",
    "relu": "max({x}, 0)",
    "sigmoid": "1 / (1 + exp(-{x}))",
    "softplus": "max({x}, 0) + log(1 + exp(-abs({x})))",
    "softsign": "{x} / (1 + abs({x}))",
    "swish": "{x} / (1 + exp(-{x}))",
    "neg": "-{x}",
    "reciprocal": "1 / {x}",
    "not": "1 - {x}",
    "round": "floor({x} + 0.5) - ({x} - 2 * floor({x} / 2) == 0.5)",  # halves go to even
    "asinh": "sign({x}) * log(abs({x}) + sqrt({x} ^ 2 + 1))",
    "acosh": "log({x} + sqrt({x} ^ 2 - 1))",
    "atanh": "log((1 + {x}) / (1 - {x})) / 2",
    "leaky_relu": "max({x}, 0) + {alpha} * min({x}, 0)",
    "elu": "max({x}, 0) + {alpha} * (exp(min({x}, 0)) - 1)",
    "thresholded_relu": "{x} * ({x} > {exact_alpha})",
    "hard_sigmoid": "min(max({alpha} * {x} + {beta}, 0), 1)",
    "power": "{x} ^ {alpha}",
}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "^", "and": "*", "xor": "!="}
_OPERATORS |= dict(zip(COMPARISONS, ("==", "!=", "<", "<=", ">", ">="), strict=True))
_FUNCTIONS = {"min": "min", "max": "max", "or": "max"}
_SWAPPED = {fn: fn for fn in ("add", "mul", "min", "max", "and", "or", "xor", *COMPARISONS[:2])}
_SWAPPED |= {"less": "greater", "less_equal": "greater_equal"}
_SWAPPED |= {"greater": "less", "greater_equal": "less_equal"}


def _why_not_unary(op: ops.Unary, query: Query, x: Value) -> str | None:
    return None if op.fn == "clip" or op.fn in _FORMULAS else f"DML has no {op.fn}"


@table.op(ops.Unary, why_illegal=_why_not_unary)
def unary(op: ops.Unary, e: DmlEmitter, value: Value) -> Matrix:
    x = e[value]
    if op.fn == "clip":
        code = x.code if op.alpha == -math.inf else f"max({x}, {text.number(op.alpha)})"
        return e.like(x, code if op.beta == math.inf else f"min({code}, {text.number(op.beta)})")
    numbers = {"alpha": text.number(op.alpha), "beta": text.number(op.beta)}
    code = _FORMULAS[op.fn].format(x=x, exact_alpha=text.number(op.alpha, exact=True), **numbers)
    return e.like(x, code)


@table.op(ops.Binary)
def binary(op: ops.Binary, e: DmlEmitter, left: Value, right: Value) -> Matrix:
    fn, shape = op.fn, e.result.shape
    if fn in _SWAPPED and right.shape == shape and (left.shape != shape or left.is_constant):
        fn, left, right = _SWAPPED[fn], right, left
    if (number := e.scalar(right)) is not None:
        return _with_number(fn, e, e[left], number, left.type.dtype)
    if (number := e.scalar(left)) is not None:
        return e.like(e[right], _apply(fn, text.number(number), e[right]))
    x = expand(e, left, shape)
    if right.shape == shape:
        if left.is_constant and left.shape == shape:
            x = e.view(left, e[right].rows, e[right].columns)
        return e.like(x, _apply(fn, x, e.view(right, x.rows, x.columns)))
    if (axis := _vector_axis(right.shape, shape)) is not None:
        x = x.split(shape, axis)
        return e.like(x, _apply(fn, x, e.split(right, axis)))
    whole, x = x, x.split(shape, 1)
    if fn in ("add", "mul") and product(right.shape) == right.shape[1] == shape[1]:
        column = e.split(right, 2)
        if fn == "add":
            return e.like(x, f"bias_add({x}, {column})")
        return e.like(x, text.times_channels(x, column, shape[1], product(shape[2:])))
    # DML repeats a row by itself, so the axes before the first that `right` has stay as they are.
    axis = max(next(axis for axis, dim in enumerate(right.shape) if dim != 1), 1)
    rows = (*right.shape[:axis], *shape[axis:])
    x = whole.split(shape, axis)
    return e.like(x, _apply(fn, x, expand(e, right, rows).split(rows, axis)))


@table.op(ops.ChannelAffine)
def channel_affine(
    op: ops.ChannelAffine, e: DmlEmitter, x: Value, scale: Value, shift: Value
) -> Matrix:
    rows = e.split(x, op.axis)
    if op.axis == x.rank - 1:
        return e.like(rows, f"{rows} * {e.split(scale, 0)} + {e.split(shift, 0)}")
    channels, *space = x.shape[op.axis :]
    scaled = text.times_channels(rows, e.split(scale, 1), channels, product(space))
    return e.like(rows, f"bias_add({scaled}, {e.split(shift, 1)})")


@table.op(ops.Where)
def where(op: ops.Where, e: DmlEmitter, condition: Value, yes: Value, no: Value) -> Matrix:
    shape = e.result.shape
    test = expand(e, condition, shape)
    choices = [expand(e, x, shape).view(test.rows, test.columns) for x in (yes, no)]
    return e.like(test, f"ifelse({test}, {choices[0]}, {choices[1]})")


@table.op(ops.Cast)
def cast(op: ops.Cast, e: DmlEmitter, value: Value) -> Matrix:
    x = e[value]
    if op.dtype is DType.BOOL:
        return e.like(x, f"{x} != 0")
    if op.dtype is DType.FLOAT32 or value.type.dtype is DType.BOOL:
        return x
    if value.type.dtype is DType.FLOAT32:
        x = e.like(x, f"sign({x}) * floor(abs({x}))")
    return e.like(x, f"{x} - 256 * floor({x} / 256)") if op.dtype is DType.UINT8 else x


def _apply(fn: str, left: object, right: object) -> str:
    if fn in _FUNCTIONS:
        return f"{_FUNCTIONS[fn]}({left}, {right})"
    return f"{left} {_OPERATORS[fn]} {right}"


def _with_number(fn: str, e: DmlEmitter, x: Matrix, number: float, dtype: DType) -> Matrix:
    short, exact = text.number(number), text.number(number, exact=True)
    if dtype is not DType.FLOAT32:
        return e.like(x, _apply(fn, x, f"({int(number)})" if number < 0 else int(number)))
    if fn not in COMPARISONS or short == exact:
        return e.like(x, _apply(fn, x, short))
    # Keras compares in float32, where a mask value of 0.1 equals every double that rounds to it.
    margin = text.number(float(np.spacing(np.float32(abs(number)))) / 2)
    return e.like(x, _apply(fn, f"({x} - {exact}) * (abs({x} - {exact}) > {margin})", 0))


def _vector_axis(small: Shape, shape: Shape) -> int | None:
    """Where to split `shape` so that `small` is a row or a column, which DML broadcasts."""
    for axis in range(1, len(shape)):
        is_row = product(small[:axis]) == 1 and small[axis:] == shape[axis:]
        if is_row or (small[:axis] == shape[:axis] and product(small[axis:]) == 1):
            return axis
    return len(shape) if product(small) == 1 else None
