"""Writes matrix products."""

from __future__ import annotations

from kcc.backends.common.checks import why_not_constants
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.tflite.emitter import TfliteEmitter
from kcc.backends.tflite.ops.checks import FUSED, PLAINER, why_not_fused, why_not_rank
from kcc.backends.tflite.schema import Tensor
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.passes.analysis.constants import is_constant_matrix, is_filled_with
from kcc.passes.decompose.linear import matmul_as_linear

table = OpTable()


def _why_not_linear(op: ops.Linear, query: Query, x: Value, *weights: Value) -> str | None:
    if op.axes > 1 and query.result.rank != 2:
        return "FULLY_CONNECTED reads one axis, or a whole sample"
    return why_not_fused(op.activation) or why_not_constants(op, query, x, *weights)


@table.op(ops.Linear, why_illegal=_why_not_linear)
def linear(op: ops.Linear, e: TfliteEmitter, x: Value, kernel: Value, bias: Value) -> Tensor:
    weights = kernel.weight.transpose(1, 0), None if is_filled_with(bias, 0) else bias
    keep_dims = e.result.rank != 2
    return e.add(
        "FULLY_CONNECTED", x, *weights, activation=FUSED[op.activation], keep_dims=keep_dims
    )


def _why_not_matmul(op: ops.MatMul, query: Query, left: Value, right: Value) -> str | None:
    if is_constant_matrix(right):
        return "FULLY_CONNECTED is faster"
    return why_not_rank(left, 5)


@table.op(ops.MatMul, why_illegal=_why_not_matmul, prefer=[matmul_as_linear, *PLAINER])
def matmul(op: ops.MatMul, e: TfliteEmitter, left: Value, right: Value) -> Tensor:
    return e.add("BATCH_MATMUL", left, right)
