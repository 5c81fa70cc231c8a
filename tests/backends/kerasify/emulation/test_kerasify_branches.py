"""Branches, products and other recurrences in the sequential format, a chain of layers."""

import numpy as np
import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.ir.types import DType
from support.graphs import Sketch, sample_inputs
from support.kerasify_graphs import CONV, FLAT, STEPS, conv, dense, recurrent

FUNCTIONS = [
    *map(ops.Unary, ("relu", "tanh", "sigmoid", "softplus")),
    ops.Unary("elu", 0.7),
    ops.Unary("hard_sigmoid", 0.2, 0.5),
]


def residual(g, x, function):
    size = x.shape[-1]
    hidden = g.activate(function, g.linear(x, g.weight(size, 5), g.weight(5)))
    return g.plus(x, g.linear(hidden, g.weight(5, size)))


@pytest.mark.parametrize("shape", [(4,), (STEPS, 4), (3, 2, 4)], ids=["vector", "steps", "image"])
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.fn)
def test_a_skip_connection_passes_through_every_activation(layers_of, function, shape):
    g = Sketch()
    x = g.batch(*shape)
    x = recurrent(g, x, ops.LstmCell()) if len(shape) == 2 else x
    for _ in range(4):
        x = residual(g, x, function)
    assert "Merge" not in layers_of(g.finish(x))


@pytest.mark.parametrize("scale", [1e-12, 1e9])
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.fn)
def test_a_carried_value_keeps_its_digits_at_any_size(function, scale, tmp_path):
    g = Sketch()
    x = g.batch(4)
    y = g.slice(x, 1, 0, 2)
    for _ in range(3):
        y = g.activate(function, g.linear(y, g.weight(2, 2)))
    artifact = kcc.compile(g.finish(g.concat([y, g.slice(x, 1, 2, 4)], 1)), "kerasify")
    artifact.save(tmp_path / "m.model")
    (sample,) = sample_inputs(g.graph)
    sample[:, 2:] *= scale
    feed = artifact.inputs[0].from_keras(sample)
    (got,) = artifact.target.execute(tmp_path / "m.model", artifact.program, [feed])
    np.testing.assert_allclose(got[:, 2:], sample[:, 2:], rtol=1e-6)


def test_a_deep_residual_network_grows_no_wider(layers_of):
    def widest(depth):
        g = Sketch()
        x = g.batch(4)
        for _ in range(depth):
            x = residual(g, x, ops.Unary("relu"))
        layers = kcc.compile(g.finish(x), "kerasify").program.layers
        return max(layer["tensors"][0]["shape"][1] for layer in layers)

    assert widest(12) == widest(3) == 5 + 2 * 4


def test_branches_on_each_cell_of_a_large_image_stay_convolutions(layers_of):
    g = Sketch()
    x = conv(g, g.batch(60, 60, 2))
    x = g.plus(x, g.unary("tanh", conv(g, x, size=1)))
    assert set(layers_of(g.finish(conv(g, x)))) == {CONV}


def test_two_heads_on_a_large_image_keep_the_convolutions_before_them(layers_of):
    g = Sketch()
    x = g.unary("relu", conv(g, g.batch(60, 60, 2)))
    heads = [g.unary("relu", dense(g, x)), g.unary("elu", dense(g, x), 1.0)]
    assert layers_of(g.finish(g.plus(*heads)))[:3] == [CONV, FLAT, "Dense"]


def test_branches_of_wider_windows_fit_only_a_small_image(layers_of):
    def two_sizes(size):
        g = Sketch()
        x = g.batch(size, size, 2)
        wide, narrow = (g.unary("relu", conv(g, x, size=window)) for window in (3, 2))
        return g.finish(g.plus(wide, g.slice(g.slice(narrow, 1, 1, None), 2, 1, None)))

    assert set(layers_of(two_sizes(6))) == {"Dense"}
    assert "Merge" in layers_of(two_sizes(60), "kerasify-graph")
    with pytest.raises(kcc.UnsupportedError, match=r"only --target kerasify-graph.*past the limit"):
        layers_of(two_sizes(60))


def test_a_large_mean_in_a_branch_is_subtracted_before_the_next_product(layers_of):
    g = Sketch()
    x = g.batch(4)
    centred = g.minus(x, np.full(4, 1e6))
    graph = g.finish(g.plus(dense(g, centred), g.unary("relu", dense(g, g.minus(x, 1e6)))))
    layers_of(graph, inputs=[sample_inputs(graph)[0] + np.float32(1e6)])


@pytest.mark.parametrize("fn", ["swish", "hard_swish", "mish", "gelu", "gelu_tanh"])
def test_a_product_is_an_lstm_of_one_step(layers_of, fn):
    g = Sketch()
    layers = layers_of(g.finish(dense(g, g.unary(fn, dense(g, g.batch(4))))))
    assert set(layers[:-1]) == {"LSTM"}
    assert layers[-1] == "Dense"


def test_products_of_each_step_leave_the_length_open(layers_of):
    g = Sketch()
    x = g.unary("swish", g.linear(g.batch(STEPS, 2), g.weight(2, 3)))
    assert set(layers_of(g.finish(recurrent(g, g.times(x, x), ops.LstmCell())))) == {"LSTM"}


@pytest.mark.parametrize("exponent", [1, 2, 3, 6])
def test_a_whole_power_is_products(layers_of, exponent):
    g = Sketch()
    layers_of(g.finish(g.unary("power", g.batch(3), exponent)))


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: recurrent(g, x, ops.GruCell()),
        lambda g, x: recurrent(g, g.reverse(x, 1), ops.LstmCell()),
        lambda g, x: recurrent(g, x, ops.LstmCell()).node.results[2],
        lambda g, x: g.plus(x, recurrent(g, x, ops.LstmCell())),
        lambda g, x: recurrent(g, recurrent(g, x, ops.GruCell()), ops.LstmCell()),
    ],
    ids=["gru", "backwards", "cell state", "skip", "after gru"],
)
def test_a_recurrence_that_the_runtime_lacks_is_unrolled_after_an_embedding(layers_of, build):
    g = Sketch()
    x = g.add(ops.Gather(0), g.weight(4, 3), g.batch(4, dtype=DType.INT32))
    assert layers_of(g.finish(build(g, x)))[0] == "Embedding"


def test_the_fork_unrolls_a_simple_cell_of_relus(layers_of):
    g = Sketch()
    graph = g.finish(recurrent(g, g.batch(4, 2), ops.SimpleCell(ops.Unary("relu"))))
    assert "Merge" in layers_of(graph, "kerasify-graph")


@pytest.mark.parametrize(
    ("steps", "reason"), [(STEPS, "--input-shape"), (32, "added weights"), (5000, "added weights")]
)
def test_a_long_gru_is_refused(steps, reason):
    g = Sketch()
    graph = g.finish(recurrent(g, g.batch(steps, 8), ops.GruCell(), units=32))
    with pytest.raises(kcc.UnsupportedError, match=reason):
        kcc.compile(graph, "kerasify")


def test_an_unrolled_layer_carries_the_steps_and_not_their_wider_projections():
    g = Sketch()
    graph = g.finish(recurrent(g, g.batch(20, 1), ops.GruCell(), sequences=False, units=8))
    layers = kcc.compile(graph, "kerasify").program.layers
    assert max(layer["tensors"][0]["shape"][1] for layer in layers) <= 20 + 4 * 8
