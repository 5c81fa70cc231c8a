import pytest

from kcc.backends.systemml.rewrites.batched_conv import frames_as_tall_image
from kcc.compiler import ops
from kcc.compiler.ir.types import BATCH
from kcc.passes.driver import Driver
from support.graphs import Sketch, assert_same_outputs


def convolution(op, frames=3):
    g, space = Sketch(), len(op.strides)
    x = g.reshape(g.batch(frames, *(7,) * (space + 1)), (BATCH * frames, *(7,) * (space + 1)))
    return g.finish(g.add(op, x, g.weight(*(3,) * space, 7, 2), g.weight(2)))


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize(
    "geometry",
    [
        ((1, 1), ((1, 1), (0, 0)), (1, 1)),
        ((2, 3), ((0, 1), (2, 0)), (1, 1)),
        ((4,), ((0, 0),), (1,)),
        ((1,), ((4, 0),), (2,)),
    ],
)
def test_one_image_for_each_sample_computes_the_same(geometry, channels_first):
    before = convolution(ops.Conv(*geometry, channels_first=channels_first))
    after = before.copy()
    assert Driver(after, training=True).apply([frames_as_tall_image]) == 1
    (conv,) = (node for node in after.nodes() if isinstance(node.op, ops.Conv))
    assert conv.result.shape[0] == BATCH
    assert_same_outputs(before, after)


def test_a_single_frame_is_left():
    graph = convolution(ops.Conv((1,), ((0, 0),), (1,)), frames=1)
    assert Driver(graph).apply([frames_as_tall_image]) == 0
