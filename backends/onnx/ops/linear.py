"""Writes matrix products."""

from __future__ import annotations

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.onnx import views
from kcc.backends.onnx.emitter import OnnxEmitter, Tensor
from kcc.backends.onnx.ops.checks import needs_opset
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import static

table = OpTable()


@table.op(ops.Linear)
def linear(op: ops.Linear, e: OnnxEmitter, x: Value, kernel: Value, bias: Value) -> Tensor:
    kept, (width, _) = x.shape[: -op.axes], static(kernel.shape)
    rows = e[x]
    if op.axes > 1:
        rows = views.reshape(e, x, (*kept, width)) or e.add(
            "Reshape", x, e.ints([0] * len(kept) + [width])
        )
    if e.is_all(bias, 0):
        return e.add("MatMul", rows, kernel)
    if len(kept) == 1:
        return e.add("Gemm", rows, kernel, bias)
    return e.add("Add", e.add("MatMul", rows, kernel), bias)


@table.op(ops.MatMul)
def matmul(op: ops.MatMul, e: OnnxEmitter, left: Value, right: Value) -> Tensor:
    if right.is_constant and not left.is_constant and set(right.shape[:-2]) == {1}:
        return e.add("MatMul", left, e.constant(right, right.weight.shape[-2:]))  # can be packed
    return e.add("MatMul", left, right)


def _why_not_attention(op: ops.Attention, query: Query, *operands: Value) -> str | None:
    if len(operands) > 3 or op.scale <= 0:
        return "it has no attention with a bias that broadcasts, or with this scale"
    return needs_opset(query, 23, "attention")


@table.op(ops.Attention, why_illegal=_why_not_attention)
def attention(op: ops.Attention, e: OnnxEmitter, *operands: Value) -> Tensor:
    return e.add("Attention", *operands, scale=float(op.scale))
