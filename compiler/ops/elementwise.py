"""Ops that work on each element by itself. Operands that broadcast all have one rank."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kcc.compiler.ir.traits import AlongAxis, Elementwise
from kcc.compiler.ir.types import (
    Array,
    Axes,
    DType,
    TensorType,
    broadcast_shapes,
    expect,
    expect_axis,
    expect_float,
    expect_shape,
)

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805
GELU_CUBIC = 0.044715


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def _elu(x: Array, alpha: float) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


def _gelu_tanh(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + GELU_CUBIC * x * x * x))))


_PLAIN: dict[str, Callable[[Array], Array]] = {
    "linear": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": _sigmoid,
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "selu": lambda x: SELU_SCALE * _elu(x, SELU_ALPHA),
    "swish": lambda x: x * _sigmoid(x),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "gelu": lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": _gelu_tanh,
    "erf": _erf,
    "neg": np.negative,
    "reciprocal": np.reciprocal,
    "round": np.rint,
    "not": np.logical_not,
    **{name: getattr(np, name) for name in ("abs", "sign", "floor", "ceil", "exp", "log", "sqrt")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{n}": getattr(np, f"arc{n}") for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
_PARAMETRIC: dict[str, Callable[[Array, float, float], Array]] = {
    "leaky_relu": lambda x, alpha, _: np.where(x > 0, x, alpha * x),
    "elu": lambda x, alpha, _: _elu(x, alpha),
    "thresholded_relu": lambda x, alpha, _: np.where(x > alpha, x, 0),
    "hard_sigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "clip": lambda x, low, high: np.clip(x, low, high),
    "power": lambda x, alpha, _: np.power(x, alpha),
}
UNARY_FUNCTIONS = (*_PLAIN, *_PARAMETRIC)


@dataclass(frozen=True)
class Unary(Elementwise):
    """A function of one float, or "not" of a bool. "round" takes halves to even.

    `alpha` is the slope of leaky_relu, the scale of elu, the threshold of thresholded_relu and the
    exponent of power. hard_sigmoid is `clip(alpha * x + beta, 0, 1)`; clip is to [alpha, beta],
    either of which may be infinite.
    """

    fn: str
    alpha: float = 0.0
    beta: float = 0.0

    def infer(self, x: TensorType) -> TensorType:
        expect(self.fn in _PLAIN or self.fn in _PARAMETRIC, f"no function {self.fn!r}")
        needed = DType.BOOL if self.fn == "not" else DType.FLOAT32
        expect(x.dtype is needed, f"{self.fn} needs {needed}, not {x.dtype}")
        return x

    def evaluate(self, x: Array) -> Array:
        if self.fn in _PLAIN:
            return _PLAIN[self.fn](x)
        return _PARAMETRIC[self.fn](x, self.alpha, self.beta)


LINEAR = Unary("linear")

ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
ARITHMETIC |= {"pow": np.power, "min": np.minimum, "max": np.maximum}
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
LOGIC = ("and", "or", "xor")


@dataclass(frozen=True)
class Binary(Elementwise):
    """Arithmetic, a comparison or logic on two tensors of one element type.

    "div" and "pow" take only floats, and logic only bools. A comparison gives bools.
    """

    fn: str

    def infer(self, left: TensorType, right: TensorType) -> TensorType:
        expect(self.fn in (*ARITHMETIC, *COMPARISONS, *LOGIC), f"no function {self.fn!r}")
        expect(left.dtype is right.dtype, f"{self.fn} of {left.dtype} and {right.dtype}")
        expect((left.dtype is DType.BOOL) == (self.fn in LOGIC), f"{self.fn} of {left.dtype}")
        if self.fn in ("div", "pow"):
            expect_float(left)
        dtype = DType.BOOL if self.fn in COMPARISONS else left.dtype
        return TensorType(broadcast_shapes(left.shape, right.shape), dtype)

    def evaluate(self, left: Array, right: Array) -> Array:
        name = f"logical_{self.fn}" if self.fn in LOGIC else self.fn
        return np.asarray((ARITHMETIC.get(name) or getattr(np, name))(left, right))


@dataclass(frozen=True)
class Where(Elementwise):
    """`yes` where the bool `condition` holds, else `no`."""

    def infer(self, condition: TensorType, yes: TensorType, no: TensorType) -> TensorType:
        expect(condition.dtype is DType.BOOL, f"the condition is {condition.dtype}, not bool")
        expect(yes.dtype is no.dtype, f"a choice between {yes.dtype} and {no.dtype}")
        return yes.with_shape(broadcast_shapes(condition.shape, yes.shape, no.shape))

    def evaluate(self, condition: Array, yes: Array, no: Array) -> Array:
        return np.where(condition, yes, no)


@dataclass(frozen=True)
class Cast(Elementwise):
    """Changes the element type. To an integer it truncates towards zero; to bool it is `x != 0`."""

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, self.dtype)

    def evaluate(self, x: Array) -> Array:
        return x.astype(self.dtype)


@dataclass(frozen=True)
class PRelu(Elementwise):
    """`x` where it is positive, else `slope * x`. The slope broadcasts to `x`."""

    def infer(self, x: TensorType, slope: TensorType) -> TensorType:
        expect_float(x, slope)
        expect_shape(x, broadcast_shapes(x.shape, slope.shape))
        return x

    def evaluate(self, x: Array, slope: Array) -> Array:
        return np.where(x > 0, x, slope * x)


@dataclass(frozen=True)
class ChannelAffine(AlongAxis):
    """`x * scale + shift`, with one scale and one shift for each index along `axis`."""

    axis: int

    def infer(self, x: TensorType, scale: TensorType, shift: TensorType) -> TensorType:
        expect_float(x, scale, shift)
        expect_axis(x, self.axis)
        expect_shape(scale, (x.shape[self.axis],))
        expect_shape(shift, scale.shape)
        return x

    def evaluate(self, x: Array, scale: Array, shift: Array) -> Array:
        y: Array = np.moveaxis(x, self.axis, -1) * scale + shift
        return np.moveaxis(y, -1, self.axis)

    def permuted(self, perm: Axes) -> ChannelAffine:
        return replace(self, axis=perm.index(self.axis))
