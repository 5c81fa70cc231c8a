"""A dump as the input of the command line and of the library."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kcc
from kcc.compiler.ir.drawing import to_dot
from kcc.compiler.ir.snapshot import Snapshot
from support.cli import DIGITS, ROOT, kcc_command

LOOP = ROOT / "tests/passes/ir/loop_cse.kir"
TABLE = """graph g(x=%x) {
  %x = Input : f32[N,100]
  %table = Load<elided> : f32[100,1]
  %row = Transpose<perm=[1,0]>(%table) : f32[1,100]
  %y = Binary<fn=mul>(%x, %row) : f32[N,100]
  return y=%y
}
"""


def saved(text, name="a.kir", encoding="utf-8"):
    Path(name).write_text(text, encoding)
    return name


@pytest.fixture
def dump():
    return saved(kcc_command(DIGITS, "--dump-after", "trim").out)


def test_a_dump_goes_through_passes(dump):
    text = Path(dump).read_text().replace("after trim", "after cse")
    assert kcc_command(dump, "--passes", "cse", "--dump-after=cse").out == text
    assert "BatchNorm" not in kcc_command(dump, "--dump-after=fuse-batchnorm").out


def test_it_is_known_by_its_content(dump):
    text = Path(dump).read_text()
    graph = text.partition("\n")[2]
    windows = saved(text.replace("\n", "\r\n"), "b.txt", "utf-16")
    for model in (text, graph, saved(graph, "model.h5"), Path(windows)):
        assert str(kcc.load(model)) == graph


def test_it_has_a_summary(dump):
    report = json.loads(kcc_command(dump, "--report", "-").out)
    assert (report["model"]["parameters"], report["model"]["has_weights"]) == (2778, False)
    assert report["targets"]["onnx"]["accepted"]


def test_it_compiles_only_with_random_weights_and_says_so(dump):
    assert "--init-weights" in kcc_command(dump, "--target", "onnx", status=1).err
    assert os.listdir() == [dump]
    outcome = kcc_command(dump, "--target", "onnx", "--init-weights", "1", "--verify")
    assert "the weights are random" in outcome.err
    x = np.ones((1, 8, 8, 1))
    first, again, other = (kcc.run(kcc.load(dump, init_weights=seed), x) for seed in (1, 1, 2))
    assert np.isfinite(first).all() and (first == again).all() and (first != other).any()


@pytest.mark.parametrize("target", ["onnx", "caffe", "bigdl"])
def test_an_elided_constant_is_never_made_up_even_after_folding(target):
    folded = kcc_command(saved(TABLE), "--dump-after=fold-constants").out
    assert "Transpose" not in folded
    for text in (TABLE, folded):
        outcome = kcc_command(saved(text), "--target", target, "--init-weights", "0", status=1)
        assert "%table was too large to print" in outcome.err
        assert os.listdir() == ["a.kir"]


def test_integers_are_not_made_up():
    with pytest.raises(kcc.InputError, match="cannot make up 'ids'"):
        kcc.load("graph g() {\n%ids = Load : i32[3] return y=%ids }", init_weights=0)


@pytest.mark.parametrize(
    "words",
    [
        ["--weights", DIGITS],
        ["--input-shape", "8,8,1"],
        ["--trim", "conv"],
        ["--keras-version", "3.0"],
        ["--print-source-json"],
        ["--train", "--target", "caffe", "--init-weights", "0"],
    ],
    ids=lambda words: words[0],
)
def test_an_option_that_needs_keras_is_refused(dump, words):
    assert words[0] in kcc_command(dump, *words, status=2).err


def test_it_is_no_file_of_weights(dump):
    assert "the text of a graph" in kcc_command(DIGITS, "--weights", dump, status=1).err


def test_several_graphs_are_refused_with_the_way_out():
    several = saved(kcc_command(DIGITS, "--dump-after", "all").out)
    assert "--dump-dir" in kcc_command(several, status=1).err
    kcc_command(DIGITS, "--dump-after", "all", "--dump-dir", "dumps")
    assert kcc.load(min(Path("dumps").iterdir())).info.name == "digits"


def test_a_fault_is_shown_in_its_line():
    error = kcc_command(saved(TABLE.replace("%x, %row", "%x, %rwo")), status=1).err
    assert error.splitlines() == [
        "kcc: error: a.kir:5:27: %rwo is not defined before it is used",
        "    %y = Binary<fn=mul>(%x, %rwo) : f32[N,100]",
        "                            ^",
    ]


def test_a_targets_own_op_is_found_in_a_new_process():
    text = """graph g(x=%x) { %x = Input : f32[N,2,2,4]
        %y = DepthToSpace<block=[2,2]>(%x) : f32[N,4,4,1] return y=%y }"""
    command = [sys.executable, "-m", "kcc", saved(text), "--dump-after=lower"]
    assert "%y = DepthToSpace<block=[2,2]>" in subprocess.check_output(command, text=True)


def test_each_view_shows_a_loops_body():
    def view(kind):
        return kcc_command(LOOP, "--passes=cse", "--dump-after=cse", "--dump-format", kind).out

    assert "\n-      %b = Unary<fn=tanh>(%h)" in view("diff")
    body = json.loads(view("json"))[0]["nodes"][1]["body"]
    assert [node["name"] for node in body["nodes"]] == ["x", "h", "a", "c", "y"]
    assert "label=<body of rnn>" in view("dot") and view("dot").count("<b>tanh</b>") == 1


def test_a_change_in_a_body_marks_the_node_and_its_loop():
    before = Snapshot.of(kcc.load(LOOP))
    after = Snapshot.of(
        kcc.load(LOOP.read_text().replace("Binary<fn=mul>(%a, %b)", "PRelu(%a, %b)"))
    )
    dot = to_dot(after, after.changed_since(before))
    marked = [line for line in dot.splitlines() if 'class="changed"' in line]
    assert len(marked) == 2 and "Loop" in marked[0] and "PRelu" in marked[1]
