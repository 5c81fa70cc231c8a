"""Hand-built graphs: the layers that they become, and that the file computes the same."""

import numpy as np
import pytest

import kcc
from kcc.backends.kerasify.ops import movement
from kcc.backends.kerasify.simulator import run_file
from kcc.compiler import ops
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import DType
from kcc.compiler.ir.weights import Weight
from support.graphs import Sketch, sample_inputs
from support.kerasify_graphs import CONV, FLAT, POOL, STEPS, VALID, conv, dense, recurrent


def test_a_plain_convnet_keeps_its_layers(layers_of):
    g = Sketch()
    x = g.unary("relu", conv(g, g.times(g.batch(9, 11, 2), 0.5)))
    x = g.add(ops.Pool("max", (2, 3), (2, 3), VALID), x)
    assert layers_of(g.finish(dense(g, x))) == [CONV, POOL, FLAT, "Dense"]


def test_strides_and_averages_of_a_large_image_stay_convolutions(layers_of):
    g = Sketch()
    x = g.unary("tanh", conv(g, g.batch(60, 50, 2), stride=2))
    x = g.unary("tanh", g.add(ops.Pool("mean", (2, 2), (2, 2), VALID), x))
    x = g.unary("relu", conv(g, x, dilation=2))
    assert layers_of(g.finish(dense(g, x))) == [CONV, CONV, CONV, FLAT, "Dense"]


def test_an_overlapping_pool_and_a_leaky_relu_stay_convolutions(layers_of):
    g = Sketch()
    x = g.unary("leaky_relu", conv(g, g.batch(50, 60, 2)), 0.2)
    x = g.add(ops.Pool("max", (3, 3), (1, 1), VALID), x)
    assert set(layers_of(g.finish(x))) == {CONV}


@pytest.mark.parametrize("offset", [0, 1])
def test_a_pool_after_a_crop(layers_of, offset):
    g = Sketch()
    x = g.slice(g.unary("relu", conv(g, g.batch(10, 8, 2))), 1, offset, 7)
    layers = layers_of(g.finish(dense(g, g.add(ops.Pool("max", (2, 2), (2, 2), VALID), x))))
    assert (POOL in layers) == (offset == 0)


def test_a_vector_input_that_is_reshaped_is_passed_as_an_image(layers_of):
    g = Sketch()
    x = g.batch(2500)
    assert layers_of(g.finish(conv(g, g.reshape(x, (x.shape[0], 50, 50, 1))))) == [CONV]


def test_padding_fits_only_a_small_image(layers_of):
    def padded(size):
        g = Sketch()
        return g.finish(conv(g, g.batch(size, size, 2), pads=((1, 1), (0, 2))))

    assert layers_of(padded(6)) == [FLAT, "Dense"]
    with pytest.raises(kcc.UnsupportedError, match=r"without padding.*past the limit"):
        layers_of(padded(40))


@pytest.mark.parametrize("fn", ["linear", "relu", "softplus", "sigmoid", "tanh"])
def test_a_simple_cell_and_a_dense_over_steps_are_lstms_of_any_length(layers_of, fn):
    g = Sketch()
    x = recurrent(g, g.batch(STEPS, 2), ops.SimpleCell(ops.Unary(fn)))
    x = g.linear(x, g.weight(3, 4), g.weight(4))
    cell = ops.LstmCell(gate=ops.Unary("hard_sigmoid", 1 / 6, 0.5))
    assert layers_of(g.finish(recurrent(g, x, cell, False))) == ["LSTM"] * 3 + [FLAT]


def test_the_graph_dialect_merges_branches(layers_of):
    g = Sketch()
    x = g.batch(40, 40, 4)
    graph = g.finish(g.plus(x, g.unary("relu", conv(g, x, size=1))))
    assert layers_of(graph, "kerasify-graph") == ["Input", CONV, "Merge", CONV]


def test_ports_that_repeat_or_go_unused(layers_of):
    g = Sketch()
    x, _ = g.batch(3, name="y"), g.batch(2, name="un\0used")
    y = dense(g, x)
    assert layers_of(g.finish(y, y, x), "kerasify-graph").count("Input") == 2


def test_the_identity_has_a_layer(layers_of):
    g = Sketch()
    assert layers_of(g.finish(g.batch(3))) == ["Activation"]


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda g, x: g.cast(g.cast(x, DType.INT32), DType.FLOAT32), "round"),
        (lambda g, x: g.reverse(x, 0), "sample by sample"),
        (lambda g, x: g.reduce("max", x, [0]), "sample by sample"),
        (lambda g, x: g.divide(1.0, x), "divide by a computed"),
        (lambda g, x: g.unary("exp", x), "no exp"),
    ],
)
def test_refusals(layers_of, build, reason):
    g = Sketch()
    with pytest.raises(kcc.UnsupportedError, match=reason):
        layers_of(g.finish(build(g, g.batch(4, 2))))


def test_drop_softmax_writes_the_logits(tmp_path):
    g = Sketch()
    logits = dense(g, g.batch(4), 6)
    graph = g.finish(g.reshape(g.add(ops.Softmax(1), logits), (logits.shape[0], 2, 3)))
    with pytest.raises(kcc.UnsupportedError, match="--drop-softmax"):
        kcc.compile(graph, "kerasify")
    artifact = kcc.compile(graph, "kerasify", drop_softmax=True)
    artifact.save(tmp_path / "m.model")
    inputs = sample_inputs(graph)
    (expected,) = evaluate(graph, inputs, [logits])
    np.testing.assert_allclose(run_file(tmp_path / "m.model", inputs)["output"], expected, 1e-5)


def test_a_large_mean_is_subtracted_before_the_next_layer(layers_of):
    g = Sketch()
    x = g.minus(g.batch(4), np.array([1e5, 2e5, 0, 0]))
    assert layers_of(g.finish(dense(g, x))) == ["Dense", "Dense"]


@pytest.mark.parametrize("stride", [1, 4])
def test_wasted_work_gets_a_warning(stride):
    g = Sketch()
    graph = g.finish(dense(g, conv(g, g.batch(100, 100, 16), filters=16, stride=stride)))
    assert ("multiply-adds" in "".join(kcc.compile(graph, "kerasify").warnings)) == (stride > 1)


def test_a_mean_of_unknown_length_asks_for_the_size():
    g = Sketch()
    with pytest.raises(kcc.UnsupportedError, match="--input-shape"):
        kcc.compile(g.finish(g.reduce("mean", g.batch(STEPS, 2), [1])), "kerasify")


@pytest.mark.parametrize("target", ["kerasify", "kerasify-graph"])
def test_a_constant_for_each_sample_is_a_bias(layers_of, target):
    g = Sketch()
    x = g.batch(3, 2)
    token = g.broadcast(g.weight(1, 1, 2), (x.shape[0], 1, 2), [x])
    assert "Dense" in layers_of(g.finish(g.concat([token, x], 1)), target)


def test_arithmetic_on_one_number_for_each_sample(layers_of):
    g = Sketch()
    x = g.batch(3)
    total, best = (g.reduce(fn, x, [1]) for fn in ("sum", "max"))
    assert "Dense" in layers_of(g.finish(g.unary("abs", g.minus(g.times(total, 0.5), best))))


def test_a_softmax_over_two_classes_is_a_sigmoid(layers_of):
    g = Sketch()
    assert layers_of(g.finish(g.add(ops.Softmax(1), dense(g, g.batch(4), 2)))) == ["Dense"]


@pytest.mark.parametrize(("rows", "width"), [(50_000, 301), (100_000, 302), (400_000, 304)])
def test_an_embedding_is_widened_until_a_float_finds_every_row(rows, width):
    g = Sketch()
    table = Weight((rows, 301), lambda: np.zeros((rows, 301)), name="table")
    ids = g.batch(3, dtype=DType.INT32)
    artifact = kcc.compile(g.finish(dense(g, g.add(ops.Gather(0), table, ids))), "kerasify")
    assert artifact.program.layers[0]["tensors"][0]["shape"] == [rows, width]
    offsets = np.arange(rows + 1, dtype=np.float32) * np.float32(width)
    assert np.array_equal(offsets.astype(np.int64), np.arange(rows + 1) * width)


def test_a_widened_embedding_gives_the_same_rows(layers_of, monkeypatch):
    monkeypatch.setattr(movement, "_EXACT_FLOATS", 8)
    g = Sketch()
    rows = g.add(ops.Gather(0), g.weight(4, 3), g.batch(5, dtype=DType.INT32))
    assert layers_of(g.finish(recurrent(g, rows, ops.LstmCell()))) == ["Embedding", "LSTM"]
