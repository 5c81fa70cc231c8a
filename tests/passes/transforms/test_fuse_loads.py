import kcc
from kcc.compiler import ops
from support.graphs import Sketch


def twice_scaled():
    g = Sketch()
    first = g.weight(1, 3, name="first")
    second = kcc.Weight((1, 3), first.read, parameter=first.parameter)
    return g.finish(g.times(g.unary("tanh", g.times(g.batch(3), first)), second))


def loads(graph):
    return sum(isinstance(node.op, ops.Load) for node in graph.nodes())


def test_training_does_not_tie_weights_that_happen_to_be_equal():
    assert loads(kcc.optimize(twice_scaled(), train=True)) == 2
