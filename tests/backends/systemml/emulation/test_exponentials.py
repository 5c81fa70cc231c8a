import numpy as np
import pytest

from kcc.backends.systemml.emulation.exponentials import (
    power_as_exp,
    softmax_as_exp,
)
from kcc.compiler import ops
from kcc.passes.decompose.reductions import normalize_by_power
from support.op_samples import sample
from support.passes import rewritten


def functions(graph):
    return {getattr(node.op, "fn", None) for node in graph.nodes()}


@pytest.mark.parametrize(
    ("exponent", "values"),
    [
        *((n, [-2, -0.5, 0, 1.5]) for n in (0, 3, 4)),
        *((n, [-2, -0.5, 0.3, 1.5]) for n in (-1, -2)),
        (0.5, [0, 0.1, 1, 9]),
    ],
)
def test_a_power_keeps_its_sign_and_its_zero(exponent, values):
    graph = sample((4,), lambda g, x: g.unary("power", x, exponent))
    assert "power" not in functions(rewritten(graph, power_as_exp, inputs=[np.float32([values])]))


def test_a_softmax_is_the_exp_of_its_logarithm():
    graph = rewritten(sample((3, 4), lambda g, x: g.add(ops.Softmax(1), x)), softmax_as_exp)
    assert [node.op for node in graph.nodes()[1:]] == [ops.Softmax(1, log=True), ops.Unary("exp")]


@pytest.mark.parametrize("center", [False, True])
def test_normalizing_needs_no_quotient(center):
    op = ops.Normalize((2,), 1e-3, center)
    graph = sample((3, 4), lambda g, x: g.add(op, x, g.weight(1, 1, 4), g.weight(1, 1, 4)))
    found = functions(rewritten(graph, normalize_by_power))
    assert "power" in found and "div" not in found
