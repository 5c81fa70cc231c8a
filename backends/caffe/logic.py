"""Binary ops, comparisons, casts and choices. A bool is a float that is 0 or 1."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from kcc.backends.caffe.arithmetic import (
    above,
    combine,
    divide,
    eltwise,
    floor,
    maximum,
    minimum,
    scalar,
    sign,
    subtract,
)
from kcc.backends.caffe.movement import broadcast, reshape
from kcc.backends.caffe.net import Blob, Net, Operand, writes
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.integers import cast_may_wrap

_UNBOUNDED = ("log", "sqrt", "reciprocal", "power", "exp", "div", "pow")
_HUGE = 3e38


def _greater(net: Net, left: Operand, right: Operand) -> Blob:
    if isinstance(left, Blob) and (number := scalar(net, right)) is not None:
        return above(net, left, number)
    return above(net, subtract(net, left, right))


def _differ(net: Net, left: Operand, right: Operand) -> Blob:
    return above(net, net.add("AbsVal", [subtract(net, left, right)]))


_BINARY: dict[str, Callable[[Net, Operand, Operand], Blob]] = {
    "add": lambda net, a, b: combine(net, "add", a, b),
    "mul": lambda net, a, b: combine(net, "mul", a, b),
    "and": lambda net, a, b: combine(net, "mul", a, b),
    "sub": subtract,
    "div": divide,
    "max": maximum,
    "or": maximum,
    "min": minimum,
    "greater": _greater,
    "less": lambda net, a, b: _greater(net, b, a),
    "less_equal": lambda net, a, b: net.power(_greater(net, a, b), -1, 1),
    "greater_equal": lambda net, a, b: net.power(_greater(net, b, a), -1, 1),
    "not_equal": _differ,
    "xor": _differ,
    "equal": lambda net, a, b: net.power(_differ(net, a, b), -1, 1),
}


@writes(ops.Binary)
def write_binary(net: Net, op: ops.Binary, left: Operand, right: Operand) -> Blob:
    return _BINARY[op.fn](net, left, right)


@writes(ops.Cast)
def write_cast(net: Net, op: ops.Cast, x: Operand) -> Blob:
    blob, result = reshape(net, x, x.shape), net.node.result
    if op.dtype is DType.BOOL:
        return above(net, net.add("AbsVal", [blob]))
    wraps = cast_may_wrap(net.node)
    if op.dtype is not DType.FLOAT32 and net.node.operands[0].type.dtype is DType.FLOAT32:
        uses = net.graph.uses(result)
        embedded = all(isinstance(user.op, ops.Gather) and at == 1 for user, at in uses)
        if wraps or not embedded or net.graph.is_output(result):  # Embed truncates by itself
            blob = eltwise(net, "PROD", floor(net, net.add("AbsVal", [blob])), sign(net, blob))
    if wraps:
        return subtract(net, blob, net.power(floor(net, net.power(blob, 1 / 256)), 256))
    return blob


@writes(ops.OneHot)
def write_one_hot(net: Net, op: ops.OneHot, indices: Operand) -> Blob:
    classes = Weight.of(np.arange(op.depth), np.float32).reshape(*(1,) * len(indices.shape), -1)
    return _BINARY["equal"](net, reshape(net, indices, (*indices.shape, 1)), classes)


@writes(ops.Where)
def write_where(net: Net, op: ops.Where, condition: Operand, yes: Operand, no: Operand) -> Blob:
    mask, shape = reshape(net, condition, condition.shape), net.node.result.shape
    if _maybe_not_finite(net).isdisjoint(net.node.operands[1:]):
        choices = (mask, yes), (net.power(mask, -1, 1), no)
        terms = [combine(net, "mul", *pair) for pair in choices if scalar(net, pair[1]) != 0]
        terms = terms or [net.power(mask, 0)]
        return broadcast(net, combine(net, "add", *terms) if terms[1:] else terms[0], shape)
    # Zero times a NaN is a NaN, but Eltwise's MAX drops a NaN in its first bottom.
    ceiling = broadcast(net, net.power(net.power(mask, 2, -1), _HUGE), shape)
    larger = partial(eltwise, net, "MAX")
    yes_or_low = larger(net.power(broadcast(net, yes, shape), -1), net.power(ceiling, -1))
    no_or_low = larger(net.power(broadcast(net, no, shape), -1), ceiling)
    return larger(net.power(yes_or_low, -1), net.power(no_or_low, -1))


def _maybe_not_finite(net: Net) -> set[Value]:
    """Values that ordinary inputs can make infinite or NaN, and all that is computed from them."""
    if _maybe_not_finite not in net.cache:
        found = net.cache[_maybe_not_finite] = set()
        for node in net.graph.nodes():
            if isinstance(node.op, ops.Binary | ops.Where | ops.Broadcast):
                constants = (x for x in node.operands if x.is_constant)
                found.update(x for x in constants if not np.isfinite(x.weight.read()).all())
            if getattr(node.op, "fn", "") in _UNBOUNDED or not found.isdisjoint(node.operands):
                found.update(node.results)
    values: set[Value] = net.cache[_maybe_not_finite]
    return values
