"""Comparisons, logic and ids, which the runtimes must decide exactly with relus."""

import numpy as np
import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.ir.types import DType
from kcc.compiler.ops.elementwise import COMPARISONS, LOGIC
from support.graphs import Sketch
from support.kerasify_graphs import dense

pytestmark = pytest.mark.parametrize("target", ["kerasify", "kerasify-graph"])


def around(number):
    """The number, its neighbours among the floats, and numbers near and far."""
    x = np.float32(number)
    close = [np.nextafter(x, side) for side in (-np.inf, np.inf)] if number else []
    return np.array([x, *close, 1e-12, -1e-12, 0.5, -3, 1e12, -1e12], np.float32)[:, None]


@pytest.mark.parametrize("bound", [0.0, 0.1, -999.0])
@pytest.mark.parametrize("fn", COMPARISONS)
def test_a_comparison_is_exact_on_a_tie_and_beside_it(layers_of, target, fn, bound):
    g = Sketch()
    layers_of(g.finish(g.binary(fn, g.batch(1), bound)), target, [around(bound)], tolerance=0)


@pytest.mark.parametrize("fn", LOGIC)
def test_logic(layers_of, target, fn):
    g = Sketch()
    p, q = g.split(g.cast(g.batch(2), DType.BOOL), 1, 2)
    table = np.array([[0, 0], [0, -2], [0.5, 0], [3, 1]], np.float32)
    layers_of(g.finish(g.binary(fn, p, g.unary("not", q))), target, [table], tolerance=0)


def test_a_choice_gives_one_side_whole(layers_of, target):
    g = Sketch()
    flag, yes, no = g.split(g.batch(3), 1, 3)
    rows = np.array([[1, 1e-3, 1e12], [0, -1e12, 0.3], [-1, 5, -0.7]], np.float32)
    graph = g.finish(g.where(g.binary("greater", flag, 0.0), yes, no))
    layers_of(graph, target, [rows], tolerance=0)


@pytest.mark.parametrize("by_sum", [False, True], ids=["where", "arithmetic"])
def test_a_maximum_over_masked_elements_keeps_its_digits(layers_of, target, by_sum):
    g = Sketch()
    x = g.batch(5, 2)
    real = g.binary("less", x, 0.5)
    penalty = g.times(g.minus(1.0, g.cast(real, DType.FLOAT32)), -1e9)
    masked = g.plus(x, penalty) if by_sum else g.where(real, x, -1e9)
    rows = np.float32([[[0.1, 2], [3, -0.2], [-0.3, 1], [1, 1], [0.2, -0.7]]])
    layers_of(g.finish(g.reduce("max", masked, [1])), target, [rows])


@pytest.mark.parametrize(
    "function",
    [
        ops.Unary("clip", 0.0, 6.0),
        ops.Unary("clip", -1.0, 1.0),
        ops.Unary("hard_sigmoid", 1 / 6, 0.5),
        ops.Unary("hard_sigmoid", 0.2, 0.5),
    ],
    ids=str,
)
def test_a_bound_holds_against_a_huge_argument(layers_of, target, function):
    g = Sketch()
    x = g.batch(1)
    graph = g.finish(g.plus(g.activate(function, x), g.unary("relu", g.times(x, 1e-12))))
    layers_of(graph, target, [around(0.3)])


def test_the_first_of_equal_maxima_wins(layers_of, target):
    g = Sketch()
    graph = g.finish(g.add(ops.ArgReduce("max", 1), g.unary("relu", g.batch(3))))
    rows = np.array([[-1, -2, -3], [0.1, 0.7, 0.7], [1, 2, 3]], np.float32)
    layers_of(graph, target, [rows], tolerance=0)


def test_computed_ids_are_truncated_as_keras_does(layers_of, target):
    g = Sketch()
    ids = g.cast(g.times(g.batch(5), 2.0), DType.INT32)
    graph = g.finish(g.add(ops.Gather(0), g.weight(4, 3), ids))
    rows = np.array([[-0.25, 0, 0.49, 0.5, 1.99]], np.float32)
    assert "Embedding" not in layers_of(graph, target, [rows])


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.binary("greater_equal", g.unary("clip", x, 0.0, 6.0), 6.0),
        lambda g, x: g.binary("equal", x, g.reduce("max", x, [1], keepdims=True)),
        lambda g, x: g.binary("greater", g.unary("relu", x), x),
        lambda g, x: g.add(ops.ArgReduce("max", 1), g.binary("min", x, 0.3)),
    ],
    ids=["bound of a clip", "maximum", "function of itself", "ranking after a bound"],
)
def test_a_tie_that_rounding_would_decide_is_refused(target, build):
    g = Sketch()
    with pytest.raises(kcc.UnsupportedError, match="ties"):
        kcc.compile(g.finish(build(g, dense(g, g.batch(4)))), target)
