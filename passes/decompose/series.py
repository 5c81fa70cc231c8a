"""Trigonometric functions and general powers, for targets that have only exp, log and rounding."""

import math
from collections.abc import Sequence

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.passes.driver import Rewriter, rule

# 2 pi in two parts. The first has 8 bits, so its whole multiples are exact in float32.
_TURN_HIGH = 6.28125
_TURN_LOW = math.tau - _TURN_HIGH
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(9)]
_COSINE = [(-1) ** n / math.factorial(2 * n) for n in range(10)]
_ARCTANGENT = [(-1) ** n / (2 * n + 1) for n in range(8)]


@rule(root=ops.Unary)
def trigonometry_as_series(op: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    """sin, cos, asin, acos and atan, by Taylor series on a reduced range, to about 1e-6."""
    if op.fn in ("sin", "cos"):
        turns = b.unary("round", b.times(x, 1 / math.tau))
        angle = b.minus(b.minus(x, b.times(turns, _TURN_HIGH)), b.times(turns, _TURN_LOW))
        if op.fn == "cos":
            return even_polynomial(b, angle, _COSINE)
        return b.times(angle, even_polynomial(b, angle, _SINE))
    if op.fn == "atan":
        return _twice_atan(b, _halved(b, b.unary("clip", x, -1e18, 1e18)))
    if op.fn in ("asin", "acos"):
        cosine = b.unary("sqrt", b.times(b.minus(1.0, x), b.plus(x, 1.0)))
        angle = _twice_atan(b, b.divide(x, b.plus(cosine, 1.0)))
        return angle if op.fn == "asin" else b.minus(math.pi / 2, angle)
    return None


@rule(root=ops.Binary)
def pow_as_exp(op: ops.Binary, b: Rewriter, base: Value, exponent: Value) -> Value | None:
    """exp(y * log|x|), with the sign, or the NaN, that a negative base gives."""
    if op.fn != "pow":
        return None
    scaled = b.times(exponent, b.unary("log", b.unary("abs", base)))
    size = b.unary("exp", b.where(b.binary("not_equal", exponent, 0.0), scaled, 0.0))
    signing = b.times(b.cast(b.binary("less", base, 0.0), DType.FLOAT32), exponent)
    odd = b.minus(signing, b.times(b.unary("floor", b.times(signing, 0.5)), 2.0))
    nan_unless_whole = b.unary("sqrt", b.minus(b.unary("floor", signing), signing))
    return b.times(size, b.plus(b.minus(1.0, b.times(odd, 2.0)), nan_unless_whole))


def even_polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    """In the square of `x`, lowest power first."""
    square = b.times(x, x)
    total = b.times(square, coefficients[-1])
    for coefficient in reversed(coefficients[1:-1]):
        total = b.times(b.plus(total, coefficient), square)
    return b.plus(total, coefficients[0])


def _halved(b: Builder, tangent: Value) -> Value:
    """The tangent of half the angle."""
    secant = b.unary("sqrt", b.plus(b.times(tangent, tangent), 1.0))
    return b.divide(tangent, b.plus(secant, 1.0))


def _twice_atan(b: Builder, tangent: Value) -> Value:
    """For a tangent within [-1, 1]."""
    small = _halved(b, tangent)
    return b.times(b.times(small, even_polynomial(b, small, _ARCTANGENT)), 4.0)
