"""Convolution, pooling and upsampling."""

from __future__ import annotations

import numpy as np

from kcc.backends.common.checks import repeats_cells
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.systemml.builders.images import (
    as_image,
    as_pair,
    convolve,
    deconvolve,
    pool,
    shift,
    window_settings,
)
from kcc.backends.systemml.emitter import Layer, SystemMLEmitter
from kcc.backends.systemml.ops.checks import has_trainable, trains_apart, why_not_weights
from kcc.backends.systemml.rewrites.batched_conv import frames_as_tall_image
from kcc.backends.systemml.rewrites.biases import bias_apart
from kcc.backends.systemml.rewrites.whole_kernels import output_padding_as_input_padding
from kcc.backends.systemml.rows import natural_view, row_shape
from kcc.backends.systemml.sparse import Sparse
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose import convolution, pooling
from kcc.passes.decompose.conv3d import conv_3d_as_2d
from kcc.passes.decompose.convolution import even_pads, split_crops
from kcc.passes.decompose.movement import resize_as_matrices
from kcc.passes.decompose.shifted_conv import dilation_as_taps

table = OpTable()


def _as_2d(kernel: Weight) -> Weight:
    return kernel.reshape(*as_pair(kernel.shape[:-2]), *kernel.shape[-2:])


def _why_not_2d(op: ops.SpatialOp, query: Query, x: Value) -> str | None:
    return "Caffe2DML has no 3-D layers" if x.rank > 4 else None


def _why_not_convolving(
    op: ops.Conv | ops.ConvTranspose, query: Query, x: Value, *weights: Value
) -> str | None:
    if reason := why_not_weights(op, query, x, *weights) or _why_not_2d(op, query, x):
        return reason
    if row_shape(x)[0] > 1:
        return "Caffe2DML convolves one image for each sample"
    return "Caffe2DML ignores dilation" if max(op.dilations) > 1 else None


def _why_not_pads(op: ops.Conv | ops.Pool) -> str | None:
    return None if even_pads(op) else "Caffe2DML pads both ends of an axis alike"


def _why_not_conv(op: ops.Conv, query: Query, *operands: Value) -> str | None:
    if reason := _why_not_convolving(op, query, *operands):
        return reason
    if op.groups > 1 and query.settings.train and has_trainable(query.node):
        return "Caffe2DML's grouped convolution does not run, and a full one trains across groups"
    return _why_not_pads(op)


@table.op(
    ops.Conv,
    why_illegal=_why_not_conv,
    prefer=[
        bias_apart.when(trains_apart),
        convolution.spread_dilation,
        dilation_as_taps,
        conv_3d_as_2d,
        frames_as_tall_image,
        convolution.even_pads_by_zero_taps,
        convolution.even_pads_by_cropping,
        convolution.split_groups,
    ],
)
def emit_conv(op: ops.Conv, e: SystemMLEmitter, x: Value, kernel: Value, bias: Value) -> Layer:
    pads = even_pads(op) or ()
    y = convolve(e, as_image(e, x), _as_2d(kernel.weight), bias.weight, op.strides, pads)
    if op.groups > 1:  # Caffe2DML's `group` calls a script that does not exist
        y.matrices[0] = _block_diagonal(y.sources[0], op.groups)
    return y


def _block_diagonal(matrix: Weight, groups: int) -> Sparse:
    """A row for each filter, widened with zeros for the channels of the other groups."""
    filters, width = matrix.shape
    rows = np.arange(filters)[:, None]
    columns = rows // (filters // groups) * width + np.arange(width)
    return Sparse((filters, groups * width), lambda: [(rows, columns, matrix.read())], matrix.size)


def _why_not_deconv(op: ops.ConvTranspose, query: Query, *operands: Value) -> str | None:
    if reason := _why_not_convolving(op, query, *operands):
        return reason
    return (
        "Caffe2DML's Deconvolution has no output padding" if min(map(min, op.crops)) < 0 else None
    )


def _is_one_image(node: Node) -> bool:
    return node.result.rank <= 4 and row_shape(node.result)[0] == 1


@table.op(
    ops.ConvTranspose,
    why_illegal=_why_not_deconv,
    prefer=[
        bias_apart.when(trains_apart),
        convolution.spread_dilation,
        convolution.crop_after_transposed.when(_is_one_image),
        output_padding_as_input_padding,
        convolution.transposed_as_conv,
    ],
)
def emit_deconv(
    op: ops.ConvTranspose, e: SystemMLEmitter, x: Value, kernel: Value, bias: Value
) -> Layer:
    even, rest = split_crops(op)
    y = deconvolve(e, as_image(e, x), _as_2d(kernel.weight), bias.weight, op.strides, even)
    return shift(e, e.viewed(y, (bias.weight.size, *y.view[1:])), (*rest, (0, 0))[:2])


def _why_not_pool(op: ops.Pool, query: Query, x: Value) -> str | None:
    if isinstance(op.pads, str) or x.rank > 4:
        return _why_not_2d(op, query, x) or _why_not_pads(op)
    if op.fn == "mean" and not op.count_pads and any(map(any, op.pads)):
        return "Caffe2DML counts padding in a mean"
    if any(before >= size for (before, _), size in zip(op.pads, op.window, strict=True)):
        return "Caffe2DML cannot pool a window that holds only padding"
    return _why_not_pads(op)


@table.op(
    ops.Pool,
    why_illegal=_why_not_pool,
    prefer=[pooling.mean_counting_pads, pooling.pool_3d_as_2d, pooling.pad_before_pool],
)
def emit_pool(op: ops.Pool, e: SystemMLEmitter, x: Value) -> Layer:
    settings = window_settings(op.window, op.strides, even_pads(op) or ())
    return pool(e, op.fn, as_image(e, x), settings)


def _why_not_upsample(op: ops.Resize, query: Query, x: Value) -> str | None:
    if not repeats_cells(op):
        return "Caffe2DML's Upsample only repeats cells"
    return _why_not_2d(op, query, x)


@table.op(ops.Resize, why_illegal=_why_not_upsample, prefer=[resize_as_matrices])
def emit_upsample(op: ops.Resize, e: SystemMLEmitter, x: Value) -> Layer:
    height, width = as_pair(op.factors or ())
    view = natural_view(row_shape(e.result))
    return e.add("Upsample", [as_image(e, x)], view, size_h=height, size_w=width)
