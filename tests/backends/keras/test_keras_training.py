"""What fine-tuning needs is in the file, or is reported."""

import numpy as np
import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.weights import Weight
from support.golden import case_named
from support.graphs import Sketch
from support.keras_configs import dense, functional, layer, lowered, sequential, source
from support.keras_files import Written

GATES = {"activation": "tanh", "recurrent_activation": "sigmoid"}


def model(*layers, shape=(3,), **options):
    return lowered(sequential(source(*shape), *layers), **options)


def stored(written):
    """The number of elements in the weights file that kcc's reader finds trainable."""
    loads = (node.op for node in written.read_back.nodes() if isinstance(node.op, ops.Load))
    trainable = {w.name: w.size for load in loads for w in load.weights if w.trainable}
    return sum(trainable.values())


def test_a_shared_layer_is_one_layer_called_twice():
    twice = dense("twice", "x", units=3, activation="relu")
    twice["inbound_nodes"].append([["twice", 0, 0, {}]])
    written = Written(lowered(functional(source(3), twice, outputs=[["twice", 1, 0]])))
    assert written.classes == {"twice": "Dense"} and len(written.calls("twice")) == 2


def test_a_shared_convolution_gets_a_padding_that_suits_all_its_calls():
    conv = layer("Conv1D", "conv", "x", filters=2, kernel_size=2, strides=2, padding="same")
    conv["inbound_nodes"].append([["odd", 0, 0, {}]])
    config = functional(
        source(4, 1), source(5, 1, name="odd"), conv, outputs=["conv", ["conv", 1, 0]]
    )
    written = Written(lowered(config), train=True)
    assert written["conv"]["padding"] == "same" and len(written.calls("conv")) == 2


def test_a_kernel_that_is_also_used_transposed_is_stored_once():
    g = Sketch()
    kernel = g.weight(5, 2, name="kernel")
    code = g.layer("encode", ops.Linear(), g.batch(5), kernel, g.weight(2, name="bias"))
    y = g.layer("decode", ops.Linear(), code, kernel.transpose(1, 0), Weight.zeros(5))
    assert stored(Written(g.finish(y), train=True)) == 5 * 2 + 2


def test_a_tied_embedding_is_stored_once():
    written = Written.of_case(case_named("keras3/reversible-embedding"), train=True)
    layers = case_named("keras3/reversible-embedding").load().info.layers.values()
    assert stored(written) == sum(each.parameters for each in layers)


def test_a_weight_outside_any_layer_still_trains():
    g = Sketch()
    written = Written(g.finish(g.times(g.plus(g.batch(4, 3), g.weight(4, 3, name="places")), 2.0)))
    assert stored(written) == 12


def test_a_product_a_sum_and_a_function_of_one_layer_make_a_dense():
    g = Sketch()
    x, b = g.batch(4, 3), Builder(g.graph, ("own",))
    y = b.plus(b.matmul(x, g.weight(3, 2, name="w")), g.weight(2, name="b"))
    written = Written(g.finish(b.unary("tanh", y)), train=True)
    assert (written.classes["own"], written["own"]["activation"]) == ("Dense", "tanh")
    assert written["own"]["use_bias"] and stored(written) == 8


def test_the_matrix_in_a_formula_does_not_train():
    case = case_named("tfkeras/tf222-ops-array-constants")
    layers = case.load().info.layers.values()
    assert stored(Written.of_case(case)) == sum(each.parameters for each in layers)


def test_a_kernel_that_is_derived_from_weights_is_stored_as_it_comes_out():
    g = Sketch()
    kernel = g.unary("tanh", g.constant(g.weight(2, 3, 4)))
    graph = g.finish(
        g.layer("c", ops.Conv((1,), ((0, 0),), (1,)), g.batch(5, 3), kernel, Weight.zeros(4))
    )
    with pytest.raises(kcc.UnsupportedError, match="the formula that derives its weights"):
        kcc.compile(graph, "keras", train=True)
    written = Written(graph)
    assert written["c"]["trainable"] and "derives its weights" in written.artifact.warnings[0]


def test_frozen_layers_stay_frozen():
    base = sequential(dense("a"), layer("BatchNormalization", "norm"), name="base", trainable=False)
    written = Written(model(base, dense("head")), train=True)
    assert [written[name]["trainable"] for name in ("a", "norm", "head")] == [False, False, True]


@pytest.mark.parametrize("trainable", [True, False])
@pytest.mark.parametrize(
    "change", [lambda w: w.map(np.round), lambda w: Weight.of(w.read())], ids=["computed", "new"]
)
def test_a_kernel_that_a_pass_replaced_trains_if_the_old_one_did(change, trainable):
    graph = model(dense("d", trainable=trainable, use_bias=False))
    kernel = graph["d"].operands[1]
    graph.set_operand(graph["d"], 1, Builder(graph, ("d",)).constant(change(kernel.weight)))
    assert Written(graph, train=True)["d"]["trainable"] == trainable


def test_low_rank_factors_are_two_trainable_layers():
    graph = model(dense("d", units=4, activation="relu"), shape=(6,))
    x, kernel, bias = graph["d"].operands
    u, s, v = np.linalg.svd(kernel.weight.read())
    b = Builder(graph, ("d",))
    graph.replace(graph["d"].result, b.linear(b.linear(x, u[:, :2] * s[:2]), v[:2], bias))
    written = Written(graph, train=True)
    assert written.classes == {"d": "Dense", "d_dense": "Dense"}
    assert stored(written) == 6 * 2 + 2 * 4 + 4


def test_batchnorm_that_was_called_for_inference_trains_its_scale_but_not_its_statistics():
    norm = layer("BatchNormalization", "norm", "x", keywords={"training": False})
    written = Written(lowered(functional(source(3), norm)), train=True)
    assert not written["norm"]["trainable"] and stored(written) == 6


def test_regularizers_and_constraints_are_kept():
    entry = dense(
        "d",
        activation="relu",
        kernel_regularizer={"class_name": "L1L2", "config": {"l1": 0.5, "l2": 0.25}},
        bias_regularizer={"class_name": "L1L2", "config": {"l1": 0.0, "l2": 0.75}},
        activity_regularizer={"class_name": "L1", "config": {"l1": 0.125}},
        kernel_constraint={"class_name": "MaxNorm", "config": {"max_value": 3, "axis": 0}},
    )
    config = Written(model(entry), train=True)["d"]
    keys = [key for key in config if key.endswith(("_regularizer", "_constraint"))]
    assert {key: (config[key]["class_name"], config[key]["config"]) for key in keys} == {
        "kernel_regularizer": ("L1L2", {"l1": 0.5, "l2": 0.25}),
        "bias_regularizer": ("L2", {"l2": 0.75}),
        "activity_regularizer": ("L1", {"l1": 0.125}),
        "kernel_constraint": ("MaxNorm", {"max_value": 3, "axis": 0}),
    }


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("LSTM", {"units": 2, "dropout": 0.25, "recurrent_dropout": 0.5, **GATES}),
        ("SpatialDropout1D", {"rate": 0.25}),
        ("Dropout", {"rate": 0.25, "noise_shape": [None, None, 1]}),
        ("AlphaDropout", {"rate": 0.25}),
        ("GaussianNoise", {"stddev": 0.25}),
        ("GaussianDropout", {"rate": 0.25}),
    ],
)
def test_noise_keeps_its_rates_through_a_saved_graph(kind, config, tmp_path):
    model(layer(kind, "noisy", **config), shape=(4, 3)).save(tmp_path / "model.kcc")
    written = Written(kcc.load(tmp_path / "model.kcc"), train=True)
    assert written.classes == {"noisy": kind} and config.items() <= written["noisy"].items()


@pytest.mark.parametrize(
    ("entry", "what"),
    [
        (layer("RandomHeight", "culprit", factor=0.1), "the augmentation RandomHeight"),
        (dense("culprit", kernel_constraint={"class_name": "Mine"}), "a Mine constraint"),
        (layer("GRU", "culprit", units=2, stateful=True, **GATES), "a state that lasts"),
    ],
)
def test_what_cannot_be_kept_is_refused_for_training_and_else_warned_of(entry, what):
    graph = model(entry, shape=(4, 3))
    with pytest.raises(kcc.UnsupportedError, match=f"(?s)culprit.*{what}.*leave out --train"):
        kcc.compile(graph, "keras", train=True)
    assert any(f"will train without {what}" in text for text in Written(graph).artifact.warnings)


def test_the_channels_of_a_spectrogram_share_its_kernels():
    case = case_named("options/stft-modes")
    parameters = sum(each.parameters for each in case.load().info.layers.values())
    assert stored(Written.of_case(case, train=True)) == parameters == 460


def test_a_kernel_that_a_dense_holds_twice_is_stored_once():
    g = Sketch()
    kernel = Weight.concatenate([g.weight(3, 2)] * 2, 1)
    assert stored(Written(g.finish(g.linear(g.batch(3), kernel)), train=True)) == 6


def test_a_kernel_that_a_convolution_holds_twice_is_refused_for_training():
    g = Sketch()
    kernel = Weight.concatenate([g.weight(2, 1, 4)] * 2, 1)
    conv = g.layer("c", ops.Conv((1,), ((0, 0),), (1,)), g.batch(5, 2), kernel, Weight.zeros(4))
    with pytest.raises(kcc.UnsupportedError, match="the tie between the copies"):
        kcc.compile(g.finish(conv), "keras", train=True)


def test_srelu_trains_the_four_weights_that_keras_gave_it():
    case = case_named("keras1/srelu")
    written = Written.of_case(case, train=True)
    assert stored(written) == sum(each.parameters for each in case.load().info.layers.values())
    for graph in (case.load(), written.artifact.graph):
        assert not any(x.weight.folded for n in graph.nodes() for x in n.operands if x.is_constant)


@pytest.mark.parametrize("training", [None, False, True])
def test_a_ternary_kernel_is_refused_for_training_unless_it_is_frozen(training):
    def ternary(**config):
        entry = layer("TernaryDense", "t", "x", units=2, keywords={"training": training}, **config)
        return lowered(functional(source(3), entry))

    with pytest.raises(kcc.UnsupportedError, match="the formula that derives its weights"):
        kcc.compile(ternary(), "keras", train=True)
    assert "derives its weights" in Written(ternary()).artifact.warnings[0]
    assert not Written(ternary(trainable=False), train=True)["t"]["trainable"]
