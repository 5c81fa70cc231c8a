import itertools

import numpy as np
import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.types import DType, Sym
from support.graphs import Sketch, assert_same_outputs, op_names, sample_inputs
from support.onnx_files import compiled, op_types
from support.op_graphs import recurrent_layer

T = Sym(("T",))
UNITS = 4
SWISH = ops.Unary("swish")
CELLS = {
    "RNN": ops.SimpleCell(),
    "GRU": ops.GruCell(),
    "GRU after": ops.GruCell(reset_after=True),
    "LSTM": ops.LstmCell(),
}
# Whole, empty, with holes, padded at the front, and padded at the end.
MASK = np.array([[1] * 5, [0] * 5, [0, 1, 0, 1, 0], [0, 0, 1, 1, 1], [1, 1, 0, 0, 0]], bool)


def run(g, op, x, states=(), mask=None):
    first, mask = states[: op.cell.states * op.has_states], mask if op.has_mask else None
    switches = {name: getattr(op, name) for name in ("sequences", "reverse", "zero_masked")}
    return recurrent_layer(g, x, op.cell, mask, first, UNITS, **switches)


def every_variant(cell, steps, both_ways, space=()):
    """One graph with every combination of a Recurrent's switches."""
    g = Sketch()
    mask = g.batch(steps, name="mask", dtype=DType.BOOL)
    x = g.batch(steps, *space, 3)
    states = [g.batch(*space, UNITS, name=name) for name in "hc"]
    outputs = []
    for sequences, has_states, masking in itertools.product((False, True), (False, True), range(3)):
        source = g.times(x, 1.0 + len(outputs) / 100)
        merged = []
        for reverse in (False, True):
            op = ops.Recurrent(cell, sequences, reverse, has_states, masking > 0, masking > 1)
            results = run(
                g, op, source if both_ways or reverse else g.plus(source, 0.1), states, mask
            )
            outputs += results
            merged.append(results[0])
        outputs.append(g.concat(merged, -1))
    return g.finish(*outputs)


def inputs_with(graph, mask):
    return [mask, *sample_inputs(graph, batch=len(mask), dynamic_size=5)[1:]]


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize(("steps", "both_ways"), [(5, False), (T, True)])
@pytest.mark.parametrize("rows", [[0, 1, 2, 3, 4], [1], [2, 4]])
def test_standard_cells_use_their_own_op(name, steps, both_ways, rows):
    graph = every_variant(CELLS[name], steps, both_ways)
    kinds = op_types(compiled(graph, inputs_with(graph, MASK[rows])))
    assert kinds.count(name.split()[0]) == (12 if both_ways else 24)
    assert "Scan" not in kinds


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize(("opset", "steps"), [(9, 5), (10, T), (12, T), (22, 5)])
def test_other_opsets(name, opset, steps):
    graph = every_variant(CELLS[name], steps, True)
    compiled(graph, inputs_with(graph, MASK), opset=opset)


ACTIVATIONS = [ops.Unary(fn) for fn in ("linear", "relu", "sigmoid", "softsign", "softplus")]
ACTIVATIONS += [ops.Unary(fn, 0.3) for fn in ("leaky_relu", "elu", "thresholded_relu")]
ACTIVATIONS += [ops.Unary("hard_sigmoid", 1 / 6, 0.5), ops.Unary("tanh")]


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=lambda f: f.fn)
def test_activations_of_the_recurrent_ops(activation):
    g = Sketch()
    x = g.batch(3, 3)
    cells = [ops.SimpleCell(activation)]
    for other in (ops.Unary("sigmoid"), ops.Unary("hard_sigmoid", 0.2, 0.5)):
        for pair in ((activation, other), (other, activation)):
            cells += [ops.LstmCell(*pair), ops.GruCell(*pair), ops.GruCell(*pair, True)]
    outputs = [
        run(g, ops.Recurrent(cell, True, reverse), x)[0]
        for cell in dict.fromkeys(cells)
        for reverse in (False, True)
    ]
    kinds = op_types(compiled(g.finish(*outputs)))
    assert sum(map(kinds.count, ("RNN", "GRU", "LSTM"))) == len(outputs) // 2


def conv_cell():
    conv = ops.ConvLstmCell.size_keeping((2,))
    return ops.ConvLstmCell(conv, conv)


@pytest.mark.parametrize("opset", [9, 15])
@pytest.mark.parametrize(
    ("cell", "space"),
    [
        (ops.GruCell(SWISH, reset_after=True), ()),
        (conv_cell(), (3,)),
        (conv_cell(), (Sym(("W",)),)),
    ],
)
def test_other_cells_scan_an_unknown_length(cell, space, opset):
    graph = every_variant(cell, T, True, space)
    assert op_types(compiled(graph, inputs_with(graph, MASK), opset=opset)).count("Scan") == 24


def test_other_cells_unroll_a_known_length():
    g = Sketch()
    graph = g.finish(*run(g, ops.Recurrent(ops.SimpleCell(SWISH)), g.batch(3, 2)))
    assert not {"Scan", "RNN"} & set(op_types(compiled(graph)))


def test_stacked_bidirectional_layers_stay_time_major():
    g = Sketch()
    x = g.batch(T, 3)
    for sequences in (True, False):
        ways = [ops.Recurrent(ops.LstmCell(), sequences, reverse) for reverse in (False, True)]
        x = g.concat([run(g, op, x)[0] for op in ways], -1)
    expected = ["Transpose", "LSTM", "Transpose", "Reshape", "LSTM", "Transpose", "Flatten"]
    assert op_types(compiled(g.finish(x))) == expected


def test_a_direction_that_starts_from_the_other_is_its_own_node():
    g = Sketch()
    x, first = g.batch(5, 3), g.batch(UNITS, name="h")
    _, last = run(g, ops.Recurrent(ops.GruCell(), has_states=True), x, [first])
    back = run(g, ops.Recurrent(ops.GruCell(), reverse=True, has_states=True), x, [last])
    assert op_types(compiled(g.finish(*back))).count("GRU") == 2


@pytest.mark.parametrize("name", CELLS)
def test_unroll_leaves_only_what_unity_has(name):
    graph = every_variant(CELLS[name], 5, True)
    kinds = set(op_types(compiled(graph, inputs_with(graph, MASK), unroll=True)))
    assert not kinds & {"RNN", "GRU", "Scan", "Loop"}
    assert ("LSTM" in kinds) == (name == "LSTM")


def test_unroll_needs_the_length():
    g = Sketch()
    graph = g.finish(*run(g, ops.Recurrent(ops.GruCell()), g.batch(T, 3)))
    with pytest.raises(UnsupportedError, match="--input-shape"):
        compiled(graph, unroll=True)


def test_a_decoder_reads_its_encoders_states_directly():
    g = Sketch()
    _, *states = run(g, ops.Recurrent(ops.LstmCell()), g.batch(5, 3))
    decoded = run(
        g, ops.Recurrent(ops.LstmCell(), has_states=True), g.batch(2, 3, name="z"), states
    )
    assert op_types(compiled(g.finish(decoded[0]))) == ["Transpose", "LSTM"] * 2 + ["Squeeze"]


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_can_be_interpreted_for_verification(reverse):
    g = Sketch()
    op = ops.Recurrent(ops.LstmCell(SWISH), True, reverse, has_mask=True)
    graph = g.finish(*run(g, op, g.batch(T, 3), mask=g.batch(T, name="m", dtype=DType.BOOL)))
    scanned = kcc.compile(graph, "onnx").graph
    assert "Loop" in op_names(scanned)
    assert_same_outputs(graph, scanned)
