"""Where the runtime is wrong without a word, the file goes round; and only there."""

import pytest

from kcc.compiler import ops
from kcc.compiler.ir.types import Sym
from support.graphs import Sketch

WIDTH = Sym(("W",))


def convolution(g, x, window, strides, pads, groups=1):
    kernel = g.weight(*window, 2 // groups, 2)
    return g.add(ops.Conv(strides, pads, (1,) * len(window), groups), x, kernel, g.weight(2))


@pytest.mark.parametrize(
    ("pads", "border"),
    [(((1, 1), (1, 1)), []), (((0, 1), (0, 2)), []), (((0, 1), (1, 1)), ["Border2D"])],
)
def test_a_border_only_where_the_top_pad_differs_from_the_left(write, pads, border):
    g = Sketch()
    y = convolution(g, g.batch(6, 5, 2), (3, 3), (2, 2), pads, groups=2)
    assert write(g.finish(y)).check().kinds == [*border, "DepthwiseConv2D"]
    g = Sketch()
    y = g.add(ops.Pool("max", (3, 3), (2, 2), pads), g.batch(6, 5, 2))
    assert write(g.finish(y)).check().kinds == [*border, "MaxPool2D"]


@pytest.mark.parametrize(("width", "border"), [(2, ["Border2D"]), (3, []), (WIDTH, ["Border2D"])])
def test_a_border_where_a_kernel_column_could_miss_the_input(write, width, border):
    g = Sketch()
    y = convolution(g, g.batch(4, width, 2), (3, 3), (2, 2), ((1, 1), (1, 1)))
    assert write(g.finish(y)).check(dynamic_size=2).kinds == [*border, "Conv2D"]


@pytest.mark.parametrize(("strides", "kind"), [((2, 2), "Conv2DTrans"), ((2, 3), "Conv2D")])
def test_unequal_strides_avoid_the_transposed_layer(write, strides, kind):
    g = Sketch()
    op = ops.ConvTranspose(strides, ((0, 0), (0, 0)), (1, 1))
    y = g.add(op, g.batch(3, 4, 2), g.weight(3, 3, 2, 1), g.weight(1))
    assert write(g.finish(y)).check().kinds[0] == kind


def test_a_border_lists_the_channels_so_that_its_shape_is_forecast(write):
    g = Sketch()
    padded = g.pad(g.batch(3, 4, 2), [(0, 0), (1, 2), (3, 4), (0, 0)])
    file = write(g.finish(g.reshape(padded, (-1, 12, 11)))).check()
    assert file.layer("Border2D").pad == (3, 1, 0, 4, 2, 0)


@pytest.mark.parametrize("batch", [1, 2])
def test_where_with_a_narrow_mask_keeps_out_the_side_not_chosen(write, batch):
    g = Sketch()
    x = g.batch(3, 2)
    positive = g.binary("greater", g.reduce("min", x, [2], keepdims=True), 0.0)
    write(g.finish(g.where(positive, g.unary("log", x), g.weight(1, 3, 2)))).check(batch=batch)


def test_a_long_step_is_padded_so_that_its_length_rounds_up(write):
    g = Sketch()
    y = g.slice(g.batch(7), 1, None, None, 3)
    assert write(g.finish(y)).check().kinds == ["Border2D", "StridedSlice"]
