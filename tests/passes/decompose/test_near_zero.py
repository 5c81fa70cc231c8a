"""Functions keep their digits on tiny arguments, and their values everywhere else."""

import numpy as np
import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.ir.interpreter import evaluate
from kcc.passes.decompose.activations import expand_activation
from kcc.passes.driver import Driver
from support.functions import code_of, lower_code
from support.graphs import Sketch

SIZES = np.geomspace(1e-20, 0.9, 200, dtype=np.float32)
X = np.stack([SIZES, -SIZES])


def assert_every_digit(graph, x, expected):
    for each in (graph, kcc.optimize(graph)):
        np.testing.assert_allclose(evaluate(each, [x])[0], expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["log1p", "expm1"])
def test_in_a_lambda(name):
    x = np.hstack([X, np.float32([[50, np.inf, np.nan], [-1, -2, -np.inf]])])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    assert_every_digit(lower_code(code_of(f"tf.math.{name}(x)"), [x]), x, expected)


@pytest.mark.parametrize(
    ("fn", "x"), [*((fn, X) for fn in ("tanh", "sinh", "asinh", "atanh")), ("softplus", X * 80)]
)
def test_spelt_out_for_a_target(fn, x):
    g = Sketch()
    graph = g.finish(g.unary(fn, g.batch(x.shape[1])))
    assert Driver(graph).apply([expand_activation], lambda node: node.op == ops.Unary(fn)) == 1
    assert_every_digit(graph, x, ops.Unary(fn).evaluate(x))


def test_far_from_zero_log1p_is_the_plain_formula_to_its_last_digit():
    # A Normalization of a constant column would magnify one digit ten million times.
    x = np.arange(2, 3002, dtype=np.float32)[None]
    (found,) = evaluate(lower_code(code_of("tf.math.log1p(x)"), [x]), [x])
    assert np.array_equal(found, np.log(1 + x))
