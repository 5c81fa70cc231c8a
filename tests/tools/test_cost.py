"""An output that is far costlier than its model says so, and common models do not get one."""

import json
import re
import runpy
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import kcc
from kcc.backends.barracuda import simulator
from kcc.backends.registry import targets
from kcc.compiler import ops
from kcc.compiler.ir.model_info import KerasLayerInfo
from kcc.compiler.ir.weights import Parameter, Weight
from support.cli import DIGITS, EXAMPLES, ROOT, kcc_command
from support.golden import case_named
from support.graphs import Sketch
from support.op_graphs import CELLS, GRAPHS, recurrent_layer

LARGE = Path(__file__).parent / "large"
MIB = 1 << 20


def large(name, target, input_shape=None, **options):
    model = LARGE / f"{name}.json"
    return kcc.compile(model, target, init_weights=0, input_shape=input_shape, **options)


def written_bytes(artifact):
    return sum(file.stat().st_size for file in artifact.save("out"))


def test_the_warning_has_the_figures_the_layer_and_a_target_that_takes_it_natively():
    done = kcc_command(DIGITS, "--target", "kerasify", "--drop-softmax", "--report", "-", "-o", "m")
    report = json.loads(done.out)
    (warning,) = report["warnings"]
    assert done.err.count(warning) == 1
    assert re.search(r"10\.8 MiB against 1\d\.\d KiB, and 2,8\d\d,\d{3} .* against 11,776", warning)
    assert warning.endswith("'pool' (MaxPooling2D) adds the most; --target c takes it natively")
    cost = report["cost"]
    assert (cost["costly"], cost["layer"], cost["native_target"]) == (True, "pool", "c")
    assert cost["bytes"] == report["output"]["bytes"] == Path("m").stat().st_size
    assert not kcc.compile(DIGITS, "onnx").warnings


def test_the_summary_says_what_the_compile_says():
    case = case_named("keras1/gru-gpu")
    (warning,) = kcc.compile(case.model, "kerasify").warnings
    assert "'gru_1' (GRU)" in warning
    summary = json.loads(kcc_command(case.model, "--report", "-").out)
    assert summary["targets"]["kerasify"] == {"accepted": True, "obstacles": []}
    assert summary["costs"]["kerasify"]["warning"] == warning
    assert not summary["costs"]["onnx"]["costly"]
    text = " ".join(kcc_command(case.model).out.split())
    assert f"kerasify yes, but {warning}" in text


def test_the_target_that_is_named_takes_the_same_flags():
    artifact = large("gru", "caffe", (15, 8), train=True, loss="mse", optimizer="sgd")
    cost = artifact.report["cost"]
    assert (cost["costly"], cost["native_target"]) == (True, "bigdl")  # ONNX does not train


def test_none_is_named_if_none_would_do():
    g = Sketch()
    table = Weight.ones((600, 600))
    graph = g.finish(
        g.layer("add", ops.Binary("add"), g.batch(600, 600), table.reshape(1, 600, 600))
    )
    graph.info = replace(graph.info, layers={"add": KerasLayerInfo("add", "Lambda")})
    (warning,) = kcc.compile(graph, "onnx").warnings
    assert "'add' (Lambda) adds the most; no other target" in warning


def test_a_large_ratio_of_trivial_sizes_is_no_cause_for_a_warning():
    g = Sketch()
    y = recurrent_layer(g, g.batch(20, 2), CELLS["gru"])[0]
    artifact = kcc.compile(g.finish(y), "barracuda")
    cost = artifact.report["cost"]
    assert cost["bytes"] > 10 * cost["model_bytes"]
    assert not artifact.warnings


def test_multiply_adds_alone_are_enough():
    g = Sketch()
    dilated = ops.Conv((1, 1), ((0, 0), (0, 0)), (8, 8))
    y = g.layer("wide", dilated, g.batch(64, 64, 8), g.weight(3, 3, 8, 8), g.weight(8))
    cost = kcc.compile(g.finish(y), "barracuda").report["cost"]
    assert cost["bytes"] < MIB
    assert cost["model_multiply_adds"] == 48 * 48 * 3 * 3 * 8 * 8
    assert cost["multiply_adds"] == 48 * 48 * 17 * 17 * 8 * 8
    assert (cost["costly"], cost["layer"], cost["native_target"]) == (True, "wide", "onnx")


def test_a_tensor_of_every_pair_counts_as_work():
    g = Sketch()
    graph = g.finish(g.layer("sort", ops.TopK(3000), g.batch(3000)))
    assert kcc.compile(graph, "bigdl").report["cost"]["layer"] == "sort"


def test_a_circuit_that_systemml_builds_is_seen():
    cost = large("gru", "systemml", (200, 8)).report["cost"]
    assert (cost["costly"], cost["layer"]) == (True, "gru_2")
    assert cost["multiply_adds"] > 3 * cost["model_multiply_adds"]


def test_a_product_that_systemds_moves_elements_by_is_seen():
    g = Sketch()
    graph = g.finish(g.layer("turn", ops.Transpose((0, 2, 1)), g.batch(300, 400)))
    cost = kcc.compile(graph, "systemds").report["cost"]
    assert (cost["multiply_adds"], cost["layer"]) == (300 * 400 * 300, "turn")


def test_open_sizes_leave_the_work_unknown():
    cost = large("gru", "onnx").report["cost"]
    assert (cost["multiply_adds"], cost["costly"]) == (None, False)


@pytest.mark.parametrize("target", ["barracuda", "bigdl", "onnx", "systemds"])
def test_a_loop_or_its_steps_cost_what_the_layer_does(target):
    cost = large("gru", target, (20, 8)).report["cost"]
    assert cost["multiply_adds"] == pytest.approx(cost["model_multiply_adds"], rel=0.05)


@pytest.mark.parametrize("target", list(targets()))
def test_measuring_reads_no_weight_and_is_near_the_size_written(target):
    reads, g = Counter(), Sketch()
    data = g.weight(300, 200).read()

    def read():
        reads["kernel"] += 1
        return data

    kernel = Weight(data.shape, read, name="kernel", parameter=Parameter())
    artifact = kcc.compile(g.finish(g.linear(g.batch(300), kernel)), target)
    estimate = artifact.report["cost"]["bytes"]
    assert not reads
    assert estimate == pytest.approx(written_bytes(artifact), rel=0.1)
    assert reads["kernel"] == 1


def test_a_plugin_is_measured_by_its_graph():
    g = Sketch()
    wide = g.layer("scale", ops.ChannelAffine(1), g.batch(1000), g.weight(1000), g.weight(1000))
    kcc_command(DIGITS, "--plugin", EXAMPLES / "numpy_target.py")
    assert kcc.compile(g.finish(wide), "npz").report["cost"]["layer"] == "scale"


def test_a_plugin_is_measured_by_what_it_writes_too():
    @kcc.target("padded", suffix=".bin")
    class Padded(kcc.Target):
        def why_illegal(self, node):
            return None

        def emit(self, graph):
            return kcc.Program([], [], lambda to: to.write_text("", "x" * 2 * MIB))

    artifact = kcc.compile(DIGITS, "padded")
    assert not artifact.warnings
    artifact.save("first.bin"), artifact.save("second.bin")
    (warning,) = artifact.warnings
    assert "2.0 MiB" in warning
    assert "layer" not in warning


def test_a_unet_for_systemds_stores_nothing_that_grows_with_the_area():
    small, big = (large("unet", "systemds", (n, n, 3)).report["cost"] for n in (32, 512))
    assert big["bytes"] < small["bytes"] + MIB // 10
    assert big["multiply_adds"] < 1.2 * big["model_multiply_adds"]


@pytest.mark.parametrize("first", [False, True])
def test_nor_does_any_movement(first):
    artifact = kcc.compile(GRAPHS[f"large_movement-{first}"](), "systemds")
    assert written_bytes(artifact) < 30_000


@pytest.mark.parametrize("steps", [1000, 8192, 20_000])
@pytest.mark.parametrize("target", ["onnx", "barracuda", "bigdl", "caffe", "systemds"])
def test_a_causal_mask_is_built_at_run_time(target, steps):
    artifact = large("causal-attention", target, (steps, 64))
    assert not artifact.warnings
    assert written_bytes(artifact) < MIB


@pytest.mark.parametrize("target", ["barracuda", "bigdl"])
def test_the_top_few_of_many_need_no_tensor_of_pairs(target):
    artifact = large("top-5-of-20000", target)
    assert not artifact.warnings
    assert all(node.result.shape.count(20_000) < 2 for node in artifact.graph.nodes())


def test_the_table_of_targets_counts_costly_models_apart():
    tool = runpy.run_path(str(ROOT / "tools" / "coverage_table.py"))
    taking = tool["targets_taking"](case_named("keras1/gru-gpu"))
    assert (taking["onnx"], taking["kerasify"]) == (False, True)
    assert (tool["cell"](380, 33), tool["cell"](645, 0)) == ("380 + 33", "645")


@pytest.mark.parametrize("half", [False, True])
def test_barracuda_finds_them_among_ties_and_infinities(half):
    scores = np.random.default_rng(0).integers(0, 3000, (3, 20_000)).astype(np.float32)
    scores[1], scores[1, [19_999, 4097]] = -np.inf, -5
    g = Sketch()
    graph = g.finish(*g.add_node(ops.TopK(5), g.batch(20_000)).results)
    artifact = kcc.compile(graph, "barracuda", compress_f16=half)
    (path,), (port,) = artifact.save("top.nn"), artifact.inputs
    found = simulator.run_file(path, {port.name: port.from_keras(scores)})
    for output, wanted in zip(artifact.outputs, kcc.run(graph, scores), strict=True):
        np.testing.assert_array_equal(found[output.name], output.from_keras(wanted))
