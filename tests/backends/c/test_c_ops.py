"""Every op, and every path through the kernels, against the interpreter."""

import numpy as np
import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import DType
from support import c_programs
from support.c_graphs import KERNEL_GRAPHS, conv
from support.c_programs import check, lanes
from support.graphs import Sketch
from support.op_graphs import CELLS, GRAPHS, recurrent_layer

ONE_OF_EACH_KIND = {name.split("-")[0]: name for name in GRAPHS if name != "deep"}


@pytest.mark.parametrize("name", ONE_OF_EACH_KIND.values())
def test_op(name):
    check(GRAPHS[name](), opt_level=0)


@pytest.mark.parametrize("name", KERNEL_GRAPHS)
def test_kernel(name):
    """The other widths of vector are tried with the sanitizers."""
    check(KERNEL_GRAPHS[name](), [lanes(8), lanes(1)], batch=2)


def test_an_id_outside_the_table_reads_the_nearest_row():
    g = Sketch()
    table = g.weight(5, 3)
    graph = g.finish(g.add(ops.Gather(0), table, g.batch(4, dtype=DType.INT64)))
    ids = np.array([[-1, 5, 2**40, 3]])
    ((rows,),) = c_programs.outputs_of(kcc.compile(graph, "c"), [ids])
    np.testing.assert_array_equal(rows[0], table.read()[[0, 4, 4, 3]])


def test_a_cell_with_a_function_from_libm_becomes_a_loop():
    g = Sketch()
    cell = ops.LstmCell(activation=ops.Unary("sin"))
    artifact = check(g.finish(*recurrent_layer(g, g.batch(50, 2), cell, sequences=True)))
    assert len(artifact.program.layers) < 20


def test_ranking_puts_nan_where_the_interpreter_does():
    g = Sketch()
    x = g.batch(6)
    first = [g.add(ops.ArgReduce(fn, 1), x) for fn in ("max", "min")]
    graph = g.finish(*first, g.add_node(ops.TopK(5), x).results[1])
    inputs = [np.array([[1, np.nan, np.inf, -np.inf, np.nan, 1]], np.float32)]
    (outputs,) = c_programs.outputs_of(kcc.compile(graph, "c"), inputs)
    np.testing.assert_equal(outputs, evaluate(graph, inputs))


@pytest.mark.parametrize("dtype", [DType.INT32, DType.INT64])
def test_hashes_of_integers_of_every_length(dtype):
    g, limits = Sketch(), np.iinfo(dtype)
    numbers = [sign * 7**power for power in range(23) for sign in (1, -1) if 7**power < limits.max]
    inputs = [np.array([[0, limits.min, limits.max, *numbers]], dtype)]
    x = g.batch(inputs[0].size, dtype=dtype)
    graph = g.finish(
        g.add(ops.Hash("farm", 2**55 + 3), x),
        g.add(ops.Hash("sip", 1000, (133, -137)), x),
        g.add(ops.Hash("cross", 97), x, g.slice(x, 1, 4, 5)),
    )
    (outputs,) = c_programs.outputs_of(kcc.compile(graph, "c"), inputs)
    np.testing.assert_equal(outputs, evaluate(graph, inputs))


@pytest.mark.parametrize(("fn", "window", "stride"), [("relu", 3, 2), ("swish", 4, 1)])
def test_a_large_tensor_between_a_1x1_and_a_depthwise_convolution_is_never_stored(
    fn, window, stride
):
    g = Sketch()
    wide = g.unary(fn, conv(g, g.batch(91, 83, 2), (1, 1), 35))
    y = g.unary(fn, conv(g, wide, (window, 2), 35, stride, groups=35))
    assert check(g.finish(y), batch=2).report["arena_bytes"] < 8 * 83 * 35 * 4


@pytest.mark.parametrize("name", ["2", "层"])
def test_no_name_of_a_weight_takes_one_of_the_kernels(name):
    """As strings, weights have macros of their names."""
    g = Sketch()
    ids = g.batch(2, dtype=DType.INT32)
    x = g.layer(name, ops.Gather(0), g.weight(50_001, 2, name=name), ids)
    check(g.finish(*recurrent_layer(g, x, CELLS["gru"])))
