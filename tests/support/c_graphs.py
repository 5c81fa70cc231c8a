"""Graphs with the sizes at which the C target's kernels change their tiles, bands or method."""

from kcc.compiler import ops
from kcc.compiler.ops.spatial import dilated, same_pads
from support.graphs import Sketch
from support.op_graphs import CELLS, recurrent_layer

KERNEL_GRAPHS = {}


def kernel_graph(function):
    def build():
        g = Sketch()
        return g.finish(*function(g))

    KERNEL_GRAPHS[function.__name__] = build


def conv(g, x, window, filters, stride=1, dilation=1, groups=1, padded=True):
    strides, rates = (stride,) * len(window), (dilation,) * len(window)
    pads = same_pads(x.shape[1:-1], dilated(window, rates), strides)
    op = ops.Conv(strides, pads if padded else ((0, 0),) * len(window), rates, groups)
    return g.add(op, x, g.weight(*window, x.shape[-1] // groups, filters), g.weight(filters))


def dense(g, x, units):
    return g.linear(x, g.weight(x.shape[-1], units), g.weight(units))


@kernel_graph
def products(g):
    """Rows and channels that leave every kind of remainder, and the fused epilogues."""
    row, rows, many = (
        g.slice(g.batch(37), 0, 0, 1),
        g.batch(13, 5, name="r"),
        g.batch(301, 3, name="m"),
    )
    results = [dense(g, x, units) for x in (row, rows) for units in (1, 2, 3, 7, 24, 41, 83, 300)]
    for x in (row, rows, many):
        first = dense(g, x, 115)
        results.append(g.unary("clip", g.plus(first, dense(g, x, 115)), -0.5, 1.5))
        results.append(g.times(g.unary("tanh", g.plus(dense(g, x, 115), first)), g.weight(115)))
    wide = dense(g, rows, 37)
    return [
        *results,
        g.matmul(g.transpose(rows, (0, 2, 1)), wide),
        g.matmul(wide, g.transpose(wide, (0, 2, 1))),
    ]


@kernel_graph
def convolutions(g):
    x, column = g.batch(23, 19, 18), g.batch(30, 1, 20, name="column")
    long = g.reshape(x, (-1, 23 * 19, 18))
    return [
        conv(g, x, (3, 3), 20, stride=2),
        conv(g, x, (2, 3), 5, dilation=2),
        conv(g, x, (3, 2), 34, groups=2),
        conv(g, x, (1, 1), 70, stride=2),
        conv(g, x, (5, 5), 2),
        g.unary("clip", g.plus(conv(g, x, (3, 9), 1), g.slice(x, 3, 0, 1)), -1.0, 2.0),
        conv(g, x, (23, 19), 9, padded=False),
        conv(g, x, (2, 18), 33, padded=False),
        g.unary("relu", g.plus(x, conv(g, x, (3, 3), 18))),
        conv(g, x, (3, 3), 67, padded=False),
        g.unary("relu", g.plus(x, conv(g, x, (3, 3), 18, groups=18))),
        conv(g, x, (5, 5), 36, stride=2, groups=18),
        conv(g, x, (2, 9), 18, dilation=3, groups=18),
        conv(g, column, (10, 1), 20, groups=20, padded=False),
        conv(g, column, (3, 1), 17),
        g.plus(long, conv(g, long, (3,), 18, dilation=4, groups=2)),
        conv(g, long, (4,), 9, stride=2),
    ]


@kernel_graph
def statistics(g):
    x, long = g.batch(5, 6, 37), g.batch(70_001, name="long")
    pads = ((1, 1), (0, 1))
    return [
        *(g.reduce(fn, x, axes) for fn in ("mean", "max") for axes in ([1, 2], [3], [1, 3])),
        g.reduce("mean", g.plus(long, 2020.0), [1]),
        *(g.add(ops.Pool(fn, (3, 2), (2, 1), pads), x) for fn in ("max", "mean")),
        *(g.add(ops.Softmax(3, log), g.times(x, 30.0)) for log in (False, True)),
        g.add(
            ops.Normalize((3,), 1e-5),
            g.plus(x, 2020.0),
            g.weight(1, 1, 1, 37),
            g.weight(1, 1, 1, 37),
        ),
    ]


@kernel_graph
def cells(g):
    x = g.batch(4, 3)
    kinds = [*(CELLS[kind] for kind in ("simple", "gru", "gru_after")), ops.LstmCell()]
    return [y for cell in kinds for y in recurrent_layer(g, x, cell, units=43, sequences=True)]
