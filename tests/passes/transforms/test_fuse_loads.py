import kcc
from kcc.compiler import ops
from support.graphs import Sketch
from support.passes import after, dense


def test_neighbouring_loads_become_one_node_and_keep_their_names():
    g = Sketch()
    assert str(after(g.finish(dense(g, g.batch(3))), "fuse-loads")) == (
        "graph model(x=%x) {\n"
        "  %x = Input : f32[N,3]  // no layer\n"
        "  %dense/k, %dense/b = Load : f32[3,2], f32[2]\n"
        "  %dense = Linear(%x, %dense/k, %dense/b) : f32[N,2]\n"
        "  return y=%dense\n"
        "}\n"
    )


def twice_scaled(second_factor):
    g = Sketch()
    first = g.weight(1, 3, name="first")
    second = kcc.Weight((1, 3), lambda: first.read() * second_factor, parameter=first.parameter)
    return g.finish(g.times(g.unary("tanh", g.times(g.batch(3), first)), second))


def loads(graph):
    return sum(isinstance(node.op, ops.Load) for node in graph.nodes())


def test_equal_constants_merge_and_others_do_not():
    assert loads(after(twice_scaled(1), "fuse-loads")) == 1
    assert loads(after(twice_scaled(2), "fuse-loads")) == 2


def test_training_does_not_tie_weights_that_happen_to_be_equal():
    assert loads(kcc.optimize(twice_scaled(1), train=True)) == 2
