import pytest

import kcc
from kcc.compiler import ops
from support.graphs import Sketch
from support.passes import (
    ToyTarget,
    after,
    dense,
    relu,
)


def test_all_that_stays_illegal_is_refused_by_layer():
    g = Sketch()
    graph = g.finish(relu(g, dense(g, relu(g, g.batch(3), "first")), "second"))
    with pytest.raises(kcc.UnsupportedError, match="toy target") as caught:
        after(graph, "legalize", target=ToyTarget([ops.Unary]))
    assert [refusal.layer for refusal in caught.value.refusals] == ["first", "second"]
