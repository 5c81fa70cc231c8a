import pytest

import kcc
from kcc.compiler import ops
from support.graphs import Sketch, op_names
from support.passes import after, assert_body, assert_unchanged, dense, relu


def test_a_dead_branch_goes_with_its_weights_and_its_unknown_layer():
    g = Sketch()
    x = g.batch(3)
    g.layer("loss", ops.Opaque("CTC", "it is not a Keras layer"), dense(g, x))
    trimmed = after(g.finish(relu(g, x)), "trim")
    assert_body(trimmed, "%relu = Unary<fn=relu>(%x) : f32[N,3]")
    assert len(trimmed) == 2


def test_an_unread_input_stays():
    g = Sketch()
    g.batch(2, name="unread")
    assert_unchanged(g.finish(relu(g, g.batch(3))), "trim")


def test_dropout_goes_unless_training():
    g = Sketch()
    graph = g.finish(g.add(ops.Dropout(0.5), g.batch(3)))
    assert op_names(after(graph, "trim")) == []
    assert_unchanged(graph, "trim", training=True)


def test_all_unknown_layers_that_remain_are_refused_at_once():
    g = Sketch()
    first = g.layer("one", ops.Opaque("Spline", "it is custom"), g.batch(3))
    between = g.layer("innocent", ops.Opaque("Dense"), first)
    graph = g.finish(g.layer("two", ops.Opaque("Warp", "it is custom"), between))
    with pytest.raises(kcc.UnsupportedError, match="--plugin") as caught:
        kcc.optimize(graph)
    assert [refusal[:2] for refusal in caught.value.refusals] == [
        ("one", "Spline"),
        ("two", "Warp"),
    ]
