"""A maximum or minimum of the caller's numbers keeps its digits beside a huge loser."""

import itertools

import numpy as np
import pytest

import kcc
from support.graphs import Sketch
from support.keras_configs import functional, lambda_, layer, lowered, source

ORDINARY = [0.123, -0.456, 0.0, 7.5, -7.5, 7.500001]


def pairs(fn, huge):
    """Each ordinary number with every other, and with the huge one on either side."""
    loser = -huge if fn == "max" else huge
    found = [p for p in itertools.product([*ORDINARY, loser], repeat=2) if p != (loser, loser)]
    return np.array(found, np.float32)


@pytest.mark.parametrize("huge", [1e6, 1e9, 3e38])
@pytest.mark.parametrize("fn", ["max", "min"])
def test_two_inputs(layers_of, fn, huge):
    g = Sketch()
    graph = g.finish(g.binary(fn, g.batch(1, name="a"), g.batch(1, name="b")))
    layers_of(graph, "kerasify-graph", np.hsplit(pairs(fn, huge), 2), 1e-6)


@pytest.mark.parametrize("target", ["kerasify", "kerasify-graph"])
@pytest.mark.parametrize("keeps_axis", [True, False])
@pytest.mark.parametrize("fn", ["max", "min"])
def test_two_parts_of_one_input(layers_of, fn, keeps_axis, target):
    g = Sketch()
    x = g.batch(2)
    parts = [g.slice(x, 1, i, i + 1) for i in (0, 1)]
    parts = parts if keeps_axis else [g.squeeze(part, 1) for part in parts]
    layers_of(g.finish(g.binary(fn, *parts)), target, [pairs(fn, 1e9)], 1e-6)


def test_a_maximum_of_two_layers_stays_small():
    g = Sketch()
    x = g.batch(4)
    graph = g.finish(g.binary("max", *(g.linear(x, g.weight(4, 8), g.weight(8)) for _ in "ab")))
    layers = kcc.compile(graph, "kerasify-graph").program.layers
    assert max(max(w["shape"]) for layer in layers for w in layer["tensors"]) <= 3 * 8


def test_one_too_wide_to_be_exact_still_compiles_with_a_warning():
    g = Sketch()
    graph = g.finish(g.binary("max", g.batch(500, name="a"), g.batch(500, name="b")))
    assert any("loses its digits" in each for each in kcc.compile(graph, "kerasify-graph").warnings)


@pytest.mark.parametrize("target", ["kerasify", "kerasify-graph"])
@pytest.mark.parametrize("fn", ["max", "min"])
def test_a_reduction_of_the_input(layers_of, fn, target):
    graph = lowered(functional(source(2), lambda_("f", f"K.{fn}(x, 1, True)", "x")))
    layers_of(graph, target, [pairs(fn, 1e9)], 1e-6)


@pytest.mark.parametrize("target", ["kerasify", "kerasify-graph"])
def test_an_overlapping_pool_of_the_input(layers_of, target):
    pool = layer("MaxPooling1D", "pool", "x", pool_size=2, strides=1)
    x = np.array([[0.123, -1e9, -0.456, 0.5, -1e9]], np.float32)[..., None]
    layers_of(lowered(functional(source(5, 1), pool)), target, [x], 1e-6)
