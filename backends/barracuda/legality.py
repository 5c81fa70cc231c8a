"""What Barracuda takes, and where it runs a layer but gets it wrong."""

from collections.abc import Callable

from kcc.backends.barracuda.emitters import writes
from kcc.backends.barracuda.emitters.elementwise import fused, has_unary
from kcc.backends.barracuda.emitters.statistics import is_instance_normalization
from kcc.backends.barracuda.format import MAX_RANK
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import Dim
from kcc.passes.decompose.integers import may_wrap

_AUTOMATIC_PADS = 'it gets "same" padding with this stride wrong'


def why_illegal(node: Node) -> str | None:
    if any(value.rank > MAX_RANK for value in node.results):
        return f"its tensors have at most {MAX_RANK} axes"
    op = node.op
    if not writes.covers(op):
        return f"it has no {type(op).__name__} layer"
    if may_wrap(node):
        return "it has no arithmetic that wraps round at 256"
    if isinstance(op, ops.Linear | ops.Conv | ops.ConvTranspose) and fused(op.activation) is None:
        return "it cannot fuse this activation into a layer"
    if has_odd_groups(node):
        return "it has no grouped convolution but the 2-D depthwise one, without a multiplier"
    check = _CHECKS.get(type(op))
    return check(op, *node.operands) if check else None


def has_odd_groups(node: Node) -> bool:
    """Whether it is a grouped convolution that DepthwiseConv2D cannot do."""
    if not isinstance(node.op, ops.Conv) or node.op.groups == 1:
        return False
    *window, fan_in, filters = node.operands[1].weight.shape
    return fan_in > 1 or filters > node.op.groups or len(window) > 2


def _unary(op: ops.Unary, x: Value) -> str | None:
    return None if has_unary(op) else f"it has no such {op.fn}"


def _channel_affine(op: ops.ChannelAffine, x: Value, scale: Value, shift: Value) -> str | None:
    fits = 0 < op.axis == x.rank - 1 and scale.is_constant and shift.is_constant
    return None if fits else "its ScaleBias takes constants, along the last axis"


def _normalize(op: ops.Normalize, x: Value, scale: Value, shift: Value) -> str | None:
    fits = is_instance_normalization(op, x, scale, shift)
    return None if fits else "it normalizes only over height and width"


def _pad(op: ops.Pad, x: Value) -> str | None:
    spare = {"reflect": 1, "symmetric": 0}.get(op.mode)
    for size, amounts in zip(x.shape, op.pads, strict=True):
        if spare is not None and isinstance(size, int) and max(amounts) > size - spare:
            return "it mirrors a tensor only once"
    return None


def _conv(op: ops.Conv, x: Value, kernel: Value, bias: Value) -> str | None:
    if max(op.dilations) > 1:
        return "it has no dilated convolution"
    if isinstance(op.pads, str):
        return _AUTOMATIC_PADS
    if op.groups > 1:
        return _top_differs_from_left(op.pads)
    if x.rank < 5 and {*kernel.weight.shape[:-2], *op.strides} == {1} and any(map(any, op.pads)):
        return "the GPU can ignore the pads of a 1x1 convolution"
    width, columns = op.space(x.type)[-1], kernel.weight.shape[-3]
    if x.rank < 5 and _column_misses_input(width, columns, op.strides[-1], op.pads[-1]):
        return "Burst asserts when a column of the kernel meets only padding"
    return None


def _top_differs_from_left(pads: ops.Pads) -> str | None:
    top = pads[0][0] if len(pads) > 1 else 0
    return "Burst uses this layer's top pad on the left too" if top != pads[-1][0] else None


def _column_misses_input(width: Dim, columns: int, stride: int, pads: tuple[int, int]) -> bool:
    if not any(pads):
        return False
    if not isinstance(width, int):  # only an input narrower than this can do it
        widths = range(max(columns - sum(pads), 1), columns + stride + sum(pads))
        return any(_column_misses_input(size, columns, stride, pads) for size in widths)
    travel = (width + sum(pads) - columns) // stride * stride
    return any(
        max(first, first % stride) > width or (first + travel < 0 and first + travel != -stride)
        for first in range(-pads[0], columns - pads[0])
    )


def _conv_transpose(op: ops.ConvTranspose, x: Value, kernel: Value, bias: Value) -> str | None:
    if x.rank == 5:
        return "it has no 3-D transposed convolution"
    if max(op.dilations) > 1:
        return "it has no dilated convolution"
    if len(set(op.strides)) > 1:
        return "it gets the rows of a transposed convolution wrong if the strides differ"
    if any(before < 0 or -after >= op.strides[0] for before, after in op.crops):
        return "its transposed convolution adds cells only at the far end, and less than a stride"
    return None


def _pool(op: ops.Pool, x: Value) -> str | None:
    if x.rank == 5:
        return "it has no 3-D pool"
    if isinstance(op.pads, str):
        return _AUTOMATIC_PADS
    if op.fn == "mean" and op.count_pads and any(map(any, op.pads)):
        return "it leaves padding out of a mean"
    if any(max(pair) >= size for pair, size in zip(op.pads, op.window, strict=True)):
        return "a window of its pools cannot lie wholly in the padding"
    return _top_differs_from_left(op.pads)


def _resize(op: ops.Resize, x: Value) -> str | None:
    if op.method == "nearest":
        fits = op.factors is not None and op.grid != "corners"
    else:
        fits = op.grid == "half_pixel" and x.rank < 5
    return None if fits else "none of its layers resamples in this way"


def _recurrent(op: ops.Recurrent, *operands: Value) -> str | None:
    fits = op.cell == ops.LstmCell() and not op.has_mask
    return None if fits else "its only recurrent layer is an LSTM with tanh, sigmoid and no mask"


_CHECKS: dict[type[Op], Callable[..., str | None]] = {
    ops.ChannelAffine: _channel_affine,
    ops.Conv: _conv,
    ops.ConvTranspose: _conv_transpose,
    ops.Normalize: _normalize,
    ops.Pad: _pad,
    ops.Pool: _pool,
    ops.Recurrent: _recurrent,
    ops.Resize: _resize,
    ops.Unary: _unary,
}
