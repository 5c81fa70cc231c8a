import pytest

from kcc.compiler import ops
from support.graphs import Sketch, op_names
from support.passes import SAME, after, assert_body, batchnorm, conv, dense, relu


def fused(g, *outputs):
    return after(g.finish(*outputs), "fuse-batchnorm")


def test_into_the_convolution_before_it():
    g = Sketch()
    assert_body(
        fused(g, batchnorm(g, conv(g, g.batch(5, 5, 3)))),
        "%conv = Conv<strides=[1,1], pads=[[0,0],[0,0]], dilations=[1,1]>(%x, %conv/k, %conv/b)"
        " : f32[N,3,3,4]  // conv, bn",
    )


def test_into_the_linear_after_it():
    g = Sketch()
    assert_body(
        fused(g, dense(g, batchnorm(g, relu(g, g.batch(3))))),
        """
        %relu = Unary<fn=relu>(%x) : f32[N,3]
        %dense = Linear(%relu, %dense/k, %dense/b) : f32[N,2]  // bn, dense
        """,
    )


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_into_an_unpadded_convolution_after_it(groups):
    g = Sketch()
    y = conv(g, batchnorm(g, g.batch(5, 5, 4)), filters=8, groups=groups)
    assert op_names(fused(g, y)) == ["Conv"]


def test_not_into_a_padded_convolution_after_it():
    g = Sketch()
    y = conv(g, batchnorm(g, g.batch(5, 5, 3)), pads=SAME)
    assert op_names(fused(g, y)) == ["ChannelAffine", "Conv"]


def test_not_across_an_activation():
    g = Sketch()
    y = batchnorm(g, relu(g, dense(g, g.batch(3))))
    assert op_names(fused(g, y)) == ["Linear", "Unary", "ChannelAffine"]


@pytest.mark.parametrize("second_use", [lambda g, x: x, relu], ids=["output", "user"])
def test_not_into_a_producer_that_is_read_elsewhere(second_use):
    g = Sketch()
    x = dense(g, g.batch(3))
    assert "ChannelAffine" in op_names(fused(g, batchnorm(g, x), second_use(g, x)))


def test_not_along_another_axis():
    g = Sketch()
    y = batchnorm(g, conv(g, g.batch(6, 6, 3)), axis=1)
    assert op_names(fused(g, y)) == ["Conv", "ChannelAffine"]


def test_a_shared_kernel_keeps_its_value_for_its_other_user():
    g = Sketch()
    x = g.batch(3)
    first = dense(g, x)
    second = g.add(ops.Linear(), x, *first.node.operands[1:])
    assert op_names(fused(g, batchnorm(g, first), second)) == ["Linear", "Linear"]
