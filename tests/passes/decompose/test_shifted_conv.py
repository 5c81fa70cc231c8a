import pytest

from kcc.compiler import ops
from kcc.passes.decompose.shifted_conv import dilation_as_taps
from kcc.passes.driver import Driver
from support.graphs import Sketch, assert_same_outputs, op_names


def convolution(dilations, channels_first=False):
    g = Sketch()
    pads, relu = ((1, 2), (0, 3)), ops.Unary("relu")
    conv = ops.Conv((2, 1), pads, dilations, 2, relu, channels_first=channels_first)
    return g.finish(g.add(conv, g.batch(4, 7, 4), g.weight(3, 2, 2, 6), g.weight(6)))


@pytest.mark.parametrize("channels_first", [False, True])
def test_each_tap_becomes_a_pointwise_convolution_even_in_training(channels_first):
    before = convolution((2, 3), channels_first)
    after = before.copy()
    assert Driver(after, training=True).apply([dilation_as_taps]) == 1
    assert op_names(after).count("Conv") == 6
    assert_same_outputs(before, after)


def test_a_plain_convolution_is_left_alone():
    assert Driver(convolution((1, 1))).apply([dilation_as_taps]) == 0
