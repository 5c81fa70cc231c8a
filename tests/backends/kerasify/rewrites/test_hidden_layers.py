import math

import numpy as np
import pytest

from kcc.backends.kerasify.rewrites import hidden_layers
from kcc.compiler import ops
from kcc.compiler.ir.types import Sym
from support.graphs import Sketch, op_names
from support.passes import rewritten

HIDDEN_LAYER = ["Linear", "Unary", "Linear"]


def computing(graph):
    return [name for name in op_names(graph) if name not in ("Transpose", "Reshape", "Broadcast")]


@pytest.mark.parametrize(
    "function",
    [
        ops.Unary("leaky_relu", 0.3),
        ops.Unary("abs"),
        ops.Unary("clip", 0.0, 0.6),
        ops.Unary("clip", 0.2, math.inf),
        ops.Unary("clip", -1e9, -0.3),
        ops.Unary("thresholded_relu", 0.0),
    ],
    ids=str,
)
def test_piecewise_linear_functions(function):
    g = Sketch()
    graph = g.finish(g.activate(function, g.batch(5, 4)))
    after = rewritten(graph, hidden_layers.piecewise_linear_as_hidden_layer)
    assert op_names(after) == HIDDEN_LAYER


@pytest.mark.parametrize("function", [ops.Unary("tanh"), ops.Unary("thresholded_relu", 0.5)])
def test_curves_and_jumps_stay(function):
    g = Sketch()
    graph = g.finish(g.activate(function, g.batch(4)))
    assert op_names(rewritten(graph, hidden_layers.piecewise_linear_as_hidden_layer)) == ["Unary"]


def test_the_channels_of_a_neighbouring_convolution_are_used():
    g = Sketch()
    conv = ops.Conv((1,), ((0, 0),), (1,), channels_first=True)
    y = g.add(conv, g.times(g.batch(2, 9), 3.0), g.weight(3, 2, 4), g.weight(4))
    after = rewritten(g.finish(y), hidden_layers.scalar_on_channels)
    assert ops.ChannelAffine(1) in [node.op for node in after.nodes()]


@pytest.mark.parametrize("slope", [(1, 1, 1, 1), (1, 3, 1, 1), (1, 3, 1, 4), (1, 3, 2, 4)])
def test_prelu(slope):
    g = Sketch()
    graph = g.finish(g.add(ops.PRelu(), g.batch(3, 2, 4), g.weight(*slope)))
    assert computing(rewritten(graph, hidden_layers.prelu_as_hidden_layer)) == HIDDEN_LAYER


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        ("add", ["Concat", "Linear"]),
        ("sub", ["Concat", "Linear"]),
        ("min", ["Concat", *HIDDEN_LAYER]),
        ("max", ["Concat", *HIDDEN_LAYER]),
        ("mul", ["Binary"]),
    ],
)
def test_pairs(fn, expected):
    g = Sketch()
    graph = g.finish(g.binary(fn, g.batch(3, 4), g.batch(1, 4, name="z")))
    assert computing(rewritten(graph, hidden_layers.pair_as_hidden_layer)) == expected


@pytest.mark.parametrize("axes", [(1, 2), (2,), (3,), (1, 3), (1, 2, 3)])
@pytest.mark.parametrize(("fn", "keepdims"), [("sum", True), ("mean", False)])
def test_sums(fn, keepdims, axes):
    g = Sketch()
    graph = g.finish(g.reduce(fn, g.batch(3, 2, 4), axes, keepdims))
    assert computing(rewritten(graph, hidden_layers.sum_as_linear)) == ["Linear"]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_sum_of_unknown_length_stays(axis):
    g = Sketch()
    graph = g.finish(g.reduce("sum", g.batch(Sym(("T",)), 4), [axis]))
    assert op_names(rewritten(graph, hidden_layers.sum_as_linear)) == ["Reduce"]


def test_blocks_apply_a_pattern_to_each_channel():
    matrix = hidden_layers.blocks(np.array([[1, -2]]), 2).read()
    assert matrix.tolist() == [[1, 0, -2, 0], [0, 1, 0, -2]]
