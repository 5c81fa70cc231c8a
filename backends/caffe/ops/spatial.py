"""Convolution and upsampling, on (batch, channels, space...)."""

from __future__ import annotations

from collections.abc import Sequence

from kcc.backends.caffe.emitter import Blob, CaffeEmitter
from kcc.backends.caffe.ops.arithmetic import scale
from kcc.backends.caffe.ops.checks import cuts_the_batch
from kcc.backends.caffe.ops.movement import pad, take
from kcc.backends.common.checks import repeats_cells, why_not_constants
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.common.training.ties import kernel_of_each_group, tie_groups
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import static
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.convolution import (
    even_pads,
    even_pads_by_cropping,
    even_pads_by_zero_taps,
    split_crops,
)
from kcc.passes.decompose.movement import resize_as_matrices

table = OpTable()


def _per_axis(sizes: Sequence[int], usual: int | None = None) -> Sequence[int]:
    """A repeated field. It is empty for the usual value, and one number serves a whole image."""
    if set(sizes) == {usual} and len(sizes) < 3:
        return ()
    return sizes[:1] if len(sizes) == 2 and sizes[0] == sizes[1] else sizes


def _why_not_conv(op: ops.Conv, query: Query, *operands: Value) -> str | None:
    if reason := why_not_constants(op, query, *operands) or cuts_the_batch(op, query, *operands):
        return reason
    if query.settings.train and kernel_of_each_group(op, operands[1]):
        return "the groups of a Convolution cannot share a kernel in training"
    return None if even_pads(op) else "Caffe pads both ends of an axis alike"


@table.op(
    ops.Conv,
    why_illegal=_why_not_conv,
    prefer=[tie_groups, even_pads_by_zero_taps, even_pads_by_cropping],
)
def emit_conv(op: ops.Conv, e: CaffeEmitter, x: Value, kernel: Value, bias: Value) -> Blob:
    *window, _, filters = kernel.weight.shape
    return e.add(
        "Convolution",
        [e[x]],
        e.result.shape,
        [kernel.weight.transpose(len(window) + 1, len(window), *range(len(window))), bias.weight],
        num_output=filters,
        kernel_size=_per_axis(window),
        stride=_per_axis(op.strides, 1),
        pad=_per_axis(even_pads(op) or (), 0),
        dilation=_per_axis(op.dilations, 1),
        group=op.groups if op.groups > 1 else None,
    )


def _why_not_deconv(op: ops.ConvTranspose, query: Query, *operands: Value) -> str | None:
    if reason := why_not_constants(op, query, *operands) or cuts_the_batch(op, query, *operands):
        return reason
    if max(op.dilations) > 1 and not query.settings.train:
        return "OpenCV would ignore the dilation of a Deconvolution"
    return "OpenCV has no 1-D Deconvolution" if len(op.strides) == 1 else None


@table.op(ops.ConvTranspose, why_illegal=_why_not_deconv)
def emit_deconv(
    op: ops.ConvTranspose, e: CaffeEmitter, x: Value, kernel: Value, bias: Value
) -> Blob:
    """Its `pad` crops both ends alike; the rest is cropped, or padded, after it."""
    *window, _, filters = kernel.weight.shape
    even, rest = split_crops(op)
    grows = max(map(max, rest)) > 0  # the new cells need the bias too, so it is added last
    taps = kernel.weight.transpose(len(window), len(window) + 1, *range(len(window)))
    batch, _, *space = e.result.shape
    y = e.add(
        "Deconvolution",
        [e[x]],
        (batch, filters, *(size - sum(more) for size, more in zip(space, rest, strict=True))),
        [taps] if grows else [taps, bias.weight],
        num_output=filters,
        bias_term=False if grows else None,
        kernel_size=_per_axis(window),
        stride=_per_axis(op.strides, 1),
        pad=_per_axis(even, 0),
        dilation=_per_axis(op.dilations, 1),
    )
    for axis, amounts in enumerate(rest, 2):
        y = pad(e, y, axis, *amounts)
    return scale(e, y, 1, Weight.ones(filters), bias.weight) if grows else y


def _why_not_resize(op: ops.Resize, query: Query, x: Value) -> str | None:
    if op.method == "linear":
        return "Caffe has no linear interpolation"
    return cuts_the_batch(op, query, x)


@table.op(ops.Resize, why_illegal=_why_not_resize, prefer=[resize_as_matrices])
def emit_resize(op: ops.Resize, e: CaffeEmitter, x: Value) -> Blob:
    """Nearest only. By whole factors in 2-D, it is a Deconvolution with a kernel of ones."""
    blob, shape = e[x], e.result.shape
    if op.factors and len(op.factors) == 2 and repeats_cells(op):
        (channels,) = static(shape[1:2])
        return e.add(
            "Deconvolution",
            [blob],
            shape,
            [Weight.ones((channels, 1, *op.factors))],
            num_output=channels,
            bias_term=False,
            kernel_size=_per_axis(op.factors),
            stride=_per_axis(op.factors, 1),
            group=channels,
        )
    for axis in op.spatial_axes(blob.rank):
        cells = op.samples(*static([blob.shape[axis], shape[axis]]))[0]
        blob = take(e, blob, axis, cells.tolist())
    return blob
