"""Batch, layer, RMS and group normalization."""

from __future__ import annotations

import math
from dataclasses import replace

from kcc.backends.common.checks import why_not_constants
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.keras.emitter import KerasEmitter
from kcc.backends.keras.model import Operation, Tensor
from kcc.backends.keras.ops.linear import scale_channels
from kcc.backends.keras.ops.reshaping import reshaped
from kcc.backends.keras.parameters import is_absent, layer_with
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import known
from kcc.compiler.ir.weights import Weight

table = OpTable()


def _present(gamma: Value, beta: Value) -> list[tuple[str, Weight]]:
    given = (("gamma", gamma, 1), ("beta", beta, 0))
    return [(name, x.weight) for name, x, neutral in given if not is_absent(x, neutral)]


def _switches(weights: list[tuple[str, Weight]]) -> dict[str, bool]:
    return {"scale": "gamma" in dict(weights), "center": "beta" in dict(weights)}


@table.op(ops.BatchNorm, why_illegal=why_not_constants)
def batch_norm(op: ops.BatchNorm, e: KerasEmitter, x: Value, *operands: Value) -> Tensor:
    gamma, beta, mean, variance = operands
    statistics = (mean.weight, variance.weight)

    def layer_of(weights: list[tuple[str, Weight]]) -> Operation:
        stored = (*(weight for _, weight in weights), *statistics)
        axis = -1 if op.axis == x.rank - 1 else op.axis
        config = {"axis": axis, "momentum": op.momentum, "epsilon": op.epsilon} | _switches(weights)
        layer = layer_with("BatchNormalization", e.node, weights, {"": stored}, **config)
        layer = layer if weights else layer.having(trainable=not op.frozen)
        return replace(layer, owned=stored)

    layer = layer_of(_present(gamma, beta))
    if not (op.frozen and layer.config["trainable"]):
        return e.call(layer, e[x])
    # Its call said training=False, which Keras 3 ignores in a file, or applies to later layers too.
    return scale_channels(e, e.call(layer_of([]), e[x]), op.axis, gamma, beta)


def _layer_of(node: Node) -> Operation | None:
    """The one layer that does what a Normalize does."""
    op, (x, scale, shift) = node.op, node.operands
    assert isinstance(op, ops.Normalize)
    if 0 in op.axes or not (scale.is_constant and shift.is_constant):
        return None
    weights = _present(scale, shift)
    if grouped := _grouping(node, weights):
        return grouped[1]
    sizes = known(x.shape[axis] for axis in op.axes)
    spread = tuple(size if axis in op.axes else 1 for axis, size in enumerate(x.shape))
    if sizes is None or any(weight.shape != spread for _, weight in weights):
        return None
    stored = {"": [weight.reshape(*sizes) for _, weight in weights]}
    config = {"axis": -1 if op.axes == (x.rank - 1,) else op.axes, "epsilon": op.epsilon}
    if op.center:
        config |= _switches(weights)
        return layer_with("LayerNormalization", node, weights, stored, **config)
    if [name for name, _ in weights] == ["gamma"] and op.axes[0] + len(op.axes) == x.rank:
        return layer_with("RMSNormalization", node, weights, stored, **config)
    return None


def _grouping(node: Node, weights: list[tuple[str, Weight]]) -> tuple[Value, Operation] | None:
    """The input and the layer, for the Normalize of a GroupNormalization.

    Unless it has one group, or one for each channel, a Reshape has split its channels in two axes.
    """
    op, grouped = node.op, node.operands[0]
    assert isinstance(op, ops.Normalize)
    if node.graph.info.class_of(node.layer) != "GroupNormalization" or not op.center:
        return None
    is_split = isinstance(grouped.op, ops.Reshape) and grouped.node.layer == node.layer
    x = grouped.node.operands[0] if is_split else grouped
    apart = [axis for axis in range(1, grouped.rank) if axis not in op.axes]
    if len(apart) > 1 or x.shape[0] != grouped.shape[0]:
        return None
    groups = grouped.shape[apart[0]] if apart else 1
    # The axes of `grouped` that hold the channels, if those were last or first.
    width = 1 + is_split
    for axis, own in ((-1, range(grouped.rank - width, grouped.rank)), (1, range(1, 1 + width))):
        sizes = known(grouped.shape[i] for i in own)
        spread = tuple(size if i in own else 1 for i, size in enumerate(grouped.shape))
        if sizes is None or math.prod(sizes) != x.shape[axis] or apart not in ([], [own[0]]):
            continue
        if all(weight.shape == spread for _, weight in weights):
            stored = {"": [weight.reshape(-1) for _, weight in weights]}
            config = {"groups": groups, "axis": axis, "epsilon": op.epsilon} | _switches(weights)
            return x, layer_with("GroupNormalization", node, weights, stored, **config)
    return None


def _why_not_normalize(op: ops.Normalize, query: Query, *operands: Value) -> str | None:
    return None if _layer_of(query.node) else "no layer of Keras normalizes in that way"


@table.op(ops.Normalize, why_illegal=_why_not_normalize)
def normalize(op: ops.Normalize, e: KerasEmitter, x: Value, scale: Value, shift: Value) -> Tensor:
    if grouped := _grouping(e.node, _present(scale, shift)):
        whole, layer = grouped
        y = e.call(layer, e.unmasked(whole))
        for user in e.graph.users(e.result):  # the Reshape that joins the channels again
            if isinstance(user.op, ops.Reshape) and user.result.type == whole.type:
                e.tensors[user.result] = y
        return y if whole is x else reshaped(e, y, whole.shape, x.shape, [whole])
    found = _layer_of(e.node)
    assert found
    return e.call(found, e[x])
