"""What a plugin's lowering can do with masks, built-in layers and cells."""

import numpy as np
import pytest

import kcc
from support.graphs import assert_close
from support.keras_configs import layer, listed, lowered, sequential, source

pytestmark = pytest.mark.usefixtures("own_registry")


def _pool(layer, b, x):
    return b.reduce("sum", x, [1], keepdims=True)


def _scale(layer, b, x):
    return b.linear(b.times(x, 2.0), layer.weight("kernel", (3, 3)))


def _reading(layer, b, x):
    return _pool(layer, b, b.where(b.expand_dims(layer.masks[0], 2), x, 0.0))


def _ignoring(layer, b, x):
    layer.ignore("mask")
    return _pool(layer, b, x)


@pytest.mark.parametrize(
    ("function", "keeps_mask", "before", "warns"),
    [
        (_pool, False, "Masking", True),
        (_pool, True, "Masking", True),
        (_scale, False, "Masking", True),
        (_scale, True, "Masking", False),
        (_reading, False, "Masking", False),
        (_ignoring, False, "Masking", False),
        (_pool, False, "ReLU", False),
    ],
)
def test_a_mask_that_is_not_read(function, keeps_mask, before, warns):
    kcc.lowers("Own", keeps_mask=keeps_mask)(function)
    graph = lowered(sequential(source(4, 3), layer(before, "first"), layer("Own", "own")))
    assert any("a mask reaches layer 'own'" in text for text in graph.warnings) == warns


def test_a_lowering_calls_the_built_in_layer_that_it_hides():
    @kcc.lowers("Dense")
    def twice(layer, b, x):
        first = kcc.builtin_layer(layer, "first", "Dense", 1, activation="relu", use_bias=False)
        second = kcc.builtin_layer(layer, "second", "Dense", 1)
        return second.call(b, *first.call(b, x))

    weights = listed(own=[[[2.0]], [[30.0]], [5.0]])
    graph = lowered(sequential(source(1), layer("Dense", "own")), weights)
    assert_close([kcc.run(graph, np.array([[-7.0], [7.0]]))], [[[5.0], [425.0]]])


def test_a_built_in_layer_that_does_not_exist():
    kcc.lowers("Own")(lambda layer, b, x: kcc.builtin_layer(layer, "inner", "Dens", 1))
    with pytest.raises(kcc.UsageError, match="'Dens', no layer of Keras"):
        lowered(sequential(source(1), layer("Own", "own")))


def _step(layer, b, x, states):
    state = b.plus(b.times(x, layer.weight("gain", (layer.get("units", int),))), states[0])
    return b.times(state, 10.0), [state]


def _recurrent_model():
    cell = layer("Adder", "cell", units=1)
    rnn = layer("RNN", "rnn", cell=cell, return_sequences=True)
    return lowered(
        sequential(source(3, 1), layer("Masking", "mask", mask_value=9), rnn), listed(rnn=[[2.0]])
    )


def test_a_cell():
    kcc.lowers("Adder", state_size=lambda layer: layer.get("units", int))(_step)
    steps = np.array([[[4.0], [9.0], [-7.0]]])
    assert_close([kcc.run(_recurrent_model(), steps)], [[[[80.0], [80.0], [-60.0]]]])


def test_a_cell_without_a_state_size():
    kcc.lowers("Adder")(_step)
    with pytest.raises(kcc.UnsupportedError, match="a lowering with a state_size"):
        _recurrent_model()
