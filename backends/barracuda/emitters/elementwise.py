"""Activations and arithmetic. Integers and bools are floats like everything else."""

import numpy as np

from kcc.backends.barracuda import constants, shaping
from kcc.backends.barracuda.emitters.emitter import Emitter, writes
from kcc.backends.barracuda.emitters.weighted import weighted
from kcc.backends.barracuda.format import FUSABLE, Activation, Kind
from kcc.backends.barracuda.network import Layer, Network, Tensor
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.compiler.ops.elementwise import SELU_ALPHA, SELU_SCALE, UNARY_FUNCTIONS

_LARGEST = float(np.finfo(np.float32).max)
_SOFTPLUS_IS_IDENTITY = 20.0  # from here on, to the last bit of a float32


def _camel(name: str) -> str:
    return name.title().replace("_", "")


_ACTIVATIONS = {
    fn: Activation[_camel(fn)] for fn in UNARY_FUNCTIONS if _camel(fn) in Activation.__members__
} | {"power": Activation.Pow}
_OWN_LAYERS = {"sign": Kind.Sign, "not": Kind.LogicalNot}
_BINARY = {"and": Kind.LogicalAnd, "or": Kind.LogicalOr, "xor": Kind.LogicalXor}


def has_unary(op: ops.Unary) -> bool:
    if op.fn == "leaky_relu":
        return op.alpha <= 1
    return op.fn in _ACTIVATIONS or op.fn in _OWN_LAYERS


def fused(op: ops.Unary) -> Activation | None:
    """The activation as Dense and the convolutions apply it, if they can do that faithfully."""
    if op == ops.Unary("clip", 0, 6):
        return Activation.Relu6
    found = _ACTIVATIONS.get(op.fn)
    return found if found in FUSABLE and found is not Activation.Softplus else None


@writes(ops.Unary)
def unary(op: ops.Unary, e: Emitter, value: Value) -> Layer:
    net, x = e.net, e[value]
    if op.fn in _OWN_LAYERS:
        return e.add(_OWN_LAYERS[op.fn], x)
    if (plain := fused(op)) is not None:
        return x if plain is Activation.Linear else net.activate(plain, x)
    match op.fn:
        case "softplus":  # Barracuda's own is infinite from 89 up
            low = net.activate(Activation.Clip, x, alpha=-_LARGEST, beta=_SOFTPLUS_IS_IDENTITY)
            return e.add(Kind.Max, net.activate(Activation.Softplus, low), x)
        case "selu":
            return net.activate(Activation.Selu, x, alpha=SELU_ALPHA, beta=SELU_SCALE)
        case "clip":
            low_bound, high_bound = max(op.alpha, -_LARGEST), min(op.beta, _LARGEST)
            return net.activate(
                Activation.Clip, x, alpha=min(low_bound, high_bound), beta=high_bound
            )
        case "power":
            return _power(net, x, op.alpha)
        case "leaky_relu" | "elu" | "hard_sigmoid":
            return net.activate(_ACTIVATIONS[op.fn], x, alpha=op.alpha, beta=op.beta)
    return net.activate(_ACTIVATIONS[op.fn], x)


def _power(net: Network, x: Layer, exponent: float) -> Layer:
    """The GPU's Pow takes the magnitude of `x`, so an odd power has a factor `x` of its own."""
    if exponent == 2:
        return net.add(Kind.Mul, x, x)
    if exponent % 2 != 1:
        return net.activate(Activation.Pow, x, alpha=exponent)
    if exponent < 0:
        return net.activate(Activation.Reciprocal, _power(net, x, -exponent))
    return x if exponent == 1 else net.add(Kind.Mul, _power(net, x, exponent - 1), x)


def _signed_pow(e: Emitter, base: Layer, exponent: Layer) -> Layer:
    """The GPU's binary Pow keeps the sign only under a positive exponent."""
    net = e.net
    power = e.add(Kind.Pow, base, net.activate(Activation.Abs, exponent))
    negative = net.add(Kind.Less, exponent, constants.scalar(net, 0.0))
    mask = shaping.broadcast(net, negative, e.shape, [power])
    return e.add(Kind.Where, mask, net.activate(Activation.Reciprocal, power), power)


def _may_lose_sign(base: Value, exponent: Value) -> bool:
    if base.is_constant and not (base.weight.read() < 0).any():
        return False
    if not exponent.is_constant:
        return True
    exponents = exponent.weight.read()
    return bool((np.fmod(exponents[np.isfinite(exponents)], 2) == -1).any())


@writes(ops.Binary)
def binary(op: ops.Binary, e: Emitter, left: Value, right: Value) -> Layer:
    if op.fn == "not_equal":
        return e.add(Kind.LogicalNot, e.add(Kind.Equal, e[left], e[right]))
    if op.fn == "pow" and _may_lose_sign(left, right):
        return _signed_pow(e, e[left], e[right])
    return e.add(_BINARY.get(op.fn) or Kind[_camel(op.fn)], e[left], e[right])


@writes(ops.Where)
def where(op: ops.Where, e: Emitter, condition: Value, yes: Value, no: Value) -> Layer:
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
        mask = shaping.broadcast(e.net, mask, e.shape, values)
    return e.add(Kind.Where, mask, *values)


@writes(ops.Cast)
def cast(op: ops.Cast, e: Emitter, value: Value) -> Layer:
    net, x, source = e.net, e[value], value.type.dtype
    if op.dtype in (source, DType.FLOAT32) or source is DType.BOOL:
        return x
    if op.dtype is DType.BOOL:
        return e.add(Kind.LogicalOr, x, x)
    if source is DType.FLOAT32:
        whole = net.activate(Activation.Floor, net.activate(Activation.Abs, x))
        x = e.add(Kind.Mul, e.add(Kind.Sign, x), whole)
    if op.dtype is DType.UINT8:
        span = constants.scalar(net, 256.0)
        laps = net.activate(Activation.Floor, e.add(Kind.Div, x, span))
        x = e.add(Kind.Sub, x, e.add(Kind.Mul, laps, span))
    return x


@writes(ops.ChannelAffine)
def scale_bias(op: ops.ChannelAffine, e: Emitter, x: Value, scale: Value, shift: Value) -> Layer:
    tensors = (Tensor.of("scale", scale.weight), Tensor.of("bias", shift.weight))
    return weighted(e.net, Kind.ScaleBias, e[x], tensors)
