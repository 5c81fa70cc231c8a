import json

import pytest

import kcc
from kcc.backends.common.training.losses import choose_losses
from kcc.backends.common.training.solver import choose_optimizer
from kcc.compiler.errors import InputError, UnsupportedError, UsageError
from kcc.compiler.ir.training_spec import Loss, Schedule
from support.training import compiled_with as info


def saved(class_name, /, **config):
    return {"class_name": class_name, "config": config}


@pytest.mark.parametrize(
    "spec",
    [
        "mse",
        "MSE",
        "mean_squared_error",
        saved("MeanSquaredError", reduction="auto", name="mine"),
        {"class_name": "function", "config": "mean_squared_error"},
        ["mse"],
        {"y": "mse"},
        {"class_name": "__tuple__", "config": {"value": ["mse"]}},
    ],
)
def test_every_spelling_of_a_loss(spec):
    assert choose_losses(info(loss=spec), ["y"], None) == [Loss("mse")]


def test_losses_and_weights_go_by_output():
    model = info(loss={"c": "mae", "a": "hinge"}, loss_weights=[2, 1, 0.5])
    assert choose_losses(model, "abc", None) == [Loss("hinge", 2), None, Loss("mae", 0.5)]


@pytest.mark.parametrize("text", ["none,binary_crossentropy:from_logits", "b=bce:from_logits=true"])
def test_the_flag_replaces_the_loss(text):
    losses = choose_losses(info(loss="huber", loss_weights={"trimmed": 2}), "ab", text)
    assert losses == [None, Loss("binary_crossentropy", from_logits=True)]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({}, "without a loss; give one with --loss"),
        ({"loss": "huber"}, "'huber'"),
        ({"loss": saved("MeanSquaredError", reduction="sum")}, "'reduction' = 'sum'"),
        ({"loss": saved("SparseCategoricalCrossentropy", ignore_class=0)}, "ignore_class"),
        ({"loss": {"other": "mse"}}, "does not match the outputs"),
    ],
)
def test_losses_that_cannot_be_written(config, words):
    with pytest.raises(UnsupportedError, match=words):
        choose_losses(info(**config), ["y"], None)


@pytest.mark.parametrize(
    "config",
    [{"loss": 3}, {"loss": "mse", "loss_weights": ["x"]}, {"loss": {"class_name": []}}],
)
def test_damaged_settings(config):
    with pytest.raises(InputError, match="compile setting"):
        choose_losses(info(**config), ["y"], None)


def test_old_keras_has_lr_decay_and_a_global_clipnorm():
    config = saved("SGD", lr=0.5, decay=0.01, clipnorm=2.0, momentum=0.9, nesterov=True)
    old = choose_optimizer(info("2.2.4", optimizer_config=config), None)
    assert old.settings == {
        "learning_rate": 0.5,
        "momentum": 0.9,
        "nesterov": 1,
        "global_clipnorm": 2,
    }
    assert (old.schedule, old.unsupported) == (Schedule("inverse", 0.01), ())
    new = choose_optimizer(info("2.2.4-tf", optimizer_config=config), None)
    assert new.unsupported == ("'clipnorm' = 2.0",)


@pytest.mark.parametrize(
    "spec",
    [
        "adagrad",
        saved("Adam", amsgrad=True),
        saved("Adam", weight_decay=0.1),
        saved("RMSprop", momentum=0.5),
        saved("SGD", learning_rate=saved("CosineDecay", initial_learning_rate=1.0)),
    ],
)
def test_what_changes_the_updates_is_noted(spec):
    assert len(choose_optimizer(info(optimizer=spec), None).unsupported) == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [("adma", "did you mean 'adam'"), ("sgd:rho=1", "sgd setting"), ("sgd:lr=fast", "a number")],
)
def test_bad_optimizer_flags(text, words):
    with pytest.raises(UsageError, match=words):
        choose_optimizer(info(), text)


@pytest.mark.parametrize(
    ("config", "flag"),
    [
        ({"loss": 3, "optimizer": "sgd"}, {"loss": "mse"}),
        ({"loss": "mse", "optimizer": saved("SGD", lr="fast")}, {"optimizer": "sgd"}),
    ],
)
def test_a_damaged_setting_matters_only_when_training_needs_it(config, flag):
    dense = saved("Dense", name="dense", units=2, batch_input_shape=[None, 3])
    model = saved("Sequential", name="model", layers=[dense])
    text = json.dumps({**model, "keras_version": "2.13.1", "compile_config": config})
    graph = kcc.load(text, init_weights=0)
    assert not graph.all_warnings()
    kcc.compile(graph, "caffe")
    kcc.compile(graph, "caffe", train=True, **flag)
    with pytest.raises(InputError, match="compile setting"):
        kcc.compile(graph, "caffe", train=True)
