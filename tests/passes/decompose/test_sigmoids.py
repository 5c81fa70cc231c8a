import pytest

from kcc.compiler import ops
from kcc.passes.decompose.sigmoids import softmax_as_sigmoid
from support.graphs import Sketch, op_names
from support.passes import rewritten


@pytest.mark.parametrize(
    ("op", "fires"),
    [
        (ops.Softmax(1), True),
        (ops.Softmax(3), True),
        (ops.Softmax(2), False),
        (ops.Softmax(3, log=True), False),
    ],
    ids=str,
)
def test_only_a_plain_softmax_over_two_classes_is_a_sigmoid(op, fires):
    g = Sketch()
    result = rewritten(g.finish(g.add(op, g.batch(2, 3, 2))), softmax_as_sigmoid)
    assert ("Softmax" not in op_names(result)) == fires
