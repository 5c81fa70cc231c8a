import pytest

from kcc.backends.systemml.rewrites.biases import bias_apart
from kcc.compiler import ops
from support.graphs import Sketch, op_names
from support.passes import SAME, rewritten


@pytest.mark.parametrize("channels_first", [False, True])
def test_the_bias_is_added_along_the_filters(channels_first):
    g, op = Sketch(), ops.Conv((1, 1), SAME, (1, 1), channels_first=channels_first)
    graph = g.finish(g.add(op, g.batch(4, 4, 4), g.weight(3, 3, 4, 4), g.weight(4)))
    assert op_names(rewritten(graph, bias_apart)) == ["Conv", "Binary"]


def test_a_bias_under_an_activation_stays():
    g, op = Sketch(), ops.Linear(activation=ops.Unary("tanh"))
    graph = g.finish(g.add(op, g.batch(2), g.weight(2, 3), g.weight(3)))
    assert op_names(rewritten(graph, bias_apart)) == ["Linear"]
