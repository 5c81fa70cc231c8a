import pytest

import kcc
from kcc.compiler import ops
from support.graphs import Sketch


def test_all_unknown_layers_that_remain_are_refused_at_once():
    g = Sketch()
    first = g.layer("one", ops.Opaque("Spline", "it is custom"), g.batch(3))
    between = g.layer("innocent", ops.Opaque("Dense"), first)
    graph = g.finish(g.layer("two", ops.Opaque("Warp", "it is custom"), between))
    with pytest.raises(kcc.UnsupportedError, match="--plugin") as caught:
        kcc.optimize(graph)
    assert [refusal[:2] for refusal in caught.value.refusals] == [
        ("one", "Spline"),
        ("two", "Warp"),
    ]
