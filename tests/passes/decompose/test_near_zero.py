"""Functions keep their digits on tiny and huge arguments, and their values everywhere else."""

import math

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
    ("fn", "x"),
    [
        *((fn, X) for fn in ("tanh", "sinh", "asinh", "atanh")),
        ("softplus", X * 80),
        ("asinh", X * 1e37),
        ("acosh", np.float32([[1.001, 2, 1e4, 1e30, -1e4]])),
    ],
)
def test_spelt_out_for_a_target(fn, x):
    g = Sketch()
    graph = g.finish(g.unary(fn, g.batch(x.shape[1])))
    assert Driver(graph).apply([expand_activation], lambda node: node.op == ops.Unary(fn)) == 1
    with np.errstate(invalid="ignore"):
        assert_every_digit(graph, x, ops.Unary(fn).evaluate(x))


def test_far_from_zero_log1p_is_the_plain_formula_to_its_last_digit():
    # A Normalization of a constant column would magnify one digit ten million times.
    x = np.arange(2, 3002, dtype=np.float32)[None]
    (found,) = evaluate(lower_code(code_of("tf.math.log1p(x)"), [x]), [x])
    assert np.array_equal(found, np.log(1 + x))


def lowered(expression, *arrays):
    return lower_code(code_of(expression, ", ".join("xy"[: len(arrays)])), arrays)


def test_erfc_keeps_its_tail():
    x = np.float32([[-np.inf, -1e4, *np.linspace(-5, 7, 200), 1e4, np.inf]])
    assert_every_digit(lowered("tf.math.erfc(x)", x), x, np.vectorize(math.erfc)(x))


@pytest.mark.parametrize("target", ["onnx", "tflite", "barracuda"])
def test_the_log_of_a_normal_tail_is_finite_in_a_file(target, tmp_path):
    x = np.float32([[0.5, 2, 4, 6, 9]])
    artifact = kcc.compile(lowered("tf.math.log(tf.math.erfc(x))", x), target, compress_f16=True)
    artifact.save(tmp_path / "model")
    feed = artifact.inputs[0].from_keras(x)
    (found,) = artifact.target.execute(tmp_path / "model", artifact.program, [feed])
    np.testing.assert_allclose(found.ravel(), [math.log(math.erfc(v)) for v in x[0]], rtol=1e-5)


@pytest.mark.parametrize("divisor", [0.1, -0.7, math.tau, 24.0, 0.25, 86400.0])
def test_a_remainder_is_exact(divisor):
    x = np.float32([[0, 1, -1, 48, -1e-8, *np.geomspace(1e-3, 1e6, 99) * divisor]])
    x = np.vstack([x, -x])
    y = np.full_like(x, divisor)
    assert_every_digit(lowered(f"x % {divisor}", x), x, x % y)
    np.testing.assert_allclose(evaluate(lowered("x % y", x, y), [x, y])[0], x % y, rtol=1e-6)


def test_hypot_neither_overflows_nor_vanishes():
    x = np.float32([[0, 1e-33, 1e-25, -3, 1e25, 1e37, np.inf]])
    assert_every_digit(lowered("ops.hypot(x, 2 * x)", x), x, np.hypot(x, 2 * x))


def test_logsumexp_of_infinite_logits():
    x = np.float32([[-np.inf, -np.inf], [-np.inf, 3], [np.inf, 1], [1e4, 1e4]])
    assert_every_digit(lowered("tf.reduce_logsumexp(x, 1)", x), x, np.logaddexp(*x.T))
