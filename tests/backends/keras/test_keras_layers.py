"""The file looks like the model, and kcc reads the same function back from it."""

import numpy as np
import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from support.cli import DIGITS
from support.golden import case_named, cases
from support.graphs import Sketch
from support.keras_configs import dense, functional, layer, lowered, sequential, source
from support.keras_files import Written
from support.op_graphs import GRAPHS

WHOLE = [
    *("attention-additive", "attention-dot", "augmentation", "batchnorm-options", "convlstm2d"),
    *("bidirectional-merge-modes", "bidirectional-states", "channels-first-convnet", "crnn"),
    *("conv1d-causal", "conv2d-groups", "depthwise2d", "dot-matrices", "group-query-attention"),
    *("groupnorm", "groupnorm-axis", "gru", "leaky-elu-prelu", "mask-zero-bidirectional"),
    *("mask-zero-pooling", "masking-lstm", "masking-value", "merges", "mha-self", "mobilenet-se"),
    *("repeat-vector-autoencoder", "reshaping-2d", "rms-unit-norm", "rnn-backwards", "seq2seq"),
    *("separable2d", "transformer", "transpose2d-output-padding", "unet"),
]


@pytest.mark.parametrize("name", WHOLE)
def test_each_layer_comes_back_under_its_name_and_class(name):
    case = case_named(f"keras3/{name}")
    layers = case.load().info.layers.values()
    wanted = {each.name: each.class_name for each in layers if each.class_name != "InputLayer"}
    classes = Written.of_case(case).classes
    assert {name: classes.pop(name, None) for name in wanted} == wanted
    assert set(classes.values()) <= {"Identity", "Reshape"}  # to name an output, or to add an axis


@pytest.mark.parametrize("case", [*cases()[::16], *cases("*/*dynamic*", "*/*masked*")], ids=str)
def test_a_golden_case_is_read_back_and_has_no_lambda(case):
    assert "Lambda" not in Written.of_case(case).classes.values()


@pytest.mark.parametrize(
    "name", ["unary", "binary", "selection", "movement", "products", "odd_ports"]
)
def test_ops_with_no_layer_are_read_back(name):
    assert Written(GRAPHS[name]()).entries


@pytest.mark.parametrize("level", [0, 1, 2])
def test_no_level_changes_the_structure(level):
    graph = kcc.load(DIGITS)
    classes = Written(graph, opt_level=level).classes
    assert {"BatchNormalization", "Dropout", "Flatten"} <= set(classes.values())
    assert classes == {name: graph.info.class_of(name) for name in classes}


def test_a_pass_that_is_named_still_runs():
    classes = Written(kcc.load(DIGITS), add_passes=["fuse-batchnorm"]).classes.values()
    assert "BatchNormalization" not in classes and "Dropout" in classes


def test_a_graph_that_was_optimised_goes_back_too():
    written = Written(kcc.optimize(kcc.load(DIGITS)))
    assert list(written.classes) == ["conv", "relu", "pool", "scores_flatten", "scores"]


def test_an_activation_stays_where_it_was():
    entries = dense("a", activation="relu"), dense("b"), layer("Activation", "c", activation="tanh")
    written = Written(lowered(sequential(source(3), *entries, dense("d", activation="softmax"))))
    assert [written[name]["activation"] for name in "abcd"] == ["relu", "linear", "tanh", "softmax"]


def test_a_linear_activation_is_kept_for_its_name():
    config = sequential(source(3), dense("a"), layer("Activation", "out", activation="linear"))
    assert Written(lowered(config)).classes == {"a": "Dense", "out": "Activation"}


def test_the_old_hard_sigmoid_of_a_gate_is_made_up_for_by_its_weights():
    written = Written.of_case(case_named("keras1/lstm-cpu"))
    lstms = [name for name, kind in written.classes.items() if kind == "LSTM"]
    assert lstms and {written[name]["recurrent_activation"] for name in lstms} == {"hard_sigmoid"}


def test_a_mask_is_made_by_the_embedding_and_handed_to_the_recurrent_layer():
    embedding = layer("Embedding", "words", input_dim=5, output_dim=3, mask_zero=True)
    lstm = layer("LSTM", "reader", units=2, activation="tanh", recurrent_activation="sigmoid")
    written = Written(lowered(sequential(source(6, dtype="int32"), embedding, lstm)))
    assert written["words"]["mask_zero"] and "mask" in written.calls("reader")[0]["kwargs"]


def test_masked_attention_of_keras_2_with_dropout_is_still_one_layer():
    embedding = layer("Embedding", "words", "x", input_dim=5, output_dim=4, mask_zero=True)
    keywords = {"value": ["words", 0, 0]}
    heads = {"num_heads": 2, "key_dim": 3, "dropout": 0.25}
    attention = layer("MultiHeadAttention", "mix", "words", keywords=keywords, **heads)
    graph = lowered(functional(source(6, dtype="int32"), embedding, attention))
    written = Written(graph, [np.array([[3, 1, 2, 0, 0, 0], [0] * 6], np.int32)], train=True)
    assert written.classes["mix"] == "MultiHeadAttention" and written["mix"]["dropout"] == 0.25
    assert any("sample_weight" in warning for warning in written.artifact.warnings)


def test_nested_layers_keep_their_own_names_where_those_differ():
    inner = sequential(dense("same"), dense("own"), name="base")
    written = Written(lowered(sequential(source(3), inner, dense("same"))))
    assert list(written.classes) == ["base_same", "own", "same"]


def test_any_name_becomes_one_that_every_backend_takes():
    written = Written(lowered(sequential(source(3), dense("a b"), dense("a_b"), dense("_c.d"))))
    assert list(written.classes) == ["a_b_2", "a_b", "layer_c_d"]


def test_outputs_have_the_names_of_the_ports():
    g = Sketch()
    y = g.layer("body", ops.Unary("tanh"), x := g.batch(3))
    written = Written(g.finish(y, y, x))
    assert [port.name for port in written.artifact.outputs] == ["y", "y1", "y2"]


def test_states_become_ports_and_the_batch_can_be_fixed():
    graph = case_named("keras3/rnn-stateful").load(stateful=True)
    written = Written(graph, stateful=True, train=True, batch_size=3)
    ports = written.artifact.inputs
    assert [bool(port.state) for port in ports] == [False, True, True, True]
    assert [written[port.name]["batch_shape"] for port in ports] == [[*p.shape] for p in ports]
    assert {port.shape[0] for port in ports} == {3}


def test_several_dynamic_sizes_are_unfolded_without_reading_them():
    graph = case_named("keras3/dynamic-image").load()
    (x,) = (port.value for port in graph.inputs)
    b = Builder(graph, ("pixels",))
    rows = b.unary("tanh", b.reshape(x, (-1, x.shape[3])))
    b.output("pixels", b.reshape(rows, x.shape, like=[x]))
    assert "Take" in Written(graph, case_named("keras3/dynamic-image").inputs).text


@pytest.mark.parametrize("steps", [2, None])
def test_a_conv_lstm_on_frames_of_any_size_is_refused_since_keras_could_not_load_it(steps):
    gates = {"activation": "tanh", "recurrent_activation": "sigmoid"}
    entry = layer("ConvLSTM2D", "frames", filters=2, kernel_size=3, padding="same", **gates)
    with pytest.raises(kcc.UnsupportedError, match=r"'frames'.*give --input-shape"):
        kcc.compile(lowered(sequential(source(steps, None, None, 1), entry)), "keras")
