import numpy as np
import pytest

import kcc
from kcc.passes.decompose.activations import expand_activation
from kcc.passes.decompose.arithmetic import pow_as_power
from support.graphs import Sketch, assert_close, op_names
from support.passes import rewritten


@pytest.mark.parametrize("operands", [lambda x: (x, 2.0), lambda x: (2.0, x)])
def test_a_power_with_one_constant(operands):
    g = Sketch()
    graph = rewritten(g.finish(g.binary("pow", *operands(g.batch(8)))), pow_as_power)
    assert op_names(graph)[-1] == "Unary"


@pytest.mark.parametrize(
    ("fn", "points"),
    [
        *((fn, [-200, -3, -0.01, 0, 0.5, 4.2, 200]) for fn in ("erf", "softplus", "asinh", "sign")),
        *((fn, [-2.5, -1.5, -0.5, 0.5, 1.5, 2.4, 2.6]) for fn in ("round", "ceil", "sinh", "cosh")),
        ("acosh", [1, 2, 50]),
        ("atanh", [-0.9, 0, 0.5]),
    ],
)
def test_a_formula_holds_at_the_edges(fn, points):
    g = Sketch()
    graph = g.finish(g.unary(fn, g.batch(len(points))))
    only = expand_activation.when(lambda node: node.op.fn == fn)
    x = np.array([points], np.float32)
    expanded = rewritten(graph, only, inputs=[x])
    assert len(expanded) > len(graph)
    assert_close([kcc.run(expanded, x)], [kcc.run(graph, x)], 1e-6)
