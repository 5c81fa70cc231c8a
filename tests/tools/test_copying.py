"""`pickle` and `copy.deepcopy`, on graphs and artifacts."""

import copy
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kcc
from kcc.backends.common.training.ties import find_ties
from kcc.compiler.ir.printer import weights_in_order
from kcc.compiler.ir.types import Sym
from support.cli import DIGITS, RECORDING
from support.golden import case_named, spread_of_cases
from support.graphs import Sketch, assert_same_outputs
from support.kept import TARGETS, TRAINERS, facts, files_of, outcome


def pickled(value):
    return pickle.loads(pickle.dumps(value))


both_ways = pytest.mark.parametrize("copied", [pickled, copy.deepcopy])


@pytest.mark.parametrize("case", spread_of_cases(25), ids=str)
def test_a_copy_compiles_as_the_graph_does(case):
    graph = case.load()
    assert facts(pickled(graph)) == facts(graph)
    assert outcome(copy.deepcopy(graph), "onnx") == outcome(graph, "onnx")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["keras3/bidirectional", "keras3/k30-convnet-h5"])
def test_a_copy_of_an_artifact_writes_the_same_files(name, target):
    artifact = case_named(name).compile(target)
    clone = pickled(copy.deepcopy(artifact))
    assert clone.report == artifact.report
    assert files_of(clone) == files_of(artifact)


@both_ways
def test_what_a_target_noted_in_its_passes_is_kept(copied):
    artifact = case_named("keras3/maxpool2d").compile("kerasify-graph")  # exact only by its notes
    assert files_of(copied(artifact)) == files_of(artifact)


@both_ways
def test_a_plugins_target_keeps_its_notes_too(copied):
    @kcc.target("notes", suffix=".txt")
    class Notes(kcc.Target):
        def __init__(self, settings):
            super().__init__(settings)
            self.names, self.closure = [], lambda: None

        def why_illegal(self, node):
            return None

        def prepare(self, graph):
            self.names.append(graph.info.name)
            self.kernel = graph["conv"].operands[1].shape

        def emit(self, graph):
            return kcc.Program([], [], lambda out: out.write_text("", f"{self.names}{self.kernel}"))

    artifact = kcc.compile(DIGITS, "notes")
    assert files_of(copied(artifact)) == files_of(artifact)


@pytest.mark.parametrize("target", TRAINERS)
def test_a_copy_of_an_artifact_trains_alike(target):
    artifact = case_named("keras2/train-mlp-sgd-momentum").compile(target, train=True)
    assert files_of(pickled(artifact)) == files_of(artifact)


@both_ways
def test_depth_is_no_obstacle(copied):
    g = Sketch()
    x, weight = g.batch(2), g.weight(2, 2)
    for _ in range(120):
        weight = weight.transpose(1, 0)
    for _ in range(3000):
        x = g.unary("sin", x)
    graph = g.finish(g.matmul(x, weight))
    assert_same_outputs(graph, copied(graph), 0)
    artifact = kcc.compile(graph, "onnx", opt_level=0)
    assert files_of(copied(artifact)) == files_of(artifact)


@both_ways
def test_a_loops_body_is_copied(copied):
    g = Sketch()
    cell = kcc.ops.SimpleCell(kcc.ops.Unary("gelu"))
    weights = [g.weight(3, 4), g.weight(4, 4), g.weight(4)]
    y = g.add(kcc.ops.Recurrent(cell), g.batch(Sym(("T",)), 3), *weights)
    graph = kcc.compile(g.finish(y), "onnx", compress_f16=True).graph
    assert any(isinstance(node.op, kcc.ops.Loop) for node in graph.nodes())
    assert facts(copied(graph)) == facts(graph)
    graph.save("m.kcc")
    assert facts(kcc.load("m.kcc")) == facts(graph)


@both_ways
def test_a_copy_is_independent_and_its_values_are_its_own(copied):
    graph = kcc.load(DIGITS)
    before = str(graph)
    clone, value = copied((graph, graph["conv"].result))
    assert value is clone["conv"].result
    clone.rename(value.node, "other")
    assert str(graph) == before != str(clone)


@both_ways
def test_shared_weights_stay_tied(copied):
    g = Sketch()
    w, x = g.weight(3, 3), g.batch(3)
    uses = [w, w.rearranged(lambda a: a[::-1], w.shape), w[:, :]]
    graph = copied(g.finish(*(g.matmul(x, use) for use in uses)))
    whole, flipped, same = weights_in_order(graph)
    ties = find_ties([whole, flipped, same])
    assert (ties.tangled, ties.owners[same]) == ({flipped}, whole)
    assert_same_outputs(g.graph, graph, 0)


@both_ways
def test_an_architecture_still_says_that_it_has_no_weights(copied):
    graph = copied(kcc.load(json.dumps(kcc.load(DIGITS).info.source_config)))
    with pytest.raises(kcc.InputError, match="an architecture and no weights"):
        kcc.run(copied(graph), np.load(RECORDING)["in_0"])


def test_another_process_needs_no_model_file():
    case = case_named("keras3/bidirectional")
    model = shutil.copy(case.model, ".")
    artifact = kcc.compile(model, "onnx", opset=13)
    Path("kept.pickle").write_bytes(pickle.dumps((kcc.load(model), artifact)))
    (expected,) = files_of(artifact).values()
    os.remove(model)
    program = """if True:
        import pickle, pathlib
        graph, artifact = pickle.loads(pathlib.Path("kept.pickle").read_bytes())
        artifact.verify()
        artifact.save("a.onnx")
        import kcc
        kcc.compile(graph, "onnx", opset=13).save("b.onnx")
    """
    subprocess.check_call([sys.executable, "-c", program])
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes() == expected


def test_a_file_that_is_gone_already_is_reported():
    graph = kcc.load(shutil.copy(DIGITS, "m.h5"))
    os.remove("m.h5")
    with pytest.raises(kcc.InputError, match="changed since it was loaded"):
        pickle.dumps(graph)


@both_ways
def test_a_pass_does_not_run_again(copied):
    artifact = kcc.compile(DIGITS, "onnx", passes=[add_noise])
    assert files_of(copied(artifact)) == files_of(artifact)


def add_noise(graph):
    kernel = graph["conv"].operands[1].weight
    noisy = kernel + np.random.default_rng().normal(size=kernel.shape)
    graph.set_operand(graph["conv"], 1, kcc.Builder(graph).constant(noisy))
