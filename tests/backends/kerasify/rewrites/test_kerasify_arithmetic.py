import numpy as np
import pytest

from kcc.backends.kerasify.rewrites.arithmetic import extremum_as_relu
from kcc.compiler import ops
from kcc.compiler.ir.series import erfc
from support.graphs import Sketch
from support.passes import rewritten


@pytest.mark.parametrize("bound", [-1e9, -0.5, 6.0, 1e9])
@pytest.mark.parametrize("fn", ["min", "max"])
def test_a_bound_near_or_far_keeps_the_digits_of_what_it_bounds(fn, bound):
    g = Sketch()
    graph = rewritten(g.finish(g.binary(fn, g.batch(8), bound)), extremum_as_relu)
    assert ops.Binary(fn) not in [node.op for node in graph.nodes()]


def test_erfc_needs_no_exp(layers_of):
    g = Sketch()
    x = np.float32([[-3, -0.5, 0.3, 1.4, 1.7, 2.5]])
    assert layers_of(g.finish(erfc(g, g.batch(6))), inputs=[x])
