"""On years, coordinates, prices, pixels, traces and constant columns, -O2 is as right as -O0."""

import numpy as np
import pytest
from hypothesis import assume, given, strategies

import kcc
from kcc.compiler import ops
from kcc.compiler.errors import TypeRuleError
from kcc.compiler.ir.interpreter import evaluate
from support.graphs import Sketch, assert_close, op_names
from support.passes import conv, dense
from support.realistic import batch_normalization, normalization, realistic_graph


@strategies.composite
def models(draw):
    try:
        return realistic_graph(lambda count: draw(strategies.integers(0, count - 1)))
    except TypeRuleError:
        return assume(False)


def compiled(graph, **options):
    return kcc.compile(graph, "onnx", **options).graph


def error(graph, reference, inputs):
    pairs = zip(evaluate(graph, inputs), evaluate(reference, inputs), strict=True)
    return max(np.abs(got - right).max() / max(np.abs(right).max(), 1e-3) for got, right in pairs)


@given(models())
def test_optimising_keeps_the_outputs(model):
    graph, inputs = model
    assert_close(evaluate(kcc.optimize(graph), inputs), evaluate(graph, inputs))


@given(models(), strategies.booleans())
def test_optimising_costs_float16_nothing_more(model, optimised_before):
    graph, inputs = model
    # Only where no comparison sits on the rounded values.
    assume(not {"Cast", "Where", "ArgReduce", "TopK"} & set(op_names(graph)))
    assume(not any(getattr(node.op, "has_mask", False) for node in graph.nodes()))
    plain = error(compiled(graph, opt_level=0, compress_f16=True), graph, inputs)
    start = kcc.optimize(graph) if optimised_before else graph
    assert error(compiled(start, compress_f16=True), graph, inputs) <= max(1e-2, 8 * plain)


def table(*columns):
    random = np.random.default_rng(0)
    data = [centre + spread * random.normal(size=64) for centre, spread in columns]
    return np.stack(data, -1).astype(np.float32)


@pytest.mark.parametrize("scaler", [normalization, batch_normalization])
@pytest.mark.parametrize(
    ("column", "folds", "folds_in_float16"),
    [
        ((0.5, 1), True, True),
        ((127.5, 70), True, True),
        ((1013, 30), True, False),
        ((0, 5e7), True, False),
        ((48.85, 0.05), False, False),
        ((24, 0), False, False),
    ],
)
def test_a_column_is_folded_as_far_as_the_stored_type_allows(
    scaler, column, folds, folds_in_float16
):
    data = table((0, 1), column)
    g = Sketch()
    graph = g.finish(dense(g, scaler(g, g.batch(2), data.astype(np.float64)), units=8))
    for half, expected, tolerance in ((False, folds, 1e-5), (True, folds_in_float16, 2e-3)):
        result = compiled(graph, compress_f16=half)
        assert (op_names(result) == ["Linear"]) == expected
        assert error(result, graph, [data]) < tolerance


@pytest.mark.parametrize("half", [False, True])
def test_the_usual_scaling_of_pixels_folds(half):
    g = Sketch()
    graph = g.finish(conv(g, g.divide(g.minus(g.batch(5, 5, 3), 127.5), 127.5)))
    assert op_names(kcc.optimize(graph, passes=["fold-scale", *["compress-f16"] * half])) == [
        "Conv"
    ]


def test_a_mean_is_judged_by_the_weights_that_read_it():
    g = Sketch()
    graph = g.finish(g.linear(g.minus(g.batch(2), 2.35), g.weight(2, 4, low=500, high=900)))
    assert op_names(kcc.optimize(graph)) == ["Binary", "Linear"]


@pytest.mark.parametrize("scale", [1e6, 1e-8])
def test_no_fold_takes_a_weight_out_of_float16(scale):
    g = Sketch()
    before, after = dense(g, g.times(g.batch(2), scale)), g.batch(2, name="z")
    graph = g.finish(before, g.times(g.linear(after, g.weight(2, 2)), scale))
    inputs = [table((0, 1 / scale), (0, 1 / scale)), table((0, 1), (0, 1))]
    result = compiled(graph, compress_f16=True)
    for got, right in zip(evaluate(result, inputs), evaluate(graph, inputs), strict=True):
        assert np.abs(got - right).max() < 2e-3 * np.abs(right).max()


def test_wide_statistics_stay_exact_in_float16():
    data = np.random.default_rng(0).normal(1013, 2, (8, 2000))
    for scaler in (normalization, batch_normalization):
        g = Sketch()
        graph = g.finish(scaler(g, g.batch(2000), data))
        result = kcc.optimize(graph, passes=["compress-f16"])
        assert error(result, graph, [data.astype(np.float32)]) == 0


def test_scales_stay_apart_before_a_step():
    g = Sketch()
    tens = g.divide(g.minus(g.batch(2), np.array([3.0, 1.0])), np.array([41.0, 47.0]))
    graph = g.finish(g.unary("floor", tens))
    whole = [np.array([3, 1]) + np.array([41, 47]) * np.arange(50.0)[:, None]]
    assert error(kcc.optimize(graph), graph, whole) == 0


def test_a_mean_pool_does_not_come_before_a_large_shift():
    g = Sketch()
    x = g.add(ops.ChannelAffine(2), g.batch(50, 1), np.array([100.0]), np.array([-1e5]))
    assert op_names(kcc.optimize(g.finish(g.reduce("mean", x, [1])))) == ["ChannelAffine", "Reduce"]


@pytest.mark.parametrize("target", ["onnx", "barracuda"])
@pytest.mark.parametrize("column", [(1013, 30), (0, 5e7), (48.85, 0.05)])
@pytest.mark.parametrize("optimised_before", [False, True])
def test_the_written_float16_file_is_right_on_the_data(target, column, optimised_before):
    data = table((0, 1), column)
    g = Sketch()
    graph = g.finish(dense(g, normalization(g, g.batch(2), data.astype(np.float64)), units=8))
    recorded = {"in_0": data, "out_0": evaluate(graph, [data])[0]}
    start = kcc.optimize(graph) if optimised_before else graph
    artifact = kcc.compile(start, target, compress_f16=True)
    checked = kcc.verify(artifact, recorded=recorded, tolerance=2e-3).checked
    assert f"the written {target} file" in checked
