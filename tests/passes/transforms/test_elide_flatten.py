from kcc.compiler import ops
from support.graphs import Sketch, op_names
from support.passes import after, assert_body, assert_unchanged, dense


def flattened(*shape):
    g = Sketch()
    return g, g.layer("flatten", ops.Flatten(), g.batch(*shape))


def test_a_linear_reads_several_axes_instead():
    g, flat = flattened(2, 3, 4)
    assert_body(
        after(g.finish(dense(g, flat)), "elide-flatten"),
        "%dense = Linear<axes=3>(%x, %dense/k, %dense/b) : f32[N,2]  // flatten, dense",
    )


def test_it_looks_through_dropout_and_keeps_it():
    g, flat = flattened(2, 3)
    graph = g.finish(dense(g, g.layer("drop", ops.Dropout(0.5), flat)))
    assert_body(
        after(graph, "elide-flatten", training=True),
        """
        %drop = Dropout<rate=0.5>(%x) : f32[N,2,3]
        %dense = Linear<axes=2>(%drop, %dense/k, %dense/b) : f32[N,2]  // flatten, dense
        """,
    )


def test_flattening_a_matrix_does_nothing():
    g, flat = flattened(5)
    assert op_names(after(g.finish(flat), "elide-flatten")) == []


def test_it_stays_for_a_user_that_needs_it():
    g, flat = flattened(2, 3)
    graph = g.finish(dense(g, flat), flat)
    assert op_names(after(graph, "elide-flatten")) == ["Flatten", "Linear"]


def test_it_does_not_cross_a_softmax():
    g, flat = flattened(2, 3)
    assert_unchanged(g.finish(dense(g, g.add(ops.Softmax(1), flat))), "elide-flatten")
