"""Activations and arithmetic. Integers and bools are floats like everything else."""

import numpy as np

from kcc.backends.barracuda import constants, shaping
from kcc.backends.barracuda.emitter import BarracudaEmitter
from kcc.backends.barracuda.format import FUSABLE, Activation, Kind
from kcc.backends.barracuda.network import Layer, Tensor
from kcc.backends.barracuda.ops.weighted import weighted
from kcc.backends.common.op_table import OpTable, Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.compiler.ops.elementwise import SELU_ALPHA, SELU_SCALE, UNARY_FUNCTIONS

table = OpTable()

_LARGEST = float(np.finfo(np.float32).max)
_SOFTPLUS_IS_IDENTITY = 20.0  # from here on, to the last bit of a float32


def _camel(name: str) -> str:
    return name.title().replace("_", "")


_ACTIVATIONS = {
    fn: Activation[_camel(fn)] for fn in UNARY_FUNCTIONS if _camel(fn) in Activation.__members__
} | {"power": Activation.Pow}
_OWN_LAYERS = {"sign": Kind.Sign, "not": Kind.LogicalNot}
_BINARY = {"and": Kind.LogicalAnd, "or": Kind.LogicalOr, "xor": Kind.LogicalXor}


def fused(op: ops.Unary) -> Activation | None:
    """The activation as Dense and the convolutions apply it, if they can do that faithfully."""
    if op == ops.Unary("clip", 0, 6):
        return Activation.Relu6
    found = _ACTIVATIONS.get(op.fn)
    return found if found in FUSABLE and found is not Activation.Softplus else None


def why_not_fused(op: ops.Linear | ops.Conv | ops.ConvTranspose) -> str | None:
    return "it cannot fuse this activation into a layer" if fused(op.activation) is None else None


def _why_not_unary(op: ops.Unary, query: Query, x: Value) -> str | None:
    fits = op.alpha <= 1 if op.fn == "leaky_relu" else op.fn in _ACTIVATIONS or op.fn in _OWN_LAYERS
    return None if fits else f"it has no such {op.fn}"


@table.op(ops.Unary, why_illegal=_why_not_unary)
def unary(op: ops.Unary, e: BarracudaEmitter, value: Value) -> Layer:
    x = e[value]
    if op.fn in _OWN_LAYERS:
        return e.add_result(_OWN_LAYERS[op.fn], x)
    if (plain := fused(op)) is not None:
        return x if plain is Activation.Linear else e.activate(plain, x)
    match op.fn:
        case "softplus":  # Barracuda's own is infinite from 89 up
            low = e.activate(Activation.Clip, x, alpha=-_LARGEST, beta=_SOFTPLUS_IS_IDENTITY)
            return e.add_result(Kind.Max, e.activate(Activation.Softplus, low), x)
        case "selu":
            return e.activate(Activation.Selu, x, alpha=SELU_ALPHA, beta=SELU_SCALE)
        case "clip":
            low_bound, high_bound = max(op.alpha, -_LARGEST), min(op.beta, _LARGEST)
            return e.activate(Activation.Clip, x, alpha=min(low_bound, high_bound), beta=high_bound)
        case "power":
            return _power(e, x, op.alpha)
        case "leaky_relu" | "elu" | "hard_sigmoid":
            return e.activate(_ACTIVATIONS[op.fn], x, alpha=op.alpha, beta=op.beta)
    return e.activate(_ACTIVATIONS[op.fn], x)


def _power(e: BarracudaEmitter, x: Layer, exponent: float) -> Layer:
    """The GPU's Pow takes the magnitude of `x`, so an odd power has a factor `x` of its own."""
    if exponent == 2:
        return e.add(Kind.Mul, x, x)
    if exponent % 2 != 1:
        return e.activate(Activation.Pow, x, alpha=exponent)
    if exponent < 0:
        return e.activate(Activation.Reciprocal, _power(e, x, -exponent))
    return x if exponent == 1 else e.add(Kind.Mul, _power(e, x, exponent - 1), x)


def _signed_pow(e: BarracudaEmitter, base: Layer, exponent: Layer) -> Layer:
    """The GPU's binary Pow keeps the sign only under a positive exponent."""
    power = e.add_result(Kind.Pow, base, e.activate(Activation.Abs, exponent))
    negative = e.add(Kind.Less, exponent, constants.scalar(e, 0.0))
    mask = shaping.broadcast(e, negative, e.shape, [power])
    return e.add_result(Kind.Where, mask, e.activate(Activation.Reciprocal, power), power)


def _may_lose_sign(base: Value, exponent: Value) -> bool:
    if base.is_constant and not (base.weight.read() < 0).any():
        return False
    if not exponent.is_constant:
        return True
    exponents = exponent.weight.read()
    return bool((np.fmod(exponents[np.isfinite(exponents)], 2) == -1).any())


@table.op(ops.Binary)
def binary(op: ops.Binary, e: BarracudaEmitter, left: Value, right: Value) -> Layer:
    if op.fn == "not_equal":
        return e.add_result(Kind.LogicalNot, e.add_result(Kind.Equal, e[left], e[right]))
    if op.fn == "pow" and _may_lose_sign(left, right):
        return _signed_pow(e, e[left], e[right])
    return e.add_result(_BINARY.get(op.fn) or Kind[_camel(op.fn)], e[left], e[right])


@table.op(ops.Where)
def where(op: ops.Where, e: BarracudaEmitter, condition: Value, yes: Value, no: Value) -> Layer:
    """Burst repeats a smaller mask instead of broadcasting it, unless a value is smaller too.

    Blending by `mask * yes + (1 - mask) * no` would let a NaN in from the side not chosen.
    """
    mask, values = e[condition], (e[yes], e[no])
    a_value_is_smaller = any(
        size == 1 and isinstance(full, int) and full > 1
        for value in values
        for size, full in zip(value.shape, e.shape, strict=True)
    )
    if condition.rank > 4 or not a_value_is_smaller:
        mask = shaping.broadcast(e, mask, e.shape, values)
    return e.add_result(Kind.Where, mask, *values)


@table.op(ops.Cast)
def cast(op: ops.Cast, e: BarracudaEmitter, value: Value) -> Layer:
    x, source = e[value], value.type.dtype
    if op.dtype in (source, DType.FLOAT32) or source is DType.BOOL:
        return x
    if op.dtype is DType.BOOL:
        return e.add_result(Kind.LogicalOr, x, x)
    if source is DType.FLOAT32:
        whole = e.activate(Activation.Floor, e.activate(Activation.Abs, x))
        x = e.add_result(Kind.Mul, e.add_result(Kind.Sign, x), whole)
    if op.dtype is DType.UINT8:
        span = constants.scalar(e, 256.0)
        laps = e.activate(Activation.Floor, e.add_result(Kind.Div, x, span))
        x = e.add_result(Kind.Sub, x, e.add_result(Kind.Mul, laps, span))
    return x


def _why_not_scale_bias(
    op: ops.ChannelAffine, query: Query, x: Value, *affine: Value
) -> str | None:
    fits = 0 < op.axis == x.rank - 1 and all(value.is_constant for value in affine)
    return None if fits else "its ScaleBias takes constants, along the last axis"


@table.op(ops.ChannelAffine, why_illegal=_why_not_scale_bias)
def scale_bias(
    op: ops.ChannelAffine, e: BarracudaEmitter, x: Value, scale: Value, shift: Value
) -> Layer:
    tensors = (Tensor.of("scale", scale.weight), Tensor.of("bias", shift.weight))
    return weighted(e, Kind.ScaleBias, e[x], tensors)
