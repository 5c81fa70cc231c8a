"""Elementwise ops in DML, where a bool is 0 or 1 and an integer is a whole double."""

from __future__ import annotations

import math

import numpy as np

from kcc.backends.systemds import text
from kcc.backends.systemds.movement import expand
from kcc.backends.systemds.script import Matrix, Script, writes
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, Shape, broadcast_shapes, product
from kcc.compiler.ops.elementwise import COMPARISONS

_BUILT_IN = "abs sign floor ceil exp log sqrt sin cos tan asin acos atan sinh cosh tanh"
FORMULAS = {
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


@writes(ops.Unary)
def unary(op: ops.Unary, s: Script, value: Value) -> Matrix:
    x = s[value]
    if op.fn == "clip":
        code = x.code if op.alpha == -math.inf else f"max({x}, {text.number(op.alpha)})"
        return s.like(x, code if op.beta == math.inf else f"min({code}, {text.number(op.beta)})")
    numbers = {"alpha": text.number(op.alpha), "beta": text.number(op.beta)}
    code = FORMULAS[op.fn].format(x=x, exact_alpha=text.number(op.alpha, exact=True), **numbers)
    return s.like(x, code)


@writes(ops.Binary)
def binary(op: ops.Binary, s: Script, left: Value, right: Value) -> Matrix:
    fn, shape = op.fn, broadcast_shapes(left.shape, right.shape)
    if fn in _SWAPPED and right.shape == shape and (left.shape != shape or left.is_constant):
        fn, left, right = _SWAPPED[fn], right, left
    if (number := s.scalar(right)) is not None:
        return _with_number(fn, s, s[left], number, left.type.dtype)
    if (number := s.scalar(left)) is not None:
        return s.like(s[right], _apply(fn, text.number(number), s[right]))
    x = expand(s, left, shape)
    if right.shape == shape:
        if left.is_constant and left.shape == shape:
            x = s.view(left, s[right].rows, s[right].columns)
        return s.like(x, _apply(fn, x, s.view(right, x.rows, x.columns)))
    if (axis := _vector_axis(right.shape, shape)) is not None:
        x = x.split(shape, axis)
        return s.like(x, _apply(fn, x, s.split(right, axis)))
    whole, x = x, x.split(shape, 1)
    if fn in ("add", "mul") and product(right.shape) == right.shape[1] == shape[1]:
        column = s.split(right, 2)
        if fn == "add":
            return s.like(x, f"bias_add({x}, {column})")
        return s.like(x, text.times_channels(x, column, shape[1], product(shape[2:])))
    # DML repeats a row by itself, so the axes before the first that `right` has stay as they are.
    axis = max(next(axis for axis, dim in enumerate(right.shape) if dim != 1), 1)
    rows = (*right.shape[:axis], *shape[axis:])
    x = whole.split(shape, axis)
    return s.like(x, _apply(fn, x, expand(s, right, rows).split(rows, axis)))


@writes(ops.ChannelAffine)
def channel_affine(
    op: ops.ChannelAffine, s: Script, x: Value, scale: Value, shift: Value
) -> Matrix:
    rows = s.split(x, op.axis)
    if op.axis == x.rank - 1:
        return s.like(rows, f"{rows} * {s.split(scale, 0)} + {s.split(shift, 0)}")
    channels, *space = x.shape[op.axis :]
    scaled = text.times_channels(rows, s.split(scale, 1), channels, product(space))
    return s.like(rows, f"bias_add({scaled}, {s.split(shift, 1)})")


@writes(ops.Where)
def where(op: ops.Where, s: Script, condition: Value, yes: Value, no: Value) -> Matrix:
    shape = broadcast_shapes(condition.shape, yes.shape, no.shape)
    test = expand(s, condition, shape)
    choices = [expand(s, x, shape).view(test.rows, test.columns) for x in (yes, no)]
    return s.like(test, f"ifelse({test}, {choices[0]}, {choices[1]})")


@writes(ops.Cast)
def cast(op: ops.Cast, s: Script, value: Value) -> Matrix:
    x = s[value]
    if op.dtype is DType.BOOL:
        return s.like(x, f"{x} != 0")
    if op.dtype is DType.FLOAT32 or value.type.dtype is DType.BOOL:
        return x
    if value.type.dtype is DType.FLOAT32:
        x = s.like(x, f"sign({x}) * floor(abs({x}))")
    return s.like(x, f"{x} - 256 * floor({x} / 256)") if op.dtype is DType.UINT8 else x


def _apply(fn: str, left: object, right: object) -> str:
    if fn in _FUNCTIONS:
        return f"{_FUNCTIONS[fn]}({left}, {right})"
    return f"{left} {_OPERATORS[fn]} {right}"


def _with_number(fn: str, s: Script, x: Matrix, number: float, dtype: DType) -> Matrix:
    short, exact = text.number(number), text.number(number, exact=True)
    if dtype is not DType.FLOAT32:
        return s.like(x, _apply(fn, x, f"({int(number)})" if number < 0 else int(number)))
    if fn not in COMPARISONS or short == exact:
        return s.like(x, _apply(fn, x, short))
    # Keras compares in float32, where a mask value of 0.1 equals every double that rounds to it.
    margin = text.number(float(np.spacing(np.float32(abs(number)))) / 2)
    return s.like(x, _apply(fn, f"({x} - {exact}) * (abs({x} - {exact}) > {margin})", 0))


def _vector_axis(small: Shape, shape: Shape) -> int | None:
    """Where to split `shape` so that `small` is a row or a column, which DML broadcasts."""
    for axis in range(1, len(shape)):
        is_row = product(small[:axis]) == 1 and small[axis:] == shape[axis:]
        if is_row or (small[:axis] == shape[:axis] and product(small[axis:]) == 1):
            return axis
    return len(shape) if product(small) == 1 else None
