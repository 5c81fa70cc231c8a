"""A config in which some layers are known only by their traced functions."""

import numpy as np
import pytest

import kcc
from kcc.compiler.ir.interpreter import evaluate
from support.traced import traced_case

CASE = traced_case("tf222-own-layers")
GATE = """
from tensorflow import keras

class Gate(keras.layers.Layer):
    def __init__(self, **keywords):
        super().__init__(**keywords)
        self.dense, self.dropout = keras.layers.Dense(4), keras.layers.Dropout(0.5)

    def build(self, shape):
        self.scale = self.add_weight(name="scale", shape=(4,))

    def call(self, x):
        return self.dense(x) * self.scale * 0
"""


def test_the_config_is_kept_for_the_other_layers():
    info = CASE.load().info
    assert info.container == "SavedModel"
    found = {
        name: (info.layers[name].class_name, info.layers[name].parameters)
        for name in ("first", "gate", "helper")
    }
    assert found == {"first": ("Dense", 20), "gate": ("Gate", 24), "helper": ("Lambda", 0)}


def test_a_source_wins_and_the_rest_is_still_traced(tmp_path):
    (tmp_path / "gate.py").write_text(GATE)
    graph = CASE.load(source=tmp_path / "gate.py")
    assert not kcc.run(graph, *CASE.inputs, layer="gate").any()
    np.testing.assert_array_equal(kcc.run(graph, *CASE.inputs, layer="helper"), 1)


def test_traced_layers_are_not_paired_with_other_weights():
    with pytest.raises(kcc.UnsupportedError, match="does not know this class"):
        kcc.compile(CASE.model, "onnx", weights=CASE.model)


@pytest.mark.parametrize("name", ["tf222-own-masks", "tf222-subclassed"])
def test_the_whole_trace_serves_for_masks_and_for_a_subclassed_model(name):
    case = traced_case(name)
    graph = case.load()
    assert graph.info.container == "SavedModel (traced graph)"
    case.check(evaluate(graph, case.inputs))
