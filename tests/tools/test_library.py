import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import kcc
from support.cli import DIGITS, EXAMPLES, RECORDING, kcc_command
from support.golden import case_named, cases
from support.graphs import assert_close

IMAGES, SCORES = (np.load(RECORDING)[key] for key in ("in_0", "out_0"))
RELEASED = Path(__file__).with_name("released")
"""The example plugins of version 0.1.0, which must keep working as they are."""
with_each_examples = pytest.mark.parametrize("examples", [EXAMPLES, RELEASED], ids=["now", "0.1.0"])


def test_run_gives_kerass_outputs_by_position_or_by_name():
    graph = kcc.load(DIGITS)
    assert_close([kcc.run(graph, IMAGES), kcc.run(graph, {"image": IMAGES})], [SCORES, SCORES])


def test_run_gives_any_layers_result():
    graph = kcc.load(DIGITS)
    assert_close(
        [kcc.run(graph, IMAGES, layer="relu")],
        [np.maximum(kcc.run(graph, IMAGES, layer="norm"), 0)],
    )
    with pytest.raises(kcc.UsageError, match="did you mean 'relu'"):
        kcc.run(graph, IMAGES, layer="relu1")
    with pytest.raises(kcc.UsageError, match="has removed"):
        kcc.run(kcc.optimize(graph), IMAGES, layer="conv")


def test_no_call_changes_anothers_result_prints_or_leaves_a_file_open(capfd):
    graph = kcc.load(DIGITS)
    text = str(graph)
    first = kcc.compile(graph, "barracuda")
    (
        kcc.optimize(graph),
        kcc.compile(graph, "onnx"),
        kcc.verify(first),
        kcc.draw(graph, format="dot"),
    )
    kcc.run(graph, IMAGES)[:] = 0
    first.graph.outputs.clear()
    first.save("first.nn")
    kcc.compile(DIGITS, "barracuda").save("second.nn")
    assert str(graph) == text
    assert Path("first.nn").read_bytes() == Path("second.nn").read_bytes()
    assert capfd.readouterr() == ("", "")
    assert str(DIGITS) not in [os.path.realpath(link) for link in Path("/dev/fd").iterdir()]


def test_one_targets_graph_compiles_rightly_for_another():
    case = case_named("keras1/resnet")
    case.check_in_process(kcc.compile(case.compile("barracuda").graph, "onnx"))


def test_a_graph_optimised_for_inference_cannot_be_trained():
    with pytest.raises(kcc.UsageError, match="train=True"):
        kcc.compile(kcc.optimize(kcc.load(DIGITS)), "caffe", train=True)


def test_the_networkx_graph_is_there_to_read():
    view = kcc.load(DIGITS).networkx
    assert [node.name for node in nx.dag_longest_path(view)][1:4] == ["conv", "norm", "relu"]
    with pytest.raises(nx.NetworkXError, match="Frozen"):
        view.add_node(1)


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(kcc.UsageError, match="did you mean 'opset'"):
        kcc.compile(DIGITS, "onnx", op_set=13)


def test_an_argument_of_the_wrong_kind_is_bad_usage():
    with pytest.raises(kcc.UsageError, match="the target is a name"):
        kcc.compile(DIGITS, None)
    with pytest.raises(kcc.UsageError, match=r"such as \['cse'\]"):
        kcc.compile(DIGITS, "onnx", passes="cse")


@with_each_examples
def test_the_pruning_example(examples, capsys):
    shutil.copytree(EXAMPLES, "copy")
    shutil.copy(examples / "prune.py", "copy")
    runpy.run_path(Path("copy") / "prune.py", run_name="__main__")
    assert "whole: 16 of 16" in capsys.readouterr().out
    graph = kcc.optimize(kcc.load(DIGITS), passes=["prune"])
    assert np.mean(graph["conv"].operands[1].weight.read() == 0) == 0.5


@with_each_examples
def test_the_custom_layer_example(examples):
    case = case_named("keras2/refuse-custom-layer")
    words = ("--plugin", examples / "custom_layer.py", "--verify-with", case.folder / "io.npz")
    assert "written onnx" in kcc_command(case.model, "--target", "onnx", *words).err


@with_each_examples
def test_the_custom_target_example(examples):
    taken = []
    runpy.run_path(examples / "numpy_target.py")
    for case in cases(tag="core"):
        try:
            case.check_in_process(case.compile("npz"))
        except kcc.UnsupportedError:
            continue
        taken.append(case.name)
    assert any("BatchNormalization" in case_named(name).info["layers"] for name in taken)
    assert "(MaxPooling2D): it has no" in kcc_command(DIGITS, "--target", "npz", status=3).err


def test_an_entry_point_registers_a_layer():
    Path("scaling-1.0.dist-info").mkdir()
    Path("scaling-1.0.dist-info/METADATA").write_text("Name: scaling\nVersion: 1.0\n")
    Path("scaling-1.0.dist-info/entry_points.txt").write_text(
        "[kcc.plugins]\nmine = custom_layer\n"
    )
    model = case_named("keras2/refuse-custom-layer").model
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([os.getcwd(), str(EXAMPLES)])}
    command = [sys.executable, "-m", "kcc", model, "--report", "-"]
    report = json.loads(subprocess.check_output(command, env=environment))
    assert report["targets"]["onnx"]["accepted"]


@pytest.mark.parametrize(
    ("name", "target", "idle"),
    [("gru", "barracuda", False), ("gru", "onnx", True), ("mlp", "barracuda", True)],
)
def test_stateful_warns_once_and_only_if_it_adds_no_port(name, target, idle):
    artifact = case_named(f"keras3/{name}").compile(target, stateful=True)
    assert any(port.state for port in artifact.inputs) != idle
    assert sum("--stateful" in warning for warning in artifact.warnings) == idle


def test_a_check_that_fails_leaves_the_earlier_output():
    def refuse(staged):
        raise ValueError(f"{staged.stat().st_size} bytes")

    artifact = kcc.compile(DIGITS, "barracuda")
    (path,) = artifact.save("m.nn")
    size = path.stat().st_size
    path.write_bytes(b"earlier")
    with pytest.raises(ValueError, match=f"{size} bytes"):
        artifact.save(path, check=refuse)
    assert path.read_bytes() == b"earlier"


def test_the_earlier_names_of_what_was_renamed_still_work():
    graph, other, contexts = kcc.load(DIGITS), kcc.Graph(), []
    other.facts = graph.facts
    assert kcc.Graph(facts=graph.facts).info is other.info is graph.info
    assert [output.layer for output in graph["conv"].result.taps] == ["conv"]
    assert kcc.Weight.invented((2,), lambda: np.ones(2)).read().tolist() == [1, 1]
    kcc.compile(graph, "barracuda", passes=["settle", lambda _, context: contexts.append(context)])
    assert contexts[0].machine.name == "barracuda" and "settle" in contexts[0].earlier
