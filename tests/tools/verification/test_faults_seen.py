"""Faults that inputs near zero, or a look at the outputs alone, would miss."""

import json
from pathlib import Path

import numpy as np
import pytest

import kcc
from kcc import ops
from kcc.backends.registry import find_target
from kcc.backends.settings import Settings
from kcc.compiler.ir.graph import LayerOutput
from kcc.compiler.ir.types import DType
from kcc.verification.comparing import Run
from kcc.verification.samples import draw_trials
from support.cli import kcc_command
from support.graphs import Sketch
from support.keras_configs import dense, functional, layer, lowered, source

DATA = Path(__file__).parent / "data"


def changing_weight(name, change):
    def planted(graph):
        for node in graph.nodes():
            if isinstance(node.op, ops.Load) and node.result.weight.name.startswith(name):
                wrong = node.result.weight.map(change)
                graph.replace(node.result, kcc.Builder(graph).add(ops.Load((wrong,))))
                graph.remove(node)

    return planted


def verify_with_pass(model, planted):
    return kcc.verify(kcc.compile(model, "onnx", passes=[planted]))


def test_a_mean_that_moves_by_2e_5_of_itself_is_caught():
    planted = changing_weight("normalization/mean", lambda mean: mean * (1 + 2e-5))
    with pytest.raises(kcc.VerificationError, match=r"'planted' changed.* is 'normalization'"):
        verify_with_pass(DATA / "latitude-longitude.keras", planted)


@pytest.mark.parametrize("name", ["latitude-longitude", "constant-column"])
def test_a_fold_that_cancels_is_caught(name):
    def careless(graph):
        linear = graph["dense"]
        divided, kernel, bias = linear.operands
        centred, deviation = divided.node.operands
        x, mean = centred.node.operands
        folded = kernel.weight.read() / deviation.weight.read().T
        shift = bias.weight.read() - mean.weight.read()[0] @ folded
        b = kcc.Builder(graph, linear.layers)
        graph.replace(linear.result, b.add(linear.op, x, *map(kcc.Weight.of, (folded, shift))))
        graph.remove_dead([linear])

    with pytest.raises(kcc.VerificationError, match="pass 'careless' changed"):
        verify_with_pass(DATA / f"{name}.keras", careless)


def saturated():
    signs = layer("Rescaling", "steep", "hidden", scale=1e9)
    ending = layer("Activation", "sure", "steep", activation="tanh")
    return lowered(functional(source(4), dense("hidden", "x", units=5), signs, ending))


def test_a_saturated_output_hides_no_pass():
    planted = changing_weight("hidden/", lambda weight: weight * 1.01)
    with pytest.raises(kcc.VerificationError, match="the result of layer 'hidden' is off"):
        verify_with_pass(saturated(), planted)


def test_a_saturated_output_hides_no_writer(monkeypatch):
    writer = type(find_target("onnx").create(Settings(), {}))
    honest = writer.emit

    def emit(self, graph):
        graph = graph.copy()
        changing_weight("hidden/", lambda weight: weight * 1.01)(graph)
        return honest(self, graph)

    monkeypatch.setattr(writer, "emit", emit)
    with pytest.raises(kcc.VerificationError, match=r"writer's output differs.* is 'hidden'"):
        kcc.verify(kcc.compile(saturated(), "onnx", opt_level=0))


def test_a_pass_that_is_wrong_only_for_large_inputs_is_named():
    def relu6(graph):
        (node,) = [node for node in graph.nodes() if node.op == ops.Unary("relu")]
        clipped = kcc.Builder(graph, node.layers).add(ops.Unary("clip", 0, 6), *node.operands)
        graph.replace(node.result, clipped)
        graph.remove(node)

    graph = lowered(functional(source(4), dense("hidden", "x", activation="relu")))
    with pytest.raises(kcc.VerificationError, match=r"'relu6' changed.*100 times.*--verify-with"):
        verify_with_pass(graph, relu6)


def first_inputs(graph):
    return draw_trials(graph, batch=200)[0].inputs


def test_inputs_lie_around_the_stored_means():
    (x,) = first_inputs(kcc.load(DATA / "latitude-longitude.keras"))
    assert np.allclose(x[:, :2], [37.77, -122.42], atol=0.2)
    assert x.std(0).min() > 1e-3
    (x,) = first_inputs(kcc.load(DATA / "constant-column.keras"))
    assert set(x[:, 2]) == {24}


def test_a_constant_column_keeps_its_value_at_every_scale():
    trials = draw_trials(kcc.load(DATA / "constant-column.keras"))
    assert len(trials) == 4
    assert all(np.allclose(trial.inputs[0][:, 2], 24) for trial in trials)


def test_each_input_gets_its_own_columns_of_a_batchnorm():
    g = Sketch()
    price, year = g.batch(1, name="price"), g.batch(1, name="year", dtype=DType.INT32)
    both = g.add(ops.Concat(1), price, g.add(ops.Cast(DType.FLOAT32), year))
    vectors = ([1.0, 1.0], [0.0, 0.0], [5e5, 2010.0], [1e10, 25.0])
    prices, years = first_inputs(
        g.finish(g.add(ops.BatchNorm(1), both, *map(kcc.Weight.of, vectors)))
    )
    assert np.allclose([prices.mean(), prices.std()], [5e5, 1e5], rtol=0.15)
    assert np.allclose([years.mean(), years.std()], [2010, 5], atol=1)


def test_a_batchnorm_is_seen_through_a_dense():
    g = Sketch()
    sums = g.add(ops.Linear(), g.batch(1), kcc.Weight.of([[2.0]]), kcc.Weight.of([0.0]))
    vectors = ([1.0], [0.0], [2026.0], [4.0])
    (x,) = first_inputs(g.finish(g.add(ops.BatchNorm(1), sums, *map(kcc.Weight.of, vectors))))
    assert np.allclose(x, 1013, atol=2)


def test_a_rescaling_implies_pixels():
    scaled = layer("Rescaling", "scaled", "x", scale=1 / 127.5, offset=-1)
    (x,) = first_inputs(lowered(functional(source(4), scaled, dense("d", "scaled"))))
    assert 0 <= x.min() < 5 and 250 < x.max() <= 255


def test_a_large_factor_after_a_logarithm_implies_trace_amounts():
    g = Sketch()
    (x,) = first_inputs(g.finish(g.times(g.unary("log", g.plus(g.batch(3), 1.0)), 1e5)))
    assert 5e-6 < np.abs(x).max() < 2e-5


def test_every_bin_is_reached():
    bins = layer("Discretization", "bins", "x", bin_boundaries=[1990.0, 2000.0, 2010.0])
    trial = draw_trials(lowered(functional(source(8), bins)))[0]
    assert set(trial.expected.outputs[0].ravel()) == {0, 1, 2, 3}


@pytest.mark.parametrize("target", ["onnx", "barracuda"])
def test_shifted_ids_cover_the_table_and_are_no_alarm(target):
    model = DATA / "verify-ids-shifted.keras"
    assert set(first_inputs(kcc.load(model))[0].ravel()) == set(range(1, 13))
    assert kcc.verify(kcc.compile(model, target)).largest_error == 0


@pytest.mark.parametrize("target", ["onnx", "barracuda"])
def test_a_chaotic_model_gets_a_warning_and_no_writer_is_blamed(target):
    words = ("--target", target, "--verify", "--report", "-")
    outcome = kcc_command(DATA / "chaotic-lstm.h5", *words)
    assert "warning: the model magnifies rounding" in outcome.err
    assert "writer" not in outcome.err
    assert "output 'lstm_1'" in json.loads(outcome.out)["verification"]["not_checked"][0]


ENDINGS = {
    "argmax": lambda g, x: g.add(ops.ArgReduce("max", 2), x),
    "round": lambda g, x: g.unary("round", g.times(x, 50.0)),
    "sign": lambda g, x: g.unary("sign", x),
    "greater": lambda g, x: g.add(ops.Binary("greater"), x, g.times(x, x)),
    "log": lambda g, x: g.unary("relu", g.unary("log", x)),
    "asin": lambda g, x: g.unary("asin", g.times(x, 0.1)),
    "exp": lambda g, x: g.unary("exp", x),
}


@pytest.mark.parametrize("compress_f16", [False, True])
@pytest.mark.parametrize("ending", ENDINGS)
def test_jumps_and_domains_are_no_alarm(ending, compress_f16):
    g = Sketch()
    x = g.add(ops.Linear(), g.batch(400, 6), g.weight(6, 20), g.weight(20, name="b"))
    end = ENDINGS[ending](g, g.plus(g.times(x, 1.1), 0.3))
    end.layer_outputs.append(LayerOutput("end"))
    result = kcc.verify(kcc.compile(g.finish(end), "onnx", compress_f16=compress_f16))
    assert "the written onnx file" in result.checked


def test_an_overflow_in_the_runtime_far_from_the_data_is_a_warning():
    model = functional(source(4), dense("soft", "x", units=50, activation="softplus"))
    graph = lowered(model)
    changing_weight("soft/kernel", lambda kernel: np.sign(kernel) * 2)(graph)
    gaps = kcc.verify(kcc.compile(graph, "kerasify")).not_checked
    assert "100 times as widely as its data, where it overflows" in gaps[-1]


def test_a_large_model_gets_few_samples_and_keeps_little_of_each_layer():
    conv = layer("Conv2D", "conv", "x", filters=16, kernel_size=[1, 1])
    graph = lowered(functional(source(200, 200, 1), conv))
    trials = draw_trials(graph)
    assert [len(trial.inputs[0]) for trial in trials] == [3, 1]
    assert Run.of(graph, trials[0].inputs).readings["conv", 0].elements.size == 2048


def test_a_fully_masked_row_of_attention_is_not_taken_for_chaos():
    g = Sketch()
    x = g.batch(1, 4, 3)
    mask = kcc.Weight.of(np.full((1, 1, 4, 4), -1e9))
    result = kcc.verify(g.finish(g.add(ops.Attention(1.0), x, x, x, mask)))
    assert not any("rounding" in gap for gap in result.not_checked)


def test_a_nan_where_keras_gave_a_number_is_a_fault():
    s = Sketch()
    graph = s.finish(s.layer("root", ops.Unary("sqrt"), s.batch(2)))
    x = np.array([[4, -1]], np.float32)
    assert (
        kcc.verify(graph, recorded={"in_0": x, "out_0": np.array([[2, np.nan]])}).largest_error == 0
    )
    with pytest.raises(kcc.VerificationError, match="NaN or infinite where Keras's is not"):
        kcc.verify(graph, recorded={"in_0": x, "out_0": np.array([[2, 0.0]])})


def test_a_sequence_is_drawn_short_enough_for_a_small_table_of_positions():
    s = Sketch()
    x = s.batch(None)
    steps = s.cast(s.positions(x, 1), DType.INT32)
    graph = s.finish(s.add(ops.Gather(0), s.weight(12, 3), steps))
    assert draw_trials(graph)[0].inputs[0].shape == (8, 8)
