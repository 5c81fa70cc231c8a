"""Every op, at the opsets where its spelling changes, against the interpreter."""

import itertools
import math

import numpy as np
import pytest

from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.types import BATCH, DType, Sym
from kcc.compiler.ops.elementwise import ARITHMETIC, COMPARISONS, LOGIC, UNARY_FUNCTIONS
from support.graphs import Sketch, sample_inputs
from support.onnx_files import NEWEST_OPSET, compiled, op_types

T, H, W = Sym(("T",)), Sym(("H",)), Sym(("W",))
every_spelling = pytest.mark.parametrize("opset", [9, 10, 11, 12, 15, 18, NEWEST_OPSET])
old_and_new = pytest.mark.parametrize("opset", [12, NEWEST_OPSET])


@every_spelling
def test_unary_functions(opset):
    g = Sketch()
    x = g.batch(2, 5)
    fraction = g.unary("sigmoid", x)
    inside = dict.fromkeys(["log", "sqrt", "asin", "acos", "atanh", "power"], fraction)
    inside |= {"acosh": g.plus(fraction, 1.0), "tan": fraction, "not": g.binary("less", x, 0.0)}
    results = [g.add(ops.Unary(fn, 0.3, 0.6), inside.get(fn, x)) for fn in UNARY_FUNCTIONS]
    results += [g.unary("clip", x, -math.inf, 0.5), g.unary("clip", x, 0.0, math.inf)]
    compiled(g.finish(*results, g.unary("power", x, 2.0)), opset=opset)


@pytest.mark.parametrize(
    ("fn", "opset", "native"),
    [("hard_swish", 14, "HardSwish"), ("mish", 18, "Mish"), ("gelu", 20, "Gelu")],
)
def test_native_activation_from_its_first_opset(fn, opset, native):
    g = Sketch()
    graph = g.finish(g.unary(fn, g.batch(5)))
    assert op_types(compiled(graph, opset=opset)) == [native]
    assert native not in op_types(compiled(graph, opset=opset - 1))


@every_spelling
@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.INT32, DType.INT64, DType.UINT8])
def test_binary_functions_and_where(opset, dtype):
    g = Sketch()
    x, y = g.batch(2, 5, dtype=dtype), g.batch(1, 5, name="z", dtype=dtype)
    functions = [fn for fn in (*ARITHMETIC, *COMPARISONS) if fn not in ("div", "pow")]
    results = [g.binary(fn, x, other) for fn in functions for other in (y, x, 2)]
    less, more = g.binary("less", x, y), g.binary("greater", x, 1)
    results += [g.binary(fn, less, more) for fn in LOGIC]
    results += [g.where(less, x, y), g.where(less, more, g.unary("not", more))]
    results += [g.cast(x, other) for other in (DType.BOOL, DType.FLOAT32, DType.INT32)]
    compiled(g.finish(*results), opset=opset)


@every_spelling
@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.BOOL, DType.INT32])
def test_movement(opset, dtype):
    g = Sketch()
    x = g.batch(4, 6, dtype=dtype)
    results = [g.reverse(x, 1), g.slice(x, 2, 1, None, 2), g.slice(x, 2, 4, 0, -3)]
    results += [g.pad(x, [(0, 0), (-1, 0), (-1, -2)]), g.add(ops.Flatten(), x)]
    results += [g.add(ops.Tile((1, 2, 3)), x), g.take(x, [3, 3, 0], 1), g.concat([x, x], 2)]
    results += [g.broadcast(g.slice(x, 1, 0, 1), (BATCH, 3, 6)), g.transpose(x, (0, 2, 1))]
    modes = ("constant", "reflect", "edge", "symmetric")
    results += [g.pad(x, [(0, 0), (2, 0), (1, 3)], mode, 1.0) for mode in modes]
    compiled(g.finish(*results), opset=opset)


@old_and_new
def test_movement_with_unknown_sizes(opset):
    g = Sketch()
    x = g.batch(H, W, 4)
    rows = g.reshape(x, (BATCH * H, W, 4))
    results = [g.reshape(rows, (BATCH, H, W, 2, 2), [x]), g.reshape(x, (BATCH, H * 2, W, 2))]
    results += [g.expand_dims(x, 1), g.index(x, 1, -1), g.reverse(x, 2), g.positions(x, 2)]
    results += [g.pad(x, [(0, 0), (2, 3), (-1, 1), (0, 0)], "symmetric")]
    compiled(g.finish(*results), opset=opset)


def test_slices_that_share_out_an_axis_are_one_split_and_a_crop_is_one_slice():
    g = Sketch()
    x = g.batch(5, 6)
    crop = g.pad(g.unary("relu", x), [(0, 0), (-1, -1), (-2, 0)])
    model = compiled(g.finish(*g.split(x, 2, 3), crop))
    assert sorted(op_types(model)) == ["Relu", "Slice", "Split"]


def test_one_hot_gives_zeros_out_of_range():
    g = Sketch()
    graph = g.finish(g.add(ops.OneHot(3), g.batch(4, dtype=DType.INT32)))
    compiled(graph, [np.array([[-1, 0, 2, 3]], np.int32)], opset=9)


@every_spelling
def test_reductions(opset):
    g = Sketch()
    x = g.batch(3, 4, 5)
    results = [
        g.reduce(fn, x, axes, keepdims)
        for fn in ("sum", "mean", "max", "min", "prod")
        for axes in ([1], [2, 3], [0, 1, 2, 3])
        for keepdims in (False, True)
    ]
    results += [g.add(ops.ArgReduce(fn, 2), x) for fn in ("max", "min")]
    results += [g.add(ops.Softmax(axis, log), x) for axis in (1, 3) for log in (False, True)]
    results += g.add_node(ops.TopK(2), x).results
    results += [g.add(ops.CumSum(2), x)]
    compiled(g.finish(*results), opset=opset)


@every_spelling
@pytest.mark.parametrize("sizes", [(3, 4, 5), (3, T, 5)])
def test_normalizations(opset, sizes):
    g = Sketch()
    x = g.batch(*sizes)
    results = [
        g.add(ops.Normalize(axes, 1e-3, center), x, g.weight(*shape), g.weight(*shape))
        for axes in ((3,), (1,), (2, 3), (1, 3), (1, 2, 3))
        for shape in ((1, 1, 1, 5), (1, 3, 1, 1), (1, 1, 1, 1))
        for center in (True, False)
    ]
    for axis in (1, 3):
        vectors = [g.weight(sizes[axis - 1], low=0.5) for _ in range(4)]
        results += [g.add(ops.BatchNorm(axis), x, *vectors)]
        results += [g.add(ops.ChannelAffine(axis), x, *vectors[:2])]
    results += [g.add(ops.PRelu(), x, g.weight(1, 3, 1, 5))]
    compiled(g.finish(*results), opset=opset)


def test_layer_normalization_is_one_node_from_opset_17():
    g = Sketch()
    y = g.add(ops.Normalize((2,), 1e-3), g.batch(3, 5), g.weight(1, 1, 5), g.weight(1, 1, 5))
    assert op_types(compiled(g.finish(y), opset=17)) == ["LayerNormalization"]


@every_spelling
def test_products(opset):
    g = Sketch()
    x = g.batch(2, T, 4)
    results = [g.linear(x, g.weight(4, 3), g.weight(3)), g.matmul(x, g.weight(4, 3))]
    fixed = g.batch(2, 3, 4, name="z")
    for axes, width in ((2, 12), (3, 24)):
        op = ops.Linear(axes, ops.Unary("tanh"))
        results += [g.add(op, fixed, g.weight(width, 3), g.weight(3))]
    results += [g.add(ops.Attention(0.7), fixed, x, g.concat([x, x], 3))]
    results += [g.add(ops.Attention(1.0), x, fixed, fixed, g.weight(1, 1, 1, 3))]
    compiled(g.finish(*results), opset=opset)


def test_a_zero_bias_is_left_out():
    g = Sketch()
    conv = ops.Conv((1,), ((0, 0),), (1,), channels_first=True)
    x = g.add(conv, g.batch(2, 5), g.weight(3, 2, 4), np.zeros(4, np.float32))
    model = compiled(g.finish(g.linear(x, g.weight(3, 2))))
    assert [(n.op_type, len(n.input)) for n in model.graph.node] == [("Conv", 2), ("MatMul", 2)]


@pytest.mark.parametrize("opset", [9, 11, NEWEST_OPSET])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions_and_pools(opset, rank):
    g = Sketch()
    x = g.batch(*(7, 6, 5)[:rank], 4)
    one, two, three = ((n,) * rank for n in (1, 2, 3))
    results = [
        g.add(ops.Conv(two, ((0, 1),) * rank, one, 2), x, g.weight(*three, 2, 6), g.weight(6)),
        g.add(ops.Conv(one, ((2, 1),) * rank, two), x, g.weight(*three, 4, 2), g.weight(2)),
    ]
    for crop in ((0, 0), (1, 2), (0, -1), (1, -2), (-1, 0)):
        for strides, rates in ((two, one), (one, two)):
            op = ops.ConvTranspose(strides, (crop,) * rank, rates, ops.Unary("tanh"))
            results.append(g.add(op, x, g.weight(*two, 4, 3), g.weight(3)))
    for fn, count_pads in (("max", False), ("mean", False), ("mean", True)):
        results.append(g.add(ops.Pool(fn, three, two, ((1, 2),) * rank, count_pads), x))
    results.append(g.add(ops.Pool("mean", two, two, ((2, 3),) * rank, True), x))
    compiled(g.finish(*results), opset=opset)


@pytest.mark.parametrize("opset", [9, 15])
@pytest.mark.parametrize("fn", ["max", "mean"])
def test_zeros_before_a_pool_take_part_in_it(opset, fn):
    g = Sketch()
    x = g.pad(g.batch(3, 4, 4), [(0, 0), (0, 0), (1, 1), (1, 1)])
    pads = ((0, 1), (0, 1))
    y = g.add(ops.Pool(fn, (2, 2), (1, 1), pads, channels_first=True), x)
    graph = g.finish(y)
    compiled(graph, [-np.abs(sample_inputs(graph)[0])], opset=opset)


@old_and_new
@pytest.mark.parametrize("size", [6, 7, 8])
def test_same_padding_of_an_unknown_size(opset, size):
    g = Sketch()
    x = g.batch(H, W, 2)
    results = []
    for window, strides in (((3, 2), (2, 2)), ((2, 1), (3, 3)), ((4, 2), (3, 4))):
        for rates in ((1, 1), (2, 2)):
            op = ops.Conv(strides, "same", rates)
            results.append(g.add(op, x, g.weight(*window, 2, 3), g.weight(3)))
        for fn, count_pads in (("max", False), ("mean", False), ("mean", True)):
            results.append(g.add(ops.Pool(fn, window, strides, "same", count_pads), x))
    graph = g.finish(*results)
    compiled(graph, sample_inputs(graph, dynamic_size=size), opset=opset)


@pytest.mark.parametrize(
    ("opset", "space"),
    [
        (9, (6, 4)),
        (10, (6, 4)),
        (11, (6, 4)),
        (15, (7,)),
        (15, (3, 4, 2)),
        (11, (H, W)),
        (19, (H, W)),
    ],
)
@pytest.mark.parametrize("method", ["nearest", "linear"])
def test_resizing(opset, space, method):
    g = Sketch()
    x, rank = g.batch(*space, 2), len(space)
    results = [
        g.add(ops.Resize(method, grid=grid, **amount), x)
        for grid in ("half_pixel", "asymmetric", "corners")
        for amount in (
            {"factors": (2, 3, 1)[:rank]},
            {"sizes": (3, 2, 1)[:rank]},
            {"sizes": (11, 5, 3)[:rank]},
        )
    ]
    compiled(g.finish(*results), opset=opset)


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("order", list(itertools.permutations((1, 2, 3))), ids=str)
def test_a_linear_resize_loads_after_any_transpose(order, channels_first):
    g = Sketch()
    turned = g.unary("tanh", g.add(ops.Transpose((0, *order)), g.batch(4, 5, 6)))
    resize = ops.Resize("linear", factors=(2, 2), channels_first=channels_first)
    compiled(g.finish(g.add(resize, turned)))


def test_a_refusal_names_the_opset_that_would_do():
    g = Sketch()
    graph = g.finish(g.layer("back", ops.Slice(1, -1, None, -1), g.batch(T, 2)))
    with pytest.raises(UnsupportedError, match=r"'back'.*needs --opset 10"):
        compiled(graph, opset=9)


@pytest.mark.parametrize("center", [True, False])
def test_a_normalization_of_integers(center):
    g = Sketch()
    x = g.cast(g.batch(3, 4, dtype=DType.UINT8), DType.FLOAT32)
    y = g.add(ops.Normalize((2,), 0.1, center), x, g.weight(1, 1, 4), g.weight(1, 1, 4))
    compiled(g.finish(y))


@pytest.mark.parametrize("opset", [9, 15, NEWEST_OPSET])
def test_gelu_of_a_scalar(opset):
    g = Sketch()
    x = g.batch(3)
    compiled(g.finish(g.plus(x, g.unary("gelu_tanh", g.reduce("mean", x, [0, 1])))), opset=opset)
