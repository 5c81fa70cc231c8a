import numpy as np
import pytest

from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.types import DType, Sym
from support.graphs import Sketch
from support.op_graphs import recurrent_layer

UNITS = 3
CELLS = [ops.SimpleCell(), ops.GruCell(), ops.GruCell(reset_after=True), ops.LstmCell()]


def recurrent(cell, steps=4, results=2, has_states=False, has_mask=False, **switches):
    g = Sketch()
    x = g.batch(steps, 2)
    first = [g.batch(UNITS, name=f"s{i}") for i in range(cell.states * has_states)]
    mask = g.batch(steps, name="mask", dtype=DType.BOOL) if has_mask else None
    return g.finish(*recurrent_layer(g, x, cell, mask, first, UNITS, **switches)[:results])


@pytest.mark.parametrize("has_states", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("sequences", [False, True])
@pytest.mark.parametrize("steps", [1, 4])
def test_a_plain_lstm_is_one_layer(write, steps, sequences, reverse, has_states):
    fields = {"sequences": sequences, "reverse": reverse, "has_states": has_states}
    file = write(recurrent(ops.LstmCell(), steps, **fields)).check().check(batch=1)
    assert file.kinds.count("LSTM") == 1


@pytest.mark.parametrize("reverse", [False, True])
def test_an_lstm_takes_any_number_of_steps(write, reverse):
    graph = recurrent(ops.LstmCell(), Sym(("T",)), sequences=True, reverse=reverse)
    write(graph).check(dynamic_size=2).check(dynamic_size=9)


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        (recurrent(ops.LstmCell(), results=3), {}),
        (recurrent(ops.LstmCell(), has_mask=True), {}),
        (recurrent(ops.LstmCell(gate=ops.Unary("hard_sigmoid", 0.2, 0.5))), {}),
        (recurrent(ops.LstmCell()), {"compress_f16": True, "opt_level": 2}),
    ],
)
def test_any_other_lstm_is_unrolled(write, graph, options):
    assert "LSTM" not in write(graph, **options).check(tolerance=2e-3).kinds


@pytest.mark.parametrize("opt_level", [0, 2])
@pytest.mark.parametrize("cell", CELLS, ids=str)
def test_unrolled_steps_share_their_weights(write, cell, opt_level):
    def stored(steps):
        graph = recurrent(cell, steps, has_mask=True, sequences=True)
        layers = write(graph, opt_level=opt_level).check().model.layers
        return sum(np.size(tensor) for layer in layers for tensor in layer.tensors)

    assert stored(9) == stored(3)


def test_a_warning_if_float16_unrolls_many_steps(write):
    def warnings(steps):
        return write(recurrent(ops.LstmCell(), steps), compress_f16=True).artifact.warnings

    assert not warnings(4)
    assert "unrolls the 100 steps of 'recurrent'" in warnings(100)[0]


def test_unrolling_asks_for_the_number_of_steps(write):
    with pytest.raises(UnsupportedError, match="--input-shape"):
        write(recurrent(ops.GruCell(), Sym(("T",))))
