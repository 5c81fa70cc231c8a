import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.ir.types import BATCH
from support.golden import cases
from support.graphs import Sketch, assert_calls_match_steps, sample_inputs
from support.passes import dense


def rnn(g, x, **options):
    weights = g.weight(x.shape[-1], 8), g.weight(2, 8), g.weight(8)
    mask = [g.binary("greater", g.index(x, 2, 0), -0.3)] * options.get("has_mask", False)
    return g.layer("rnn", ops.Recurrent(ops.LstmCell(), **options), x, *weights, *mask)


def assert_steps_rightly(graph, inputs):
    assert_calls_match_steps(graph, kcc.optimize(graph, passes=["one-step"]), inputs)


@pytest.mark.parametrize("sequences", [False, True])
@pytest.mark.parametrize("has_mask", [False, True])
def test_calls_give_what_steps_gave(sequences, has_mask):
    g = Sketch()
    frames = g.reshape(dense(g, g.reshape(g.batch(5, 3), (BATCH * 5, 3))), (BATCH, 5, 2))
    graph = g.finish(dense(g, rnn(g, frames, sequences=sequences, has_mask=has_mask), "head"))
    assert_steps_rightly(graph, sample_inputs(graph))


@pytest.mark.parametrize(
    "model",
    [
        lambda g, x: rnn(g, x, reverse=True),
        lambda g, x: g.reduce("mean", rnn(g, x, sequences=True), [1]),
        lambda g, x: g.add(ops.Flatten(), rnn(g, x, sequences=True)),
        lambda g, x: rnn(g, g.plus(x, g.weight(1, 5, 3))),
        lambda g, x: rnn(
            g, g.add(ops.Conv((1,), ((2, 0),), (1,)), x, g.weight(3, 3, 2), g.weight(2))
        ),
        lambda g, x: rnn(g, g.times(x, g.reduce("sum", g.expand_dims(rnn(g, x), 1), [2], True))),
    ],
    ids=["backwards", "pooled", "flattened", "positions", "convolved", "last-state-reused"],
)
def test_a_model_that_looks_across_steps_is_refused(model):
    g = Sketch()
    with pytest.raises(kcc.UnsupportedError, match="one step per call"):
        kcc.optimize(g.finish(model(g, g.batch(5, 3))), passes=["one-step"])


def test_every_recurrent_golden_case_is_stepped_rightly_or_refused():
    stepped = 0
    for case in cases(tag="rnn"):
        if len({x.shape[1:2] for x in case.inputs}) > 1:
            continue
        try:
            assert_steps_rightly(case.load(), case.inputs)
        except kcc.UnsupportedError:
            continue
        stepped += 1
    assert stepped >= 30
