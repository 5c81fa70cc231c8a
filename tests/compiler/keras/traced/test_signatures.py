"""Whole SavedModels, against what TensorFlow gave; see tools/golden/tfkeras_keras3/traced.py."""

from collections import Counter

import numpy as np
import pytest

import kcc
from kcc.compiler.ir.interpreter import evaluate
from support.cli import DIGITS, kcc_command
from support.traced import traced_case, traced_cases, unpacked


def kinds(graph):
    ops = (node.op for node in graph.nodes() if node.operands)
    return Counter(getattr(op, "fn", type(op).__name__) for op in ops)


@pytest.mark.parametrize("case", traced_cases("match"), ids=str)
def test_the_graph_and_the_onnx_file_give_tensorflows_outputs(case):
    graph = case.load()
    case.check(evaluate(graph, case.inputs))
    case.check_in_process(kcc.compile(graph, "onnx"))


@pytest.mark.parametrize("case", traced_cases("refuse"), ids=str)
def test_control_flow_and_state_are_refused_by_name(case):
    said = kcc_command(case.model, "--target", "onnx", status=3).err
    assert all(word in said for word in case.info["mentions"])


CONVNET = "Conv Conv Conv Conv clip swish mean sigmoid mul add max Resize"
CONVNET += " ConvTranspose mean Linear Softmax"
TEMPORAL = "Conv PRelu Conv Conv max Resize ConvTranspose Normalize Linear"
ENCODER = (
    "Linear " * 6 + "Reshape " * 7 + "Transpose " * 4 + "Attention add Normalize Normalize gelu"
)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("convnet tf23-convnet", CONVNET),
        ("any-size", "Conv Conv Resize Resize ConvTranspose Linear"),
        ("temporal tf222-temporal", TEMPORAL),
        ("encoder tf222-encoder", ENCODER),
        ("bilstm", "Gather Recurrent Recurrent Concat Recurrent Recurrent Concat Linear"),
        ("masked-stack", "Gather not_equal Recurrent Recurrent Concat Recurrent Slice Recurrent"),
        ("conv-lstm tf222-conv-lstm", "Recurrent Recurrent"),
        ("distributed", "Reshape Conv Reshape Linear relu Reshape"),
    ],
)
def test_kerass_layers_are_found_again(names, expected):
    for name in names.split():
        case = traced_case(name)
        graph = kcc.optimize(case.load(signature="serving_default"))
        assert kinds(graph) == Counter(expected.split()), name
        case.check(evaluate(graph, case.inputs))


@pytest.mark.parametrize("name", ["cells", "tf222-cells"])
def test_every_kind_of_cell_is_one_op(name):
    graph = kcc.optimize(traced_case(name).load())
    cells = [node.op.cell for node in graph.nodes() if isinstance(node.op, kcc.ops.Recurrent)]
    assert sorted(type(cell).__name__ for cell in cells) == ["GruCell"] * 2 + ["LstmCell"] * 2
    assert {cell.gate.fn for cell in cells} == {"sigmoid", "hard_sigmoid"}


def test_a_short_time_fourier_transform_is_two_convolutions():
    graph = kcc.optimize(traced_case("operations").load())
    kernels = [x.operands[1].shape for x in graph.nodes() if isinstance(x.op, kcc.ops.Conv)]
    assert kernels == [(6, 1, 5)] * 2


@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [
        ("dictionaries", ["area", "year"], ["kind", "price"]),
        ("signatures", ["x", "i"], ["y"]),
        ("first-generation", ["x"], ["y"]),
        ("tf23-own-masks", ["input_1"], ["pool", "pool_1", "gru"]),
    ],
)
def test_ports_have_their_names_in_the_order_of_the_call(name, inputs, outputs):
    graph = traced_case(name).load()
    assert [[port.name for port in side] for side in (graph.inputs, graph.outputs)] == [
        inputs,
        outputs,
    ]


def test_one_of_several_signatures_must_be_chosen():
    model = traced_case("signatures").model
    assert "--signature with one of embed, score" in kcc_command(model, status=2).err
    assert "did you mean 'score'" in kcc_command(model, "--signature", "scor", status=2).err
    x = np.ones((2, 4), np.float32)
    np.testing.assert_allclose(kcc.run(kcc.load(model, signature="score"), x).sum(1), 1, 1e-6)
    assert "is for a SavedModel" in kcc_command(DIGITS, "--signature", "serve", status=2).err


def test_only_dynamic_sizes_can_be_fixed():
    case = traced_case("masked-stack")
    graph = case.load(input_shape=case.inputs[0].shape[1:])
    case.check_in_process(kcc.compile(graph, "barracuda"))
    with pytest.raises(kcc.UsageError, match="only the sizes that are None"):
        traced_case("convnet").load(input_shape=(24, 24, 3))


def test_a_fixed_batch_is_warned_of():
    assert "batches of exactly 1" in "".join(traced_case("fixed-batch").load().warnings)


def test_a_trace_that_takes_only_one_sample_is_verified_on_one():
    assert kcc.verify(traced_case("one-sample").load()).largest_error < 1e-6


def test_a_slice_that_a_short_input_would_not_fill_is_warned_of():
    case = traced_case("truncated")
    assert "to be at least 8" in "".join(case.load().warnings)
    short = case.load(input_shape=(5, 4))
    assert (short.warnings, short.outputs[0].value.shape[1:]) == ([], (5, 4))


def test_a_split_into_unequal_parts_has_a_plain_axis():
    graph = traced_case("extra-ops").load()
    assert {type(x.op.axis) for x in graph.nodes() if isinstance(x.op, kcc.ops.Slice)} == {int}


def test_a_folder_of_versions_is_told_which_to_give(tmp_path):
    for version in ("9", "10"):
        unpacked(traced_case("fixed-batch"), tmp_path / version)
    assert f"such as {tmp_path / '10'}" in kcc_command(tmp_path, status=1).err


def test_scopes_stand_for_layers():
    case = traced_case("convnet")
    layer = case.load().info.layers["depthwise_conv2d"]
    assert (layer.outputs[0].shape[1:], layer.parameters) == ((6, 6, 4), 40)
    features = kcc.run(case.load(trim="flatten"), *case.inputs)
    np.testing.assert_array_equal(features, kcc.run(case.load(), *case.inputs, layer="flatten"))
    assert features.shape == (3, 32)


def test_what_comes_before_a_refused_op_can_be_compiled():
    case = traced_case("branch")
    assert "--trim '(Greater)$'" in kcc_command(case.model, "--target", "onnx", status=3).err
    assert kcc.run(case.load(trim="(Greater)$"), *case.inputs) == (case.inputs[0].sum() > 0)


def test_it_cannot_be_trained_or_given_other_weights():
    model = traced_case("dictionaries").model
    assert (
        "traced for inference" in kcc_command(model, "--target", "caffe", "--train", status=3).err
    )
    assert "leave out --weights" in kcc_command(model, "--weights", DIGITS, status=2).err


def test_a_folder_that_has_lost_its_keras_metadata(tmp_path):
    case = traced_case("tf222-own-layers")
    (unpacked(case, tmp_path / "m") / "keras_metadata.pb").unlink()
    case.check(evaluate(kcc.load(tmp_path / "m"), case.inputs))


def test_an_export_needs_neither_a_source_nor_a_release(tmp_path):
    case, source = traced_case("dictionaries"), tmp_path / "model.py"
    source.write_text("import keras\nmodel = keras.Sequential([keras.layers.Dense(2)])\n")
    with pytest.raises(kcc.KccError, match="leave out --source"):
        case.load(source=source)
    case.check(evaluate(case.load(keras_version="3.5"), case.inputs))
