"""A target's refusal gives all its causes, and names only flags and targets that would work."""

import json

import pytest

import kcc
from kcc.backends import registry
from support.cli import kcc_command
from support.keras_configs import dense, functional, lambda_, layer, lowered, source

TWO_INPUTS = (source(3, name="a"), source(3, name="b"), layer("Add", "sum", "a", "b"))


def refusal(target, *layers, **options):
    with pytest.raises(kcc.UnsupportedError) as caught:
        kcc.compile(lowered(functional(*layers)), target, **options)
    return str(caught.value)


def command(tmp_path, layers, *words, status):
    (tmp_path / "m.json").write_text(json.dumps(functional(*layers)))
    words = ("--init-weights", 0, "-o", tmp_path / "out", *words)
    return kcc_command(tmp_path / "m.json", *words, status=status).err


def test_ports_and_layers_are_refused_together():
    message = refusal("kerasify", *TWO_INPUTS, lambda_("f", "K.log(x) + K.sin(x)", "sum"))
    assert all(cause in message for cause in ("one input", "no log", "no sin"))


def test_every_open_input_is_named_with_their_count():
    inputs = source(None, 2, name="a"), source(None, 2, name="b")
    message = refusal("systemml", *inputs, layer("Add", "sum", "a", "b"))
    assert all(cause in message for cause in ("'a'", "'b'", "--input-shape", "has one input"))


def test_drop_softmax_is_offered_only_for_a_final_one():
    layers = source(3), dense("classes", "x", units=3, activation="softmax")
    assert "--drop-softmax" in refusal("kerasify", *layers)
    assert kcc.compile(lowered(functional(*layers)), "kerasify", drop_softmax=True).outputs
    assert "--drop-softmax" not in refusal("kerasify", *layers, dense("after", "classes"))


def test_only_targets_that_take_the_model_are_offered(tmp_path):
    message = command(tmp_path, TWO_INPUTS, "--target", "kerasify", status=3)
    assert "kerasify-graph" in message
    command(tmp_path, TWO_INPUTS, "--target", "kerasify-graph", status=0)
    with_log = (*TWO_INPUTS, lambda_("f", "K.log(x)", "sum"))
    message = command(tmp_path, with_log, "--target", "kerasify", status=3)
    assert "onnx" in message and "kerasify-graph" not in message


def test_other_targets_are_tried_with_the_same_training_flags(tmp_path):
    layers = source(3), dense("d", "x")
    flags = "--train", "--loss", "mse", "--optimizer", "adam"
    assert "caffe" in command(tmp_path, layers, "--target", "systemml", *flags, status=3)
    command(tmp_path, layers, "--target", "caffe", *flags, status=0)


def test_a_refusal_names_the_file_even_if_its_text_holds_that_name(monkeypatch):
    monkeypatch.setattr(registry, "PLUGIN_TARGETS", {})

    @kcc.target("picky", suffix=".picky")
    class Picky(kcc.Target):
        def why_illegal(self, node):
            return None

        def emit(self, graph):
            raise kcc.UnsupportedError("it takes no program.h5")

    assert refusal("picky", source(3), dense("d", "x")) == "m.h5: it takes no program.h5"
