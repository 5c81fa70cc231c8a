"""Warnings that appear only when a weight is read belong to the compile that caused them."""

import numpy as np
import pytest

import kcc
from support.keras_configs import dense, layer, listed, lowered, sequential, source

TINY = np.full((2, 2), 1e-9)


def plain():
    return lowered(sequential(source(2), dense("y", use_bias=False)), listed(y=[TINY]))


def looped():
    rnn = layer("SimpleRNN", "y", units=2, activation="gelu", use_bias=False)
    return lowered(sequential(source(None, 2), rnn), listed(y=[np.ones((2, 2)), TINY]))


@pytest.mark.parametrize("make", [plain, looped])
def test_one_compiles_warning_reaches_neither_the_next_nor_the_model(make, tmp_path):
    graph = make()
    half, full = (kcc.compile(graph, "onnx", compress_f16=flag) for flag in (True, False))
    half.save(tmp_path / "half.onnx")
    full.save(tmp_path / "full.onnx")
    (warning,) = half.warnings
    assert "reaches only 1e-09" in warning
    assert not full.warnings
    assert not graph.all_warnings()
