import pytest

from kcc.compiler import ops
from kcc.passes.decompose.activations import expand_activation
from kcc.passes.decompose.loops import Loop, recurrent_as_loop
from kcc.passes.driver import Driver
from kcc.passes.target_info import TargetInfo
from support.graphs import assert_same_outputs, op_names
from support.op_graphs import CELLS, GRAPHS


class WithoutSelu(TargetInfo):
    def why_illegal(self, node):
        return "it has no selu" if node.op == ops.Unary("selu") else None


@pytest.mark.parametrize("cell", CELLS)
def test_a_loop_computes_the_same_with_a_legal_body(cell):
    target = WithoutSelu()
    target.rewrites = [expand_activation]
    before = GRAPHS[f"recurrence-{cell}"]()
    after = before.copy()
    Driver(after).apply([recurrent_as_loop(target)])
    bodies = [node.op.body for node in after.nodes() if isinstance(node.op, Loop)]
    assert len(bodies) == 4
    assert not any(target.why_illegal(node) for body in bodies for node in body.nodes())
    assert_same_outputs(before, after)


def test_a_step_that_the_target_lacks_leaves_the_layer_and_says_why():
    graph = GRAPHS["recurrence-lstm"]()
    driver = Driver(graph)
    assert driver.apply([recurrent_as_loop(WithoutSelu())]) == 0
    assert "Loop" not in op_names(graph)
    assert set(driver.gave_up.values()) == {"in its step, it has no selu"}
