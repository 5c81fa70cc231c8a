"""A causal or windowed mask that is too large to store."""

import numpy as np
import pytest

import kcc
from kcc.compiler.keras.layers.attention_core import band
from support.graphs import Sketch


def masked(steps, causal=True, window=None):
    g = Sketch()
    x = g.batch(steps, 1)
    return g.finish(g.reduce("sum", g.times(band(g, x, x, 1, causal, window), x), [2]))


@pytest.mark.parametrize(("causal", "window"), [(True, None), (True, 3), (False, 3), (False, 999)])
def test_it_keeps_the_right_keys(causal, window):
    g = Sketch()
    query, key = g.batch(300, 1), g.batch(280, 1, name="key")
    graph = kcc.optimize(g.finish(band(g, query, key, 1, causal, window)))
    age = np.arange(300)[:, None] - np.arange(280)
    expected = ((age >= 0) | (not causal)) & (abs(age) < (window or 999))
    assert not graph.outputs[0].value.is_constant
    found = kcc.run(graph, np.zeros((1, 300, 1)), np.zeros((1, 280, 1)))
    np.testing.assert_array_equal(found, expected[None])


@pytest.mark.parametrize("target", ["onnx", "barracuda"])
def test_float16_does_not_round_the_steps(target):
    artifact = kcc.compile(masked(2100), target, compress_f16=True)
    recorded = {"in_0": np.ones((1, 2100, 1), np.float32), "out_0": np.arange(1.0, 2101)[None]}
    kcc.verify(artifact, recorded=recorded, tolerance=1e-6)


def test_a_target_that_cannot_build_it_stores_it():
    graph = kcc.compile(masked(260), "systemml").graph
    assert any(x.is_constant and x.weight.size == 260**2 for n in graph.nodes() for x in n.operands)
