"""Rewrites whose pattern a random graph seldom holds, each on random instances of that pattern."""

import math
from dataclasses import replace

import numpy as np
import pytest

from kcc.backends.barracuda.rewrites import dynamic_sizes, measured_sizes
from kcc.backends.kerasify.emulation import step_functions
from kcc.compiler import ops
from kcc.compiler.errors import TypeRuleError
from kcc.compiler.ir.types import BATCH, DType, Sym
from kcc.passes.canonicalize import recognition, reordering, shapes
from kcc.passes.decompose import (
    activations,
    arithmetic,
    convolution,
    integers,
    linear,
    movement,
    regularizers,
    series,
    sigmoids,
)
from kcc.passes.driver import Driver
from support.graphs import assert_same_outputs, sample_inputs
from support.random_graphs import SMOOTH, Grower

INSTANCES = 60


def image(g):
    return g.batch(*(2 + size for size in g.sizes(3, 4)))


def shuffled(g, x):
    return g.add(ops.Transpose((0, *map(int, 1 + g.random.permutation(x.rank - 1)))), x)


def sliced(g, x):
    start, stop = g.pick(None, 1, 2, -2), g.pick(None, None, 0, 3, -1)
    return g.slice(x, 1, start, stop, g.pick(1, 1, 2, -1, -2))


def activated(g):
    y = g.pick(g.grow_conv, g.grow_conv_transpose, g.grow_linear)(image(g))
    return g.add(replace(y.op, activation=g.pick(*SMOOTH)), *y.node.operands)


def power(g):
    x = image(g)
    positive = g.plus(g.unary("abs", x), 0.5)
    return g.binary("pow", *g.pick((x, 2.0), (x, 3.0), (positive, -0.5), (1.5, x), (positive, x)))


def linear_on_several_axes(g, x):
    axes = g.pick(2, 3)
    return g.add(ops.Linear(axes=axes), x, g.kernel(math.prod(x.shape[-axes:]), 2), g.kernel(2))


def linear_after_transpose(g):
    x = shuffled(g, image(g))
    if g.flag():
        return linear_on_several_axes(g, x)
    between = g.pick(g.grow_activation, g.grow_with_constant, g.grow_batchnorm, g.grow_prelu)
    return g.grow_linear(between(g.grow_flatten(x)))


def same_padding_of_open_sizes(g):
    x = g.batch(Sym(("H",)), Sym(("W",)), 2)
    window, strides = g.sizes(2, 4), g.sizes(2, 3)
    if g.flag():
        return g.add(ops.Pool(g.pick("max", "mean"), window, strides, "same"), x)
    return g.add(ops.Conv(strides, "same", g.sizes(2, 2)), x, g.kernel(*window, 2, 3), g.kernel(3))


def hard_sigmoid_by_hand(g):
    curve = g.unary("clip", g.plus(g.times(image(g), 4.0), g.pick(3.0, 3.0, 2.5)), 0.0, 6.0)
    return g.divide(curve, g.pick(6.0, 5.0)) if g.flag() else g.times(1 / 6, curve)


def trigonometry(g):
    fn, x = g.pick("sin", "cos", "atan", "asin", "acos"), image(g)
    return g.unary(fn, g.unary("tanh", x) if fn in ("asin", "acos") else g.times(x, 9.0))


def reshaped_reduction(g):
    x = image(g)
    axes = {g.axis(x), g.axis(x)}
    y = g.reduce(g.pick("mean", "max"), x, axes, g.flag())
    kept = [1 if axis in axes else x.shape[axis] for axis in (1, 2, 3)]
    return g.reshape(y, (BATCH, *g.pick(kept, kept[::-1], [size for size in kept if size > 1])))


def slice_of_parts(g):
    x = g.batch(2, 3)
    return g.slice(g.concat([x, g.unary("tanh", x), g.unary("neg", x)], 1), 1, g.choose(5), 4)


def masked(g):
    x = image(g)
    flags = g.cast(g.binary("greater", g.pick(x, g.slice(x, 3, 0, 1)), -0.5), DType.FLOAT32)
    return g.times(*g.pick((x, flags), (flags, x)))


def masked_mean(g):
    x = image(g)
    axes, keep = {g.axis(x), g.axis(x)}, g.flag()
    counted = g.cast(g.binary("equal", x, g.reduce("max", x, axes, True)), DType.FLOAT32)
    return g.divide(g.reduce("sum", x, axes, keep), g.reduce("sum", counted, axes, keep))


def ids(g):
    return g.add(ops.ArgReduce("max", 3), image(g))


def wrapping(g):
    x = g.times(g.batch(5, dtype=DType.UINT8), g.pick(1, 77))
    return g.binary(g.pick("add", "sub", "mul"), x, g.pick(x, 200))


PATTERNS = {
    integers.wrap_by_casting: wrapping,
    measured_sizes.same_pads_by_choice: same_padding_of_open_sizes,
    step_functions.masking_as_relus: masked,
    step_functions.mean_over_mask_as_choice: masked_mean,
    step_functions.nonzero_as_comparison: lambda g: g.cast(g.unary("relu", image(g)), DType.BOOL),
    step_functions.one_hot_as_steps: lambda g: g.add(ops.OneHot(g.pick(3, 8)), ids(g)),
    step_functions.whole_table_as_real: lambda g: g.add(
        ops.Gather(0), g.random.integers(-9, 9, 8), ids(g)
    ),
    activations.unfuse_activation: activated,
    arithmetic.pow_as_power: power,
    convolution.pad_into_conv: lambda g: g.grow_conv(g.grow_pad(image(g))),
    linear.restore_flatten: lambda g: linear_on_several_axes(g, image(g)),
    movement.one_hot_as_relu: lambda g: g.add(ops.OneHot(g.pick(3, 8)), ids(g)),
    dynamic_sizes.same_pads_for_any_size: same_padding_of_open_sizes,
    recognition.recognize_hard_sigmoid: hard_sigmoid_by_hand,
    regularizers.gaussian_dropout_as_mask: lambda g: g.add(ops.Noise("multiply", 0.3), image(g)),
    regularizers.penalty_over_whole_batch: lambda g: g.add(
        ops.ActivityPenalty(g.pick(0.0, 0.1), 0.2, True), image(g)
    ),
    regularizers.shared_dropout_as_mask: lambda g: g.add(
        ops.Dropout(0.5, g.pick((1,), (1, 2), (3,))), image(g)
    ),
    reordering.reorder_linear_rows: linear_after_transpose,
    series.pow_as_exp: power,
    series.trigonometry_as_series: trigonometry,
    shapes.merge_slices: lambda g: sliced(g, sliced(g, g.batch(9, 2))),
    shapes.merge_transposes: lambda g: shuffled(g, shuffled(g, image(g))),
    shapes.reshape_into_reduce: reshaped_reduction,
    shapes.slice_of_concat: slice_of_parts,
    sigmoids.softmax_as_sigmoid: lambda g: g.grow_softmax(g.batch(*g.sizes(3))),
}


def instances(pattern):
    random = np.random.default_rng(0)
    for _ in range(INSTANCES):
        g = Grower(lambda count: int(random.integers(count)))
        try:
            graph = g.finish(pattern(g))
        except TypeRuleError:  # these sizes do not fit together
            continue
        graph.remove_dead(graph.nodes())
        yield graph


@pytest.mark.parametrize("rule", PATTERNS, ids=lambda rule: rule.name)
def test_the_rewrite_fires_and_keeps_the_outputs(rule):
    fired = 0
    for index, graph in enumerate(instances(PATTERNS[rule])):
        result = graph.copy()
        if Driver(result).apply([rule], wanted=set(result.nodes()).__contains__):
            fired += 1
            assert_same_outputs(
                graph, result, inputs=sample_inputs(graph, dynamic_size=7 + index % 3)
            )
    assert fired >= 3
