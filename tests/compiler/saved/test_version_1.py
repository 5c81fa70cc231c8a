"""A file of format version 1 must always open. Never write `version-1.kcc` again.

It is the golden case keras2/train-mlp-adam, with a regularizer, a frozen bias, and more outputs:
two that reuse the first kernel, one with a float16 matrix, and a Loop over a second input.
"""

import math
from pathlib import Path

import numpy as np
import pytest

import kcc
from kcc.backends.common.training.ties import find_ties
from kcc.compiler.ir.printer import weights_in_order
from kcc.compiler.ir.weights import Origin, Parameter
from support.golden import case_named
from support.graphs import assert_close

FILE = Path(__file__).with_name("version-1.kcc")
CASE = case_named("keras2/train-mlp-adam")


def test_it_gives_the_right_numbers():
    (x,), model = CASE.inputs, CASE.load()
    hidden = kcc.run(model, x, layer="dense_1")
    kernel = model["dense_1"].operands[1].weight.read()
    steps = np.linspace(-3, 4, len(x) * 6, dtype=np.float32).reshape(-1, 3, 2)
    state = np.zeros((len(x), 2))
    for step in range(3):
        total = steps[:, step] + state @ [[0.5, -0.25], [0.125, 0.75]]
        state = total * (1 + np.vectorize(math.erf)(total / math.sqrt(2))) / 2
    expected = [
        *CASE.outputs,
        hidden @ kernel.T,
        hidden @ kernel[[4, 0]].reshape(8, 2),
        hidden @ np.arange(16).reshape(8, 2) / 16,
        state,
    ]
    assert_close(kcc.run(FILE, x, steps), expected)
    assert_close([kcc.run(FILE, x, steps, layer="dense_1")], [hidden])
    assert kcc.verify(kcc.compile(FILE, "onnx")).largest_error < 1e-4


def test_it_opens_whole():
    graph = kcc.load(FILE)
    assert (graph.warnings, graph.inference_only) == (["a warning that was saved"], False)
    info = graph.info
    assert (info.name, info.source_config["class_name"]) == ("sequential_1", "Sequential")
    assert (info.layers["dense_1"].class_name, info.layers["dense_1"].parameters) == ("Dense", 48)
    assert [loss.name for loss in info.training.losses.values] == ["categorical_crossentropy"]
    assert info.training.optimizer.name == "adam"
    assert info.training.optimizer.settings["beta_1"] == pytest.approx(0.8)
    kernel = graph["dense_1"].operands[1].weight
    assert (kernel.name, kernel.parameter) == ("dense_1/kernel", Parameter(l2=0.25))
    assert not graph["dense_2"].operands[2].weight.trainable
    assert len(find_ties(weights_in_order(graph)).tangled) == 2
    matrix = graph["halved/matmul"].operands[1].weight
    assert (matrix.dtype, matrix.origin) == (np.float16, Origin.LITERAL)
