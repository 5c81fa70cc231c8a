"""Matrix products and convolutions."""

from __future__ import annotations

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.kerasify.emitter import KerasifyEmitter
from kcc.backends.kerasify.ops.checks import NO_PRODUCT, why_not_shapes
from kcc.backends.kerasify.views import View, in_layout, windows
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.convolution import groups_as_block_diagonal
from kcc.passes.decompose.linear import as_dense_matrix, matmul_as_linear, matmul_as_sum

table, fork = OpTable(), OpTable()


def _why_not_linear(op: ops.Linear, query: Query, *operands: Value) -> str | None:
    return why_not_shapes(query.node, by_step=True)


@table.op(ops.Linear, why_illegal=_why_not_linear)
def linear(op: ops.Linear, e: KerasifyEmitter, x: Value, kernel: Value, bias: Value) -> View:
    return _projected(e, e[x], kernel.weight, bias.weight).reshaped(e.result.shape)


def _why_not_conv(op: ops.Conv, query: Query, x: Value, kernel: Value, bias: Value) -> str | None:
    by_step = (kernel.shape[:-2], op.strides, op.pads) == ((1,), (1,), ((0, 0),))
    lack = "it has no grouped convolution" if op.groups > 1 else None
    return why_not_shapes(query.node, by_step) or lack


@table.op(ops.Conv, why_illegal=_why_not_conv, prefer=[groups_as_block_diagonal, as_dense_matrix])
def convolution(op: ops.Conv, e: KerasifyEmitter, x: Value, kernel: Value, bias: Value) -> View:
    patches = View(e[x].tensor, windows(op, e[x].cells, kernel.weight.shape[:-2]))
    return in_layout(op, _projected(e, patches, kernel.weight, bias.weight), e.result)


def _projected(e: KerasifyEmitter, x: View, kernel: Weight, bias: Weight) -> View:
    matrix = kernel.reshape(-1, bias.size)
    return e.project(View(x.tensor, x.cells.reshape(-1, matrix.shape[0])), matrix, bias)


table.lacks(
    ops.ConvTranspose,
    reason=lambda op, query, *_: why_not_shapes(query.node),
    prefer=[as_dense_matrix],
)


def _is_product_of_tensors(node: Node) -> bool:
    return not any(x.is_constant for x in node.operands)


table.lacks(
    ops.MatMul,
    reason=lambda op, query, *_: (
        why_not_shapes(query.node) if _is_product_of_tensors(query.node) else None
    ),
    prefer=[matmul_as_linear, as_dense_matrix, matmul_as_sum.when(_is_product_of_tensors)],
)
fork.lacks(
    ops.MatMul,
    reason=lambda op, query, *_: NO_PRODUCT if _is_product_of_tensors(query.node) else None,
    prefer=[matmul_as_linear, as_dense_matrix],
)
