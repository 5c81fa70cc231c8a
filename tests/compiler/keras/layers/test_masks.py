"""Masks and states, where releases of Keras differ. The cell adds its input to its state."""

import numpy as np
import pytest

import kcc
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.interpreter import evaluate
from support.graphs import assert_close
from support.keras_configs import functional, layer, listed, lowered, sequential, source

SUMS = [np.ones((1, 1)), np.ones((1, 1)), np.ones(1)]  # state + input + 1
STEPS = np.array([0.0, 2.0, 0.0, 4.0]).reshape(1, 4, 1)


def summing(name, *sources, **config):
    return layer("SimpleRNN", name, *sources, units=1, return_sequences=True, **config)


def flat(graph, *inputs):
    return [y.ravel().tolist() for y in evaluate(graph, inputs)]


@pytest.mark.parametrize(
    ("version", "expected"),
    [("2.2.4", [10, 13, 13, 18]), ("2.13.1", [0, 13, 13, 18]), ("3.10.0", [11, 14, 15, 20])],
)
def test_a_mask_together_with_an_initial_state(version, expected):
    layers = source(4, 1), source(1, name="h"), layer("Masking", "m", "x"), summing("y", "m", "h")
    graph = lowered(functional(*layers), listed(y=SUMS), version)
    assert flat(graph, STEPS, [[10.0]]) == [expected]


def test_a_mask_value_for_each_feature():
    layers = layer("Masking", "m", mask_value=[0, 2049.0]), layer("GlobalAveragePooling1D", "mean")
    graph = lowered(sequential(source(3, 2), *layers), listed(), "3.6.0")
    steps = np.array([[[0, 2049], [2049, 0], [1, 2049]]], np.float32)
    assert flat(graph, steps) == [[1025, 1024.5]]
    in_float16 = kcc.compile(graph, "onnx", compress_f16=True).graph
    assert flat(in_float16, steps) == [[1025, 1024.5]]


@pytest.mark.parametrize(("version", "mean"), [("3.15.0", 5.5), ("3.16.0", 3.5)])
def test_whether_a_recurrent_layer_passes_its_mask_on(version, mean):
    layers = layer("Masking", "m"), summing("y"), layer("GlobalAveragePooling1D", "mean")
    graph = lowered(sequential(source(4, 1), *layers), listed(y=SUMS), version)
    assert flat(graph, STEPS) == [[mean]]


@pytest.mark.parametrize(("version", "mean"), [("2.13.1", 8), ("3.3.3", 2.5), ("3.4.0", 5)])
def test_how_add_joins_masks(version, mean):
    masks = layer("Masking", "a", "x"), layer("Masking", "b", "other")
    rest = layer("Add", "sum", "a", "b"), layer("GlobalAveragePooling1D", "mean", "sum")
    config = functional(source(4, 1), source(4, 1, name="other"), *masks, *rest)
    other = np.array([0.0, 0.0, 0.0, 4.0]).reshape(1, 4, 1)
    assert flat(lowered(config, listed(), version), STEPS, other) == [[mean]]


@pytest.mark.parametrize(
    ("version", "expected"), [("2.3.1", [8, 11, 8, 13]), ("2.4.0", [0, 11, 0, 13])]
)
def test_bidirectional_gives_zeros_at_masked_steps_since_tf_keras(version, expected):
    both = layer("Bidirectional", "y", layer=summing("inner"), merge_mode="sum")
    config = sequential(source(4, 1), layer("Masking", "m"), both)
    assert flat(lowered(config, listed(y=SUMS * 2), version), STEPS) == [expected]


@pytest.mark.parametrize(("version", "share"), [("3.9.2", 0.25), ("3.10.0", 0)])
def test_softmax_of_a_row_that_is_all_masked(version, share):
    softmax = layer("Softmax", "y", "x", keywords={"mask": ["keep", 0, 0]})
    config = functional(source(4), source(4, name="keep", dtype="bool"), softmax)
    keep = np.array([[0, 0, 0, 0], [1, 0, 0, 1]], bool)
    got = evaluate(lowered(config, listed(), version), [np.zeros((2, 4)), keep])
    assert_close(got, [[[share] * 4, [0.5, 0, 0, 0.5]]])


@pytest.mark.parametrize(("version", "units"), [("2.1.5", [2, 3, 3]), ("2.2.4", [3, 3, 2])])
def test_the_order_of_a_stacks_states(version, units):
    cells = [layer("LSTMCell", "low", units=3), layer("GRUCell", "high", units=2)]
    stack = layer("StackedRNNCells", "stack", cells=cells)
    config = sequential(source(4, 1), layer("RNN", "y", cell=stack, return_state=True))
    assert [port.value.shape[1] for port in lowered(config, version=version).outputs[1:]] == units


def test_a_cell_cannot_hold_softmax():
    with pytest.raises(UnsupportedError, match=r"'y'.*activation"):
        lowered(sequential(source(4, 1), summing("y", activation="softmax")))


def test_a_guessed_release_of_keras_3_is_a_warning_only_where_a_mask_counts():
    first = layer("InputLayer", "x", batch_shape=[None, 4, 1])
    assert not lowered(sequential(first, summing("y")), version="").warnings
    first["config"]["optional"] = False
    pooled = layer("GlobalAveragePooling1D", "z")
    masked = sequential(first, layer("Masking", "m"), summing("y"), pooled)
    assert "differs at layer 'z'" in lowered(masked, version="").warnings[0]


def test_maximum_skips_a_masked_operand_since_keras_3_4():
    masks = layer("Masking", "a", "x"), layer("Masking", "b", "other")
    sources = source(4, 1), source(4, 1, name="other")
    config = functional(*sources, *masks, layer("Maximum", "y", "a", "b"))
    inputs = -STEPS, np.array([-1.0, -3.0, 0.0, 0.0]).reshape(1, 4, 1)
    assert flat(lowered(config, listed(), "3.3.3"), *inputs) == [[0, -2, 0, 0]]
    assert flat(lowered(config, listed(), "3.4.0"), *inputs) == [[-1, -2, 0, -4]]


def test_group_normalization_under_a_mask_is_refused_where_keras_uses_the_mask():
    norm = layer("GroupNormalization", "y", groups=1)
    config = sequential(source(4, 2), layer("Masking", "m"), norm)
    for version in ("2.13.1", "3.0.5"):
        assert lowered(config, version=version).outputs
    with pytest.raises(UnsupportedError, match="under a mask"):
        lowered(config, version="2.14.0")
