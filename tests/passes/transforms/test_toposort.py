from support.graphs import Sketch
from support.passes import after


def test_a_chain_deeper_than_pythons_stack():
    g = Sketch()
    x = g.batch(1)
    for _ in range(3000):
        x = g.unary("abs", x)
    assert len(after(g.finish(x), "toposort")) == 3001
