"""Real Keras, on TensorFlow and on JAX, loads the files, predicts with them and fine-tunes them."""

import os
import runpy
import subprocess
import sysconfig

import numpy as np
import pytest

import kcc
from kcc.compiler.ir.interpreter import evaluate
from support.cli import DIGITS, EXAMPLES, RECORDING
from support.engines import ENGINES, Batch, home_of
from support.golden import case_named
from support.graphs import sample_inputs
from support.keras_configs import dense, layer, lowered, sequential, source
from support.op_graphs import GRAPHS

pytestmark = pytest.mark.engine

CASES = [
    *("keras1/deconv-same-theano-th", "keras1/noise", "keras1/nested-shared", "keras1/srelu"),
    *("keras3/bidirectional-states", "keras3/group-query-attention", "keras3/io-order"),
    *("keras3/mask-merges", "keras3/reversible-embedding", "keras3/shared-repeated"),
    *("keras3/unused-input", "tfkeras/tf213-transformer-masked", "keras3/normalization"),
    "keras3/transpose2d-dilated",
]
OPS = ["unary", "selection"]
PREDICTING = {"tensorflow": [*CASES, *OPS], "jax": CASES[::3]}


def add_tuning(batch, name, graph, inputs, labels=None, loss="mse"):
    expected = evaluate(graph, inputs)
    labels = np.roll(expected[0], 1, -1) if labels is None else labels
    batch.add(name, kcc.compile(graph, "keras", train=True), inputs, expected, labels, loss=loss)


def pruned_digits():
    prune = runpy.run_path(str(EXAMPLES / "prune_channels.py"))["prune_channels"]
    return kcc.optimize(kcc.load(DIGITS), opt_level=0, add_passes=[prune], train=True)


def partly_frozen():
    base = sequential(dense("a"), layer("BatchNormalization", "norm"), name="base", trainable=False)
    head = dense("head", kernel_regularizer={"class_name": "L2", "config": {"l2": 0.5}})
    return lowered(sequential(source(3), base, head))


@pytest.fixture(scope="module")
def batches(tmp_path_factory):
    found = {}
    for backend, names in PREDICTING.items():
        batch = found[backend] = Batch("keras", tmp_path_factory.mktemp(backend))
        for name in names:
            if name in OPS:
                batch.add_graph(name, GRAPHS[name]())
            else:
                batch.add_case(case_named(name))
        with np.load(RECORDING) as data:
            digits = [data["in_0"][:64]], data["labels"][:64], "sparse_categorical_crossentropy"
        add_tuning(batch, "pruned", pruned_digits(), *digits)
    for name in ("keras1/lenet-theano", "keras1/text-108"):
        add_tuning(found["tensorflow"], name, case_named(name).load(), case_named(name).inputs)
    add_tuning(found["tensorflow"], "frozen", partly_frozen(), sample_inputs(partly_frozen()))
    return {backend: batch.run(backend) for backend, batch in found.items()}


@pytest.mark.parametrize(
    ("backend", "name"), [(backend, name) for backend in PREDICTING for name in PREDICTING[backend]]
)
def test_it_predicts_what_the_model_did(batches, backend, name):
    batches[backend].check(name)


@pytest.mark.parametrize(
    ("backend", "name"),
    [
        ("tensorflow", "keras1/lenet-theano"),
        ("tensorflow", "keras1/text-108"),
        ("tensorflow", "pruned"),
        ("jax", "pruned"),
    ],
)
def test_fine_tuning_moves_every_layer_and_lowers_the_loss(batches, backend, name):
    batch = batches[backend]
    batch.check(name)
    results = batch.results(name)
    assert results["losses"][-1] < 0.8 * results["losses"][0], results["losses"]
    weighted = [each["name"] for each in batch.artifacts[name].program.layers if each["tensors"]]
    assert sorted(results["changed"]) == sorted(weighted)


def test_the_pruned_model_is_smaller(batches):
    def size(artifact):
        return sum(np.prod(x["shape"]) for each in artifact.program.layers for x in each["tensors"])

    assert size(batches["jax"].artifacts["pruned"]) < 0.8 * size(kcc.compile(DIGITS, "keras"))


def test_frozen_layers_stay_as_they_were_and_the_penalty_counts(batches):
    results = batches["tensorflow"].results("frozen")
    kernel = partly_frozen()["head"].operands[1].weight.read()
    assert list(results["changed"]) == ["head"]
    assert results["penalty"] == pytest.approx(0.5 * np.square(kernel).sum())


def test_verify_runs_the_file_in_keras_where_it_is_installed(tmp_path):
    subprocess.run([ENGINES / "keras/install", "jax"], check=True)
    (packages,) = home_of("keras-jax").glob("lib/*/site-packages")
    command = [f"{sysconfig.get_path('scripts')}/kcc", DIGITS, "--target", "keras", "--verify"]
    environment = os.environ | {"PYTHONPATH": str(packages)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "the written keras file" in " ".join((done.stdout + done.stderr).split())
