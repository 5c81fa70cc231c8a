import pytest

from kcc.compiler import ops
from kcc.passes.decompose.conv3d import conv_3d_as_2d
from kcc.passes.driver import Driver
from support.graphs import Sketch, assert_same_outputs


@pytest.mark.parametrize("channels_first", [False, True])
def test_a_3d_convolution_becomes_one_2d_convolution_for_each_tap(channels_first):
    g = Sketch()
    pads, relu = ((1, 2), (0, 1), (1, 1)), ops.Unary("relu")
    conv = ops.Conv((2, 1, 2), pads, (2, 1, 1), 2, relu, channels_first=channels_first)
    before = g.finish(g.add(conv, g.batch(4, 6, 5, 4), g.weight(3, 2, 2, 2, 6), g.weight(6)))
    after = before.copy()
    Driver(after).apply([conv_3d_as_2d])
    assert [node.result.rank for node in after.nodes() if isinstance(node.op, ops.Conv)] == [4] * 3
    assert_same_outputs(before, after)


def test_a_2d_convolution_is_left_alone():
    g = Sketch()
    conv = ops.Conv((1, 1), ((0, 0), (0, 0)), (1, 1))
    graph = g.finish(g.add(conv, g.batch(3, 3, 1), g.weight(2, 2, 1, 1), g.weight(1)))
    assert Driver(graph).apply([conv_3d_as_2d]) == 0
