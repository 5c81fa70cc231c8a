"""A saved graph compiles to the same bytes as the graph itself."""

import json
import os
import shutil
import subprocess
import sys
import tracemalloc
import zipfile
import zlib
from dataclasses import dataclass

import fsspec
import numpy as np
import pytest

import kcc
from kcc.backends.common.training.ties import find_ties
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.printer import weights_in_order
from support.cli import DIGITS, RECORDING, kcc_command
from support.golden import case_named, cases, spread_of_cases
from support.graphs import Sketch, assert_same_outputs
from support.kept import TARGETS, TRAINERS, facts, outcome


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.kcc"


def reloaded(graph, path):
    graph.save(path)
    return kcc.load(path)


def in_turn(case, choices):
    return choices[zlib.crc32(case.name.encode()) % len(choices)]


@pytest.mark.parametrize("case", spread_of_cases(10), ids=str)
def test_it_compiles_as_the_graph_does(case, path):
    target = in_turn(case, TARGETS)
    graph = case.load(**case.load_options(fix_sizes=target != "onnx"))
    assert facts(reloaded(graph, path)) == facts(graph)
    assert outcome(path, target) == outcome(graph, target)
    small = {"opt_level": 0, "compress_f16": True}
    assert outcome(path, "onnx", **small) == outcome(graph, "onnx", **small)


@pytest.mark.parametrize("case", spread_of_cases(30), ids=str)
def test_an_optimized_graph_compiles_as_it_did(case, path):
    graph = kcc.optimize(case.load())
    assert facts(reloaded(graph, path)) == facts(graph)
    assert outcome(path, "onnx", compress_f16=True) == outcome(graph, "onnx", compress_f16=True)


@pytest.mark.parametrize("target", TRAINERS)
@pytest.mark.parametrize(
    "case", cases("*/train-*", "*/dense-regularized", "*/nested-frozen", "*/shared-*"), ids=str
)
def test_it_trains_as_the_graph_does(case, target, path):
    graph = case.load(**case.load_options(fix_sizes=True))
    graph.save(path)
    is_set_up = graph.info.training.losses or target == "bigdl"
    options = {"train": True} | ({} if is_set_up else {"loss": "mse", "optimizer": "sgd"})
    assert outcome(path, target, **options) == outcome(graph, target, **options)


@pytest.mark.parametrize("target", ["onnx", "barracuda"])
@pytest.mark.parametrize("case", cases("*/*-stateful"), ids=str)
def test_its_states_stay_ports(case, target, path):
    graph = case.load(stateful=True)
    assert any(port.state for port in reloaded(graph, path).inputs)
    assert outcome(path, target, stateful=True) == outcome(graph, target, stateful=True)


@pytest.mark.parametrize("target", TARGETS)
def test_the_graph_that_a_target_saw_opens_in_a_new_process(target, path):
    case = case_named("keras2/lstm-stateful")
    graph = case.compile(target, compress_f16=target == "onnx").graph
    graph.save(path)
    program = "import kcc, sys; print(kcc.load(sys.argv[1]), end='')"
    assert subprocess.check_output([sys.executable, "-c", program, path], text=True) == str(graph)
    assert facts(kcc.load(path)) == facts(graph)


def test_a_layers_result_can_still_be_asked_for(path):
    graph, x = kcc.load(DIGITS), np.load(RECORDING)["in_0"]
    expected = kcc.run(graph, x, layer="conv")
    np.testing.assert_array_equal(kcc.run(reloaded(graph, path), x, layer="conv"), expected)


def test_a_shared_weight_is_stored_once_and_stays_tied(path):
    g = Sketch()
    kernel = g.weight(100, 100, name="tied/kernel")
    uses = [kernel, kernel.transpose(1, 0), kernel.reshape(-1).reshape(100, 100)]
    x = g.batch(100)
    graph = reloaded(g.finish(*(g.matmul(x, use) for use in uses)), path)
    assert path.stat().st_size < 1.1 * 4 * kernel.size
    first, transposed, reshaped = weights_in_order(graph)
    ties = find_ties([first, transposed, reshaped])
    assert (ties.tangled, ties.owners[reshaped]) == ({transposed}, first)
    assert first.transpose(1, 0) is transposed
    assert_same_outputs(g.graph, graph, 0)


def test_slices_and_joins_of_a_shared_weight_stay_tied(path):
    g = Sketch()
    w, x = g.weight(4, 3), g.batch(2)
    joined = kcc.Weight.concatenate([g.weight(1, 3), w[:1]], 0)
    uses = [w[:2], w[2:], w.take([2, 3], 0), joined]
    graph = reloaded(g.finish(*(g.matmul(x, use) for use in uses)), path)
    top, bottom, taken, joined = weights_in_order(graph)
    ties = find_ties([top, bottom, taken, joined])
    assert (ties.tangled, ties.owners[bottom], ties.owners[taken]) == ({joined}, bottom, bottom)
    assert_same_outputs(g.graph, graph, 0)


def test_an_architecture_is_saved_without_weights(path):
    graph = kcc.load(json.dumps(kcc.load(DIGITS).info.source_config))
    kept = reloaded(graph, path)
    assert (str(kept), kept.info.has_weights) == (str(graph), False)
    assert "conv" in kcc_command(path).out
    error = kcc_command(path, "--target", "onnx", "-o", path.with_suffix(".onnx"), status=1).err
    assert "m.kcc: the weight '" in error and "had no values when the graph was saved" in error


def test_a_layer_that_kcc_refuses_is_refused_after_saving_too(path):
    (case,) = cases("keras3/refuse-custom-activation", expect="refuse")
    graph = case.load()
    graph.save(path)
    (refusal,) = outcome(path, "onnx")
    assert (refusal,) == outcome(graph, "onnx")


def test_text_does_not_learn_to_train_by_being_saved(path):
    kcc.load(str(kcc.load(DIGITS)), init_weights=1).save(path)
    with pytest.raises(kcc.UsageError, match="does not say how its weights train"):
        kcc.compile(path, "bigdl", train=True)


def test_the_same_graph_gives_the_same_bytes(path, tmp_path):
    kcc.load(DIGITS).save(path)
    copy = shutil.copy(DIGITS, tmp_path / "elsewhere.h5")
    program = "import kcc, sys; kcc.load(sys.argv[1]).save(sys.argv[2])"
    subprocess.check_call([sys.executable, "-c", program, copy, tmp_path / "again.kcc"])
    assert (tmp_path / "again.kcc").read_bytes() == path.read_bytes()


def test_the_command_line_knows_it_by_its_content(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kcc.load(DIGITS).save("kept.h5")
    kcc_command("kept.h5", "--target", "onnx", "-o", "a.onnx", "--verify-with", RECORDING)
    kcc_command(DIGITS, "--target", "onnx", "-o", "b.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    assert "saved graph" in kcc_command("kept.h5").out
    for words in (["--print-source-json"], ["--run", RECORDING]):
        assert kcc_command("kept.h5", *words).out == kcc_command(DIGITS, *words).out
    assert "is a saved graph; leave it out" in kcc_command("kept.h5", "--trim", "c", status=2).err
    assert "give it as the model" in kcc_command(DIGITS, "--weights", "kept.h5", status=1).err


def test_it_opens_from_a_url_and_after_being_compressed(path, tmp_path):
    graph = kcc.load(DIGITS)
    graph.save(path)
    with (
        zipfile.ZipFile(path) as stored,
        fsspec.open("memory://graphs/m.kcc", "wb") as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        for name in sorted(stored.namelist()):
            packed.writestr(name, stored.read(name))
    assert facts(kcc.load("memory://graphs/m.kcc")) == facts(graph)
    fsspec.filesystem("memory").rm("/graphs", recursive=True)


def test_one_weight_at_a_time_is_in_memory(path):
    g, size = Sketch(), 4 * 512 * 512
    x = g.batch(512)
    for _ in range(20):
        x = g.matmul(x, kcc.Weight((512, 512), lambda: np.ones((512, 512), np.float32)))
    graph = g.finish(x)
    reloaded(graph, path)  # so that no import is counted
    tracemalloc.start()
    try:
        reloaded(graph, path).save(path.with_name("again.kcc"))
        assert tracemalloc.get_traced_memory()[1] < 4 * size
    finally:
        tracemalloc.stop()


def test_a_warning_about_a_weights_values_is_kept(path):
    g = Sketch()
    graph = g.finish(g.linear(g.batch(3), g.weight(3, 2, name="tiny", low=1e-9, high=1e-8)))
    (warning,) = reloaded(kcc.optimize(graph, passes=["compress-f16"]), path).warnings
    assert "'tiny' reaches only" in warning


def test_only_an_earlier_saved_graph_is_replaced(path, tmp_path):
    graph, other = kcc.load(DIGITS), shutil.copy(case_named("keras2/lstm-stateful").model, tmp_path)
    before = open_bytes(other)
    with pytest.raises(kcc.InputError, match="exists and is not a saved graph"):
        graph.save(other)
    with pytest.raises(kcc.InputError, match="exists and is not a file"):
        graph.save(tmp_path)
    assert open_bytes(other) == before
    path.touch(0o600)
    with pytest.raises(kcc.InputError, match="the graph is read from it"):
        reloaded(graph, path).save(path)
    assert reloaded(kcc.optimize(graph), path).inference_only
    assert path.stat().st_mode & 0o777 == 0o600


def open_bytes(name):
    with open(name, "rb") as file:
        return file.read()


def test_a_failure_leaves_what_was_there(path, tmp_path):
    model = shutil.copy(DIGITS, tmp_path)
    graph = kcc.load(model)
    graph.save(path)
    before = path.read_bytes()
    graph = kcc.load(model)
    os.remove(model)
    with pytest.raises(kcc.InputError, match="changed since it was loaded"):
        graph.save(path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["m.kcc"], before)


@dataclass(frozen=True, eq=False)
class Lookup(Op):
    table: np.ndarray

    def infer(self, x):
        return x


def test_an_op_that_could_not_be_read_back_is_refused(path):
    g = Sketch()
    graph = g.finish(g.layer("own", Lookup(np.arange(3)), g.batch(3)))
    with pytest.raises(kcc.UnsupportedError, match="layer 'own': the field 'table' of its Lookup"):
        graph.save(path)
    assert not path.exists()
