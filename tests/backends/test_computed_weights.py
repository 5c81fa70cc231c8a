"""A graph's text or a user's pass can give a layer weights that are computed at run time."""

import pytest

import kcc
from kcc import ops
from kcc.backends.registry import targets
from support.graphs import Sketch
from support.passes import VALID

LAYERS = {
    "linear": (ops.Linear(), (3,), [(3, 2), (2,)]),
    "conv": (ops.Conv((1, 1), VALID, (1, 1)), (4, 4, 3), [(2, 2, 3, 2), (2,)]),
    "transposed": (ops.ConvTranspose((2, 2), VALID, (1, 1)), (4, 4, 3), [(2, 2, 3, 2), (2,)]),
    "affine": (ops.ChannelAffine(1), (3,), [(3,), (3,)]),
    "lstm": (ops.Recurrent(ops.LstmCell()), (4, 3), [(3, 8), (2, 8), (8,)]),
}


@pytest.mark.parametrize("target", targets())
@pytest.mark.parametrize("name", LAYERS)
def test_they_are_computed_or_refused(name, target):
    op, shape, (first, *others) = LAYERS[name]
    g = Sketch()
    x = g.times(g.batch(*shape), 2.0)
    graph = g.finish(g.layer(name, op, x, g.input("w", first), *(g.weight(*s) for s in others)))
    try:
        artifact = kcc.compile(graph, target)
    except kcc.UnsupportedError as error:
        assert target != "onnx" or "weights must be constants" in str(error)
        assert target != "onnx" or isinstance(op, ops.SpatialOp)
    else:
        assert kcc.verify(artifact).largest_error < 1e-4
