"""Activations: fused into their producers, or spelt out with simpler functions."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.series import accurate_near_zero
from kcc.compiler.ir.types import DType
from kcc.compiler.ops.elementwise import GELU_CUBIC, SELU_ALPHA, SELU_SCALE
from kcc.passes.decompose.series import even_polynomial
from kcc.passes.driver import Rewriter, rule
from kcc.passes.remarks import producer_of, why_shared

Activated = ops.Conv | ops.ConvTranspose | ops.Linear

# erf(x) = tanh(x * p(x * x)) to within 6e-8 on [-4, 4]: a minimax fit, lowest power first.
_ERF_COEFFICIENTS = (
    1.12837971,
    0.102765481,
    -1.84383679e-4,
    -6.25719583e-4,
    8.97125904e-5,
    -5.98569108e-6,
    1.58960244e-7,
)
_ERF_SATURATES = 4.0


@rule(root=ops.Unary)
def fuse_activation(activation: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    """f(conv(v)) -> conv(v) with the activation f, and likewise for Linear."""
    if not isinstance(x.op, Activated):
        return b.decline(f"it follows {producer_of(x)}, not a Conv or a Linear")
    if x.op.activation != ops.LINEAR:
        return b.decline(f"layer {x.node.layer!r} has an activation already")
    if not b.graph.has_one_use(x):
        return b.decline(why_shared(x))
    return b.add(replace(x.op, activation=activation), *x.node.operands)


@rule(root=Activated)
def unfuse_activation(op: Activated, b: Rewriter, *operands: Value) -> Value | None:
    if op.activation == ops.LINEAR:
        return None
    return b.activate(op.activation, b.add(replace(op, activation=ops.LINEAR), *operands))


def _negative_part(b: Builder, x: Value) -> Value:
    """`-min(x, 0)`."""
    return b.unary("relu", b.unary("neg", x))


def _clip(b: Builder, x: Value, low: float, high: float) -> Value:
    if low > -math.inf:
        x = b.unary("relu", x) if low == 0 else b.binary("max", x, low)
    return b.binary("min", x, high) if high < math.inf else x


def _elu(b: Builder, x: Value, alpha: float) -> Value:
    below = b.minus(b.unary("exp", b.unary("neg", _negative_part(b, x))), 1.0)
    return b.plus(b.unary("relu", x), b.times(below, alpha))


def _erf(b: Builder, x: Value) -> Value:
    x = b.unary("clip", x, -_ERF_SATURATES, _ERF_SATURATES)
    return b.unary("tanh", b.times(even_polynomial(b, x, _ERF_COEFFICIENTS), x))


def _gelu(b: Builder, x: Value, odd_curve: Value) -> Value:
    return b.times(b.times(x, b.plus(odd_curve, 1.0)), 0.5)


def _gelu_tanh(b: Builder, x: Value) -> Value:
    cubic = b.plus(x, b.times(b.times(b.times(x, x), x), GELU_CUBIC))
    return _gelu(b, x, b.unary("tanh", b.times(cubic, math.sqrt(2 / math.pi))))


def _softplus(b: Builder, x: Value) -> Value:
    tail = b.unary("exp", b.unary("neg", b.unary("abs", x)))
    total = b.plus(tail, 1.0)
    # What the sum rounded away is all that there is of the result, far below 0.
    lost = b.minus(tail, b.minus(total, 1.0))
    return b.plus(b.unary("relu", x), b.plus(b.unary("log", total), lost))


def _holds(b: Builder, comparison: str, left: Value, right: Value | float) -> Value:
    return b.cast(b.binary(comparison, left, right), DType.FLOAT32)


def _round(b: Builder, x: Value) -> Value:
    whole = b.unary("floor", x)
    rest = b.minus(x, whole)
    odd = b.minus(whole, b.times(b.unary("floor", b.times(whole, 0.5)), 2.0))
    up = b.plus(_holds(b, "greater", rest, 0.5), b.times(_holds(b, "equal", rest, 0.5), odd))
    return b.plus(whole, up)


def _hyperbolic(b: Builder, x: Value, fn: str) -> Value:
    return b.times(b.binary(fn, b.unary("exp", x), b.unary("exp", b.unary("neg", x))), 0.5)


def _acosh(b: Builder, x: Value) -> Value:
    """With two roots, as `x * x - 1` would cancel near 1 and overflow far from it."""
    root = b.times(b.unary("sqrt", b.minus(x, 1.0)), b.unary("sqrt", b.plus(x, 1.0)))
    return b.unary("log", b.plus(x, root))


def _asinh(b: Builder, x: Value) -> Value:
    size = b.unary("abs", x)
    bounded = b.unary("clip", size, -math.inf, 1e9)  # the square of more may overflow
    root = b.binary("max", b.unary("sqrt", b.plus(b.times(bounded, bounded), 1.0)), size)
    return b.times(b.unary("sign", x), b.unary("log", b.plus(size, root)))


def _atanh(b: Builder, x: Value) -> Value:
    return b.times(b.unary("log", b.divide(b.plus(x, 1.0), b.minus(1.0, x))), 0.5)


def _tanh(b: Builder, x: Value) -> Value:
    return b.minus(b.times(b.unary("sigmoid", b.times(x, 2.0)), 2.0), 1.0)


def _odd(b: Builder, x: Value, formula: Callable[[Builder, Value], Value], cubic: float) -> Value:
    """A function that is `x + cubic * x^3` near 0, where its formula cancels."""
    return accurate_near_zero(b, x, lambda v: formula(b, v), (1.0, 0.0, cubic))


# No formula leads back to its own function.
_FORMULAS: dict[str, Callable[[Builder, Value, ops.Unary], Value]] = {
    "linear": lambda b, x, _: x,
    "not": lambda b, x, _: b.cast(b.minus(1.0, b.cast(x, DType.FLOAT32)), DType.BOOL),
    "gelu": lambda b, x, _: _gelu(b, x, b.unary("erf", b.divide(x, math.sqrt(2)))),
    "gelu_tanh": lambda b, x, _: _gelu_tanh(b, x),
    "erf": lambda b, x, _: _erf(b, x),
    "mish": lambda b, x, _: b.times(x, b.unary("tanh", b.unary("softplus", x))),
    "swish": lambda b, x, _: b.times(x, b.unary("sigmoid", x)),
    "hard_swish": lambda b, x, _: b.times(x, b.unary("hard_sigmoid", x, 1 / 6, 0.5)),
    "hard_sigmoid": lambda b, x, f: b.unary("clip", b.plus(b.times(x, f.alpha), f.beta), 0.0, 1.0),
    "clip": lambda b, x, f: _clip(b, x, f.alpha, f.beta),
    "selu": lambda b, x, _: b.times(b.unary("elu", x, SELU_ALPHA), SELU_SCALE),
    "elu": lambda b, x, f: _elu(b, x, f.alpha),
    "leaky_relu": lambda b, x, f: b.plus(
        b.unary("relu", x), b.times(_negative_part(b, x), -f.alpha)
    ),
    "thresholded_relu": lambda b, x, f: b.times(x, _holds(b, "greater", x, f.alpha)),
    "softplus": lambda b, x, _: _softplus(b, x),
    "softsign": lambda b, x, _: b.divide(x, b.plus(b.unary("abs", x), 1.0)),
    "tanh": lambda b, x, _: _odd(b, x, _tanh, -1 / 3),
    "sigmoid": lambda b, x, _: b.divide(1.0, b.plus(b.unary("exp", b.unary("neg", x)), 1.0)),
    "sinh": lambda b, x, _: _odd(b, x, partial(_hyperbolic, fn="sub"), 1 / 6),
    "cosh": lambda b, x, _: _hyperbolic(b, x, "add"),
    "tan": lambda b, x, _: b.divide(b.unary("sin", x), b.unary("cos", x)),
    "asinh": lambda b, x, _: _odd(b, x, _asinh, -1 / 6),
    "acosh": lambda b, x, _: _acosh(b, x),
    "atanh": lambda b, x, _: _odd(b, x, _atanh, 1 / 3),
    "round": lambda b, x, _: _round(b, x),
    "ceil": lambda b, x, _: b.unary("neg", b.unary("floor", b.unary("neg", x))),
    "sign": lambda b, x, _: b.minus(_holds(b, "greater", x, 0.0), _holds(b, "less", x, 0.0)),
    "abs": lambda b, x, _: b.plus(b.unary("relu", x), _negative_part(b, x)),
    "relu": lambda b, x, _: b.binary("max", x, 0.0),
    "neg": lambda b, x, _: b.times(x, -1.0),
    "sqrt": lambda b, x, _: b.unary("power", x, 0.5),
    "reciprocal": lambda b, x, _: b.unary("power", x, -1.0),
    "power": lambda b, x, f: b.times(x, x) if f.alpha == 2 else b.binary("pow", x, f.alpha),
}


@rule(root=ops.Unary)
def expand_activation(op: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    """A function -> its formula, one level down: swish(x) -> x * sigmoid(x), and so on."""
    return _FORMULAS[op.fn](b, x, op) if op.fn in _FORMULAS else None


@rule(root=ops.PRelu)
def prelu_as_relus(op: ops.PRelu, b: Rewriter, x: Value, slope: Value) -> Value:
    """prelu(x) -> relu(x) - slope * relu(-x)."""
    return b.minus(b.unary("relu", x), b.times(_negative_part(b, x), slope))


@rule(root=ops.Unary)
def power_as_products(op: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    """x ** n -> squares and products, for a whole n above 0."""
    if op.fn != "power" or op.alpha < 1 or op.alpha % 1:
        return None
    y = x
    for bit in f"{int(op.alpha):b}"[1:]:
        y = b.times(b.times(y, y), x) if bit == "1" else b.times(y, y)
    return y


@rule(root=ops.Unary)
def power_as_quotient(op: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    """x ** -n -> 1 / x ** n, for a whole n."""
    if op.fn != "power" or op.alpha >= 0 or op.alpha % 1:
        return None
    return b.divide(1.0, b.unary("power", x, -op.alpha))


@rule(root=ops.Unary)
def scale_unit_elu(op: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    """An ELU of any alpha -> one of alpha 1, on the negative part."""
    if op.fn != "elu":
        return None
    below = b.unary("elu", b.binary("min", x, 0.0), 1.0)
    return b.plus(b.unary("relu", x), b.times(below, op.alpha))
