"""Dense, and the other products."""

from __future__ import annotations

from string import ascii_lowercase

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.keras.emitter import KerasEmitter
from kcc.backends.keras.model import Tensor
from kcc.backends.keras.ops.attention import one_head_attention
from kcc.backends.keras.ops.multi_head import multi_head_attention
from kcc.backends.keras.parameters import kernel_and_bias, layer_with, parameter_of, trains_alike
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.weights import Weight
from kcc.passes.analysis.constants import is_filled_with

table = OpTable()


def _why_not_dense(op: ops.Linear, query: Query, *operands: Value) -> str | None:
    return None if op.axes == 1 else "Dense reads only the last axis"


@table.op(ops.Linear, why_illegal=_why_not_dense)
def dense(op: ops.Linear, e: KerasEmitter, x: Value, kernel: Value, bias: Value) -> Tensor:
    if not _can_own(e, kernel, bias) or x.rank < 2:
        product = e.function("Matmul", e[x], e[kernel])
        return product if is_filled_with(bias, 0) else e.function("Add", product, e[bias])
    if attention := multi_head_attention(e, x):
        return attention
    return _dense(e, e[x], kernel_and_bias(kernel, bias))


def _dense(e: KerasEmitter, x: Tensor, weights: list[tuple[str, Weight]]) -> Tensor:
    kernel = weights[0][1]
    config = {"units": kernel.shape[1], "activation": "linear", "use_bias": len(weights) > 1}
    # The name of "attention/query_dense/kernel" tells this Dense from the others of its layer.
    role = kernel.name.removeprefix(f"{e.origin}/").rpartition("/")[0]
    is_stepwise = e.source_class == "TimeDistributed" and e.result.rank > 2
    return e.call(
        layer_with("Dense", e.node, weights, **config), x, role=role, stepwise=is_stepwise
    )


def _is_trained(e: KerasEmitter, x: Value, rank: int) -> bool:
    """Whether it is a trainable weight of this rank, but for leading axes of size 1."""
    if not x.is_constant or set(x.shape[:-rank]) - {1} or e.is_tied(x.weight):
        return False
    return parameter_of(x.weight, e.node).trainable


def dense_with_bias(e: KerasEmitter, y: Value, bias: Value) -> Tensor | None:
    """`x @ kernel + bias`, as custom layers spell it."""
    layer = e.open_layer(y)
    if not layer or layer.kind != "Dense" or not _is_trained(e, bias, 1):
        return None
    wanted = {"units": bias.shape[-1], "activation": "linear", "use_bias": False, "trainable": True}
    if any(layer.config[key] != setting for key, setting in wanted.items()):
        return None
    weights = [("kernel", layer.owned[0]), ("bias", bias.weight.reshape(-1))]
    return _dense(e, e[y].call.inputs[0], weights)


def _can_own(e: KerasEmitter, kernel: Value, bias: Value) -> bool:
    if not (kernel.is_constant and bias.is_constant):
        return False
    weights = [weight for _, weight in kernel_and_bias(kernel, bias)]
    return trains_alike(weights, e.node) and not any(map(e.is_tied, weights))


@table.op(ops.MatMul)
def matmul(op: ops.MatMul, e: KerasEmitter, left: Value, right: Value) -> Tensor:
    if _is_trained(e, right, 2):
        return _dense(e, e[left], [("kernel", right.weight.reshape(*right.weight.shape[-2:]))])
    if e.source_class == "Dot" and left.rank == 3 and left.shape[0] == right.shape[0]:
        (x, x_axis), (y, y_axis) = _dot_operand(e, left, 2), _dot_operand(e, right, 1)
        return e.layer("Dot", [x, y], axes=(x_axis, y_axis))
    return one_head_attention(e, left, right) or e.function("Matmul", e[left], e[right])


def _dot_operand(e: KerasEmitter, x: Value, axis: int) -> tuple[Value, int]:
    """`x` and the axis that is summed over, from before the layer's own Transpose."""
    is_transposed = x.op == ops.Transpose((0, 2, 1)) and e.is_inner(x)
    return (x.node.operands[0], 3 - axis) if is_transposed else (x, axis)


def _why_not_affine(op: ops.ChannelAffine, query: Query, x: Value, *weights: Value) -> str | None:
    fits = op.axis > 0 and all(weight.is_constant for weight in weights)
    return None if fits else "its weights must be constants, the same for every sample"


@table.op(ops.ChannelAffine, why_illegal=_why_not_affine)
def affine(op: ops.ChannelAffine, e: KerasEmitter, x: Value, scale: Value, shift: Value) -> Tensor:
    return scale_channels(e, e[x], op.axis, scale, shift)


def scale_channels(e: KerasEmitter, x: Tensor, axis: int, scale: Value, shift: Value) -> Tensor:
    """An EinsumDense that sums over no axis."""
    shape, letters = e.result.shape, ascii_lowercase[: e.result.rank]
    weights = kernel_and_bias(scale, shift)
    trailing = (1,) * (len(shape) - axis - 1)
    layer = layer_with(
        "EinsumDense",
        e.node,
        weights,
        {"": [scale.weight, *(bias.reshape(-1, *trailing) for _, bias in weights[1:])]},
        equation=f"{letters},{letters[axis]}->{letters}",
        output_shape=[size if isinstance(size, int) else None for size in shape[1:]],
        bias_axes=letters[axis] if weights[1:] else None,
        activation="linear",
    )
    return e.call(layer, x, role="scale")
