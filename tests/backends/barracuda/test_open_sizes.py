"""One file takes any height, width or length."""

import numpy as np
import pytest

from kcc.compiler import ops
from kcc.compiler.ir.types import DType, Sym
from support.golden import case_named
from support.graphs import Sketch

HEIGHT, WIDTH = Sym(("H",)), Sym(("W",))
FLAVOURS = [{}, {"opt_level": 2, "format_version": 16}, {"compress_f16": True}]
every_flavour = pytest.mark.parametrize("options", FLAVOURS, ids=["plain", "v16", "f16"])


def image(g, height, width):
    return [g.random.normal(size=(2, height, width, 2)).astype(np.float32)]


def convolution(g, x, window, strides, pads, groups=1):
    kernel = g.weight(*window, 2 // groups, 2)
    return g.add(ops.Conv(strides, pads, (1,) * len(window), groups), x, kernel, g.weight(2))


def test_one_file_runs_at_two_sizes(write):
    g = Sketch()
    x = convolution(g, g.batch(HEIGHT, WIDTH, 2), (3, 3), (1, 1), ((1, 1), (1, 1)))
    small = g.add(ops.Pool("max", (2, 2), (2, 2), "same"), x)
    small = g.add(ops.Pool("mean", (3, 2), (1, 1), ((1, 1), (0, 1))), small)
    large = g.add(ops.Resize("linear", factors=(2, 3), grid="asymmetric"), small)
    pixels = g.reshape(x, (x.shape[0], HEIGHT * WIDTH, 2))
    shares = g.reshape(g.add(ops.Softmax(1), pixels), x.shape, [x])
    spaced = ops.ConvTranspose((1, 2), ((0, 0), (0, 0)), (1, 1))
    wide = g.add(spaced, x, g.weight(2, 2, 2, 1), g.weight(1))
    file = write(g.finish(large, shares, wide, g.reduce("mean", large, [1, 2])))
    assert file.model.inputs == {"x": (-1, -1, -1, 2)}
    for shape in [(1, 5, 8, 2), (2, 10, 7, 2)]:
        feed = g.random.normal(size=shape).astype(np.float32)
        file.check([feed])


def test_a_reshape_to_products_of_open_sizes(write):
    g = Sketch()
    x = g.batch(HEIGHT, WIDTH, 2)
    pixels = g.reshape(x, (2, x.shape[0], HEIGHT * WIDTH))
    write(g.finish(pixels, g.reshape(x, (WIDTH, x.shape[0] * HEIGHT * 2)))).check(image(g, 3, 5))


def test_an_embedding_of_any_length(write):
    g = Sketch()
    y = g.add(ops.Gather(0), g.weight(4, 5), g.batch(WIDTH, dtype=DType.INT32))
    write(g.finish(y)).check(dynamic_size=2).check(dynamic_size=9)


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("window", [(3, 3), (4, 5)])
def test_same_padding_with_stride_2_on_any_size(write, window, groups):
    g = Sketch()
    x = g.batch(HEIGHT, WIDTH, 2)
    pools = [g.add(ops.Pool(fn, window, (2, 2), "same"), x) for fn in ("max", "mean")]
    file = write(g.finish(convolution(g, x, window, (2, 2), "same", groups), *pools))
    for height, width in [(1, 1), (2, 7), (7, 2), (6, 6)]:
        file.check(image(g, height, width))


def test_slices_of_an_open_size(write):
    g = Sketch()
    x = g.batch(WIDTH, 2)
    bounds = [(None, None, -1), (3, None, -2), (-2, 0, -1), (1, -1, 2), (-3, None, 1)]
    bounds += [(None, None, 3), (1, -1, 4), (None, None, -5), (-2, 0, -3)]
    graph = g.finish(g.reverse(x, 0), *(g.slice(x, 1, *each) for each in bounds))
    file = write(graph)
    for size in range(4, 11):
        file.check(dynamic_size=size)


@every_flavour
@pytest.mark.parametrize(("window", "strides"), [((3, 7), (3, 4)), ((8, 2), (5, 3))])
def test_same_padding_with_any_stride_on_any_size(write, window, strides, options):
    g = Sketch()
    x = g.batch(HEIGHT, WIDTH, 2)
    pools = [g.add(ops.Pool(fn, window, strides, "same"), x) for fn in ("max", "mean")]
    convolutions = [convolution(g, x, window, strides, "same", groups) for groups in (1, 2)]
    file = write(g.finish(*pools, *convolutions), **options)
    for size in range(1, 12):
        file.check(image(g, size, 12 - size), 2e-3 if "compress_f16" in options else 1e-4)


@every_flavour
def test_running_sums(write, options):
    g = Sketch()
    x = g.batch(HEIGHT, WIDTH, 2)
    file = write(g.finish(*(g.add(ops.CumSum(axis), x) for axis in range(3))), **options)
    file.check(image(g, 1, 6)).check(image(g, 5, 3))


@every_flavour
@pytest.mark.parametrize("grid", ["half_pixel", "asymmetric", "corners"])
@pytest.mark.parametrize("method", ["nearest", "linear"])
def test_resizing(write, method, grid, options):
    g = Sketch()
    x = g.batch(HEIGHT, WIDTH, 2)
    amounts = [{"sizes": (6, 5)}, {"sizes": (1, 9)}, {"factors": (3, 2)}]
    results = [g.add(ops.Resize(method, grid=grid, **amount), x) for amount in amounts]
    file = write(g.finish(*results), **options)
    for height, width in [(1, 2), (4, 10), (12, 7)]:
        file.check(image(g, height, width))


@pytest.mark.parametrize("name", ["keras3/mha-causal-dynamic", "options/attention-open-lengths-h5"])
def test_causal_attention_gives_what_keras_gave(name):
    case = case_named(name)
    artifact = case.compile("barracuda", input_shape=None)
    assert artifact.inputs[0].shape[2] == -1
    case.check_in_process(artifact)


def test_top_k(write):
    g = Sketch()
    graph = g.finish(*g.add_node(ops.TopK(2), g.unary("round", g.batch(WIDTH))).results)
    write(graph).check(dynamic_size=2).check(dynamic_size=9)


@pytest.mark.parametrize(("fn", "pads"), [("max", "same"), ("mean", ((0, 0), (1, 0), (0, 1)))])
def test_pooling_a_volume(write, fn, pads):
    g = Sketch()
    y = g.add(ops.Pool(fn, (2, 3, 2), (2, 3, 1), pads), g.batch(Sym(("D",)), HEIGHT, WIDTH, 2))
    file = write(g.finish(y))
    for space in [(4, 5, 6), (7, 3, 2)]:
        file.check([g.random.normal(size=(2, *space, 2)).astype(np.float32)])


def test_top_k_beside_minus_infinity(write):
    g = Sketch()
    graph = g.finish(*g.add_node(ops.TopK(2), g.batch(WIDTH)).results)
    write(graph).check([np.float32([[1, -np.inf, 3, 2]])])
