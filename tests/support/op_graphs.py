"""Small graphs that use every op, in the forms where a runtime is most likely to go wrong."""

import itertools
from dataclasses import replace

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.types import DType
from kcc.compiler.keras.layers.attention_core import ScoreMask, attend, band
from kcc.compiler.ops.elementwise import ARITHMETIC, COMPARISONS, LOGIC, UNARY_FUNCTIONS
from kcc.compiler.ops.spatial import dilated, same_pads
from support.graphs import Sketch

GRAPHS = {}
"""Name -> a function that builds the graph."""


def graphs(**choices):
    """Registers `function(g, **choice)`, which returns outputs, for each combination of choices."""

    def register(function):
        for values in itertools.product(*choices.values()):

            def build(values=values):
                g = Sketch()
                found = function(g, **dict(zip(choices, values, strict=True)))
                return g.finish(*(found if isinstance(found, list | tuple) else [found]))

            GRAPHS["-".join([function.__name__, *map(str, values)])] = build
        return function

    return register


@graphs()
def unary(g):
    x = g.batch(2, 5)
    small, wide = g.times(g.unary("tanh", x), 0.9), g.times(x, 4.0)
    large = g.plus(g.unary("abs", x), 1.5)
    inputs = dict.fromkeys(("asin", "acos", "atanh", "tan"), small)
    inputs |= dict.fromkeys(("log", "sqrt", "acosh", "power", "reciprocal"), large)
    halves = g.times(g.unary("floor", wide), 0.5)
    return [
        *(g.unary(fn, inputs.get(fn, wide), 0.3, 0.6) for fn in UNARY_FUNCTIONS if fn != "not"),
        g.unary("round", halves),
        g.unary("clip", wide, 0.0, 6.0),
        g.unary("clip", x, -np.inf, -0.25),
        g.unary("power", x, 3.0),
        g.unary("power", large, -0.5),
    ]


@graphs(other=[(2, 3, 4), (1, 1, 4), (2, 1, 1), (1, 3, 1), (2, 1, 4), (1, 1, 1)])
def broadcasting(g, other):
    x, y, w = g.batch(2, 3, 4), g.batch(*other, name="y"), g.weight(*other, low=0.5)
    y = g.plus(g.unary("abs", y), 0.5)
    pairs = [(x, y), (x, w), (y, g.unary("exp", x)), (w, g.unary("exp", x))]
    return [g.binary(fn, *p) for fn in ("add", "sub", "mul", "div", "max", "less") for p in pairs]


@graphs()
def binary(g):
    x, y = (g.unary("round", g.batch(*s, name=n)) for n, s in (("x", (4, 1)), ("z", (1, 4))))
    y = g.plus(g.unary("abs", y), 1.0)
    p, q = g.binary("greater", x, 0.0), g.binary("equal", y, 2.0)
    return [
        *(g.binary(fn, x, y) for fn in (*ARITHMETIC, *COMPARISONS)),
        *(g.binary(fn, p, q) for fn in LOGIC),
        g.unary("not", p),
        g.binary("pow", 2.0, x),
        g.times(x, x),
    ]


@graphs()
def bytes_wrap_round(g):
    x = g.cast(g.times(g.unary("sigmoid", g.batch(6)), 255.0), DType.UINT8)
    results = [g.plus(x, x), g.times(x, x), g.minus(x, 200), g.minus(7, x), g.binary("max", x, 99)]
    return [g.cast(y, DType.FLOAT32) for y in results]


@graphs()
def scaling_what_is_mostly_zero(g):
    """An engine may keep such a tensor in another format, with code of its own."""
    x, depthwise = (
        g.batch(4, 5, 1),
        ops.Conv((1, 1), ((0, 0), (0, 0)), (1, 1), 4, channels_first=True),
    )
    results = []
    for floor in np.linspace(0, 1.2, 9):
        sparse = g.unary("relu", g.minus(x, floor))
        results.append(g.times(sparse, g.weight(1, 4, 1, 1)))
        results.append(g.add(ops.ChannelAffine(1), sparse, g.weight(4), g.weight(4)))
        results.append(g.add(depthwise, sparse, g.weight(2, 1, 1, 4), g.weight(4)))
        statistics = g.weight(4), g.weight(4, low=0.5)
        results.append(g.add(ops.BatchNorm(1), sparse, g.weight(4), g.weight(4), *statistics))
    return results


@graphs()
def fused_activations(g):
    x, tanh = g.batch(4, 5, 2), ops.Unary("tanh")
    spatial = [kind((1, 1), ((0, 0), (0, 0)), (1, 1)) for kind in (ops.Conv, ops.ConvTranspose)]
    return [
        g.add(ops.Linear(activation=tanh), x, g.weight(2, 3), g.weight(3)),
        *(
            g.add(replace(op, activation=tanh), x, g.weight(2, 2, 2, 3), g.weight(3))
            for op in spatial
        ),
    ]


@graphs(shape=[(3, 2), (1400, 3)])
def infinite_mask(g, shape):
    """Minus infinity is moved about, and must not become NaN on the way."""
    x = g.batch(*shape)
    lowest = g.reduce("min", x, [1], keepdims=True)
    masked = g.where(g.binary("greater", x, lowest), x, -np.inf)
    return [g.add(ops.Softmax(1), masked), g.unary("exp", g.reverse(masked, 2))]


@graphs()
def selection(g):
    x = g.batch(3, 4)
    positive = g.binary("greater", x, 0.0)
    wide = g.times(x, 3.0)
    return [
        g.where(positive, g.unary("log", x), x),  # the NaN on the other side must not get through
        g.where(g.slice(positive, 2, 0, 1), x, 0.0),
        g.where(positive, -1e9, g.weight(4)),
        g.cast(wide, DType.INT32),
        g.cast(g.cast(wide, DType.INT32), DType.BOOL),
        g.cast(g.cast(g.times(x, 300.0), DType.INT32), DType.UINT8),
        g.add(ops.PRelu(), x, g.weight(1, 3, 1)),
    ]


@graphs()
def movement(g):
    x = g.batch(3, 4, 5)
    pads = [(0, 0), (1, 2), (0, 1), (2, 0)]
    return [
        *(g.transpose(x, (0, *perm)) for perm in itertools.permutations((1, 2, 3))),
        *(g.slice(x, 2, *s) for s in [(1, 3), (0, 4, 2), (None, None, -1), (2, 0, -1), (3, 4)]),
        *(g.pad(x, pads, mode, -2.5) for mode in ("constant", "reflect", "symmetric", "edge")),
        *(g.concat([x, g.unary("neg", x), x], axis) for axis in (1, 2, 3)),
        g.add(ops.Tile((1, 2, 1, 3)), x),
        g.take(x, [[3, 0], [0, 1]], 2),
        g.add(ops.Flatten(), x),
        g.broadcast(g.weight(3, 1, 5), x.shape, [x]),
        g.broadcast(g.weight(2), (x.shape[0], 1, 2), [x]),
    ]


@graphs()
def large_transposes(g):
    x = g.batch(30, 50, 3)
    return [g.transpose(x, perm) for perm in ((0, 3, 1, 2), (0, 2, 3, 1), (0, 2, 1, 3))]


@graphs(first=[False, True])
def large_movement(g, first):
    """What a U-Net does between its convolutions, at sizes where a target may change its method."""
    x = g.batch(*((3, 44, 50) if first else (44, 50, 3)))
    resize = ops.Resize("nearest", (2, 2), channels_first=first)
    pads = resize.on_all_axes([(1, 2), (2, 1)])
    pool = ops.Pool("mean", (3, 3), (1, 2), ((1, 1), (0, 1)), channels_first=first)
    return [
        *(g.add(replace(resize, method=method), x) for method in ("nearest", "linear")),
        g.add(pool, x),
        g.pad(x, pads, "reflect"),
        *(g.slice(x, axis, None, None, -2) for axis in (1, 2)),
        g.take(x, [2], 1),
        g.add(ops.Tile((1, 2, 2, 1)), x),
        g.transpose(x, (0, 3, 2, 1)),
        g.times(x, g.reduce("max", x, [2], keepdims=True)),
    ]


@graphs()
def top_of_many(g):
    """With ties, and with fewer finite scores than are asked for."""
    x = g.batch(2, 150)
    runner_up = g.slice(g.add_node(ops.TopK(2), x).result, 2, 1, 2)
    masked = g.where(g.binary("greater_equal", x, runner_up), x, -np.inf)
    values, indices = g.add_node(ops.TopK(4), masked).results
    return [*g.add_node(ops.TopK(5), g.unary("round", x)).results, g.unary("exp", values), indices]


@graphs(window=[None, 7])
def long_causal_attention(g, window):
    x = g.batch(2, 260, 2)
    keep = g.expand_dims(band(g, x, x, 2, True, window), 1)
    return attend(g, x, x, x, 0.5, ScoreMask(keep, None))


@graphs(shape=[(), (1,), (3,), (2, 3)])
def ids(g, shape):
    x = g.batch(*shape, dtype=DType.INT32)
    return [
        g.add(ops.Gather(0), g.weight(5, 3), x),
        g.add(ops.Gather(0), g.weight(5), x),
        g.add(ops.OneHot(3), x),
    ]


@graphs(fn=["sum", "mean", "max", "min", "prod"])
def reduction(g, fn):
    x = g.batch(3, 4, 2)
    choices = itertools.product([(1,), (2,), (3,), (1, 3), (1, 2, 3)], (False, True))
    return [g.reduce(fn, x, axes, keep) for axes, keep in choices]


@graphs(axis=[1, 2, 3])
def along_an_axis(g, axis):
    x = g.batch(3, 4, 5)
    tied = g.unary("round", x)
    vectors = [g.weight(x.shape[axis], low=0.2) for _ in range(4)]
    return [
        g.add(ops.Softmax(axis), g.times(x, 50.0)),
        g.add(ops.Softmax(axis, log=True), x),
        g.add(ops.CumSum(axis), x),
        *(g.add(ops.ArgReduce(fn, axis), tied) for fn in ("max", "min")),
        *g.add_node(ops.TopK(axis), tied).results,
        g.add(ops.BatchNorm(axis), x, *vectors),
        g.add(ops.ChannelAffine(axis), x, *vectors[:2]),
        g.add(ops.Normalize((axis,), 1e-3), x, g.weight(1, 1, 4, 5), g.weight(1, 3, 1, 1)),
    ]


@graphs()
def products(g):
    x, y = g.batch(2, 3, 4), g.batch(2, 4, 3, name="z")
    return [
        *(g.add(ops.Linear(n), x, g.weight(k, 5), g.weight(5)) for n, k in ((1, 4), (3, 24))),
        g.matmul(x, y),
        g.matmul(g.slice(x, 1, 0, 1), y),
        g.matmul(g.expand_dims(x, 1), g.expand_dims(y, 2)),
        g.matmul(x, g.weight(4, 2)),
        g.matmul(x, g.weight(2, 4, 2)),
        g.matmul(g.weight(5, 3), x),
        g.add(ops.Attention(0.5), x, x, x, g.weight(1, 1, 3, 3)),
    ]


def _windows(rank):
    """(window, strides, dilations), with every size different where it can be."""
    rows = [((2, 3, 2), (1, 1, 1), 1), ((3, 2, 3), (2, 1, 2), 1), ((1, 1, 1), (1, 1, 1), 1)]
    rows += [((2, 3, 2), (1, 1, 1), 2), ((1, 1, 2), (2, 2, 3), 1)]
    return [(k[-rank:], s[-rank:], (rate,) * rank) for k, s, rate in rows]


def _paddings(space, extents, strides):
    uneven = tuple((min(k - 1, 1), 0) for k in extents)
    even = tuple((k // 2, k // 2) for k in extents)
    return dict.fromkeys([((0, 0),) * len(space), same_pads(space, extents, strides), uneven, even])


@graphs(rank=[1, 2, 3], groups=[(1, 3), (4, 4), (2, 6)])
def convolution(g, rank, groups):
    space, (count, filters) = (4, 5, 6)[-rank:], groups
    x = g.batch(*space, 4)
    return [
        g.add(ops.Conv(s, pads, d, count), x, g.weight(*k, 4 // count, filters), g.weight(filters))
        for k, s, d in _windows(rank)
        for pads in list(_paddings(space, dilated(k, d), s))[: 2 if rank == 3 else None]
    ]


@graphs(rank=[1, 2, 3])
def transposed_convolution(g, rank):
    x = g.batch(*(3, 4, 5)[-rank:], 2)
    return [
        g.add(ops.ConvTranspose(s, (crop,) * rank, d), x, g.weight(*k, 2, 3), g.weight(3))
        for k, s, d in _windows(rank)
        for crop in ((0, 0), (0, 1), (1, -1))
    ]


@graphs(rank=[1, 2, 3], kind=["max", "mean", "counting"])
def pooling(g, rank, kind):
    space = (4, 5, 6)[-rank:]
    x = g.batch(*space, 2)
    # Engines take another path for a matrix that is mostly zeros.
    sparse = g.unary("neg", g.unary("relu", g.minus(x, 1.0)))
    return [
        g.add(ops.Pool(kind.replace("counting", "mean"), k, s, pads, kind == "counting"), operand)
        for k, s, _ in _windows(rank)[:2]
        for pads in _paddings(space, k, s)
        for operand in (g.minus(x, 3.0), sparse)
    ]


@graphs(rank=[1, 2, 3], method=["nearest", "linear"])
def resizing(g, rank, method):
    x = g.batch(*(2, 3, 4)[-rank:], 2)
    sizes = [{"factors": (2, 3, 2)[-rank:]}, {"sizes": (3, 7, 3)[-rank:]}]
    grids = ("half_pixel", "asymmetric", "corners")
    return [g.add(ops.Resize(method, grid=grid, **size), x) for size in sizes for grid in grids]


CELLS = {
    "simple": ops.SimpleCell(),
    "gru": ops.GruCell(gate=ops.Unary("hard_sigmoid", 0.2, 0.5)),
    "gru_after": ops.GruCell(reset_after=True),
    "lstm": ops.LstmCell(activation=ops.Unary("selu")),
    "conv": ops.ConvLstmCell(
        ops.Conv((1, 2), ((0, 0), (0, 0)), (1, 1)), ops.ConvLstmCell.size_keeping((2, 3))
    ),
}


def recurrent_layer(g, x, cell, mask=None, first=(), units=3, **options):
    window = (2, 3)[: x.rank - 3]
    width = units * cell.gates
    weights = [g.weight(*window, x.shape[-1], width), g.weight(*window, units, width)]
    weights += [g.weight(width) for _ in range(1 + getattr(cell, "reset_after", 0))]
    op = ops.Recurrent(cell, has_states=bool(first), has_mask=mask is not None, **options)
    return g.add_node(op, x, *weights, *first, *[mask] * op.has_mask).results


@graphs(kind=CELLS)
def recurrence(g, kind):
    cell = CELLS[kind]
    x = g.batch(5, *(3, 5) * (kind == "conv"), 2)
    mask = g.binary("greater", g.batch(5, name="mask"), 0.0)
    first = [g.batch(*(2, 2) * (kind == "conv"), 3, name=f"s{i}") for i in range(cell.states)]
    return [
        *recurrent_layer(g, x, cell),
        *recurrent_layer(g, x, cell, mask, sequences=True, reverse=True),
        *recurrent_layer(g, x, cell, mask, first, sequences=True),
        *recurrent_layer(g, x, cell, mask, first, reverse=True, zero_masked=True),
    ]


@graphs()
def odd_ports(g):
    """An unused input, an input that is an output, and one output twice."""
    x, _ = g.batch(3), g.batch(2, name="unused")
    y = g.unary("relu", x)
    return [x, y, y, g.unary("exp", y)]


@graphs()
def deep(g):
    """Too many branches for one graph or one block, with one value that is needed to the end."""
    x = y = g.batch(3)
    for _ in range(250):
        y = g.plus(g.unary("tanh", y), g.times(y, 0.25))
    return [g.plus(x, y), y]


@graphs()
def wide_recurrence(g):
    """A state of thousands of numbers."""
    return recurrent_layer(g, g.batch(2, 20, 41, 1), CELLS["conv"], sequences=True)


HOSTILE_NAMES = ['a"); stop("ran', "b\nstop('ran')", "c\rstop('ran')", "$weights", "../../up"]
HOSTILE_NAMES += ["*/ stop('ran') /*", "for", "N", "n", "TRUE", "exp", "1st", "é\u2028x", "x" * 300]


@graphs()
def hostile_names(g):
    """Names that would be code, or a path, or a keyword, if they were written as they are."""
    x = g.batch(2, name=HOSTILE_NAMES[0])
    for name in HOSTILE_NAMES:
        x = g.layer(name, ops.Linear(), x, g.weight(2, 2, name=name), g.weight(2, name=name))
    g.output(HOSTILE_NAMES[1], x)
    return []
