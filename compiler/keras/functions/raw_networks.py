"""The ops of TensorFlow's graph for normalizations and convolutions that no Python function has."""

from __future__ import annotations

from typing import Any, NamedTuple

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.movement import pad
from kcc.compiler.keras.functions.table import Implementation, define
from kcc.compiler.keras.functions.values import integers, number, sizes, text, truth
from kcc.compiler.keras.functions.windows import CONV, DEPTHWISE, POOLS, in_format, transposed_to


class Normalized(NamedTuple):
    """The op's other results are statistics for training."""

    y: Value


def _fused_batch_norm(
    c: Context, x: Any, scale: Any, shift: Any, mean: Any, variance: Any, *attributes: Any
) -> Normalized:
    epsilon, data_format, is_training = attributes
    value = c.real(x)
    axis = 1 if text(data_format).startswith("NC") else value.rank - 1
    if not truth(is_training):
        op = ops.BatchNorm(axis, number(epsilon), frozen=True)
        return Normalized(c.b.add(op, value, *map(c.real, (scale, shift, mean, variance))))
    others = tuple(a for a in range(value.rank) if a != axis)
    affine = (c.b.along(c.real(v), axis, value.rank) for v in (scale, shift))
    return Normalized(c.b.add(ops.Normalize(others, number(epsilon)), value, *affine))


def _explicitly_padded(convolution: Implementation) -> Implementation:
    def padded(c: Context, x: Any, kernel: Any, strides: Any, padding: Any, *rest: Any) -> Any:
        *layout, amounts = rest
        if padding == "EXPLICIT":
            pads = integers(amounts)
            x, padding = pad(c, x, list(zip(pads[::2], pads[1::2], strict=True))), "VALID"
        return convolution(c, x, kernel, strides, padding, *layout)

    return padded


def _input_gradient(c: Context, shape: Any, kernel: Any, x: Any, *attributes: Any) -> Any:
    """A transposed convolution."""
    strides, padding, data_format, dilations = attributes
    dims = sizes(shape).dims
    if text(data_format).startswith("NC"):
        dims = (dims[0], *dims[2:], dims[1])
    target = sizes(shape).part(dims)

    def transposed(c: Context, value: Value, steps: Any, rates: Any) -> Value:
        return transposed_to(c, value, kernel, target, steps, padding, rates)

    return in_format(transposed, True)(c, x, strides, dilations, data_format)


_CONV = "strides padding data_format='NHWC' dilations=None"
_PADDED = f"input filter * {_CONV} explicit_paddings=None ~use_cudnn_on_gpu"
define("raw.Conv2D raw.Conv3D", _PADDED, _explicitly_padded(CONV))
define("raw.DepthwiseConv2dNative", _PADDED, _explicitly_padded(DEPTHWISE))
define(
    "raw.Conv2DBackpropInput raw.Conv3DBackpropInputV2",
    f"input_sizes filter x * {_CONV} ~explicit_paddings ~use_cudnn_on_gpu",
    _input_gradient,
)
define("raw.MaxPool3D raw.MaxPoolV2", "x ksize strides padding data_format=None", POOLS["max"])
define("raw.AvgPool3D", "x ksize strides padding data_format=None", POOLS["mean"])
define(
    "raw.FusedBatchNorm raw.FusedBatchNormV2 raw.FusedBatchNormV3",
    "x scale offset mean variance * epsilon=0.0001 data_format='NHWC' is_training=True ~U "
    "~exponential_avg_factor",
    _fused_batch_norm,
    folds=False,
)
