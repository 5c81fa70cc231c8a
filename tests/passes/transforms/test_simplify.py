import pytest

from kcc.compiler import ops
from kcc.compiler.ir.types import BATCH, DType
from support.graphs import Sketch, op_names
from support.passes import after, assert_body, assert_unchanged


def built(formula):
    g = Sketch()
    return g.finish(formula(g, g.batch(4, 6)))


def gelu(g, x, root=2**0.5):
    return g.times(g.times(0.5, x), g.plus(1.0, g.unary("erf", g.divide(x, root))))


def gelu_tanh(g, x):
    cubic = g.plus(x, g.times(0.044715, g.binary("pow", x, 3.0)))
    return g.times(x, g.times(0.5, g.plus(1.0, g.unary("tanh", g.times(0.7978845608, cubic)))))


def hard_sigmoid(g, x):
    return g.times(g.unary("clip", g.plus(x, 3.0), 0.0, 6.0), 1 / 6)


@pytest.mark.parametrize(
    ("formula", "function"),
    [
        (lambda g, x: g.times(g.unary("sigmoid", x), x), ops.Unary("swish")),
        (gelu, ops.Unary("gelu")),
        (gelu_tanh, ops.Unary("gelu_tanh")),
        (hard_sigmoid, ops.Unary("hard_sigmoid", 1 / 6, 0.5)),
        (lambda g, x: g.times(x, hard_sigmoid(g, x)), ops.Unary("hard_swish")),
        (lambda g, x: g.binary("min", g.binary("max", x, 0.0), 6.0), ops.Unary("clip", 0.0, 6.0)),
    ],
)
def test_an_activation_spelt_out_is_recognised(formula, function):
    assert [node.op for node in after(built(formula), "simplify").nodes()[1:]] == [function]


@pytest.mark.parametrize(
    "formula",
    [
        lambda g, x: g.transpose(g.transpose(x, (0, 2, 1)), (0, 2, 1)),
        lambda g, x: g.reshape(g.add(ops.Flatten(), x), (BATCH, 4, 6)),
        lambda g, x: g.reverse(g.reverse(x, 1), 1),
        lambda g, x: g.times(g.plus(0.0, x), 1.0),
        lambda g, x: g.unary("neg", g.unary("neg", x)),
        lambda g, x: g.slice(g.concat([g.unary("exp", x), x], 2), 2, 6, 12),
    ],
)
def test_what_cancels_goes(formula):
    assert op_names(after(built(formula), "simplify")) == []


def test_a_reshape_after_a_reduction_becomes_keepdims():
    graph = built(lambda g, x: g.expand_dims(g.reduce("max", x, [1]), 1))
    assert_body(
        after(graph, "simplify"), "%max = Reduce<fn=max, axes=[1], keepdims=true>(%x) : f32[N,1,6]"
    )


def test_slices_of_one_axis_merge():
    graph = built(lambda g, x: g.slice(g.reverse(x, 2), 2, 1, None, 2))
    assert_body(
        after(graph, "simplify"),
        "%slice = Slice<axis=2, start=4, stop=None, step=-2>(%x) : f32[N,4,3]",
    )


@pytest.mark.parametrize(
    "formula",
    [
        lambda g, x: gelu(g, x, root=1.41),
        lambda g, x: g.times(g.unary("sigmoid", g.times(x, 1.702)), x),
        lambda g, x: g.times(g.unary("sigmoid", g.unary("exp", x)), x),
        lambda g, x: g.minus(0.0, x),
        lambda g, x: g.cast(g.cast(x, DType.INT32), DType.FLOAT32),
        lambda g, x: g.plus(g.slice(x, 2, 0, 1), [0.0] * 6),
    ],
)
def test_what_only_looks_alike_stays(formula):
    assert_unchanged(built(formula), "simplify")
