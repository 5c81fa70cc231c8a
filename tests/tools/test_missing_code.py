"""A refusal for want of code says where the code is."""

import json

import h5py
import pytest

import kcc

TRAP = "open(__file__ + '.ran', 'w')\n"


def refusal(folder, layer):
    first = {"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [None, 2]}}
    config = {"name": "net", "layers": [first, layer]}
    model = {"class_name": "Sequential", "config": config, "keras_version": "2.4.0"}
    (folder / "model.json").write_text(json.dumps(model))
    with pytest.raises(kcc.UnsupportedError) as caught:
        kcc.compile(folder / "model.json", target="onnx", init_weights=0)
    return caught.value


def test_the_file_that_defines_a_class_is_named_and_not_run(tmp_path):
    (tmp_path / "my layers.py").write_text(TRAP + "print 'old'\nclass Gate(Layer): pass")
    (tmp_path / "train.py").write_text("from blocks import Gate\n'''\nclass Gate: pass\n'''")
    (tmp_path / "broken.py").write_text("class Gate(")
    error = refusal(tmp_path, {"class_name": "own>Gate", "config": {"name": "gate"}})
    advice = f"my layers.py defines Gate; to run it, give --source '{tmp_path}/my layers.py'"
    assert str(error).endswith(advice) and error.hint.endswith(advice)
    assert "train.py" not in str(error) and "broken.py" not in str(error)
    assert not list(tmp_path.glob("*.ran"))


def test_an_activation_is_found_in_a_notebook(tmp_path):
    layer = {"class_name": "Activation", "config": {"name": "a", "activation": "snake"}}
    assert "--source FILE" in refusal(tmp_path, layer).hint
    cell = {"cell_type": "code", "source": ["%matplotlib inline\n", "def snake(x): pass"]}
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": [cell]}))
    assert "a.ipynb defines snake" in refusal(tmp_path, layer).hint


def test_weights_alone_name_the_script_that_builds_a_model(tmp_path):
    with h5py.File(tmp_path / "weights.h5", "w") as file:
        file.attrs["layer_names"] = [b"dense"]
        file.create_group("dense").attrs["weight_names"] = [b"kernel"]
        file["dense/kernel"] = [[1.0]]
    (tmp_path / "train.py").write_text("def make(): return keras.Sequential()")
    (tmp_path / "plot.py").write_text("title = 'Model'")
    with pytest.raises(kcc.InputError, match=r"--source FILE\)\ntrain\.py builds a model[^\n]*$"):
        kcc.load(tmp_path / "weights.h5")
