"""Where releases of Keras differ. The files in `releases` were saved by the releases they name."""

import base64
import copy
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import kcc
from kcc.compiler.errors import InputError, UnsupportedError, UsageError
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.keras.containers.read import read_model
from support.cli import kcc_command
from support.functions import code_of
from support.golden import Case
from support.graphs import assert_close
from support.keras_configs import dense, functional, layer, listed, lowered, sequential, source

SAVED = Path(__file__).parent / "releases"
UNVERSIONED = ["random-crop-json-3.5.0", "unit-norm-json-3.5.0"]
VERSIONED = sorted({path.name for path in SAVED.iterdir()} - {*UNVERSIONED, "dropout-training"})
X = np.array([[1, -2], [3, 5], [8, 0]], np.float32)
STANDARD = (X - X.mean(0)) / X.std(0)
TRAINING = {"training": True}


def saved(name):
    return Case.read(SAVED / name)


def run(config, x=X, version="3.16.0", **options):
    return evaluate(lowered(config, version=version, **options), [x])


def norm(name, *sources, **config):
    """With its first weights, it is the identity unless it uses the batch's statistics."""
    return layer("BatchNormalization", name, *sources, epsilon=1e-9, **config)


@pytest.mark.parametrize("name", VERSIONED)
def test_a_file_computes_what_its_release_did(name):
    case = saved(name)
    case.check(evaluate(case.load(), case.inputs))


@pytest.mark.parametrize("name", UNVERSIONED)
def test_a_guess_that_decides_a_result_is_a_warning_until_the_version_is_given(name):
    case = saved(name)
    (warning,) = case.load().warnings
    assert "--keras-version" in warning
    assert name.split("-")[0] in warning
    graph = case.load(keras_version="3.5")
    assert not graph.warnings
    case.check(evaluate(graph, case.inputs))


def test_the_command_line_takes_the_version():
    case = saved("unit-norm-json-3.5.0")
    words = case.model, "--verify-with", case.folder / "io.npz"
    words += "--weights", case.folder / "model.weights.h5"
    kcc_command(*words, status=4)
    kcc_command(*words, "--keras-version", "3.5.0")


@pytest.mark.parametrize("version", ["3", "latest", "4.0", 3.1, "2.15"])
def test_a_version_that_cannot_be_right_is_refused(version):
    with pytest.raises(UsageError, match="version"):
        saved("unit-norm-json-3.5.0").load(keras_version=version)


def test_a_guess_that_decides_nothing_is_silent():
    first = layer("InputLayer", "x", batch_shape=[None, 2], optional=False)
    config = sequential(first, dense("a", activation="relu"), norm("b"))
    assert not lowered(config, version="").warnings


def test_weights_that_suit_another_release_point_to_the_version():
    policy = {"class_name": "DTypePolicy", "config": {"name": "float32"}}
    first = layer("InputLayer", "x", batch_shape=[None, 4, 4, 1])
    crop = layer("RandomCrop", "crop", height=2, width=2, dtype=policy)
    config = sequential(first, crop, layer("Flatten", "flat"), dense("y", use_bias=False))
    with pytest.raises(InputError, match="--keras-version"):
        lowered(config, listed(y=[np.ones((4, 2), np.float32)]), version="")


def test_a_training_argument_that_may_be_only_a_default_does_not_stop_a_guess():
    config = json.loads(saved("random-crop-json-3.5.0").model.read_text())
    config["config"]["layers"][0]["config"]["optional"] = False
    (warning,) = lowered(config, version="").warnings
    assert "assumes 3.15" in warning
    assert "training=True" in warning


@pytest.mark.parametrize(
    ("version", "expected"), [("2.13.1", STANDARD), ("3.15.0", X), ("3.16.0", STANDARD)]
)
def test_a_saved_mode_follows_the_release(version, expected):
    config = functional(source(2), norm("y", "x", keywords=TRAINING))
    assert_close(run(config, version=version), [expected])
    assert_close(run(config, version=version, inference=True), [X])


@pytest.mark.parametrize("version", ["2.13.1", "3.16.0"])
def test_random_training_is_refused_unless_compiled_for_inference(version):
    config = functional(source(2), layer("Dropout", "y", "x", keywords=TRAINING, rate=0.5))
    with pytest.raises(UnsupportedError, match=r"training=True.*--inference"):
        run(config, version=version)
    assert_close(run(config, version=version, inference=True), [X])


def test_the_command_line_compiles_for_inference(tmp_path):
    words = saved("dropout-training").model, "--target", "onnx", "-o", tmp_path / "m.onnx"
    assert "--inference" in kcc_command(*words, status=3).err
    kcc_command(*words, "--inference", "--verify")
    assert kcc.compile(words[0], "onnx", inference=True).outputs


@pytest.mark.parametrize(
    ("version", "keywords", "expected"),
    [("3.16.0", {}, STANDARD), ("3.16.0", {"training": False}, X), ("2.13.1", {}, X)],
)
def test_in_keras_3_16_a_saved_mode_reaches_later_layers(version, keywords, expected):
    idle = layer("Dropout", "a", "x", keywords=TRAINING, rate=0.0)
    config = functional(source(2), idle, norm("y", "a", keywords=keywords))
    assert_close(run(config, version=version), [expected])


@pytest.mark.parametrize(("order", "expected"), [("ab", 2 * STANDARD), ("ba", X + STANDARD)])
def test_later_is_by_kerass_order_and_not_the_files(order, expected):
    branches = norm("a", "x", keywords=TRAINING), norm("b", "x")
    assert_close(run(functional(source(2), *branches, layer("Add", "y", *order))), [expected])


def test_the_batchs_statistics_leave_out_masked_steps():
    config = functional(source(2, 2), layer("Masking", "m", "x"), norm("y", "m", keywords=TRAINING))
    (y,) = run(config, np.stack([X, np.zeros_like(X)], 1))
    assert_close([y[:, 0]], [STANDARD])


def test_the_statistics_of_each_step_are_refused():
    steps = layer("TimeDistributed", "y", "x", keywords=TRAINING, layer=norm("inner"))
    with pytest.raises(UnsupportedError, match="each step"):
        lowered(functional(source(3, 2), steps), version="3.16.0")


def test_a_lambda_is_told_the_saved_mode():

    code = base64.b64encode(code_of("x * 2 if training else x", "x, training")).decode()
    doubling = layer("Lambda", "y", "x", keywords=TRAINING, function=[code, None, None])
    assert_close(run(functional(source(2), doubling), version="2.13.1"), [2 * X])
    assert_close(run(functional(source(2), doubling), version="2.13.1", inference=True), [X])


@pytest.mark.parametrize(("version", "expected"), [("3.15.0", [0.5, 0]), ("3.16.0", [0.75, 0.25])])
def test_sparsemax_follows_the_release(version, expected):
    config = sequential(source(2), layer("Activation", "y", activation="sparsemax"))
    assert_close(run(config, np.float32([[0.5, 0]]), version), [np.float32([expected])])


@pytest.mark.parametrize(("version", "corner"), [("2.0.3", 1), ("2.0.4", 4 / 9)])
def test_theano_counts_the_padding_of_an_average_from_2_0_4(version, corner):
    pool = layer("AveragePooling2D", "y", pool_size=[3, 3], strides=[1, 1], padding="same")
    ones = np.ones((1, 3, 3, 1), np.float32)
    (y,) = run(sequential(source(3, 3, 1), pool), ones, version, backend="theano")
    assert y[0, 0, 0, 0] == pytest.approx(corner)


@pytest.mark.parametrize(("version", "middle"), [("3.5.0", [0, 2]), ("3.6.0", [1, 2])])
def test_resizing_casts_integers_back_with_a_warning(version, middle):
    resizing = layer("Resizing", "y", height=1, width=4)
    graph = lowered(sequential(source(1, 2, 1, dtype="uint8"), resizing), version=version)
    (y,) = evaluate(graph, [np.uint8([0, 3]).reshape(1, 1, 2, 1)])
    assert y.ravel().tolist() == [0, *middle, 3]
    assert "predict()" in graph.warnings[0]


def activated(name, module="builtins"):
    function = {"module": module, "class_name": "function", "config": name}
    return sequential(source(2), layer("Activation", "y", activation=function))


@pytest.mark.parametrize(
    ("name", "expected", "warns"),
    [
        ("softmax_v2", np.exp(X) / np.exp(X).sum(1, keepdims=True), False),
        ("crelu_v2", np.maximum(np.hstack([X, -X]), 0), False),
        ("sin", np.sin(X), True),
        ("identity", X, True),
        ("swish", X / (1 + np.exp(-X)), True),
    ],
)
def test_tensorflows_functions_serve_as_activations(name, expected, warns):
    graph = lowered(activated(name))
    assert_close(evaluate(graph, [X]), [expected])
    assert bool(graph.warnings) == warns


@pytest.mark.parametrize("config", [activated("sin", "mine"), activated("Mine>softmax_v2")])
def test_a_function_that_the_file_shows_to_be_the_users_is_refused(config):
    with pytest.raises(UnsupportedError, match="activation"):
        lowered(config)


@pytest.mark.parametrize("text", ["-1\n5\nforty\n9", "-1\n5"])
def test_a_damaged_vocabulary_is_reported(text, tmp_path):
    with zipfile.ZipFile(saved("integer-lookup").model) as archive:
        archive.extractall(tmp_path)
    (tmp_path / "assets/layers/integer_lookup/vocabulary.txt").write_text(text)
    with pytest.raises(InputError, match=r"vocabulary\.txt"):
        kcc.load(tmp_path)
    shutil.rmtree(tmp_path / "assets")
    with pytest.raises(UnsupportedError, match="no vocabulary"):
        kcc.compile(tmp_path, "onnx")


def test_replicas_that_do_not_cover_the_batch_are_not_merged():
    config = copy.deepcopy(read_model(saved("multi-gpu").model).config)
    assert "multi_gpu_model" in lowered(config, version="2.2.4").warnings[0]
    config["config"]["layers"][2]["config"]["arguments"]["i"] = 0
    with pytest.raises(UnsupportedError, match="lambda"):
        lowered(config, version="2.2.4")


def test_a_subclass_with_its_whole_graph_is_compiled_with_a_warning():
    assert "overrides call()" in saved("train-step-only").load().warnings[0]
    chain = sequential(source(2, name="i"), layer("ReLU", "relu"), name="inner", called_on=["x"])
    del chain["config"]["layers"][0]["inbound_nodes"]
    config = functional(source(2), {**chain, "class_name": "Chain"})
    assert_close(run(config), [np.maximum(X, 0)])


def test_a_subclass_with_a_mere_list_of_layers_is_refused():
    ensemble = {**sequential(dense("a"), dense("b")), "class_name": "Ensemble"}
    with pytest.raises(UnsupportedError, match="subclassed"):
        lowered(ensemble)
