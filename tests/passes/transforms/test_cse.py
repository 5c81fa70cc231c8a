from support.graphs import Sketch, op_names
from support.passes import after, assert_body, assert_unchanged, dense, relu


def test_the_same_op_on_the_same_operands_runs_once():
    g = Sketch()
    x = g.batch(3)
    assert_body(
        after(g.finish(g.plus(relu(g, x, "a"), relu(g, x, "b"))), "cse"),
        """
        %a = Unary<fn=relu>(%x) : f32[N,3]  // a, b
        %add = Binary<fn=add>(%a, %a) : f32[N,3]
        """,
    )


def test_equal_numbers_count_as_the_same_operand():
    g = Sketch()
    x = g.batch(3)
    assert op_names(after(g.finish(g.times(x, 2.0), g.times(x, 2.0)), "cse")) == ["Binary"]


def test_other_weights_and_swapped_operands_are_other_computations():
    g = Sketch()
    x = g.batch(2)
    a, b = dense(g, x, "a"), dense(g, x, "b")
    assert_unchanged(g.finish(g.minus(a, b), g.minus(b, a)), "cse")
