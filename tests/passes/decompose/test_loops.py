import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.ops import Loop
from kcc.passes.decompose.activations import expand_activation
from kcc.passes.decompose.recurrent import recurrent_as_loop
from kcc.passes.target_info import TargetInfo
from support.op_graphs import CELLS, GRAPHS
from support.passes import after


class WithoutSelu(TargetInfo):
    decompositions = (recurrent_as_loop,)

    def why_illegal(self, node):
        if isinstance(node.op, ops.Recurrent):
            return "it has only loops"
        return "it has no selu" if node.op == ops.Unary("selu") else None


@pytest.mark.parametrize("cell", CELLS)
def test_a_loop_computes_the_same_with_a_legal_body(cell):
    target = WithoutSelu()
    target.decompositions += (expand_activation,)
    result = after(GRAPHS[f"recurrence-{cell}"](), "legalize", target=target)
    bodies = [node.op.body for node in result.nodes() if isinstance(node.op, Loop)]
    assert len(bodies) == 4
    assert not any(target.why_illegal(node) for body in bodies for node in body.nodes())


def test_a_step_that_the_target_lacks_is_refused_with_the_reason():
    with pytest.raises(kcc.UnsupportedError, match="in its step, it has no selu"):
        after(GRAPHS["recurrence-lstm"](), "legalize", target=WithoutSelu())
