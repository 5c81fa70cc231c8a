import pytest

from kcc.backends.barracuda.rewrites.dynamic_sizes import (
    linear_upsampling_as_pool,
    same_pads_for_any_size,
)
from kcc.compiler import ops
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import Sym
from kcc.passes.driver import Driver
from support.graphs import Sketch, assert_close, op_names, sample_inputs

OPEN = Sym(("W",))


def rewritten(graph, rule):
    after = graph.copy()
    Driver(after).apply([rule])
    for size in (5, 6, 7):
        inputs = sample_inputs(graph, dynamic_size=size)
        assert_close(evaluate(after, inputs), evaluate(graph, inputs))
    return after


@pytest.mark.parametrize(
    ("window", "stride", "pads"),
    [
        (2, 2, (0, 1)),
        (2, 3, (0, 1)),
        (4, 2, (1, 2)),
        (3, 2, (1, 1)),
        (7, 2, (3, 3)),
        (3, 3, None),
        (4, 3, None),
    ],
)
def test_same_pads(window, stride, pads):
    g = Sketch()
    x = g.batch(6, OPEN, 2)
    pool = g.add(ops.Pool("mean", (3, window), (2, stride), "same"), x)
    conv = ops.Conv((2, stride), "same", (1, 1))
    graph = g.finish(pool, g.add(conv, x, g.weight(3, window, 2, 1), g.weight(1)))
    after = rewritten(graph, same_pads_for_any_size)
    found = [node.op.pads for node in after.nodes() if isinstance(node.op, ops.SpatialOp)]
    assert found == [((0, 1), pads) if pads else "same"] * 2
    assert op_names(after).count("Slice") == (4 if pads and window % 2 else 0)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (ops.Resize("linear", (2, 3), grid="asymmetric"), ["Resize", "Pad", "Pool"]),
        (
            ops.Resize("linear", (2, 3), grid="asymmetric", channels_first=True),
            ["Resize", "Pad", "Pool"],
        ),
        (ops.Resize("linear", (2, 3)), ["Resize"]),
        (ops.Resize("linear", sizes=(9, 9), grid="asymmetric"), ["Resize"]),
    ],
)
def test_linear_upsampling(op, expected):
    g = Sketch()
    graph = g.finish(g.add(op, g.batch(4, OPEN, 2)))
    assert op_names(rewritten(graph, linear_upsampling_as_pool)) == expected
