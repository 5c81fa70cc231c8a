import numpy as np
import pytest

from kcc.compiler.ir.interpreter import evaluate
from kcc.passes.decompose.series import pow_as_exp, trigonometry_as_series
from kcc.passes.driver import Driver
from support.graphs import Sketch


@pytest.mark.parametrize(
    ("fn", "reach"), [("sin", 3000), ("cos", 3000), ("atan", 20), ("asin", 1), ("acos", 1)]
)
def test_a_series_is_accurate_over_a_wide_range(fn, reach):
    g = Sketch()
    graph = g.finish(g.unary(fn, g.batch()))
    x = np.linspace(-reach, reach, 20001, dtype=np.float32)
    (expected,) = evaluate(graph, [x])
    assert Driver(graph).apply([trigonometry_as_series]) == 1
    assert fn not in [getattr(node.op, "fn", "") for node in graph.nodes()]
    np.testing.assert_allclose(evaluate(graph, [x])[0], expected, rtol=0, atol=3e-6)


def test_pow_keeps_signs_zeros_and_nans():
    g = Sketch()
    graph = g.finish(g.binary("pow", g.batch(), g.batch(name="y")))
    inputs = [grid.ravel() for grid in np.meshgrid([-2, 0, 0.5, 3], [-3, -2, 0, 0.5, 1, 2, 3])]
    (expected,) = evaluate(graph, inputs)
    assert Driver(graph).apply([pow_as_exp]) == 1
    np.testing.assert_allclose(evaluate(graph, inputs)[0], expected, rtol=1e-5)


def test_other_functions_are_left_alone():
    g = Sketch()
    x = g.batch(2)
    graph = g.finish(g.times(g.unary("tanh", x), x))
    assert Driver(graph).apply([pow_as_exp, trigonometry_as_series]) == 0
