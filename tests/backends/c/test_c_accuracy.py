"""The approximations over the whole range of floats, and the shortcuts on data of real scales."""

import math

import numpy as np
import pytest

import kcc
from kcc.compiler import ops
from support.c_graphs import conv
from support.c_programs import NATIVE, lanes, outputs_of
from support.graphs import Sketch

EVERY_WIDTH = [NATIVE, lanes(8), lanes(4), lanes(1)]
TINY = np.finfo(np.float32).tiny

FUNCTIONS = {
    # The error that is allowed: relative, and beside that as a share of the argument.
    **dict.fromkeys(["exp", "tanh", "sigmoid", "softplus", "elu", "selu"], (5e-7, 0)),
    **dict.fromkeys(["mish", "softsign"], (6e-7, 0)),
    "erf": (1e-6, 0),
    "swish": (5e-7, TINY),
    **dict.fromkeys(["gelu", "gelu_tanh", "hard_swish"], (5e-7, 1e-7)),
    **dict.fromkeys(["relu", "leaky_relu", "thresholded_relu", "clip", "abs"], (1e-7, 0)),
}


def all_kinds_of_floats():
    spread = np.arange(0, 2**32, 40_009, dtype=np.uint64).astype(np.uint32).view(np.float32)
    edges = [0.0, 9.0, 10.0, 87.3365, 88.7228, 88.7229, 103.9, 104.0, 3.4028235e38, math.inf]
    dense = np.linspace(-110, 110, 50_001)
    with np.errstate(invalid="ignore"):
        return np.concatenate([spread, edges, np.negative(edges), dense], dtype=np.float32)


@pytest.fixture(scope="module")
def computed():
    x, g = all_kinds_of_floats(), Sketch()
    given = g.batch(len(x))
    graph = g.finish(*(g.unary(fn, given, 0.5, 2.0) for fn in FUNCTIONS))
    results = outputs_of(kcc.compile(graph, "c", opt_level=0), [x[None]], EVERY_WIDTH)
    return x, dict(zip(FUNCTIONS, zip(*results, strict=True), strict=True))


@pytest.mark.parametrize("fn", FUNCTIONS)
def test_a_function_is_right_for_every_kind_of_float(fn, computed):
    x, results = computed
    relative, of_argument = FUNCTIONS[fn]
    with np.errstate(all="ignore"):
        wanted = ops.Unary(fn, 0.5, 2.0).evaluate(x.astype(np.float64)).astype(np.float32)
        finite = np.isfinite(wanted)
        allowed = relative * np.abs(wanted) + of_argument * np.fmin(np.abs(x), 200) + 2 * TINY
    for (got,) in results[fn]:
        np.testing.assert_array_equal(got[~finite], wanted[~finite])
        wrong = ~(np.abs(got[finite] - wanted[finite]) <= allowed[finite])
        assert not wrong.any(), (x[finite][wrong][:5], got[finite][wrong][:5])


@pytest.mark.parametrize(("fn", "limits"), [("tanh", [-1, 1]), ("sigmoid", [0, 1])])
def test_a_bounded_function_reaches_its_limits_and_never_passes_them(fn, limits, computed):
    x, results = computed
    for (got,) in results[fn]:
        assert [np.nanmin(got), np.nanmax(got)] == limits
        assert [*set(got[x < -110]), *set(got[x > 110])] == limits


def test_nan_is_not_lost_in_a_clamp_a_pool_or_a_maximum():
    g = Sketch()
    x = g.batch(8, 8, 16)
    graph = g.finish(
        g.unary("clip", conv(g, x, (3, 3), 16), 0.0, 6.0),
        g.add(ops.Pool("max", (2, 2), (2, 2), ((0, 0), (0, 0))), x),
        g.reduce("min", x, [3]),
        g.binary("max", x, g.weight(16)),
        g.add(ops.Softmax(3), x),
    )
    image = np.ones((1, 8, 8, 16), np.float32)
    image[0, 2, 5, 3] = np.nan
    for outputs in outputs_of(kcc.compile(graph, "c"), [image], EVERY_WIDTH):
        assert [np.isnan(y).sum() for y in outputs] == [9 * 16, 1, 1, 1, 16]


def test_winograd_is_accurate_on_bright_pixels_whose_sums_cancel():
    """Filters that sum to 0 on a nearly flat image: the output is far smaller than its terms."""
    g = Sketch()
    taps = g.weight(3, 3, 16, 16).map(lambda data: data - data.mean((0, 1)))
    op = ops.Conv((1, 1), ((0, 0), (0, 0)), (1, 1))
    bias = g.weight(16)
    graph = g.finish(g.add(op, g.batch(21, 20, 16), taps, bias))
    pixels = g.random.integers(240, 256, (1, 21, 20, 16)).astype(np.float32)
    exact = op.evaluate(pixels.astype(np.float64), taps.read(), bias.read())
    fast, plain = (kcc.compile(graph, "c", no_winograd=flag) for flag in (False, True))
    errors = [np.abs(outputs_of(each, [pixels])[0][0] - exact).max() for each in (fast, plain)]
    assert errors[0] < min(1e-4 * np.abs(exact).max(), 2 * errors[1])
    assert fast.report["weight_bytes"] > 1.7 * plain.report["weight_bytes"]


def test_a_scale_and_a_shift_are_rounded_as_keras_rounds_them():
    """On a constant column the two cancel exactly, unless the compiler fuses them."""
    g = Sketch()
    scale, years = np.full(20, 31.622776, np.float32), np.full((1, 20), 2021, np.float32)
    graph = g.finish(g.add(ops.ChannelAffine(1), g.batch(20), scale, -(years[0] * scale)))
    fusing = ("cc", "-march=native")
    for (y,) in outputs_of(kcc.compile(graph, "c"), [years], [fusing, lanes(1, fusing)]):
        assert not y.any()
