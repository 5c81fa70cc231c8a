import pytest

from kcc.backends.systemml.emulation.tree_reduction import product_by_halves
from support.graphs import op_names
from support.op_samples import sample
from support.passes import rewritten


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize(("size", "products"), [(1, 0), (8, 3), (11, 4)])
def test_the_products_grow_with_the_logarithm(size, products, keepdims):
    graph = sample((size, 2), lambda g, x: g.reduce("prod", x, [1], keepdims))
    names = op_names(rewritten(graph, product_by_halves))
    assert "Reduce" not in names and names.count("Binary") == products


def test_a_sum_is_left():
    graph = sample((4,), lambda g, x: g.reduce("sum", x, [1]))
    assert op_names(rewritten(graph, product_by_halves)) == ["Reduce"]
