import pytest

import kcc
from kcc.compiler import ops
from kcc.passes.decompose.activations import expand_activation, fuse_activation
from kcc.passes.decompose.convolution import pad_into_conv, spread_dilation
from kcc.passes.decompose.linear import as_dense_matrix
from support.graphs import Sketch, op_names
from support.passes import (
    VALID,
    ToyTarget,
    after,
    assert_body,
    assert_unchanged,
    conv,
    dense,
    relu,
)


def test_rewrites_chain_until_all_is_legal():
    g = Sketch()
    graph = g.finish(g.layer("act", ops.Unary("swish"), g.batch(3)))
    lacks = [ops.Unary("swish"), ops.Unary("sigmoid")]
    result = after(graph, "legalize", target=ToyTarget(lacks, rewrites=[expand_activation]))
    functions = [node.op.fn for node in result.nodes() if node.operands]
    assert functions == ["neg", "exp", "add", "div", "mul"]
    assert {node.layers for node in result.nodes() if node.operands} == {("act",)}


def test_what_is_legal_is_left_whole():
    g = Sketch()
    graph = g.finish(g.unary("mish", g.batch(3)))
    assert_unchanged(graph, "legalize", target=ToyTarget(rewrites=[expand_activation]))


def test_a_legal_node_absorbs_an_illegal_one():
    g = Sketch()
    graph = g.finish(conv(g, g.pad(g.batch(3, 3, 1), ((0, 0), (1, 1), (1, 1), (0, 0)))))
    target = ToyTarget([ops.Pad], absorbing=[pad_into_conv])
    assert op_names(after(graph, "legalize", target=target)) == ["Conv"]


def test_all_that_stays_illegal_is_refused_by_layer():
    g = Sketch()
    graph = g.finish(relu(g, dense(g, relu(g, g.batch(3), "first")), "second"))
    with pytest.raises(kcc.UnsupportedError, match="toy target") as caught:
        after(graph, "legalize", target=ToyTarget([ops.Unary]))
    assert [refusal.layer for refusal in caught.value.refusals] == ["first", "second"]


def test_a_matrix_that_grows_with_the_square_of_the_area_is_refused():
    g = Sketch()
    graph = g.finish(conv(g, g.batch(64, 64, 3)))
    with pytest.raises(kcc.UnsupportedError, match=r"'conv'.*past the limit"):
        after(graph, "legalize", target=ToyTarget([ops.Conv], rewrites=[as_dense_matrix]))


def test_training_turns_down_a_rewrite_that_would_add_trainable_zeros():
    g = Sketch()
    dilated = ops.Conv((1, 1), VALID, (2, 2))
    graph = g.finish(g.layer("conv", dilated, g.batch(5, 5, 1), g.weight(2, 2, 1, 1), g.weight(1)))
    target = ToyTarget([dilated], rewrites=[spread_dilation])
    assert after(graph, "legalize", target=target)["conv"].op.dilations == (1, 1)
    with pytest.raises(kcc.UnsupportedError, match="how its weights train"):
        after(graph, "legalize", target=target, training=True)


def test_fuse_activation_fuses_only_what_stays_legal():
    g = Sketch()
    graph = g.finish(
        g.layer("tanh", ops.Unary("tanh"), dense(g, relu(g, dense(g, g.batch(3), "a")), "b"))
    )
    target = ToyTarget([ops.Linear(activation=ops.Unary("tanh"))], cleanups=[fuse_activation])
    fused = after(graph, "fuse-activation", target=target)
    assert_body(
        fused,
        """
        %a = Linear<activation=relu>(%x, %a/k, %a/b) : f32[N,2]  // a, relu
        %b = Linear(%a, %b/k, %b/b) : f32[N,2]
        %tanh = Unary<fn=tanh>(%b) : f32[N,2]
        """,
    )
    assert op_names(after(fused, "legalize", target=target)) == op_names(graph)


def test_cleanup_makes_nothing_that_the_target_lacks():
    g = Sketch()
    graph = g.finish(g.plus(g.transpose(g.batch(1, 3), (0, 2, 1)), 0.0))
    assert op_names(after(graph, "cleanup", target=ToyTarget())) == ["Reshape"]
    assert op_names(after(graph, "cleanup", target=ToyTarget([ops.Reshape]))) == ["Transpose"]
