"""Writes matrix products."""

from __future__ import annotations

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.onnx import views
from kcc.backends.onnx.emitter import OnnxEmitter, Tensor
from kcc.backends.onnx.ops import int8
from kcc.backends.onnx.ops.checks import needs_opset
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import product, static

table = OpTable()


@table.op(ops.Linear)
def linear(op: ops.Linear, e: OnnxEmitter, x: Value, kernel: Value, bias: Value) -> Tensor:
    kept, (width, _) = x.shape[: -op.axes], static(kernel.shape)
    if weights := int8.kernel_and_bias(e, kernel, bias, (0, 1)):
        return _int8_gemm(e, x, width, *weights)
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


def _int8_gemm(e: OnnxEmitter, x: Value, width: int, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """Only a Gemm adds its bias before it rounds, and it takes only matrices."""
    grids, shape = int8.grids_of(e.node), e.result.shape
    assert grids is not None
    rows = e[x] if x.rank == 2 else e.add("Reshape", x, e.ints([-1, width]))
    y = e.add("Gemm", rows if x.rank == 2 else int8.rounded(e, rows, grids[0]), kernel, bias)
    if len(shape) == 2:
        return y
    y = int8.rounded(e, y, grids[1])
    if found := views.reshape(e, views.shaped(y, (product(shape[:-1]), shape[-1])), shape):
        return found
    leading = views.size_of(e, x, range(len(shape) - 1))
    return e.add("Reshape", y, e.add("Concat", leading, e.ints(static(shape[-1:])), axis=0))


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
