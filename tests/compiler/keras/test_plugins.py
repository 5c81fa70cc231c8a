"""What a plugin's lowering can do with masks, built-in layers and cells."""

import pytest

import kcc
from kcc.compiler.keras.registry import PLUGIN_LOWERINGS
from support.keras_configs import layer, lowered, sequential, source


@pytest.fixture(autouse=True)
def forget_lowerings():
    before = dict(PLUGIN_LOWERINGS)
    yield
    PLUGIN_LOWERINGS.clear()
    PLUGIN_LOWERINGS.update(before)


def _pool(layer, b, x):
    return b.reduce("sum", x, [1], keepdims=True)


def _scale(layer, b, x):
    return b.linear(b.times(x, 2.0), layer.weight("kernel", (3, 3)))


def _reading(layer, b, x):
    return _pool(layer, b, b.where(b.expand_dims(layer.masks[0], 2), x, 0.0))


def _ignoring(layer, b, x):
    layer.ignore("mask")
    return _pool(layer, b, x)


@pytest.mark.parametrize(
    ("function", "keeps_mask", "before", "warns"),
    [
        (_pool, False, "Masking", True),
        (_pool, True, "Masking", True),
        (_scale, False, "Masking", True),
        (_scale, True, "Masking", False),
        (_reading, False, "Masking", False),
        (_ignoring, False, "Masking", False),
        (_pool, False, "ReLU", False),
    ],
)
def test_a_mask_that_is_not_read(function, keeps_mask, before, warns):
    kcc.lowers("Own", keeps_mask=keeps_mask)(function)
    graph = lowered(sequential(source(4, 3), layer(before, "first"), layer("Own", "own")))
    assert any("a mask reaches layer 'own'" in text for text in graph.warnings) == warns
