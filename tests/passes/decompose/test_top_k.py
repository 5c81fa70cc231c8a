import numpy as np
import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.ir.interpreter import evaluate
from kcc.passes.decompose.reductions import top_k_in_rounds
from kcc.passes.driver import Driver
from support.graphs import Sketch, op_names


def top(k, size):
    g = Sketch()
    return g.finish(*g.add_node(ops.TopK(k), g.batch(size)).results)


def test_rounds_keep_the_order_of_ties_and_of_infinities():
    scores = np.random.default_rng(0).integers(0, 40, (5, 200)).astype(np.float32)
    scores[1], scores[2], scores[3, ::70] = -np.inf, 7, np.inf
    scores[1, [150, 3]] = -1e30, np.finfo(np.float32).min
    graph = top(6, 200)
    expected = kcc.run(graph, scores)
    Driver(graph).apply([top_k_in_rounds])
    assert "TopK" not in op_names(graph)
    for got, wanted in zip(evaluate(graph, [scores]), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(("k", "size"), [(2, 10), (150, 200)])
def test_not_for_a_short_row_or_most_of_one(k, size):
    assert Driver(top(k, size)).apply([top_k_in_rounds]) == 0
