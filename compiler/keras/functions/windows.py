"""Convolutions, pools, and other functions of windows and blocks."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value, operands_first
from kcc.compiler.ir.types import Dim, Sym, expect, known, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.movement import pad
from kcc.compiler.keras.functions.table import Implementation, define
from kcc.compiler.keras.functions.values import (
    integer,
    integers,
    is_number,
    refuse,
    sizes,
    text,
)
from kcc.compiler.ops.spatial import dilated, same_pads

_FIRST = ("channels_first", "NCW", "NCHW", "NCDHW", "th")
_LAST = (None, "channels_last", "NWC", "NHWC", "NDHWC", "tf")
_DEEPEST_PICKED_PATCH = 256
"""A convolution, which every target has, picks a patch of n numbers with n * n multiply-adds."""


def in_format(function: Implementation, windowed: bool = False) -> Implementation:
    """Gives a function of channels-last images a data format, as its last parameter."""

    def with_format(c: Context, x: Any, *rest: Any) -> Any:
        *arguments, data_format = rest
        value = c.tensor(x)
        if data_format in _LAST:
            return function(c, value, *arguments)
        expect(data_format in _FIRST, "the data format is unknown")
        if windowed:
            arguments = [_channels_moved(argument, value.rank) for argument in arguments]
        return c.b.move_axis(function(c, c.b.move_axis(value, 1, -1), *arguments), -1, 1)

    return with_format


def _channels_moved(x: Any, rank: int) -> Any:
    """TensorFlow's windows and strides may have a size for every axis, in the tensor's order."""
    given = x.tolist() if isinstance(x, np.ndarray) and x.ndim == 1 else x
    if isinstance(given, list | tuple) and len(given) == rank and all(map(is_number, given)):
        return [given[0], *given[2:], given[1]]
    return x


def _of_backend(function: Implementation) -> Implementation:
    def checked(c: Context, *arguments: Any) -> Any:
        if not c.semantics.spatial_backend:
            refuse("kcc knows this backend function only for Keras 2 on TensorFlow")
        return function(c, *arguments)

    return checked


def _spatial(x: Value, size: Any) -> tuple[int, ...]:
    """One size for each spatial axis.

    The argument may give one in all, one for each spatial axis, or one for each axis of the tensor.
    """
    count = x.rank - 2
    given = integers(1 if size is None else size, count)
    if len(given) == x.rank:
        expect(given[0] == given[-1] == 1, "a window or stride spans the batch or the channels")
        given = given[1:-1]
    given *= count if len(given) == 1 else 1
    expect(len(given) == count and min(given) > 0, f"sizes {given} do not fit {x.shape}")
    return given


def _pads(x: Value, padding: Any, extents: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    kind = text(padding).lower()
    if kind == "same":
        return same_pads(x.shape[1:-1], extents, strides)
    expect(kind in ("valid", "causal"), f"kcc does not know the padding {kind!r}")
    return tuple((extent - 1 if kind == "causal" else 0, 0) for extent in extents)


def _kernel(c: Context, x: Any) -> Value:
    """Weights, or a function of them, which is folded later."""
    kernel = c.real(x)
    if not all(node.operands or node.result.is_constant for node in operands_first([kernel.node])):
        refuse("the kernel of a convolution must be a constant")
    return kernel


def _conv(
    c: Context, x: Value, kernel: Any, strides: Any, padding: Any, dilation: Any = 1
) -> Value:
    weights = _kernel(c, kernel)
    *window, fan_in, filters = static(weights.shape)
    steps, rates = _spatial(x, strides), _spatial(x, dilation)
    groups = static(x.shape[-1:])[0] // fan_in
    conv = ops.Conv(steps, _pads(x, padding, dilated(window, rates), steps), rates, groups)
    return c.b.add(conv, c.real(x), weights, Weight.zeros(filters))


def _depthwise(c: Context, x: Value, kernel: Any, *rest: Any) -> Value:
    weights = c.real(kernel)
    return _conv(c, x, c.b.reshape(weights, (*weights.shape[:-2], 1, -1)), *rest)


def _separable(c: Context, x: Value, kernel: Any, mixer: Any, *rest: Any) -> Value:
    return _conv(c, _depthwise(c, x, kernel, *rest), mixer, 1, "valid")


def _transposed(
    c: Context, x: Value, kernel: Any, strides: Any, padding: Any, dilation: Any = 1
) -> Value:
    weights = _kernel(c, kernel)
    *window, filters, _ = static(weights.shape)
    steps, rates = _spatial(x, strides), _spatial(x, dilation)
    same = {"same": True, "valid": False}[text(padding).lower()]
    spare = [k - s for k, s in zip(dilated(window, rates), steps, strict=True)]
    crops = tuple((n // 2, n - n // 2) if same and n > 0 else (0, min(n, 0)) for n in spare)
    op = ops.ConvTranspose(steps, crops, rates)
    return c.b.add(op, c.real(x), c.b.move_axis(weights, -1, -2), Weight.zeros(filters))


def transposed_to(
    c: Context, x: Value, kernel: Any, shape: Any, strides: Any, padding: Any, dilation: Any = 1
) -> Value:
    """The gradient of a convolution whose input has `shape`."""
    weights, steps, rates = _kernel(c, kernel), _spatial(x, strides), _spatial(x, dilation)
    *window, filters, _ = static(weights.shape)
    same = {"same": True, "valid": False}[text(padding).lower()]
    axes = zip(x.shape[1:-1], dilated(window, rates), steps, sizes(shape).dims[1:-1], strict=True)
    crops = []
    for n, k, s, size in axes:
        spare = _difference((n - 1) * s + k, size)
        expect(0 <= (k - 1 if same else 0) - spare < s, "the output's shape does not fit")
        before = max(spare, 0) // 2 if same else 0
        crops.append((before, spare - before))
    op = ops.ConvTranspose(steps, tuple(crops), rates)
    return c.b.add(op, c.real(x), c.b.move_axis(weights, -1, -2), Weight.zeros(filters))


def _backend_transposed(c: Context, x: Any, kernel: Any, shape: Any, *rest: Any) -> Value:
    """The shape may give None for the batch."""
    shape = [1, *shape[1:]] if isinstance(shape, list | tuple) else shape
    return transposed_to(c, c.tensor(x), kernel, shape, *rest)


def _difference(left: Dim, right: Dim) -> int:
    """Of two sizes, which may share a dynamic part."""
    if isinstance(left, Sym) and isinstance(right, Sym):
        difference = left.offset - right.offset
        if right + difference == left:
            return difference
    first, second = static((left, right))
    return first - second


def _convolution(function: Implementation) -> Implementation:
    """For the usual order of parameters, in which the data format precedes the dilation."""
    return lambda c, x, *rest: in_format(function, True)(c, x, *rest[:-2], rest[-1], rest[-2])


def _pool(fn: str, c: Context, x: Value, size: Any, strides: Any, padding: Any) -> Value:
    window = _spatial(x, size)
    c.reserve(window)
    steps = window if strides is None else _spatial(x, strides)
    return c.b.add(ops.Pool(fn, window, steps, _pads(x, padding, window, steps)), c.real(x))


def _named_pool(c: Context, x: Any, size: Any, kind: Any, strides: Any, *rest: Any) -> Any:
    """Unlike the other pools, it moves by one step unless it is given strides."""
    pool = POOLS[{"MAX": "max", "AVG": "mean"}[kind]]
    return pool(c, x, size, 1 if strides is None else strides, *rest)


def _backend_pool(c: Context, x: Any, *rest: Any) -> Any:
    return POOLS[{"max": "max", "avg": "mean"}[rest[-1]]](c, x, *rest[:-1])


def depth_to_space(c: Context, x: Value, block: Any) -> Value:
    (batch, rows, columns, channels), n = x.shape, integer(block)
    depth = static([channels])[0] // (n * n)
    expect(depth * n * n == channels, f"{channels} channels do not fill blocks of {n} by {n}")
    cells = c.b.transpose(c.b.reshape(x, (batch, rows, columns, n, n * depth)), (0, 1, 3, 2, 4))
    return c.b.reshape(cells, (batch, rows * n, columns * n, depth))


def _blocks(c: Context, x: Value, height: int, width: int) -> Value:
    batch, (rows, columns, depth) = x.shape[0], static(x.shape[1:])
    expect(rows % height == columns % width == 0, f"blocks do not fill an image of {x.shape}")
    cells = c.b.reshape(x, (batch, rows // height, height, columns // width, width * depth))
    cells = c.b.transpose(cells, (0, 1, 3, 2, 4))
    return c.b.reshape(cells, (*cells.shape[:3], height * width * depth))


def space_to_depth(c: Context, x: Value, block: Any) -> Value:
    return _blocks(c, x, integer(block), integer(block))


def extract_patches(
    c: Context, x: Value, size: Any, strides: Any, rates: Any, padding: Any
) -> Value:
    window = _spatial(x, size)
    steps = window if strides is None else _spatial(x, strides)
    space = known(x.shape[1:-1])
    whole = space and not any(n % k for n, k in zip(space, window, strict=True))
    if whole and steps == window and max(_spatial(x, rates)) == 1:
        return _blocks(c, x, *window)
    shape = (*window, *static(x.shape[-1:]))
    depth = math.prod(shape)
    if space and depth > _DEEPEST_PICKED_PATCH:
        return _sliced_patches(c, x, window, steps, _spatial(x, rates), padding)
    c.reserve((depth, depth))
    picks = np.eye(depth, dtype=np.float32).reshape(*shape, depth)
    return c.b.cast(_conv(c, x, picks, steps, padding, rates), x.type.dtype)


def _sliced_patches(
    c: Context,
    x: Value,
    window: tuple[int, ...],
    steps: tuple[int, ...],
    rates: tuple[int, ...],
    padding: Any,
) -> Value:
    """The last axis goes first, since its places in the window vary fastest in a patch."""
    extents = dilated(window, rates)
    x = c.b.pad(x, [(0, 0), *_pads(x, padding, extents, steps), (0, 0)])
    for axis in reversed(range(len(window))):
        starts = static(x.shape[1:])[axis] - extents[axis] + 1
        expect(starts > 0, f"a patch of {extents} does not fit {x.shape}")
        offsets = (place * rates[axis] for place in c.count(window[axis]))
        x = c.b.concat([c.b.slice(x, axis + 1, at, at + starts, steps[axis]) for at in offsets], -1)
    return x


def _bias_add(c: Context, x: Value, bias: Any) -> Value:
    expect(c.tensor(bias).rank == 1, "kcc adds only a vector as a bias")
    return c.b.plus(*c.promoted(x, bias))


CONV, DEPTHWISE, SEPARABLE = map(_convolution, (_conv, _depthwise, _separable))
POOLS = {fn: in_format(partial(_pool, fn), True) for fn in ("max", "mean")}

_KERAS = "strides=1 padding='valid' data_format=None dilation_rate=1"
define("ops.conv", f"inputs kernel {_KERAS}", CONV)
define("ops.depthwise_conv", f"inputs kernel {_KERAS}", DEPTHWISE)
define("ops.separable_conv", f"inputs depthwise_kernel pointwise_kernel {_KERAS}", SEPARABLE)
define(
    "K.separable_conv2d", f"x depthwise_kernel pointwise_kernel {_KERAS}", _of_backend(SEPARABLE)
)
define(
    "tf.nn.separable_conv2d",
    "input depthwise_filter pointwise_filter strides padding * data_format=None "
    "dilations|rate=None ~name",
    SEPARABLE,
)
define(
    "ops.conv_transpose",
    "inputs kernel strides=1 padding='valid' !output_padding data_format=None dilation_rate=1",
    _convolution(_transposed),
)
define(
    "tf.nn.conv1d_transpose tf.nn.conv2d_transpose tf.nn.conv3d_transpose tf.nn.conv_transpose",
    "input|value filters|filter output_shape strides padding='SAME' * !data_format='NHWC' "
    "!dilations=1 ~name",
    lambda c, x, *rest: transposed_to(c, c.tensor(x), *rest),
)
define(
    "tf.nn.atrous_conv2d",
    "value filters rate padding ~name",
    lambda c, x, kernel, rate, padding: _conv(c, c.tensor(x), kernel, 1, padding, rate),
)
define("K.conv1d K.conv2d K.conv3d", f"x kernel {_KERAS}", _of_backend(CONV))
define("K.depthwise_conv2d", f"x depthwise_kernel {_KERAS}", _of_backend(DEPTHWISE))
_TF = (
    "filters|filter strides|stride padding * data_format=None dilations|rate=None "
    "~use_cudnn_on_gpu ~name"
)
define("tf.nn.conv1d tf.nn.conv2d tf.nn.conv3d", f"input|value {_TF}", CONV)
define("tf.nn.depthwise_conv2d", f"input {_TF}", DEPTHWISE)
define(
    "tf.nn.convolution",
    "input filters|filter * strides=None padding='VALID' data_format=None "
    "dilations|dilation_rate=None ~name",
    CONV,
)
for _fn, _tf, _keras in (("max", "max", "max"), ("mean", "avg", "average")):
    define(
        " ".join(f"tf.nn.{_tf}_pool{rank}" for rank in ("", "1d", "2d", "3d"))
        + f" raw.{_tf.title()}Pool",
        "input|value ksize strides padding data_format=None ~name ~explicit_paddings",
        POOLS[_fn],
    )
    define(
        f"ops.{_keras}_pool",
        "inputs pool_size strides=None padding='valid' data_format=None",
        POOLS[_fn],
    )
define(
    "tf.nn.pool",
    "input window_shape pooling_type * strides=None padding='VALID' data_format=None "
    "!dilations|dilation_rate ~name",
    _named_pool,
)
define(
    "K.conv2d_transpose",
    "x kernel output_shape strides=1 padding='valid' !data_format='channels_last'",
    _of_backend(_backend_transposed),
)
define(
    "K.pool2d K.pool3d",
    "x pool_size strides=1 padding='valid' data_format=None pool_mode='max'",
    _of_backend(_backend_pool),
)
define(
    "tf.nn.bias_add raw.BiasAdd K.bias_add",
    "value|x bias data_format=None ~name",
    in_format(_bias_add),
)
define(
    "K.spatial_2d_padding",
    "x padding=((1,1),(1,1)) data_format=None",
    _of_backend(in_format(lambda c, x, pads: pad(c, x, [(0, 0), *pads, (0, 0)]))),
)
for _raw, _function in (("DepthToSpace", depth_to_space), ("SpaceToDepth", space_to_depth)):
    define(
        f"tf.{_function.__name__} tf.nn.{_function.__name__} ops.{_function.__name__} raw.{_raw}",
        "input|x block_size * data_format=None ~name",
        in_format(_function),
    )
define(
    "tf.image.extract_patches tf.extract_image_patches raw.ExtractImagePatches",
    "images sizes|ksizes strides rates padding ~name",
    lambda c, x, *rest: extract_patches(c, c.tensor(x), *rest),
)
define(
    "ops.image.extract_patches",
    "images|image size strides=None dilation_rate=1 padding='valid' !data_format='channels_last'",
    lambda c, x, *rest: extract_patches(c, c.tensor(x), *rest),
)
