import numpy as np
import pytest

from kcc.compiler import ops
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import BATCH
from kcc.passes.decompose import regularizers
from kcc.passes.driver import Driver
from support.graphs import Sketch, assert_same_outputs, op_names, sample_inputs

RULES = [
    regularizers.shared_dropout_as_mask,
    regularizers.gaussian_dropout_as_mask,
    regularizers.penalty_over_whole_batch,
]


def rewritten(op):
    """The graph of one op after the rules, and its nodes that act in training."""
    g = Sketch()
    before = g.finish(g.add(op, g.batch(4, 3)))
    after = before.copy()
    Driver(after, training=True).apply(RULES)
    assert_same_outputs(before, after)
    return after, [node for node in after.nodes() if isinstance(node.op, ops.TrainingOnly)]


def test_shared_dropout_draws_once_for_each_channel():
    _, (node,) = rewritten(ops.Dropout(0.25, (1,)))
    assert (node.op, node.result.shape) == (ops.Dropout(0.25), (BATCH, 1, 3))


def test_gaussian_dropout_has_the_deviation_that_keras_gives_it():
    _, (node,) = rewritten(ops.Noise("multiply", 0.2))
    assert node.op == ops.Noise("add", 0.5)


def test_a_penalty_is_still_divided_by_the_batch_size():
    graph, nodes = rewritten(ops.ActivityPenalty(0.3, 0.7))
    (x,) = sample_inputs(graph, batch=5)
    seen = evaluate(graph, [x], [node.result for node in nodes])
    found = sum((n.op.l1 * abs(v) + n.op.l2 * v**2).sum() for n, v in zip(nodes, seen, strict=True))
    assert not any(node.op.per_sample for node in nodes)
    assert found == pytest.approx((0.3 * np.abs(x) + 0.7 * x**2).sum() / 5, rel=1e-5)


@pytest.mark.parametrize(
    "op", [ops.Dropout(0.5), ops.Noise("add", 1.0), ops.ActivityPenalty(1.0, per_sample=False)]
)
def test_the_plain_forms_are_left_alone(op):
    assert op_names(rewritten(op)[0]) == [type(op).__name__]


@pytest.mark.parametrize("frozen", [False, True])
def test_gamma_and_beta_leave_a_batchnorm(frozen):
    g = Sketch()
    vectors = [g.weight(3, low=0.5) for _ in range(4)]
    vectors[2].parameter = vectors[3].parameter = None
    before = g.finish(g.add(ops.BatchNorm(1, frozen=frozen), g.batch(3, 2), *vectors))
    after = before.copy()
    rule = regularizers.batchnorm_apart_from_scale.when(lambda n: n.operands[1].weight.trainable)
    assert Driver(after, training=True).apply([rule]) == 1
    assert op_names(after) == (["Binary"] * 2 if frozen else ["BatchNorm"]) + ["Binary"] * 2
    assert_same_outputs(before, after)
