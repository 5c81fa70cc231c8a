"""Functions whose plain formula loses its digits, such as `log(1 + x)` near 0."""

import math
from collections.abc import Callable, Sequence

from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value

# Inside this, four terms of a series are exact to float32; outside, a formula loses only 2e-6.
_NEAR_ZERO = 2.0**-5

# At s past the start of its tail, erfc has fallen by exp(s * (s + slope) + p(tanh(s / 5))).
# This is a minimax fit. The coefficients of p are those of the first power and up.
_TAIL_START, _TAIL_SLOPE = 1.5, 3.07124443
_TAIL = (2.18759266, -2.67632754, 3.85093808, -4.82249012, 4.81239598, -3.08019575, 0.945714286)


def accurate_near_zero(
    b: Builder, x: Value, formula: Callable[[Value], Value], series: Sequence[float]
) -> Value:
    """`formula(x)`, but near 0 the `series`, which holds the coefficients of x, x^2 and so on.

    It needs no Where: it adds what the formula lacks, which far from 0 is too small to round up.
    """
    near = b.unary("clip", x, -_NEAR_ZERO, _NEAR_ZERO)
    total = _polynomial(b, near, series)
    return b.plus(formula(x), b.minus(total, formula(near)))


def _polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    total = b.times(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = b.times(b.plus(total, coefficient) if coefficient else total, x)
    return total


def log1p(b: Builder, x: Value) -> Value:
    series = (1.0, -1 / 2, 1 / 3, -1 / 4)
    return accurate_near_zero(b, x, lambda v: b.unary("log", b.plus(v, 1.0)), series)


def expm1(b: Builder, x: Value) -> Value:
    series = (1.0, 1 / 2, 1 / 6, 1 / 24)
    return accurate_near_zero(b, x, lambda v: b.minus(b.unary("exp", v), 1.0), series)


def erfc(b: Builder, x: Value) -> Value:
    """`1 - erf(x)` only as far as that keeps its digits, times the fall from there on."""
    head = b.minus(1.0, b.unary("erf", b.unary("clip", x, -math.inf, _TAIL_START)))
    past = b.unary("relu", b.minus(x, _TAIL_START))
    bend = _polynomial(b, b.unary("tanh", b.times(past, 0.2)), _TAIL)
    fall = b.plus(b.times(past, b.plus(past, _TAIL_SLOPE)), bend)
    # The fall is never negative. The relu shows that to a target that has no general exp.
    return b.times(head, b.unary("exp", b.unary("neg", b.unary("relu", fall))))


def remainder(b: Builder, x: Value, divisor: Value) -> Value:
    """`x % divisor` for floats. The plain formula would round a product as large as `x`.

    Here both factors are cut into halves of 12 bits, whose products are exact.
    """
    count = b.unary("floor", b.plus(b.divide(x, divisor), 0.5))
    many = b.times(b.unary("floor", b.plus(b.times(count, 2.0**-12), 0.5)), 2.0**12)
    bounded = b.unary("clip", divisor, -1e30, 1e30)
    spread = b.times(bounded, 2.0**12 + 1)
    coarse = b.minus(spread, b.minus(spread, bounded))
    fine = b.minus(divisor, coarse)
    for times in (many, b.minus(count, many)):
        x = b.minus(b.minus(x, b.times(times, coarse)), b.times(times, fine))
    # What is left is within half a divisor of 0, on either side.
    return b.minus(x, b.times(b.unary("floor", b.divide(x, divisor)), divisor))
