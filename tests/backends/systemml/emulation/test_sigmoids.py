import numpy as np
import pytest

from kcc.backends.systemml.emulation.sigmoids import elu_as_sigmoid, softplus_as_sigmoids
from kcc.compiler import ops
from kcc.compiler.ir.interpreter import evaluate
from kcc.passes.driver import Driver
from support.graphs import Sketch

RULES = (elu_as_sigmoid, softplus_as_sigmoids)


def graph_of(op):
    g = Sketch()
    return g.finish(g.add(op, g.batch(1)))


@pytest.mark.parametrize("op", [ops.Unary("elu", 0.7), ops.Unary("softplus")], ids=str)
def test_only_sigmoid_and_relu_remain_and_they_agree(op):
    graph = graph_of(op)
    assert Driver(graph).apply(RULES) == 1
    assert {n.op.fn for n in graph.nodes() if isinstance(n.op, ops.Unary)} == {"relu", "sigmoid"}
    x = np.append(np.linspace(-30, 30, 2001), [-1e6, 1e6])[:, None]
    np.testing.assert_allclose(evaluate(graph, [x])[0], op.evaluate(x), rtol=2e-6, atol=2e-6)


def test_other_functions_are_left():
    assert Driver(graph_of(ops.Unary("exp"))).apply(RULES) == 0
