import numpy as np
import pytest

from kcc.compiler import ops
from kcc.compiler.ir.interpreter import evaluate
from kcc.passes.decompose.sigmoids import elu_as_sigmoid, softmax_as_sigmoid, softplus_as_sigmoids
from kcc.passes.driver import Driver
from support.graphs import Sketch, op_names
from support.passes import rewritten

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


@pytest.mark.parametrize(
    ("op", "fires"),
    [
        (ops.Softmax(1), True),
        (ops.Softmax(3), True),
        (ops.Softmax(2), False),
        (ops.Softmax(3, log=True), False),
    ],
    ids=str,
)
def test_only_a_plain_softmax_over_two_classes_is_a_sigmoid(op, fires):
    g = Sketch()
    result = rewritten(g.finish(g.add(op, g.batch(2, 3, 2))), softmax_as_sigmoid)
    assert ("Softmax" not in op_names(result)) == fires
