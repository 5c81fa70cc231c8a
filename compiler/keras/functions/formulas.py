"""Rarer elementwise functions, each a short formula of the common ones."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.series import log1p
from kcc.compiler.ir.types import DType
from kcc.compiler.keras.builders.fourier import angle, squared_magnitude
from kcc.compiler.keras.functions.arithmetic import LARGEST, binary, unary, where
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.table import define
from kcc.compiler.keras.functions.values import number


def _arctan2(c: Context, y: Any, x: Any) -> Value:
    return angle(c.b, c.real(x), c.real(y))


def _hypot(c: Context, x: Any, y: Any) -> Value:
    """In units of the longer side, so that no square overflows or vanishes."""
    sides = [c.b.unary("abs", c.real(side)) for side in (x, y)]
    unit = c.b.unary("clip", c.b.binary("max", *sides), 1e-30, 1e30)
    squared = squared_magnitude(c.b, *(c.b.divide(side, unit) for side in sides))
    return c.b.times(c.b.unary("sqrt", squared), unit)


def _logaddexp(c: Context, x: Any, y: Any) -> Value:
    left, right = c.real(x), c.real(y)
    top = c.b.binary("max", left, right)
    gap = c.b.minus(c.b.binary("min", left, right), top)
    gap = c.b.where(c.b.binary("equal", left, right), 0.0, gap)  # equal infinities
    return c.b.plus(top, log1p(c.b, c.b.unary("exp", gap)))


def _trunc(c: Context, x: Any) -> Value:
    value = c.tensor(x)
    if value.type.dtype is not DType.FLOAT32:
        return value
    return c.b.times(c.b.unary("sign", value), c.b.unary("floor", c.b.unary("abs", value)))


def _cbrt(c: Context, x: Any) -> Value:
    value = c.real(x)
    return c.b.times(c.b.unary("sign", value), c.b.unary("power", c.b.unary("abs", value), 1 / 3))


def _sinc(c: Context, x: Any) -> Value:
    turn = c.b.times(c.real(x), math.pi)
    zero = c.b.binary("equal", turn, 0.0)
    return c.b.where(zero, 1.0, c.b.divide(c.b.unary("sin", turn), c.b.where(zero, 1.0, turn)))


def _heaviside(c: Context, x: Any, at_zero: Any) -> Value:
    value = c.real(x)
    step = c.b.cast(c.b.binary("greater", value, 0.0), DType.FLOAT32)
    return where(c, c.b.binary("equal", value, 0.0), c.real(at_zero), step)


def _is_nan(c: Context, x: Any) -> Value:
    value = c.real(x)
    return c.b.unary("not", c.b.binary("equal", value, value))


def _is_inf(c: Context, x: Any) -> Value:
    return c.b.binary("greater", unary("abs", c, c.real(x)), c.real(LARGEST))


def _nan_to_num(c: Context, x: Any, nan: Any, high: Any, low: Any) -> Value:
    value = c.tensor(x)
    if value.type.dtype is not DType.FLOAT32:
        return value
    result = where(c, _is_nan(c, value), number(nan), value)
    for fn, limit, given in (("greater", LARGEST, high), ("less", -LARGEST, low)):
        beyond = c.b.binary(fn, value, c.real(limit))
        result = where(c, beyond, limit if given is None else number(given), result)
    return result


def _is_close(c: Context, x: Any, y: Any, relative: Any, absolute: Any) -> Value:
    left, right = c.real(x), c.real(y)
    allowed = c.b.plus(c.b.times(c.b.unary("abs", right), number(relative)), number(absolute))
    return c.b.binary("less_equal", c.b.unary("abs", c.b.minus(left, right)), allowed)


def _unless_zero(fn: str, c: Context, factor: Any, x: Any) -> Value:
    """`factor * fn(x)`, and zero where the factor is, whatever `fn(x)` may be."""
    scale = c.real(factor)
    zero = c.b.binary("equal", scale, 0.0)
    return c.b.times(scale, c.b.unary(fn, c.b.where(zero, 1.0, c.real(x))))


def _select(c: Context, conditions: Any, choices: Any, default: Any) -> Any:
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        default = where(c, condition, choice, default)
    return default


def _scaled(factor: float, c: Context, x: Any) -> Any:
    return binary("mul", c, c.real(x), factor)


define("ops.arctan2", "x1 x2", _arctan2)
define("tf.atan2", "y x ~name", _arctan2)
define("ops.hypot", "x1 x2", _hypot)
define("ops.logaddexp", "x1 x2", _logaddexp)
define("ops.trunc", "x", _trunc)
define("ops.cbrt", "x", _cbrt)
define("ops.sinc", "x", _sinc)
define("ops.heaviside", "x1 x2", _heaviside)
define("ops.deg2rad", "x", partial(_scaled, math.pi / 180))
define("ops.rad2deg", "x", partial(_scaled, 180 / math.pi))
define("ops.isnan tf.is_nan", "x ~name", _is_nan)
define("ops.isinf tf.is_inf", "x ~name", _is_inf)
define("ops.nan_to_num", "x nan=0.0 posinf=None neginf=None", _nan_to_num)
define("ops.isclose", "x1 x2 rtol=1e-5 atol=1e-8 !equal_nan=False", _is_close)
define("ops.select", "condlist choicelist default=0", _select)
define("tf.xlogy", "x y ~name", partial(_unless_zero, "log"))
define("tf.multiply_no_nan", "x y ~name", lambda c, x, y: _unless_zero("linear", c, y, x))
define("tf.reciprocal_no_nan", "x ~name", lambda c, x: binary("divide_no_nan", c, 1.0, x))
