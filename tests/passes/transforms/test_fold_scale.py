import numpy as np
import pytest

from kcc.compiler import ops
from support.graphs import Sketch, op_names
from support.passes import SAME, VALID, after, assert_body, assert_unchanged, batchnorm, conv, dense


def folded(g, y):
    return op_names(after(g.finish(y), "elide-flatten", "fuse-batchnorm", "fold-scale"))


def test_input_scaling_goes_into_the_first_layer():
    g = Sketch()
    graph = g.finish(dense(g, g.minus(g.divide(g.batch(3), 127.5), 1.0)))
    assert_body(after(graph, "fold-scale"), "%dense = Linear(%x, %dense/k, %dense/b) : f32[N,2]")


def test_a_scale_crosses_padding_and_a_shift_does_not():
    g = Sketch()
    assert folded(g, conv(g, g.times(g.batch(4, 4, 3), 0.5), pads=SAME)) == ["Conv"]
    g = Sketch()
    assert folded(g, conv(g, g.plus(g.batch(4, 4, 3), 0.5), pads=SAME)) == ["Binary", "Conv"]


def test_arithmetic_after_a_layer_goes_into_it():
    g = Sketch()
    assert folded(g, g.minus(1.0, g.times(dense(g, g.batch(3)), np.array([2.0, 3.0])))) == [
        "Linear"
    ]


def test_neighbouring_scales_merge():
    g = Sketch()
    assert folded(g, g.times(batchnorm(g, g.divide(g.batch(3), 255.0)), 2.0)) == ["ChannelAffine"]


def test_a_large_mean_is_subtracted_first():
    g = Sketch()
    assert_unchanged(g.finish(dense(g, g.minus(g.batch(3), 1e6))), "fold-scale")


def test_dividing_by_the_tensor_is_no_scale():
    g = Sketch()
    assert_unchanged(g.finish(g.divide(1.0, dense(g, g.batch(3)))), "fold-scale")


@pytest.mark.parametrize(
    ("fn", "lowest_gamma", "expected"),
    [
        ("mean", -1, ["Pool", "Linear"]),
        ("max", 0.1, ["Pool", "Linear"]),
        ("max", -9, ["ChannelAffine", "Pool", "Linear"]),
    ],
)
def test_batchnorm_crosses_a_pool_unless_it_could_swap_the_maximum(fn, lowest_gamma, expected):
    g = Sketch()
    x = batchnorm(g, g.batch(4, 4, 3), lowest_gamma=lowest_gamma)
    pooled = g.add(ops.Pool(fn, (2, 2), (2, 2), VALID), x)
    assert folded(g, dense(g, g.add(ops.Flatten(), pooled))) == expected


def test_into_a_recurrent_kernel():
    g = Sketch()
    x = batchnorm(g, g.batch(5, 3))
    y = g.add(ops.Recurrent(ops.SimpleCell()), x, g.weight(3, 2), g.weight(2, 2), g.weight(2))
    assert folded(g, y) == ["Recurrent"]
