"""Graphs at the limits of TFLite's builtins, beside those that every target is tried on."""

import itertools

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.types import DType, Sym
from support import op_graphs
from support.graphs import Sketch
from support.op_graphs import CELLS, recurrent_layer

H, W, T = (Sym((name,)) for name in "HWT")


def fused_lstm(g, steps=6):
    x, cell = g.batch(steps, 2), ops.LstmCell()
    first = [g.batch(3, name=name) for name in "hc"]
    learned = [g.broadcast(g.weight(1, 3), (x.shape[0], 3), [x]) for _ in "hc"]
    encoded = recurrent_layer(g, x, cell, reverse=True)
    return [
        *encoded,
        *recurrent_layer(g, x, cell, first=encoded[1:], sequences=True),
        *recurrent_layer(g, x, cell, first=first, sequences=True, reverse=True),
        *recurrent_layer(g, x, cell, first=learned),
        g.plus(*first),  # the builtin must not have written over these
    ]


def open_length(g):
    results = fused_lstm(g, T)
    x = g.graph.inputs[0].value
    mask = g.binary("greater", g.index(x, 2, 0), 0.0)
    conv = ops.Conv((2,), "same", (1,), activation=ops.Unary("relu"))
    return [
        *results,
        *recurrent_layer(g, x, CELLS["gru"], sequences=True, reverse=True),
        *recurrent_layer(g, x, CELLS["gru_after"], mask),
        g.add(conv, x, g.weight(3, 2, 4), g.weight(4)),
        g.add(ops.ConvTranspose((2,), ((1, 1),), (1,)), x, g.weight(4, 2, 3), g.weight(3)),
        g.add(ops.Tile((1, 2, 3)), x),
        g.pad(x, [(0, 0), (1, 1), (0, 0)], "edge"),
        g.slice(x, 1, -3, -1),
        g.add(ops.ArgReduce("max", 2), x),
        g.positions(x, 1),
    ]


def open_image(g):
    x = g.batch(H, W, 2)
    windows = [(2, (0, 0)), (3, (0, 1)), (3, (0, 0)), (4, (1, 1))]
    transposed = [(k, ops.ConvTranspose((2, 2), (crop,) * 2, (1, 1))) for k, crop in windows]
    return [
        x,
        *(g.add(op, x, g.weight(k, k, 2, 3), g.weight(3)) for k, op in transposed),
        *(g.add(ops.Resize(method, (2, 3)), x) for method in ("nearest", "linear")),
        *(g.add(ops.Pool(fn, (3, 2), (2, 2), "same"), x) for fn in ("max", "mean")),
        g.add(
            ops.ConvTranspose((2, 3), ((0, 1), (0, 0)), (1, 1)),
            x,
            g.weight(3, 3, 2, 1),
            g.weight(1),
        ),
        g.reshape(x, (x.shape[0], H * W, 2)),
    ]


def open_video(g):
    x = g.batch(T, H, W, 2)
    return [
        *recurrent_layer(g, x, CELLS["conv"], sequences=True),
        g.times(x, g.weight(2)),
        g.slice(x, 2, 1, None),
    ]


def recurrence_on_volumes(g):
    conv = ops.ConvLstmCell.size_keeping((2, 2, 2))
    op = ops.Recurrent(ops.ConvLstmCell(conv, conv), sequences=True)
    weights = g.weight(2, 2, 2, 1, 8), g.weight(2, 2, 2, 2, 8), g.weight(8)
    return g.add_node(op, g.batch(5, 2, 3, 2, 1), *weights).results


def many_axes(g):
    x = g.batch(2, 3, 2, 2, 3)
    alternating = g.weight(1, 2, 1, 2, 1, 3)
    return [
        *(g.transpose(x, perm) for perm in [(0, 1, 3, 2, 4, 5), (0, 5, 4, 3, 2, 1)]),
        *(g.binary(fn, x, y) for fn in ("mul", "less") for y in (g.weight(3), alternating)),
        g.where(g.binary("greater", x, 0.0), x, 0.5),
        g.cast(g.unary("relu", x), DType.BOOL),
        g.add(ops.PRelu(), x, g.weight(1, 1, 1, 1, 2, 3)),
        g.slice(x, 2, 2, None, -2),
        g.concat([x, x], 3),
        g.pad(x, [(0, 0), (0, 0), (1, 0), (0, 0), (0, 0), (0, 2)]),
        g.reduce("mean", x, (2, 3)),
        g.reduce("max", x, (1, 3, 5)),
        g.matmul(x, g.transpose(x, (0, 1, 2, 3, 5, 4))),
    ]


def _moved(g, x):
    return [
        g.transpose(x, (0, 2, 1)),
        g.reverse(x, 1),
        g.slice(x, 2, 1, 3),
        g.concat([x] * 12, 1),
        g.pad(x, [(0, 0), (1, 0), (0, 1)], value=1),
        g.pad(x, [(0, 0), (1, 0), (0, 1)], "reflect"),
        g.take(x, [1, 1, 0], 1),
        g.add(ops.Tile((1, 2, 1)), x),
        g.where(g.binary("greater", g.batch(3, 4, name="z"), 0.0), x, g.reverse(x, 2)),
        *(g.cast(x, dtype) for dtype in (DType.FLOAT32, DType.BOOL)),
    ]


def bools(g):
    return _moved(g, g.binary("greater", g.batch(3, 4), 0.0))


def integers(dtype):
    def build(g):
        x = g.batch(3, 4, dtype=dtype)
        functions = ("add", "sub", "mul", "max", "equal", "less")
        return [*_moved(g, x), *(g.binary(fn, x, 2) for fn in functions)]

    return build


def pixels(g):
    return [g.times(g.cast(g.batch(4, 3, dtype=DType.UINT8), DType.FLOAT32), 1 / 255)]


def constant_outputs(g):
    x, w = g.batch(2), g.constant(g.weight(1, 2))
    return [
        w,
        g.plus(x, w),
        g.broadcast(w, x.shape, [x]),
        g.reduce("sum", x, (0, 1), keepdims=True),
    ]


def powers(g):
    x = g.batch(5)
    positive = g.unary("exp", x)
    whole = (g.binary("pow", x, n) for n in (-2.0, -1.0, 2.0, 3.0, 4.0, 5.0))
    others = (g.binary("pow", positive, n) for n in (-0.5, 0.0, 0.5, 1.5))
    return [*whole, *others, *(g.unary("power", positive, n) for n in (-1.5, 0.0, 0.3))]


def pools_after_relu(g):
    x = g.unary("relu", g.batch(6, 6, 2))
    shapes = itertools.product(("max", "mean"), [((3, 3), (1, 1)), ((1, 1), (0, 0))])
    return [g.add(ops.Pool(fn, window, (2, 2), (pad,) * 2), x) for fn, (window, pad) in shapes]


def far_from_zero(g):
    """Years and prices, where a fast approximation would show."""
    x = g.plus(g.times(g.batch(8), 20.0), np.float32(1990))
    functions = ("sin", "cos", "log", "sqrt", "tanh", "sigmoid", "gelu", "softplus", "swish")
    return [g.unary(fn, y) for fn in functions for y in (x, g.unary("reciprocal", x))]


def _graph_of(function):
    def build():
        g = Sketch()
        return g.finish(*function(g))

    return build


OPEN = {f.__name__: _graph_of(f) for f in (open_length, open_image, open_video)}
_OWN = [fused_lstm, many_axes, bools, pixels, constant_outputs, powers, pools_after_relu]
FIXED = {f.__name__: _graph_of(f) for f in (*_OWN, far_from_zero, recurrence_on_volumes)}
FIXED |= {str(t): _graph_of(integers(t)) for t in (DType.UINT8, DType.INT32, DType.INT64)}
FIXED |= op_graphs.GRAPHS
