"""Writes a quantised graph in the QDQ form, from which a runtime fuses its integer kernels.

Everything is stored as uint8, 128 above the graph's int8. ONNX Runtime leaves an int8 tensor with
two readers unfused, and its kernels for uint8 times int8 overflow on x86 without VNNI.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.onnx import views
from kcc.backends.onnx.emitter import OnnxEmitter, Tensor
from kcc.backends.onnx.ops.checks import needs_opset
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Port, Value
from kcc.compiler.ir.types import Array, DType
from kcc.compiler.ir.weights import Weight
from kcc.passes.analysis.int8 import (
    has_int8_form,
    int8_bias,
    int8_form,
    operand_grid,
    port_grid,
    result_grid,
)
from kcc.passes.decompose.activations import Activated

table = OpTable()

FIRST_OPSET = 13
_UNSIGNED_ZERO = 128
_MOVES = ops.Rearrangement | ops.Slice | ops.Gather | ops.Concat | ops.Tile | ops.Broadcast


class QdqEmitter(OnnxEmitter):
    """Adds int8 ports and constants to the plain emitter."""

    def emit_inputs(self) -> None:
        super().emit_inputs()
        for port, tensor in zip(self.graph.inputs, self.inputs, strict=True):
            if self.settings.int8_ports and (grid := port_grid(port)):
                tensor.grid, self.base_name = grid, port.name
                reals = self.add("DequantizeLinear", tensor, *_parameters(self, grid, np.int8))
                self.tensors[port.value] = views.shaped(reals, port.value.shape)

    def emit_node(self, node: Node) -> Sequence[Tensor]:
        """Where ONNX Runtime would round more than the graph does, a fence stops it."""
        if not (_is_float_kernel_on_int8(node) or _rounds_an_output(node)):
            return super().emit_node(node)
        x = node.operands[0]
        plain = self[x]
        self.tensors[x] = views.shaped(self.fenced(plain), x.shape)
        results = super().emit_node(node)
        self.tensors[x] = plain
        return results

    def emit_output(self, port: Port) -> Tensor:
        if not (self.settings.int8_ports and (grid := port_grid(port, is_output=True))):
            return super().emit_output(port)
        inputs = (self[port.value], *_parameters(self, grid, np.int8))
        (tensor,) = self.new_call("QuantizeLinear", inputs, {}, 1).outputs
        tensor.grid = grid
        return tensor

    def initializer(self, weight: Weight, hint: str) -> Tensor:
        """For a float op, a Cast and a Mul, which are folded at load. DequantizeLinear is not."""
        if not has_int8_form(weight):
            return super().initializer(weight, hint)
        integers, scale = int8_form(weight)
        if scale.size == 1 and grids_of(self.node):
            return _dequantized(self, _unsigned(integers, hint), scale.reshape(()), None)
        reals = self.cast(Tensor(hint, weight=integers), DType.FLOAT32)
        return self.add("Mul", reals, self.literal(scale, np.float32))


def has_kernel(node: Node) -> bool:
    """Whether ONNX Runtime fuses this op with the QuantizeLinear and DequantizeLinear around it."""
    op = node.op
    if isinstance(op, ops.Unary | ops.Binary):
        return op.fn in ("add", "mul", "sigmoid", "leaky_relu")
    if isinstance(op, ops.Reduce):
        return is_global_mean(op, node.operands[0])
    if isinstance(op, ops.Softmax):
        return not op.log
    if isinstance(op, ops.Resize):
        return op.method == "nearest"
    return isinstance(op, ops.Conv | ops.Linear | ops.MatMul | ops.Pool | _MOVES)


def is_global_mean(op: ops.Reduce, x: Value) -> bool:
    return op.fn == "mean" and x.rank > 2 and op.axes == tuple(range(2, x.rank))


def grids_of(node: Node) -> tuple[ops.FakeQuantize, ops.FakeQuantize] | None:
    """Those of its first variable operand and of its result, if the node runs in int8."""
    variables = [x for x in node.operands if not x.is_constant]
    if not variables or not (before := operand_grid(variables[0])):
        return None
    return (before, after) if (after := result_grid(node.result)) else None


def _has_int8_kernel(node: Node) -> bool:
    _, kernel, bias = node.operands
    is_stored = kernel.is_constant and bias.is_constant and has_int8_form(kernel.weight)
    return is_stored and has_kernel(node) and grids_of(node) is not None


def _is_float_kernel_on_int8(node: Node) -> bool:
    """ONNX Runtime itself quantises a float kernel that reads a DequantizeLinear, and crudely."""
    if not isinstance(node.op, Activated) or _has_int8_kernel(node):
        return False
    source = node.operands[0]
    while isinstance(source.op, ops.DataMovement | ops.Pool):
        source = source.node.operands[0]
    return isinstance(source.op, ops.FakeQuantize)


def _rounds_an_output(node: Node) -> bool:
    """ONNX Runtime moves a QuantizeLinear back across a Transpose, even past a float output."""
    x = node.operands[0]
    if not (isinstance(node.op, ops.Rearrangement) and node.graph.is_output(x)):
        return False
    return operand_grid(x) is None and result_grid(node.result) is not None


def _why_not_round(op: ops.FakeQuantize, query: Query, x: Value) -> str | None:
    return needs_opset(query, FIRST_OPSET, "int8")


@table.op(ops.FakeQuantize, why_illegal=_why_not_round)
def fake_quantize(op: ops.FakeQuantize, e: OnnxEmitter, x: Value) -> Tensor:
    return rounded(e, e[x], op)


def rounded(e: OnnxEmitter, x: Tensor, grid: ops.FakeQuantize) -> Tensor:
    parameters = _parameters(e, grid, np.uint8)
    y = e.add("DequantizeLinear", e.add("QuantizeLinear", x, *parameters), *parameters)
    y.shape = x.shape
    return y


def _parameters(e: OnnxEmitter, grid: ops.FakeQuantize, dtype: type) -> tuple[Tensor, Tensor]:
    zero = grid.zero_point + _UNSIGNED_ZERO * (dtype is np.uint8)
    return e.literal(grid.scale, np.float32), e.literal(zero, dtype)


def kernel_and_bias(
    e: OnnxEmitter, kernel: Value, bias: Value, perm: Sequence[int]
) -> tuple[Tensor, Tensor | None] | None:
    """The operands of an int8 node, with the kernel transposed. None if it runs in float."""
    grids = grids_of(e.node)
    if not (grids and _has_int8_kernel(e.node)):
        return None
    form = int8_form(kernel.weight)
    if (scales := form.scales_along(-1)) is None:
        return None

    def store_kernel() -> Tensor:
        axis, name = list(perm).index(kernel.rank - 1), kernel.weight.name
        return _dequantized(e, _unsigned(form.integers.transpose(*perm), name), scales, axis)

    stored = e.once(("int8", kernel.weight), store_kernel)
    if e.is_all(bias, 0):
        return stored, None
    integers, steps = int8_bias(e.read(bias), grids[0].scale, scales)
    shift = Tensor(bias.weight.name, weight=Weight.of(integers, np.int32))
    return stored, e.add("DequantizeLinear", shift, e.literal(steps, np.float32), axis=0)


def lookup(op: ops.Gather, e: OnnxEmitter, rows: Value, ids: Value) -> Tensor | None:
    """Gathers from an int8 table, which so stays int8 in memory too."""
    if not (rows.is_constant and has_int8_form(rows.weight)):
        return None
    integers, scale = int8_form(rows.weight)
    if scale.size > 1:
        return None
    stored = e.once(("table", rows.weight), lambda: _unsigned(integers, rows.weight.name))
    found = e.add("Gather", stored, ids, axis=op.axis or None)
    if e.opset < FIRST_OPSET:
        return e.add(
            "Mul", e.add("Sub", e.cast(found, DType.FLOAT32), _UNSIGNED_ZERO), scale.item()
        )
    return _dequantized(e, found, scale.reshape(()), None)


def _unsigned(integers: Weight, hint: str) -> Tensor:
    shifted = integers.map(lambda data: data.view(np.uint8) ^ _UNSIGNED_ZERO, dtype=np.uint8)
    return Tensor(hint, weight=shifted)


def _dequantized(e: OnnxEmitter, x: Tensor, scale: Array, axis: int | None) -> Tensor:
    zeros = e.literal(np.full(scale.shape, _UNSIGNED_ZERO), np.uint8)
    return e.add("DequantizeLinear", x, e.literal(scale, np.float32), zeros, axis=axis)
