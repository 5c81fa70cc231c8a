import pytest

from kcc.compiler import ops
from support.graphs import Sketch, op_names
from support.passes import SAME, VALID, after, assert_body, assert_unchanged, conv, relu

SPATIAL = ((0, 0), (0, 1), (2, 0), (0, 0))


def test_zero_padding_adds_to_a_convolutions_own():
    g = Sketch()
    graph = g.finish(conv(g, g.layer("pad", ops.Pad(SPATIAL), g.batch(4, 4, 3)), pads=SAME))
    assert_body(
        after(graph, "fuse-pad"),
        "%conv = Conv<strides=[1,1], pads=[[1,2],[3,1]], dilations=[1,1]>(%x, %conv/k, %conv/b)"
        " : f32[N,5,6,4]  // pad, conv",
    )


@pytest.mark.parametrize(
    "pad",
    [ops.Pad(SPATIAL, "reflect"), ops.Pad(SPATIAL, value=1.0), ops.Pad((*SPATIAL[:3], (1, 0)))],
    ids=["reflected", "ones", "channels"],
)
def test_other_padding_stays(pad):
    g = Sketch()
    assert_unchanged(g.finish(conv(g, g.add(pad, g.batch(4, 4, 3)))), "fuse-pad")


@pytest.mark.parametrize(
    ("fn", "rectified", "fuses"),
    [("max", True, True), ("max", False, False), ("mean", True, False)],
)
def test_a_max_pool_takes_zero_padding_only_after_a_relu(fn, rectified, fuses):
    g = Sketch()
    x = g.batch(4, 4, 3)
    padded = g.add(ops.Pad(SPATIAL), relu(g, x) if rectified else x)
    graph = g.finish(g.add(ops.Pool(fn, (3, 3), (2, 2), VALID), padded))
    assert ("Pad" not in op_names(after(graph, "fuse-pad"))) == fuses
