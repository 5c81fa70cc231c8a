"""Convolutions and pools, on one channels-last image at a time."""

from __future__ import annotations

from kcc.backends.c import packing
from kcc.backends.c.emitter import CEmitter
from kcc.backends.c.ops.depthwise import banded_reader, depthwise, expand_in_bands
from kcc.backends.c.ops.fusion import Summing, apply_in_place, summing, take_ending, take_followers
from kcc.backends.c.ops.products import Product, multiply, pack_layer
from kcc.backends.c.ops.window import Window, window_of
from kcc.backends.c.tensors import Tensor
from kcc.backends.common.checks import why_not_constants
from kcc.backends.common.op_table import OpTable, Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.passes.decompose.subpixel import transposed_as_subpixel_conv

table = OpTable()
table.lacks(ops.ConvTranspose, prefer=[transposed_as_subpixel_conv])

# Sizes are in floats. Weights that are past the second cache are slow to fetch, so they should
# serve many cells at once.
_PADDED_BAND = 2048
_CACHED_WEIGHTS = 1 << 16
_CELLS_FOR_UNCACHED = 192
_LEAST_CELLS = 120
_NARROW = 4


def _why_not_planar(op: ops.SpatialOp, query: Query, x: Value, *weights: Value) -> str | None:
    if x.rank > 4:
        return "its kernels have at most two spatial axes"
    return why_not_constants(op, query, x, *weights)


@table.op(ops.Pool, why_illegal=_why_not_planar)
def pool(op: ops.Pool, e: CEmitter, x: Value) -> Tensor:
    images, y = e.dense(x), e.new_result()
    s = window_of(op, images.shape, y.shape, op.window, [1] * len(op.window))
    with e.function() as f:
        window, how = f.declare("window", s), "MAXIMUM" if op.fn == "max" else "SUM"
        with f.each(1, y, images) as (result, image):
            f.call("pool", window, how, op.count_pads, f.out(result), image)
        apply_in_place(e, f, y, take_followers(e))
    return y


@table.op(ops.Conv, why_illegal=_why_not_planar)
def conv(op: ops.Conv, e: CEmitter, x: Value, kernel: Value, bias: Value) -> Tensor:
    *taps, inputs, channels = kernel.weight.shape
    images = e.dense(x)
    s = window_of(op, images.shape, e.shapes[0], taps, op.dilations)
    ending = take_ending(e)
    if op.groups == 1 and s.is_pointwise and (reader := banded_reader(e, ending)):
        return expand_in_bands(e, images, pack_layer(e, kernel, bias, inputs), ending, reader)
    with summing(e, e.new_result(), ending) as layer:
        if op.groups > 1 and inputs == 1:
            depthwise(e, layer, s._replace(channels=channels), images, kernel, bias)
        elif op.groups == 1 and s.is_pointwise:
            y, residual = (t.reshape(-1, channels) for t in (layer.y, layer.residual))
            rows, weights = images.reshape(-1, inputs), pack_layer(e, kernel, bias, inputs)
            multiply(layer.f, layer.epilogue, y, rows, weights, residual)
        elif op.groups == 1 and _suits_winograd(s, channels) and not e.settings.options.no_winograd:
            _winograd(e, layer, s, images, kernel, bias)
        else:
            _direct(e, layer, s, images, kernel, bias)
    return layer.y


def _direct(e: CEmitter, layer: Summing, s: Window, x: Tensor, kernel: Value, bias: Value) -> None:
    """Where a kernel's row covers neighbouring floats, it is read as one run."""
    f, y, epilogue, residual = layer
    groups, channels = s.channels // kernel.weight.shape[-2], y.shape[-1]
    row = (s.columns_read if s.is_padded else s.width) * s.channels
    is_one_run = groups == 1 and s.dilation_across == 1
    product = Product(
        cells=s.out_width,
        channels=channels // groups,
        biased=True,
        taps_down=s.taps_down,
        taps_across=1 if is_one_run else s.taps_across,
        run=s.taps_across * s.channels if is_one_run else s.channels // groups,
        x_row=s.stride_down * row,
        x_cell=s.stride_across * s.channels,
        x_down=s.dilation_down * row,
        x_across=s.dilation_across * s.channels,
        y_row=s.out_width * channels,
        y_cell=channels,
    )
    w, multiplier, _ = pack_layer(e, kernel, bias, product.run, groups)

    def convolve(p: Product, rows: object, result: Tensor, image: Tensor, added: Tensor) -> None:
        """Only where each tensor starts matters, since `p` has the sizes and the strides."""
        shape = f.declare("shape", p)
        outputs = (t.view([groups], [p.channels]) for t in (result, added))
        inputs = image.view([groups], [s.channels // groups])
        with f.each(1, *outputs, inputs, w) as (out, extra, source, weights):
            f.call(multiplier, shape, epilogue, rows, f.out(out), source, weights, extra)

    with f.each(1, y, x, residual) as (result, image, added):
        if not s.is_padded:
            if s.out_width < min(s.out_height, _NARROW):  # tiles run down the columns instead
                convolve(product.transposed(s.out_height), s.out_width, result, image, added)
            else:
                convolve(product, s.out_height, result, image, added)
            return
        is_long = s.is_sequence and s.out_width > _band(s.as_column(), w.size)
        banded = s.as_column() if is_long else s
        total = banded.out_height
        band = _even_part(total, _band(banded, w.size))
        padded = e.scratch(banded.rows_read(band) * banded.columns_read * s.channels)
        with f.loop(total, str(band)) as first:
            if is_long:  # its band is one row of a constant length, so the last steps back
                first, count = f.let("int", "first", f"LESSER({first}, {total - band})"), str(band)
                product, rows = product._replace(cells=band), "1"
            else:
                count = rows = f.let("int", "rows", f"LESSER({band}, {total} - {first})")
            f.call("pad_rows", f.declare("window", banded), first, count, f.out(padded), image)
            result, added = (t.reshape(total, -1).at(first) for t in (result, added))
            convolve(product, rows, result, padded, added)


def _even_part(total: int, most: int) -> int:
    """The size of the fewest parts, as nearly equal as can be, of which none is over `most`."""
    return -(-total // -(-total // most))


def _band(s: Window, weights: int) -> int:
    """How many rows of the output have their input padded at once.

    A band should stay in the cache, yet be much taller than its overlap with the next.
    """
    rows = _PADDED_BAND // (s.stride_down * s.columns_read * s.channels)
    cells = _CELLS_FOR_UNCACHED if weights > _CACHED_WEIGHTS else _LEAST_CELLS
    return max(rows, cells // s.out_width, 2 * s.rows_read(1) // s.stride_down, 1)


def _patches(s: Window) -> int:
    return -(-s.out_height // 2) * -(-s.out_width // 2)


def _suits_winograd(s: Window, channels: int) -> bool:
    """With few channels its transforms cost too much, and with few cells its larger weights do."""
    steps = s.stride_down * s.stride_across * s.dilation_down * s.dilation_across
    if (s.taps_down, s.taps_across, steps) != (3, 3, 1) or min(s.out_height, s.out_width) < 4:
        return False
    least_patches = 16 if 16 * s.channels * channels <= _CACHED_WEIGHTS else 36
    return min(s.channels, channels) >= packing.PANEL and _patches(s) >= least_patches


def _winograd(
    e: CEmitter, layer: Summing, s: Window, x: Tensor, kernel: Value, bias: Value
) -> None:
    f, y, epilogue, residual = layer
    key = ("winograd", kernel.weight, bias.weight)
    w = e.store(packing.for_winograd(kernel.weight, bias.weight), key)
    before, after = packing.whole_panels(s.channels), packing.whole_panels(y.shape[-1])
    most = 12 if w.size <= _CACHED_WEIGHTS // 2 else 24 if w.size <= 2 * _CACHED_WEIGHTS else 60
    band = _even_part(_patches(s), most)
    # An odd number of cache lines apart, the 16 rows do not compete for the same sets of the cache.
    x_row, y_row = (band * size | packing.PANEL for size in (before, after))
    product = Product(band, y.shape[-1], False, 1, 1, s.channels, x_row, before, 0, 0, y_row, after)
    window, shape = f.declare("window", s), f.declare("shape", product)
    scratch = e.scratch(16 * (x_row + y_row))
    with f.each(1, y, x, residual) as (result, image, added):
        f.call("winograd", window, shape, epilogue, f.out(result), image, w, added, f.out(scratch))
