"""What each step of quantisation does, in the interpreter."""

import pickle

import numpy as np
import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.ir.weights import Weight
from kcc.passes.quantization.ranges import Histogram, grid_over
from support.graphs import Sketch, assert_close, op_names, sample_inputs
from support.keras_configs import dense, functional, lowered, source
from support.passes import VALID
from support.quantized import RELU, RELU6, model, outputs_of, run_file, sqnr


def int8(graph, data, target="onnx", **options):
    return kcc.compile(graph, target, quantize="int8", calibrate=data, **options)


def quality(graph, data, **options):
    return sqnr(outputs_of(int8(graph, data, **options).graph, data), outputs_of(graph, data))


def after_each_pass(graph, data):
    graphs = {}
    int8(graph, data, observe=lambda record, graph: graphs.update({record.name: graph}))
    return graphs


def in_float(artifact):
    return {each["layer"]: each["reason"] for each in artifact.report["quantization"]["in_float"]}


def test_fake_quantize_rounds_to_even_and_saturates():
    grid, x = ops.FakeQuantize(0.5, -120), np.array([-9, -0.3, 0.25, 0.75, 200], np.float32)
    assert grid.evaluate(x).tolist() == [-4, -0.5, 0, 1, 123.5]
    assert grid.integers(x).tolist() == [-128, -121, -120, -118, 127]


@pytest.mark.parametrize(("low", "high"), [(0, 6), (-1, 1), (-1e-4, 9), (-3e5, 0), (0, 0)])
def test_a_grid_spans_its_range_and_keeps_within_bounds(low, high):
    grid = grid_over(low, high)
    assert grid.low <= low + grid.scale / 2 and grid.high >= high - grid.scale / 2
    assert grid.scale <= ((high - low) or 2) / 253
    bounded = grid_over(low, high, (-1, 6))
    assert bounded.low >= -1 - 1e-6 and bounded.high <= 6 + 1e-6


def test_clipping_drops_outliers_only_where_that_pays():
    random = np.random.default_rng(0)
    tailed, even = Histogram(), Histogram()
    x = np.append(random.laplace(size=1_000_000), 40).astype(np.float32)
    tailed.add(x)
    even.add(random.uniform(-2, 3, 10_000).astype(np.float32))
    plain, clipped = grid_over(tailed.low, tailed.high), grid_over(*tailed.best_range())
    assert sqnr([clipped.evaluate(x)], [x]) > sqnr([plain.evaluate(x)], [x]) + 1
    assert even.best_range() == pytest.approx((-2, 3), rel=0.03)


@pytest.mark.parametrize(
    "name", ["residual", "branches", "signal", "tabular", "uneven", "unscaled"]
)
def test_preparing_and_equalising_keep_the_results(name):
    graph, data = model(name, rows=6)
    graphs = after_each_pass(graph, data)
    for step in ("prepare-int8", "equalize"):
        assert_close(outputs_of(graphs[step], data), outputs_of(graph, data))


def test_a_range_leaves_room_for_the_rows_to_come():
    random, seen = np.random.default_rng(0), Histogram()
    prices, later = (random.lognormal(12, 0.5, (n, 1)).astype(np.float32) for n in (50, 5000))
    seen.add(prices)
    plain, roomy = grid_over(seen.low, seen.high), grid_over(*seen.best_range(may_clip=False))
    assert sqnr([roomy.evaluate(later)], [later]) > sqnr([plain.evaluate(later)], [later]) + 4


def test_equalising_leaves_a_relu6_its_ceiling():
    def saturating(g):
        x = g.conv("first", g.normal(5, 5, 2), 8, RELU6, gains=np.geomspace(20, 0.05, 8))
        return [g.conv("last", g.conv("depthwise", x, 8, RELU6, groups=8), 2, None)]

    graph, data = model(saturating, rows=6)
    equalized = after_each_pass(graph, data)["equalize"]
    assert_close(outputs_of(equalized, data), outputs_of(graph, data))
    before, after = (g["first"].operands[1].weight.read() for g in (graph, equalized))
    factors = (after / before)[0, 0, 0]
    assert factors[0] == pytest.approx(1) and factors[-1] > 8


@pytest.mark.parametrize("name", ["uneven", "unscaled", "wide_and_deep"])
def test_equalising_saves_narrow_channels(name):
    graph, data = model(name)
    assert quality(graph, data) > quality(graph, data, disable_passes=["equalize"]) + 15


def test_correction_restores_the_means():
    def offset(g):  # the errors of the weights add up, since the data is far from 0
        return [g.dense("only", g.feed(g.random.uniform(9, 10, (g.rows, 64))), 8)]

    graph, data = model(offset, rows=700)
    (expected,), graphs = outputs_of(graph, data), after_each_pass(graph, data)
    before, after = (
        np.abs((outputs_of(graphs[step], data)[0] - expected).mean(0)).max()
        for step in ("quantize-weights", "correct-biases")
    )
    assert after < before / 8


def test_a_global_pool_gets_a_finer_grid_and_relus_go():
    quantized = int8(*model("residual")).graph
    pool = quantized["pool"]
    assert quantized.users(pool.result)[0].op.scale < pool.operands[0].op.scale
    assert not {"Unary", "ChannelAffine"} & set(op_names(quantized))


@pytest.mark.parametrize("fn", ["elu", "swish", "hard_swish", "gelu", "sigmoid"])
def test_no_steps_are_spent_where_an_activation_is_flat(fn):
    def mostly_negative(g):
        bias = Weight.of([0, 0, 0, -500.0], name="bias")
        x = g.layer("first", ops.Linear(), g.normal(8), g.kernel("first", 8, 4), bias)
        return [g.dense("last", g.layer("curve", ops.Unary(fn, float(fn == "elu")), x), 4)]

    assert quality(*model(mostly_negative), target="tflite") > 25


def test_a_relu_beside_another_reader_still_clips():
    def preactivation(g):
        x = g.dense("first", g.normal(8), 8)
        y = g.dense("inner", g.binary("min", g.layer("relu", RELU, x), 1.0), 8)
        return [g.dense("last", g.layer("add", ops.Binary("add"), x, y), 4)]

    assert quality(*model(preactivation)) > 30


def test_what_stays_float_is_named():
    assert "recurrent" in in_float(int8(*model("recurrent")))["lstm"]
    assert set(in_float(int8(*model("tabular")))) == {"normalization", "sold_act"}
    reasons = in_float(int8(*model("attention")))
    assert "mask" in reasons["attention"] and reasons["norm"] == "no int8 form"


def test_infinities_stay_float():
    def logarithm(g):
        x = g.layer("log", ops.Unary("log"), g.dense("first", g.normal(4), 4, RELU))
        return [g.dense("last", x, 2)]

    assert "finite" in in_float(int8(*model(logarithm)))["last"]


def test_the_report_finds_the_costly_layers_and_its_advice_works():
    def cancelling(g):  # "bad" carries the data on an offset, which "undo" takes off again
        x = g.dense("first", g.normal(8), 8, RELU)
        for name, shift in (("bad", 400), ("undo", -400)):
            x = g.layer(
                name, ops.Linear(), x, Weight.of(np.eye(8), name=name), np.full(8, 1.0 * shift)
            )
        return [g.dense("last", x, 4)]

    graph, data = model(cancelling)
    artifact = int8(graph, data)
    report = artifact.report["quantization"]
    assert (report["rows"], report["held_back"]) == (140, 20)
    held = [data[0][6::7]]
    measured = sqnr(outputs_of(artifact.graph, held), outputs_of(graph, held))
    assert report["outputs"][0]["sqnr_db"] == pytest.approx(measured, abs=0.1)
    assert {each["layer"] for each in report["costliest_layers"][:2]} == {"bad", "undo"}
    (warning,) = artifact.warnings
    assert quality(graph, data, keep_float=warning.split("--keep-float '")[1].split("'")[0]) > 33


def test_held_back_rows_do_not_calibrate():
    graph, data = model("shared")
    other = [x.copy() for x in data]
    other[0][6::7] *= 3
    assert str(int8(graph, data).graph) == str(int8(graph, other).graph)


def test_an_input_that_makes_a_mask_stays_float():
    def masked(g):
        x = g.feed(np.where(g.random.random((g.rows, 4)) < 0.3, -1.5, g.random.random((g.rows, 4))))
        return [g.dense("only", g.where(g.binary("equal", x, -1.5), 0.0, x), 2)]

    artifact = int8(*model(masked), int8_ports=True)
    assert [port.dtype for port in (*artifact.inputs, *artifact.outputs)] == ["float32", "int8"]
    assert "input 'x' stays float32" in artifact.warnings[0]


def test_weights_alone_are_read_late_and_keep_raw_scales_out():
    graph, data = model("tabular")
    quantized = kcc.optimize(graph, quantize="weights")
    assert op_names(quantized).count("Dequantize") == 4 and "FakeQuantize" not in op_names(
        quantized
    )
    assert sqnr(outputs_of(quantized, data), outputs_of(graph, data)) > 38

    def unreadable(g):
        return [g.layer("only", ops.Linear(), g.normal(64), Weight((64, 64), None), g.weight(64))]

    assert "Dequantize" in op_names(kcc.optimize(model(unreadable)[0], quantize="weights"))


def test_a_kernel_with_raw_scales_folded_in_stays_float():
    def prices(g):
        sizes = np.geomspace(1, 1e6, 32)
        x = g.times(g.feed(sizes * g.random.normal(size=(g.rows, 32))), 1 / sizes)
        return [g.dense("only", x, 32)]

    graph, _ = model(prices)
    assert not in_float(kcc.compile(graph, "onnx", quantize="weights"))
    assert (
        "folded" in in_float(kcc.compile(kcc.optimize(graph), "onnx", quantize="weights"))["only"]
    )


@pytest.mark.parametrize("name", ["residual", "recurrent", "tabular"])
def test_a_quantised_graph_prints_parses_saves_and_pickles(name, tmp_path):
    graph, data = model(name, rows=6)
    quantized = int8(graph, data).graph
    assert str(kcc.load(str(quantized))) == str(quantized)
    quantized.save(tmp_path / "q.kcc")
    for copy in (kcc.load(tmp_path / "q.kcc"), pickle.loads(pickle.dumps(quantized))):
        assert str(copy) == str(quantized)
        assert_close(outputs_of(copy, data), outputs_of(quantized, data), 0)
    with pytest.raises(kcc.UsageError, match="quantised already"):
        kcc.optimize(quantized, quantize="weights")


def test_another_target_computes_a_quantised_graph_in_float(tmp_path):
    graph, data = model("shared", rows=6)
    quantized = kcc.optimize(graph, quantize="int8", calibrate=data)
    artifact = kcc.compile(quantized, "barracuda")
    expected = outputs_of(quantized, data)
    assert_close(run_file(artifact, tmp_path / "m.nn", data), expected)


def test_int8_is_no_type_for_a_models_own_tensors():
    graph = lowered(functional(source(3, dtype="int8"), dense("dense", "x")))
    assert graph.inputs[0].value.type.dtype == "float32"


def test_padding_that_can_win_a_max_pool_keeps_its_value():
    g, sizes = Sketch(), np.array([1, 0.3, 0.1, 0.05])
    pointwise = ops.Conv((1, 1), VALID, (1, 1))
    kernel, bias = Weight.of(g.weight(1, 1, 3, 4).read() * sizes), Weight.of(-sizes)
    y = g.unary("relu", g.layer("first", pointwise, g.batch(4, 4, 3), kernel, bias))
    y = g.pad(y, [(0, 0), (2, 2), (2, 2), (0, 0)], value=-0.05)
    y = g.layer("pool", ops.Pool("max", (2, 2), (1, 1), VALID), y)
    graph = g.finish(g.layer("last", pointwise, y, g.weight(1, 1, 4, 2), Weight.zeros(2)))
    assert quality(graph, sample_inputs(graph, batch=64), target="tflite") > 28
