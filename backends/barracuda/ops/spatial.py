"""Convolutions, pools and resizing. A 1-D layer is a 2-D one on an image one row high."""

from collections.abc import Sequence

from kcc.backends.barracuda.emitter import BarracudaEmitter
from kcc.backends.barracuda.format import Kind, spread, transposed_gpu_fault
from kcc.backends.barracuda.network import Layer, Tensor
from kcc.backends.barracuda.ops.elementwise import fused, why_not_fused
from kcc.backends.barracuda.ops.movement import border
from kcc.backends.barracuda.ops.weighted import weighted
from kcc.backends.barracuda.rewrites import dynamic_sizes, measured_sizes
from kcc.backends.barracuda.rewrites.depthwise import depthwise_without_multiplier
from kcc.backends.common.checks import has_window_in_padding, repeats_cells
from kcc.backends.common.op_table import OpTable, Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import Dim
from kcc.passes.decompose import convolution, movement, pooling
from kcc.passes.decompose.subpixel import DepthToSpace, transposed_as_subpixel_conv

table = OpTable()

_BILINEAR, _NEAREST = 1, -1
_CHANNELS_INNERMOST = 0
_MAX_SPLIT_GROUPS = 32
_AUTOMATIC_PADS = 'it gets "same" padding with this stride wrong'
_EXPLICIT_PADS = (dynamic_sizes.same_pads_for_any_size, measured_sizes.same_pads_by_choice)
# The layers below take 1-D operands as they are, so reshaping them would only add layers.
_NEEDLESS = (convolution.spatial_1d_as_2d,)


def _width_first(values: Sequence[int], height: int = 1) -> tuple[int, ...]:
    return (values[0], height) if len(values) == 1 else tuple(reversed(values))


def _pads(pads: ops.Pads | str) -> tuple[int, ...]:
    assert not isinstance(pads, str), 'automatic "same" padding takes every size from the width'
    before, after = zip(*pads, strict=True)
    return _width_first(before, 0) + _width_first(after, 0)


def _tensors(kernel: Value, bias: Value) -> tuple[Tensor, Tensor]:
    *window, fan_in, filters = kernel.weight.shape
    if len(window) == 3:
        window = [1, window[0], window[1], 1, 1, window[2]]
    shape = (*[1] * (2 - len(window)), *window, fan_in, filters)
    # A volume's kernel keeps all eight entries, since its axes are not those of a tensor.
    return Tensor("kernel", shape, kernel.weight), Tensor.of("bias", bias.weight)


def _has_unsupported_groups(node: Node) -> bool:
    """Whether it is a grouped convolution that DepthwiseConv2D cannot do."""
    if not isinstance(node.op, ops.Conv) or node.op.groups == 1:
        return False
    *window, fan_in, filters = node.operands[1].weight.shape
    return fan_in > 1 or filters > node.op.groups or len(window) > 2


def _has_too_many_groups_to_split(node: Node) -> bool:
    many = isinstance(node.op, ops.Conv) and node.op.groups > _MAX_SPLIT_GROUPS
    return many and _has_unsupported_groups(node)


def _why_not_conv(op: ops.Conv, query: Query, x: Value, kernel: Value, bias: Value) -> str | None:
    if reason := why_not_fused(op):
        return reason
    if _has_unsupported_groups(query.node):
        return "it has no grouped convolution but the 2-D depthwise one, without a multiplier"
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


@table.op(
    ops.Conv,
    why_illegal=_why_not_conv,
    prefer=[
        *_EXPLICIT_PADS,
        convolution.spread_dilation,
        depthwise_without_multiplier.when(lambda node: node.result.rank < 5),
        convolution.groups_as_block_diagonal.when(_has_too_many_groups_to_split),
        convolution.split_groups.when(_has_unsupported_groups),
    ],
    avoid=_NEEDLESS,
)
def conv(op: ops.Conv, e: BarracudaEmitter, x: Value, kernel: Value, bias: Value) -> Layer:
    kind = Kind.Conv3D if x.rank == 5 else Kind.DepthwiseConv2D if op.groups > 1 else Kind.Conv2D
    return weighted(
        e,
        kind,
        e[x],
        shape=e.shape,
        activation=fused(op.activation),
        stride=_width_first(op.strides),
        pad=_pads(op.pads),
        tensors=_tensors(kernel, bias),
    )


def _why_not_conv_transpose(
    op: ops.ConvTranspose, query: Query, x: Value, kernel: Value, bias: Value
) -> str | None:
    if reason := why_not_fused(op):
        return reason
    if x.rank == 5:
        return "it has no 3-D transposed convolution"
    if max(op.dilations) > 1:
        return "it has no dilated convolution"
    if len(set(op.strides)) > 1:
        return "it gets the rows of a transposed convolution wrong if the strides differ"
    if any(before < 0 or -after >= op.strides[0] for before, after in op.crops):
        return "its transposed convolution adds cells only at the far end, and less than a stride"
    return transposed_gpu_fault(kernel.weight.shape[:-2], op.strides, query.settings.compress_f16)


@table.op(
    ops.ConvTranspose,
    why_illegal=_why_not_conv_transpose,
    prefer=[transposed_as_subpixel_conv],
    avoid=_NEEDLESS,
)
def conv_transpose(
    op: ops.ConvTranspose, e: BarracudaEmitter, x: Value, kernel: Value, bias: Value
) -> Layer:
    """The layer crops both ends alike and adds cells at the far one; a Border crops the rest."""
    even, rest = convolution.split_crops(op)
    extra = [max(after, 0) for _, after in rest]
    pads = spread(op.on_all_axes([(before, min(after, 0)) for before, after in rest]), (0, 0))
    y = weighted(
        e,
        Kind.Conv2DTrans,
        e[x],
        shape=tuple(size - sum(pair) for size, pair in zip(e.shape, pads, strict=True)),
        activation=fused(op.activation),
        stride=_width_first(op.strides),
        pad=_width_first(even, 0) * 2,
        pool=_width_first(extra, 0),
        tensors=_tensors(kernel, bias),
    )
    return border(e, y, pads)


@table.op(DepthToSpace)
def depth_to_space(op: DepthToSpace, e: BarracudaEmitter, x: Value) -> Layer:
    return e.add_result(
        Kind.DepthToSpace, e[x], pool=_width_first(op.block), axis=_CHANNELS_INNERMOST
    )


def _why_not_pool(op: ops.Pool, query: Query, x: Value) -> str | None:
    if x.rank == 5:
        return "it has no 3-D pool"
    if isinstance(op.pads, str):
        return _AUTOMATIC_PADS
    if op.fn == "mean" and op.count_pads and any(map(any, op.pads)):
        return "it leaves padding out of a mean"
    if has_window_in_padding(op):
        return "a window of its pools cannot lie wholly in the padding"
    return _top_differs_from_left(op.pads)


@table.op(
    ops.Pool,
    why_illegal=_why_not_pool,
    prefer=[*_EXPLICIT_PADS, pooling.pool_3d_as_2d],
    avoid=_NEEDLESS,
)
def pool(op: ops.Pool, e: BarracudaEmitter, x: Value) -> Layer:
    kind = Kind.MaxPool2D if op.fn == "max" else Kind.AvgPool2D
    window, stride = _width_first(op.window), _width_first(op.strides)
    return e.add_result(kind, e[x], pool=window, stride=stride, pad=_pads(op.pads))


def _why_not_resize(op: ops.Resize, query: Query, x: Value) -> str | None:
    blends = op.method == "linear" and op.grid == "half_pixel" and x.rank < 5
    return None if blends or repeats_cells(op) else "none of its layers resamples in this way"


@table.op(
    ops.Resize,
    why_illegal=_why_not_resize,
    prefer=[
        dynamic_sizes.linear_upsampling_as_pool,
        movement.resize_as_gather,
        measured_sizes.resize_for_any_size,
    ],
)
def resize(op: ops.Resize, e: BarracudaEmitter, x: Value) -> Layer:
    kind = Kind.Resample2D if op.sizes else Kind.Upsample3D if x.rank == 5 else Kind.Upsample2D
    mode = _BILINEAR if op.method == "linear" else _NEAREST
    return e.add_result(kind, e[x], pool=_width_first(op.sizes or op.factors or ()), axis=mode)
