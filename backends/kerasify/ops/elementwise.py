"""Activations and arithmetic."""

from __future__ import annotations

from functools import partial

import numpy as np

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.kerasify import emulation
from kcc.backends.kerasify.emitter import KerasifyEmitter
from kcc.backends.kerasify.format import GRAPH, SEQUENTIAL, Dialect
from kcc.backends.kerasify.ops.checks import (
    NO_DIVISION,
    NO_PRODUCT,
    only_for,
    why_not_function,
    why_not_shapes,
)
from kcc.backends.kerasify.rewrites import hidden_layers
from kcc.backends.kerasify.rewrites.arithmetic import arithmetic_as_affine, extremum_as_relu
from kcc.backends.kerasify.views import View, sample_sizes
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.passes.decompose.activations import expand_activation, power_as_products
from kcc.passes.decompose.arithmetic import pow_as_power
from kcc.passes.decompose.linear import affine_as_diagonal, as_dense_matrix
from kcc.passes.transforms.fold_scale import fold_backward

table, fork = OpTable(), OpTable()

# The formulas of the other functions lead to an exp, a log or a division.
_EXPANDED = ("selu", "hard_sigmoid", "swish", "hard_swish", "mish", "gelu", "gelu_tanh", "erf")
_UNARY_RULES = (
    hidden_layers.number_as_channel,
    hidden_layers.near_bound_as_relu,
    hidden_layers.piecewise_linear_as_hidden_layer,
    only_for(expand_activation, *_EXPANDED),
    power_as_products,
)
_BINARY_RULES = (
    fold_backward,
    hidden_layers.number_as_channel,
    hidden_layers.scalar_on_channels,
    hidden_layers.pair_as_hidden_layer,
    arithmetic_as_affine,
    extremum_as_relu,
    as_dense_matrix,
    pow_as_power,
)


def _why_not_unary(dialect: Dialect, op: ops.Unary, query: Query, x: Value) -> str | None:
    lack = None if op.fn == "elu" else why_not_function(op, dialect)
    return lack or why_not_shapes(query.node, by_step=True)


def activation(op: ops.Unary, e: KerasifyEmitter, x: Value) -> View:
    return e.activate(e[x], op)


for _table, _dialect in ((table, SEQUENTIAL), (fork, GRAPH)):
    _table.op(ops.Unary, why_illegal=partial(_why_not_unary, _dialect), prefer=_UNARY_RULES)(
        activation
    )


def _why_not_product(op: ops.Binary, query: Query, left: Value, right: Value) -> str | None:
    if op.fn == "mul" and not left.is_constant and not right.is_constant:
        return why_not_shapes(query.node, by_step=True)
    if op.fn == "div" and not right.is_constant:
        return NO_DIVISION
    return f"it has no {op.fn} of {left.type} and {right.type}"


@table.op(ops.Binary, why_illegal=_why_not_product, prefer=_BINARY_RULES)
def product(op: ops.Binary, e: KerasifyEmitter, *operands: Value) -> View:
    sizes = sample_sizes(e.result.shape)
    left, right = (
        View(e[x].tensor, np.broadcast_to(e[x].cells, sizes).reshape(-1, sizes[-1]))
        for x in operands
    )
    return emulation.multiply(e, left, right).reshaped(e.result.shape)


fork.lacks(
    ops.Binary,
    reason=lambda *arguments: _why_not_product(*arguments) or NO_PRODUCT,
    prefer=_BINARY_RULES,
)
table.lacks(
    ops.PRelu,
    reason=lambda op, query, *_: why_not_shapes(query.node),
    prefer=[hidden_layers.prelu_as_hidden_layer],
)
table.lacks(ops.ChannelAffine, prefer=[fold_backward, affine_as_diagonal, as_dense_matrix])
table.lacks(ops.OneHot, prefer=[emulation.one_hot_as_steps])
