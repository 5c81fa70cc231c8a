"""Writes the elementwise ops. Every element is a double, and a bool is 0 or 1."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from kcc.backends.common.pruning import needed_layers
from kcc.backends.systemml.emulation import functions
from kcc.backends.systemml.emulation.channels import scaled
from kcc.backends.systemml.emulation.circuit import SMALL
from kcc.backends.systemml.movement import spread
from kcc.backends.systemml.net import Layer, Net, Operand, row_shape, writes
from kcc.backends.systemml.scaling import affine
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.integers import cast_may_wrap


def _layer(kind: str) -> Callable[[Net, Layer], Layer]:
    return lambda net, x: net.add(kind, [x])


UNARY: dict[str, Callable[[Net, Layer], Layer]] = {
    "relu": _layer("ReLU"),
    "sigmoid": _layer("Sigmoid"),
    "tanh": _layer("TanH"),
    "exp": functions.exp,
    "log": functions.log,
    "round": lambda net, x: functions.nearest(net, functions.to_float32(net, x)),
    "floor": lambda net, x: functions.floor(net, functions.to_float32(net, x)),
}


@writes(ops.Unary)
def write_unary(net: Net, op: ops.Unary, x: Operand) -> Layer:
    return UNARY[op.fn](net, _full(net, net.node.operands[0]))


def _fixed(net: Net, value: Value) -> Weight | None:
    """The data of a constant that nothing trains, as finite doubles."""
    if not value.is_constant or net.trains(value.weight):
        return None
    limit = functions.LARGEST
    return value.weight.map(lambda data: data.astype(float).clip(-limit, limit), dtype=np.float64)


def _full(net: Net, value: Value) -> Layer:
    """An operand, broadcast to the result's shape."""
    x = _fixed(net, value) or net.operand(value)
    return spread(net, x, row_shape(value), row_shape(net.node.result))


def _constant_last(net: Net, left: Value, right: Value) -> tuple[Value, Value]:
    return (right, left) if _fixed(net, left) else (left, right)


def _as_keras_has_it(net: Net, value: Value) -> Layer:
    exact = _fixed(net, value) or value.type.dtype is not DType.FLOAT32
    return _full(net, value) if exact else functions.to_float32(net, _full(net, value))


def _term(net: Net, value: Value) -> Layer:
    return _as_keras_has_it(net, value) if net.node in net.before_jumps else _full(net, value)


def _sum(net: Net, left: Value, right: Value) -> Layer:
    left, right = _constant_last(net, left, right)
    x, offset = _term(net, left), _fixed(net, right)
    if offset and offset.size < x.size:
        return affine(net, x, row_shape(net.node.result), Weight.ones(offset.shape), offset)
    return net.sum([x, _term(net, right)])


def _difference(net: Net, left: Value, right: Value) -> Layer:
    return net.sum([_term(net, left), scaled(net, _term(net, right), -1.0)])


def _times_constant(net: Net, x: Layer, factor: Weight) -> Layer:
    return affine(net, x, row_shape(net.node.result), factor, Weight.zeros(factor.shape))


def _product(net: Net, left: Value, right: Value) -> Layer:
    left, right = _constant_last(net, left, right)
    if factor := _fixed(net, right):
        return _times_constant(net, _full(net, left), factor)
    for x, gate in ((left, right), (right, left)):
        if found := _as_gate(gate):
            times, source = found
            wide = spread(net, net.operand(source), row_shape(gate), row_shape(net.node.result))
            return times(net, _full(net, x), wide)
    product = functions.times(net, _full(net, left), _full(net, right))
    return product if left.type.dtype is DType.FLOAT32 else functions.nearest(net, product)


def _as_gate(factor: Value) -> tuple[Callable[[Net, Layer, Layer], Layer], Value] | None:
    """For a factor that an LSTM's gate can be: how to multiply by it, and what it is made from."""
    while isinstance(factor.op, ops.Reshape | ops.Flatten):
        factor = factor.node.operands[0]
    match factor.op:
        case ops.Unary(fn="sigmoid"):
            return functions.times_sigmoid, factor.node.operands[0]
        case ops.Unary(fn="exp"):
            return functions.times_exp, factor.node.operands[0]
        case ops.Cast() if factor.node.operands[0].type.dtype is DType.BOOL:
            return functions.times_mask, factor
    return None


def _extremum(net: Net, sign: float, left: Value, right: Value) -> Layer:
    left, right = _constant_last(net, left, right)
    bound = _fixed(net, right)
    other = float(bound.read().item()) if bound and bound.size == 1 else _full(net, right)
    return functions.extremum(net, sign, _full(net, left), other)


def _greater(net: Net, left: Value, right: Value) -> Layer:
    return functions.greater(net, _as_keras_has_it(net, left), _as_keras_has_it(net, right))


def _not_equal(net: Net, left: Value, right: Value) -> Layer:
    opposite = scaled(net, _as_keras_has_it(net, right), -1.0)
    return functions.nonzero(net, net.sum([opposite, _as_keras_has_it(net, left)]))


BINARY: dict[str, Callable[[Net, Value, Value], Layer]] = {
    "add": _sum,
    "sub": _difference,
    "mul": _product,
    "max": lambda net, left, right: _extremum(net, 1.0, left, right),
    "min": lambda net, left, right: _extremum(net, -1.0, left, right),
    "and": lambda net, left, right: _extremum(net, -1.0, left, right),
    "greater": _greater,
    "not_equal": _not_equal,
}


@writes(ops.Binary)
def write_binary(net: Net, op: ops.Binary, left: Operand, right: Operand) -> Layer:
    return BINARY[op.fn](net, *net.node.operands)


@writes(ops.Where)
def write_where(net: Net, op: ops.Where, *operands: Operand) -> Layer:
    def masked(value: Value, mask: Layer) -> Layer:
        if constant := _fixed(net, value):
            return _times_constant(net, mask, constant)
        return functions.times_mask(net, _full(net, value), mask)

    condition, yes, no = net.node.operands
    mask = _full(net, condition)
    return net.sum([masked(yes, mask), masked(no, scaled(net, mask, -1.0, 1.0))])


@writes(ops.Cast)
def write_cast(net: Net, op: ops.Cast, _: Operand) -> Layer:
    (source,), result = net.node.operands, net.node.result
    if op.dtype is DType.BOOL:
        return functions.nonzero(net, _full(net, source))
    if op.dtype is DType.FLOAT32 or source.type.dtype is not DType.FLOAT32:
        x = _full(net, source)
    else:
        x = _as_keras_has_it(net, source)
        if op.dtype is DType.UINT8 or not _serves_only_as_ids(result):
            x = functions.truncate(net, x)
    if cast_may_wrap(net.node):
        return net.sum([x, scaled(net, functions.floor(net, scaled(net, x, 1 / 256)), -256.0)])
    return x


def _serves_only_as_ids(value: Value) -> bool:
    """A look-up truncates by itself."""
    graph = value.node.graph
    uses = {(type(user.op), position) for user, position in graph.uses(value)}
    return uses <= {(ops.OneHot, 0), (ops.Gather, 1)} and not graph.is_output(value)


@writes(ops.Softmax)
def write_softmax(net: Net, op: ops.Softmax, x: Layer) -> Layer:
    return net.add("Softmax", [x])


@writes(ops.Dropout)
def write_dropout(net: Net, op: ops.Dropout, x: Layer) -> Layer:
    """Its ratio is the share that is kept.

    SystemML's compiler takes its gradient to have no rows, and an Upsample's backward pass stops on
    that, unless an activation lies between them. A tanh of tiny numbers is one, and does nothing.
    """
    if not op.rate:
        return x
    exposed = x.type not in ("ReLU", "Sigmoid", "TanH") and any(
        layer.type == "Upsample" for layer in needed_layers(net.layers, [x], Layer.reads)
    )
    x = net.add("TanH", [scaled(net, x, SMALL)]) if exposed else x
    y = net.add("Dropout", [x], dropout_ratio=1.0 - op.rate)
    return scaled(net, y, 1 / SMALL) if exposed else y
