"""The targets' own passes: whatever changes the graph does so where a dump can show it."""

import numpy as np
import pytest

import kcc
from kcc.backends.kerasify.emitter import KerasifyEmitter
from kcc.compiler import ops
from kcc.compiler.ir.types import DType
from kcc.compiler.ir.weights import Weight
from kcc.passes.manager import Pass
from kcc.passes.registry import PLUGIN_PASSES
from support.golden import case_named
from support.graphs import Sketch, op_names
from support.kerasify_graphs import dense, recurrent


def lstm_beside_a_branch():
    g = Sketch()
    x = g.batch(3, 3)
    return g.finish(g.plus(x, recurrent(g, g.reverse(x, 1), ops.LstmCell())))


def test_the_writer_sees_the_graph_that_the_last_pass_left():
    artifact = case_named("keras3/bidirectional").compile("kerasify")
    records = {record["name"]: record for record in artifact.report["passes"]}
    assert artifact.report["passes"][-1]["nodes_after"] == len(artifact.graph)
    assert records["plan-layers"]["nodes_after"] > records["plan-layers"]["nodes_before"]


@pytest.mark.parametrize("target", ["kerasify", "kerasify-graph"])
def test_a_plain_model_is_planned_once(monkeypatch, target):
    plans, run = [], KerasifyEmitter.run
    monkeypatch.setattr(KerasifyEmitter, "run", lambda e: plans.append(e) or run(e))
    g = Sketch()
    kcc.compile(g.finish(dense(g, g.batch(4))), target)
    assert len(plans) == 1


def test_a_misplaced_lstm_is_unrolled_and_verified():
    artifact = kcc.compile(lstm_beside_a_branch(), "kerasify")
    assert "Recurrent" not in op_names(artifact.graph)
    assert "the written kerasify file" in kcc.verify(artifact).checked


def test_without_its_pass_the_writer_refuses_a_misplaced_lstm(monkeypatch):
    monkeypatch.setitem(PLUGIN_PASSES, "plan-layers", Pass("plan-layers", lambda _: None))
    with pytest.raises(kcc.UnsupportedError, match="no branch beside it"):
        kcc.compile(lstm_beside_a_branch(), "kerasify")


def test_a_plan_is_not_used_for_another_graph():
    def of_units(units):
        g = Sketch()
        return kcc.compile(g.finish(dense(g, g.batch(4), units)), "kerasify")

    assert of_units(3).target.emit(of_units(5).graph).outputs[0].shape == (-1, 5)


def test_a_refused_cast_is_listed_with_the_other_faults():
    g = Sketch()
    whole = g.cast(g.cast(g.batch(4), DType.INT32), DType.FLOAT32)
    with pytest.raises(kcc.UnsupportedError, match=r"(?s)cannot round.*no exp"):
        kcc.compile(g.finish(g.unary("exp", whole)), "kerasify")


@pytest.mark.parametrize("negated", [False, True])
def test_a_scale_too_wide_for_a_diagonal_folds_into_its_layer(layers_of, negated):
    g = Sketch()
    x = dense(g, g.batch(3), 2100)
    statistics = [Weight.of(np.full(2100, value, np.float32)) for value in (2, 1, 0.5, 3)]
    y = g.unary("neg", x) if negated else g.add(ops.BatchNorm(1, 1e-3), x, *statistics)
    assert layers_of(g.finish(y)) == ["Dense"]


@pytest.mark.parametrize("function", [ops.Unary("selu"), ops.Unary("hard_sigmoid", 1 / 6, 0.5)])
def test_a_formula_on_a_long_input_finds_the_channels_of_the_next_layer(layers_of, function):
    g = Sketch()
    x = g.activate(function, g.batch(2, 3000))
    convolution = ops.Conv((1,), ((0, 0),), (1,), channels_first=True)
    y = g.add(convolution, x, g.weight(3, 2, 4), g.weight(4))
    assert set(layers_of(g.finish(y))) <= {"ELU", "Activation", "Convolution2D"}


@pytest.mark.parametrize("fn", ["abs", "add"])
def test_arithmetic_on_one_number_for_the_whole_batch_is_refused(fn):
    g = Sketch()
    x = g.batch(3)
    mean = g.reduce("mean", x, [0, 1])
    graph = g.finish(g.minus(x, g.unary(fn, mean) if fn == "abs" else g.binary(fn, mean, mean)))
    with pytest.raises(kcc.UnsupportedError, match="one sample at a time"):
        kcc.compile(graph, "kerasify")
