from support.graphs import Sketch
from support.passes import after, assert_body, assert_unchanged, relu


def test_the_order_follows_the_outputs_and_what_is_dead_comes_last():
    g = Sketch()
    x = g.batch(3)
    relu(g, x, "dead")
    second, first = relu(g, x, "second"), relu(g, x, "first")
    sorted_graph = after(g.finish(first, second), "toposort")
    assert_body(
        sorted_graph,
        """
        %first = Unary<fn=relu>(%x) : f32[N,3]
        %second = Unary<fn=relu>(%x) : f32[N,3]
        %dead = Unary<fn=relu>(%x) : f32[N,3]
        """,
    )
    assert_unchanged(sorted_graph, "toposort")


def test_a_chain_deeper_than_pythons_stack():
    g = Sketch()
    x = g.batch(1)
    for _ in range(3000):
        x = g.unary("abs", x)
    assert len(after(g.finish(x), "toposort")) == 3001
