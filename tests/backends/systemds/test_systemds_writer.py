"""The script and the weights that the SystemDS target writes."""

import json
import re

import numpy as np
import pytest

import kcc
from kcc.backends.systemds import text
from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.types import BATCH, Sym
from support.golden import case_named
from support.graphs import Sketch, assert_same_outputs
from support.op_graphs import CELLS, GRAPHS, HOSTILE_NAMES, recurrent_layer


def script_of(graph, folder, **options):
    kcc.compile(graph, "systemds", **options).save(folder / "model")
    return (folder / "model" / "predict.dml").read_text()


def test_a_small_model_reads_as_its_layers(tmp_path):
    g = Sketch()
    kernel, bias = g.weight(4, 3, name="dense/kernel"), g.weight(3, name="dense/bias")
    x = g.layer("dense", ops.Linear(), g.batch(4, name="in"), kernel, bias)
    script = script_of(g.finish(g.layer("act", ops.Unary("relu"), x)), tmp_path)
    assert script.split("\n\n", 1)[1] == (
        """\
dense_kernel = read($weights + "/dense_kernel.mtx")
dense_bias = read($weights + "/dense_bias.mtx")

# Input in: N x 4
in_2 = read($inputs + "/in.csv")
N = nrow(in_2)
if (nrow(in_2) != N | ncol(in_2) != 4) stop("in.csv needs 4 columns, and a row for each sample")

# dense
dense = in_2 %*% dense_kernel + dense_bias

# act
act = max(dense, 0)

# Output y: N x 3
write(act, $outputs + "/y.csv", format="csv")
"""
    )
    stored = np.loadtxt(tmp_path / "model/weights/dense_kernel.mtx", np.float32, delimiter=",")
    np.testing.assert_array_equal(stored, kernel.read())
    about = json.loads((tmp_path / "model/weights/dense_bias.mtx.mtd").read_text())
    assert (about["rows"], about["cols"]) == (1, 3)


@pytest.mark.parametrize("name", [n for n in GRAPHS if not n.startswith("convolution-3-(4")])
def test_every_op_is_legalized_and_reads_just_the_weights_written(tmp_path, name):
    graph = GRAPHS[name]()
    artifact = kcc.compile(graph, "systemds", opt_level=0)
    assert_same_outputs(graph, artifact.graph)
    files = artifact.save(tmp_path / "model")
    read = re.findall(r'\$weights \+ "/(\w+\.mtx)"', files[0].read_text())
    assert sorted(read) == sorted(file.name for file in files if file.suffix == ".mtx")


def test_nothing_from_the_model_becomes_code_or_a_path(tmp_path):
    script = script_of(GRAPHS["hostile_names"](), tmp_path, opt_level=0)
    assert script.isascii()
    for line in script.splitlines()[4:]:
        if line.startswith("#"):
            assert re.fullmatch(r"# [\w./ :\\-]+", line)
        elif line:
            assert re.fullmatch(
                r'\w+ = read\(\$(weights|inputs) \+ "/\w+\.(mtx|csv)"\)'
                r"|\w+ = \w+ %\*% \w+ \+ \w+|N = nrow\(\w+\)|while \(FALSE\) \{\}  # [a-z ,]+"
                r'|if \([\w()!=| ]+\) stop\("[\w., ]+"\)'
                r'|write\(\w+, \$outputs \+ "/\w+\.csv", format="csv"\)',
                line,
            )
    assert not set(re.findall(r"^(\w+) = (?!nrow)", script, re.M)) & set(text.RESERVED.split())
    files = [path.name.lower() for path in tmp_path.rglob("*.mtx")]
    assert len(set(files)) == 2 * len(HOSTILE_NAMES)
    assert {path.parent for path in tmp_path.rglob("*.mtx")} == {tmp_path / "model" / "weights"}


def test_a_recurrent_layer_is_a_loop(tmp_path):
    g = Sketch()
    y = recurrent_layer(g, g.batch(1000, 2), CELLS["lstm"], reverse=True)[0]
    script = script_of(g.finish(y), tmp_path)
    assert "for (step in 1000:1) {" in script
    assert script.count("\n") < 60


def test_an_image_changes_layout_without_a_table_of_its_area_squared(tmp_path):
    g = Sketch()
    script = script_of(g.finish(g.transpose(g.batch(224, 224, 3), (0, 3, 1, 2))), tmp_path)
    assert "-1e300), diag(matrix(1, rows=3, cols=1)), input_shape=[N,1,50176,3]" in script
    assert not (tmp_path / "model" / "weights").exists()


def test_a_reshape_that_fails_on_spark_goes_through_a_narrower_one(tmp_path):
    g = Sketch()
    script = script_of(g.finish(g.reduce("max", g.batch(16, 1024), [2])), tmp_path)
    assert "matrix(matrix(x, rows=N*32, cols=512), rows=N*16, cols=1024)" in script


def test_an_input_that_is_an_output_is_copied_so_that_systemml_leaves_its_file(tmp_path):
    g = Sketch()
    assert "write(y_copy," in script_of(g.finish(g.batch(2)), tmp_path)


def test_ports_are_matrices_in_keras_order():
    artifact = case_named("keras3/convnet").compile("systemds")
    (image,) = artifact.inputs
    assert (image.axes, len(image.shape)) == ((0, 1, 2, 3), 2)


def test_open_sizes_are_refused_with_the_way_out():
    g = Sketch()
    graph = g.finish(g.input("words", (BATCH, Sym(("T",)))))
    with pytest.raises(UnsupportedError, match=r"'words'.*--input-shape"):
        kcc.compile(graph, "systemds")


def test_reordering_the_samples_is_refused_by_layer():
    g = Sketch()
    graph = g.finish(g.layer("flip", ops.Slice(0, -1, None, -1), g.batch(3)))
    with pytest.raises(UnsupportedError, match=r"'flip'.*samples"):
        kcc.compile(graph, "systemds")


@pytest.mark.parametrize(
    ("value", "literal"),
    [(2.0, "2"), (-0.5, "(-0.5)"), (np.float32(0.1), "0.1"), (1e-7, "1e-07"), (-np.inf, "(-1/0)")],
)
def test_numbers_are_short_and_safe_in_any_expression(value, literal):
    assert text.number(float(value)) == literal


def test_a_refusal_while_writing_names_the_later_layers_too():
    with pytest.raises(kcc.UnsupportedError) as caught:
        case_named("tfkeras/tf28-time-major").compile("systemds", opt_level=0)
    assert [refusal.layer for refusal in caught.value.refusals][:2] == [
        "tf.compat.v1.transpose",
        "lstm",
    ]
