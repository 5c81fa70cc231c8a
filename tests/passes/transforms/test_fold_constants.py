from kcc.compiler import ops
from support.graphs import Sketch
from support.passes import after, assert_body, assert_unchanged


def with_computed_constant():
    g = Sketch()
    constant = g.unary("exp", g.constant(g.weight(1, 3)))
    return g.finish(g.layer("add", ops.Binary("add"), g.batch(3), constant))


def test_a_function_of_constants_becomes_a_constant():
    assert_body(
        after(with_computed_constant(), "fold-constants"),
        "%add = Binary<fn=add>(%x, %w) : f32[N,3]",
    )


def test_not_of_a_weight_that_is_to_be_trained():
    assert_unchanged(with_computed_constant(), "fold-constants", training=True)


def test_not_into_a_much_larger_constant():
    g = Sketch()
    assert_unchanged(g.finish(g.add(ops.Tile((1100, 1100)), g.weight(1, 1))), "fold-constants")
