"""Functions whose plain formula loses its digits near 0, such as `log(1 + x)`."""

from collections.abc import Callable, Sequence

from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value

# Inside this, four terms of a series are exact to float32; outside, a formula loses only 2e-6.
_NEAR_ZERO = 2.0**-5


def accurate_near_zero(
    b: Builder, x: Value, formula: Callable[[Value], Value], series: Sequence[float]
) -> Value:
    """`formula(x)`, but near 0 the `series`, which holds the coefficients of x, x^2 and so on.

    It needs no Where: it adds what the formula lacks, which far from 0 is too small to round up.
    """
    near = b.unary("clip", x, -_NEAR_ZERO, _NEAR_ZERO)
    total = b.times(near, series[-1])
    for coefficient in reversed(series[:-1]):
        total = b.times(b.plus(total, coefficient) if coefficient else total, near)
    return b.plus(formula(x), b.minus(total, formula(near)))


def log1p(b: Builder, x: Value) -> Value:
    series = (1.0, -1 / 2, 1 / 3, -1 / 4)
    return accurate_near_zero(b, x, lambda v: b.unary("log", b.plus(v, 1.0)), series)


def expm1(b: Builder, x: Value) -> Value:
    series = (1.0, 1 / 2, 1 / 6, 1 / 24)
    return accurate_near_zero(b, x, lambda v: b.minus(b.unary("exp", v), 1.0), series)
