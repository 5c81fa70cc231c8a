"""Convolutions, pools and resizing. A 1-D layer is a 2-D one on an image one row high."""

from collections.abc import Sequence

from kcc.backends.barracuda.emitters.elementwise import fused
from kcc.backends.barracuda.emitters.emitter import Emitter, writes
from kcc.backends.barracuda.emitters.movement import border
from kcc.backends.barracuda.emitters.weighted import weighted
from kcc.backends.barracuda.format import Kind, spread
from kcc.backends.barracuda.network import Layer, Tensor
from kcc.backends.barracuda.subpixel import DepthToSpace
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value

_BILINEAR, _NEAREST = 1, -1
_CHANNELS_INNERMOST = 0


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


@writes(ops.Conv)
def conv(op: ops.Conv, e: Emitter, x: Value, kernel: Value, bias: Value) -> Layer:
    kind = Kind.Conv3D if x.rank == 5 else Kind.DepthwiseConv2D if op.groups > 1 else Kind.Conv2D
    return weighted(
        e.net,
        kind,
        e[x],
        shape=e.shape,
        activation=fused(op.activation),
        stride=_width_first(op.strides),
        pad=_pads(op.pads),
        tensors=_tensors(kernel, bias),
    )


@writes(ops.ConvTranspose)
def conv_transpose(
    op: ops.ConvTranspose, e: Emitter, x: Value, kernel: Value, bias: Value
) -> Layer:
    """The layer crops both ends alike and adds cells at the far one; a Border crops the rest."""
    even = [max(min(before, after), 0) for before, after in op.crops]
    extra = [max(-after, 0) for _, after in op.crops]
    rest = [
        (n - before, n - max(after, 0)) for n, (before, after) in zip(even, op.crops, strict=True)
    ]
    pads = spread(op.on_all_axes(rest), (0, 0))
    y = weighted(
        e.net,
        Kind.Conv2DTrans,
        e[x],
        shape=tuple(size - sum(pair) for size, pair in zip(e.shape, pads, strict=True)),
        activation=fused(op.activation),
        stride=_width_first(op.strides),
        pad=_width_first(even, 0) * 2,
        pool=_width_first(extra, 0),
        tensors=_tensors(kernel, bias),
    )
    return border(e.net, y, pads)


@writes(DepthToSpace)
def depth_to_space(op: DepthToSpace, e: Emitter, x: Value) -> Layer:
    return e.add(Kind.DepthToSpace, e[x], pool=_width_first(op.block), axis=_CHANNELS_INNERMOST)


@writes(ops.Pool)
def pool(op: ops.Pool, e: Emitter, x: Value) -> Layer:
    kind = Kind.MaxPool2D if op.fn == "max" else Kind.AvgPool2D
    window, stride = _width_first(op.window), _width_first(op.strides)
    return e.add(kind, e[x], pool=window, stride=stride, pad=_pads(op.pads))


@writes(ops.Resize)
def resize(op: ops.Resize, e: Emitter, x: Value) -> Layer:
    kind = Kind.Resample2D if op.sizes else Kind.Upsample3D if x.rank == 5 else Kind.Upsample2D
    mode = _BILINEAR if op.method == "linear" else _NEAREST
    return e.add(kind, e[x], pool=_width_first(op.sizes or op.factors or ()), axis=mode)
