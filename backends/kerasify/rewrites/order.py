"""The shared rewrites that lead to what the runtimes have, in the order that they are tried."""

from __future__ import annotations

import math

from kcc.backends.kerasify.emulation import step_functions
from kcc.backends.kerasify.emulation.growth import check_growth
from kcc.backends.kerasify.format import GRAPH, SEQUENTIAL, Dialect
from kcc.backends.kerasify.rewrites import hidden_layers
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import known
from kcc.passes.decompose import (
    activations,
    arithmetic,
    convolution,
    linear,
    movement,
    pooling,
    recurrent,
    reductions,
    sigmoids,
)
from kcc.passes.driver import Replacement, Rewriter, Rule, rule
from kcc.passes.transforms import fold_scale

# Expanding any other function would only move the refusal to a step that the user never wrote.
_SCALED = ("selu", "neg", "hard_sigmoid")
_GATED = ("swish", "hard_swish", "mish", "gelu", "gelu_tanh", "erf")


def _expanding(*functions: str) -> Rule:
    return activations.expand_activation.when(lambda node: getattr(node.op, "fn", "") in functions)


@rule(root=ops.Recurrent)
def unroll_in_chain(op: ops.Recurrent, b: Rewriter, *operands: Value) -> Replacement:
    """`unroll`, unless the chain is sure to be too large: each step carries those still to come."""
    if sizes := known((*operands[0].shape[1:], *b.node.results[1].shape[1:])):
        count, rank = sizes[0], operands[0].rank - 1
        features, units = math.prod(sizes[1:rank]), math.prod(sizes[rank:])
        width = count * min(features, units * op.cell.gates) // 2 + units * op.cell.gates
        check_growth(count * width**2 * (1 if isinstance(op.cell, ops.SimpleCell) else 16))
    return recurrent.unroll.function(op, b, *operands)


def _fits_the_fork(node: Node) -> bool:
    op = node.op
    if not isinstance(op, ops.Recurrent) or not isinstance(op.cell, ops.SimpleCell):
        return False
    return op.cell.activation.fn not in ("sigmoid", "tanh") and not op.has_mask


_COMMON = (
    fold_scale.fold_backward,
    _expanding(*_SCALED),
    hidden_layers.number_as_channel,
    hidden_layers.near_bound_as_relu,
    hidden_layers.piecewise_linear_as_hidden_layer,
    hidden_layers.prelu_as_hidden_layer,
    hidden_layers.scalar_on_channels,
    hidden_layers.pair_as_hidden_layer,
    hidden_layers.sum_as_linear,
    arithmetic.batchnorm_as_affine,
    arithmetic.arithmetic_as_affine,
    arithmetic.extremum_as_relu,
    reductions.reduce_min_as_max,
    pooling.mean_pool_as_conv,
    convolution.groups_as_block_diagonal,
    movement.gather_as_matrix,
    step_functions.one_hot_as_steps,
    linear.matmul_as_linear,
    linear.affine_as_diagonal,
    linear.constant_as_bias,
    linear.as_dense_matrix,
)


def _is_product(node: Node) -> bool:
    return getattr(node.op, "fn", "") == "prod"


REWRITES: dict[Dialect, tuple[Rule, ...]] = {
    GRAPH: (*_COMMON, unroll_in_chain.when(_fits_the_fork)),
    SEQUENTIAL: (
        *_COMMON,
        _expanding(*_GATED),
        sigmoids.softmax_as_sigmoid,
        arithmetic.pow_as_power,
        arithmetic.power_as_products,
        linear.matmul_as_sum.when(lambda node: not any(x.is_constant for x in node.operands)),
        reductions.reduce_axis_by_axis.when(_is_product),
        reductions.reduce_as_slices.when(_is_product),
        unroll_in_chain,
    ),
}
