"""A graph's text or a user's pass can give a layer what no Keras layer is lowered to."""

from dataclasses import replace

import pytest

import kcc
from kcc import ops
from kcc.backends.registry import targets
from support.graphs import Sketch
from support.passes import VALID, dense

LAYERS = {
    "linear": (ops.Linear(), (3,), [(3, 2), (2,)]),
    "conv": (ops.Conv((1, 1), VALID, (1, 1)), (4, 4, 3), [(2, 2, 3, 2), (2,)]),
    "transposed": (ops.ConvTranspose((2, 2), VALID, (1, 1)), (4, 4, 3), [(2, 2, 3, 2), (2,)]),
    "affine": (ops.ChannelAffine(1), (3,), [(3,), (3,)]),
    "lstm": (ops.Recurrent(ops.LstmCell()), (4, 3), [(3, 8), (2, 8), (8,)]),
    "gru": (ops.Recurrent(ops.GruCell(reset_after=True)), (2, 3), [(3, 6), (2, 6), (6,), (6,)]),
}


@pytest.mark.parametrize("target", targets())
@pytest.mark.parametrize("name", LAYERS)
def test_they_are_computed_or_refused(name, target):
    op, shape, (first, *others) = LAYERS[name]
    g = Sketch()
    x = g.times(g.batch(*shape), 2.0)
    graph = g.finish(g.layer(name, op, x, g.input("w", first), *(g.weight(*s) for s in others)))
    check_computed_or_refused(graph, op, target)


@pytest.mark.parametrize("target", [name for name in targets() if name != "c"])  # slow to build
@pytest.mark.parametrize("name", ["linear", "affine", "gru"])
def test_a_bias_is_computed_or_refused(name, target):
    op, shape, (*others, last) = LAYERS[name]
    g = Sketch()
    x = g.batch(*shape)
    bias = g.plus(g.reshape(g.reduce("mean", x, range(x.rank)), (1,)), g.weight(*last))
    graph = g.finish(g.layer(name, op, x, *(g.weight(*s) for s in others), bias))
    check_computed_or_refused(graph, op, target)


def check_computed_or_refused(graph, op, target):
    try:
        artifact = kcc.compile(graph, target)
    except kcc.UnsupportedError as error:
        assert target != "onnx" or "weights must be constants" in str(error)
        assert target != "onnx" or isinstance(op, ops.SpatialOp)
    else:
        assert kcc.verify(artifact).largest_error < 1e-4


@pytest.mark.parametrize("target", [name for name in targets() if name != "barracuda"])
def test_an_activation_that_a_late_pass_fused_is_refused_and_not_dropped(target):
    def fuse(graph):
        graph["dense"].op = replace(graph["dense"].op, activation=ops.Unary("tanh"))

    g = Sketch()
    last = "assign-layout" if target == "keras" else "fuse-activation"
    with pytest.raises(kcc.UnsupportedError, match="of its own"):
        kcc.compile(g.finish(dense(g, g.batch(3))), target, add_passes=[(fuse, last)])
