"""The forms that Sentis, OpenVINO and OpenCV need, checked here in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import kcc
from kcc.compiler import limits, ops
from kcc.compiler.ir.types import DType, Sym
from support.graphs import Sketch
from support.onnx_files import compiled, op_types
from support.op_graphs import recurrent_layer

T = Sym(("T",))
MASK = np.array([[1] * 5, [0] * 5, [0, 1, 0, 1, 0], [0, 0, 1, 1, 1]], bool)
ODD_CELLS = [
    ops.LstmCell(gate=ops.Unary("hard_sigmoid", 0.2, 0.5)),
    ops.LstmCell(activation=ops.Unary("softsign")),
]


def recurrent(cell, steps, masked=False):
    g = Sketch()
    x = g.batch(steps, 3)
    mask = g.batch(steps, name="mask", dtype=DType.BOOL) if masked else None
    return g.finish(*recurrent_layer(g, x, cell, mask, (), 4))


def casts_to(model, element_type):
    casts = (node for node in model.graph.node if node.op_type == "Cast")
    return [node for node in casts if node.attribute[0].i == element_type]


def value_of(model, name, feeds):
    model.graph.output.add(name=name)
    return onnxruntime.InferenceSession(model.SerializeToString()).run([name], feeds)[0]


@pytest.mark.parametrize("steps", [5, T])
def test_masked_steps_are_sorted_by_distinct_floats(steps):
    feeds = {"x": np.ones((*MASK.shape, 3), np.float32), "mask": MASK}
    model = compiled(recurrent(ops.SimpleCell(), steps, masked=True), list(feeds.values()))
    assert not casts_to(model, onnx.TensorProto.BOOL)
    (top_k,) = (node for node in model.graph.node if node.op_type == "TopK")
    keys = value_of(model, top_k.input[0], feeds)
    assert keys.dtype == np.float32
    assert [len(set(row)) for row in keys] == [5] * len(MASK)


@pytest.mark.parametrize("opset", [9, 15])
@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.INT32, DType.INT64, DType.UINT8])
def test_a_cast_to_bool_is_a_comparison(dtype, opset):
    values = [0, 0.5, -1e-30, np.nan, -0.0] if dtype is DType.FLOAT32 else [0, 1, 3, 0, 255]
    g = Sketch()
    graph = g.finish(g.cast(g.batch(5, dtype=dtype), DType.BOOL))
    model = compiled(graph, [np.array([values], dtype)], opset=opset)
    assert not casts_to(model, onnx.TensorProto.BOOL)


@pytest.mark.parametrize("opset", [9, 15])
def test_unroll_wraps_before_a_cast_to_uint8(opset):
    g = Sketch()
    x = g.cast(g.batch(6, dtype=DType.INT32), DType.UINT8)
    graph = g.finish(x, g.binary("mul", x, x))
    values = np.int32([[0, 255, 256, 300, -1, -512]])
    model = compiled(graph, [values], unroll=True, opset=opset)
    casts = casts_to(model, onnx.TensorProto.UINT8)
    found = [value_of(model, cast.input[0], {"x": values}).tolist() for cast in casts]
    assert found == [[[0, 255, 0, 44, 255, 0]], [[0, 1, 0, 144, 1, 0]]]


def test_a_mean_that_counts_its_pads_gets_a_pad():
    g = Sketch()
    pool = ops.Pool("mean", (3, 3), (1, 1), ((1, 1), (1, 1)), count_pads=True)
    model = compiled(g.finish(g.add(pool, g.batch(4, 4, 2))), opt_level=2)
    assert "Pad" in op_types(model)
    assert "count_include_pad" not in str(model.graph.node)


@pytest.mark.parametrize("unroll", [False, True])
def test_unroll_spreads_a_dilated_transposed_kernel(unroll):
    g = Sketch()
    op = ops.ConvTranspose((1, 1), ((0, 0), (0, 0)), (2, 2))
    graph = g.finish(g.add(op, g.batch(4, 4, 2), g.weight(2, 2, 2, 3), g.weight(3)))
    assert ("dilations" in str(compiled(graph, unroll=unroll).graph.node)) != unroll


def causal(g, x):
    return g.add(ops.Conv((1,), ((2, 0),), (1,)), x, g.weight(3, 2, 2), g.weight(2))


def upsampled(g, x):
    return g.add(ops.ConvTranspose((2,), ((0, 1),), (1,)), x, g.weight(3, 2, 2), g.weight(2))


@pytest.mark.parametrize(
    ("build", "added"),
    [
        (causal, "Pad"),
        (upsampled, "Slice"),
        (lambda g, x: g.add(ops.Pool("max", (2,), (2,), ((0, 1),)), x), "Pad"),
        (lambda g, x: g.add(ops.Pool("mean", (2,), (2,), ((0, 1),)), x), "Pad"),
        (lambda g, x: g.reverse(x, 1), "Gather"),
        (lambda g, x: g.unary("hard_sigmoid", x, 1 / 6, 0.5), "Mul"),
        (lambda g, x: g.reduce("mean", x, [0, 1, 2], True), "ReduceMean"),
    ],
)
def test_only_unroll_spends_nodes_on_opencv(build, added):
    g = Sketch()
    graph = g.finish(build(g, g.batch(5, 2)))
    plain, portable = (op_types(compiled(graph, unroll=unroll)) for unroll in (False, True))
    assert portable.count(added) > plain.count(added)


@pytest.mark.parametrize("cell", ODD_CELLS)
def test_unroll_spells_out_an_lstm_with_other_activations(cell):
    assert "LSTM" in op_types(compiled(recurrent(cell, 3)))
    assert "LSTM" not in op_types(compiled(recurrent(cell, 3), unroll=True))


@pytest.mark.parametrize("steps", [T, limits.MAX_UNROLLED_STEPS + 1])
@pytest.mark.parametrize(
    ("cell", "masked", "feature"),
    [(ODD_CELLS[0], False, "other activations"), (ops.LstmCell(), True, "a mask")],
)
def test_an_lstm_that_cannot_be_unrolled_is_warned_of(cell, masked, feature, steps):
    graph = recurrent(cell, steps, masked)
    (warning,) = kcc.compile(graph, "onnx", unroll=True).warnings
    assert f"LSTM node with {feature}" in warning
    assert not kcc.compile(graph, "onnx").warnings


def test_a_plain_lstm_needs_no_warning():
    assert not kcc.compile(recurrent(ops.LstmCell(), T), "onnx", unroll=True).warnings
