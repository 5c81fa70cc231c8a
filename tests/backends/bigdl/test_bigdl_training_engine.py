"""Steps of BigDL's optimizer against the same steps taken with numerical gradients."""

import numpy as np
import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import DType
from kcc.compiler.ir.weights import Parameter
from support.golden import case_named
from support.graphs import Sketch, assert_close, sample_inputs
from support.op_graphs import CELLS, recurrent_layer
from support.spark_engines import Batch

pytestmark = pytest.mark.engine

RATE, STEPS = 0.1, 2
FROZEN = Parameter(trainable=False)
PENALIZED = Parameter(l1=0.2, l2=0.3)


def weight(g, parameter, *shape, **limits):
    made = g.weight(*shape, **limits)
    made.parameter = parameter
    return made


def dense(g, x, units=2):
    return g.linear(x, g.weight(x.shape[-1], units), g.weight(units))


def conv(g, x, window, strides, pads, dilation=1, groups=1, filters=2):
    op = ops.Conv(strides, pads, (dilation,) * len(window), groups)
    return g.add(op, x, g.weight(*window, x.shape[-1] // groups, filters), g.weight(filters))


def side_by_side(g, *values):
    return g.concat([g.add(ops.Flatten(), value) for value in values], 1)


def activations(g):
    x = dense(g, g.batch(3), 4)
    plain = "relu sigmoid tanh softplus softsign selu swish mish hard_swish gelu gelu_tanh abs sign"
    parametric = "leaky_relu elu thresholded_relu hard_sigmoid clip"
    positive = g.plus(g.unary("exp", x), 0.5)
    return side_by_side(
        g,
        *(g.unary(fn, x, 0.2, 0.5) for fn in f"{plain} {parametric}".split()),
        *(g.unary(fn, positive, -0.5) for fn in ("log", "sqrt", "reciprocal", "power")),
        g.unary("power", g.unary("relu", x), 3.0),
        *(g.add(ops.Softmax(1, log), x) for log in (False, True)),
    )


def arithmetic(g):
    x = dense(g, g.batch(3, 2), 4)
    column = g.plus(g.unary("abs", dense(g, x, 1)), 1.0)
    others = (column, g.weight(4, low=0.5), g.weight(1, low=0.5), np.float32([1, 2, 3, 4]))
    return side_by_side(
        g,
        *(g.binary(fn, x, y) for fn in ("add", "sub", "mul", "div", "max") for y in others),
        g.times(x, x),
        g.where(g.binary("greater", x, 0.0), x, column),
        g.add(ops.PRelu(), x, g.weight(1, 3, 1)),
    )


def movement(g):
    x = dense(g, g.batch(3, 4, 2))
    return side_by_side(
        g,
        g.transpose(x, (0, 3, 1, 2)),
        g.slice(x, 2, None, None, -2),
        g.reverse(x, 1),
        *(g.pad(x, [(0, 0), (1, 0), (0, 2), (0, 0)], mode) for mode in ("constant", "reflect")),
        g.add(ops.Tile((1, 2, 1, 1)), x),
        *(g.reduce(fn, x, (1, 2)) for fn in ("sum", "mean", "max", "min")),
        g.reduce("prod", x, (3,)),
        g.add(ops.CumSum(1), x),
        g.add(ops.Resize("nearest", factors=(2, 3)), x),
        *(g.add(ops.Resize("linear", sizes=(4, 6), grid=k), x) for k in ("half_pixel", "corners")),
    )


def convolutions(g):
    x = conv(g, g.batch(5, 4, 1), (2, 2), (1, 1), ((0, 1), (0, 1)))
    even = ((1, 1), (1, 1))
    transposed = ops.ConvTranspose((2, 2), ((1, 0), (0, -1)), (1, 1))
    return side_by_side(
        g,
        conv(g, x, (1, 1), (1, 1), ((0, 0), (0, 0))),
        conv(g, x, (3, 2), (2, 1), even, groups=2),
        conv(g, x, (2, 2), (1, 1), even, dilation=2),
        conv(g, x, (2, 2), (2, 1), even, dilation=2, groups=2),
        g.add(transposed, x, g.weight(2, 2, 2, 1), g.weight(1)),
        *(g.add(ops.Pool(fn, (3, 2), (2, 1), ((1, 1), (0, 1))), x) for fn in ("max", "mean")),
    )


def volumes(g):
    x = conv(g, g.batch(3, 4, 3, 1), (2, 2, 2), (1, 1, 1), ((0, 1),) * 3)
    pools = [ops.Pool(fn, (2, 2, 1), (1, 2, 1), ((0, 0),) * 3) for fn in ("max", "mean")]
    deeper = conv(g, x, (1, 2, 3), (1, 2, 1), ((0, 0), (0, 0), (1, 1)), filters=1)
    return side_by_side(g, deeper, *(g.add(pool, x) for pool in pools))


def normalizations(g):
    x = g.unary("tanh", conv(g, g.batch(3, 2, 1), (1, 1), (1, 1), ((0, 0), (0, 0))))

    def normalized(x, gamma, beta, frozen=False):
        op = ops.BatchNorm(x.rank - 1, momentum=1.0, frozen=frozen)
        vectors = [weight(g, kind, 2, low=0.5) for kind in (gamma, beta, FROZEN, FROZEN)]
        return g.add(op, x, *vectors)

    return side_by_side(
        g,
        normalized(x, Parameter(), Parameter()),
        normalized(g.index(x, 1, 0), Parameter(), Parameter()),
        normalized(x, None, PENALIZED),
        normalized(x, FROZEN, FROZEN, frozen=True),
        g.add(ops.Normalize((1,), 1e-1), x, g.weight(1, 3, 1, 1), g.weight(1, 3, 1, 1)),
    )


def attention(g):
    ids = g.cast(g.plus(g.unary("clip", g.batch(3), -1.0, 2.5), 1.0), DType.INT32)
    x = g.expand_dims(g.add(ops.Gather(0), weight(g, PENALIZED, 4, 2), ids), 1)
    return side_by_side(g, g.add(ops.Attention(0.7), dense(g, x), x, dense(g, x)))


def frozen_and_tied(g):
    x = g.batch(3)
    x = g.linear(dense(g, x, 3), weight(g, FROZEN, 3, 3), weight(g, FROZEN, 3))
    x = g.linear(g.linear(x, g.weight(3, 3)), weight(g, FROZEN, 3, 3), g.weight(3))
    kernel, bias = weight(g, PENALIZED, 3, 3), g.weight(3)
    return g.linear(g.unary("tanh", g.linear(x, kernel, bias)), kernel, bias)


def penalties(g):
    x = g.linear(g.batch(3), weight(g, PENALIZED, 3, 4), weight(g, Parameter(l2=0.1), 4))
    x = g.add(ops.ActivityPenalty(0.05, 0.1, per_sample=False), g.unary("tanh", x))
    return g.add(ops.ActivityPenalty(0.3, 0.2), dense(g, x))


def recurrence(g):
    x = dense(g, g.batch(4, 2))
    mask = g.binary("greater", g.batch(4, name="mask"), -0.5)
    first = dense(g, g.index(x, 1, 0))
    results = [
        *recurrent_layer(g, x, CELLS["lstm"], units=2, sequences=True),
        *recurrent_layer(g, x, CELLS["gru_after"], mask, [first], units=2, reverse=True),
        *recurrent_layer(g, x, CELLS["simple"], units=2),
    ]
    results[-1].node.operands[2].weight.parameter = PENALIZED
    return side_by_side(g, *results)


def deep(g):
    x = y = dense(g, g.batch(2))
    for _ in range(70):
        y = g.plus(g.times(g.unary("tanh", y), 0.02), g.times(y, 0.98))
    return g.plus(x, y)


def srelu(g):
    return case_named("keras1/srelu").load()


MODELS = [activations, arithmetic, movement, convolutions, volumes, normalizations, attention]
MODELS += [frozen_and_tied, penalties, recurrence, deep, srelu]


def run_in_float64(graph, inputs, weights, training):
    """The output, and the penalties that Keras would add to the loss."""
    arrays = {port.value: x for port, x in zip(graph.inputs, inputs, strict=True)}
    penalty = sum(
        w.parameter.l1 * np.abs(data).sum() + w.parameter.l2 * (data**2).sum()
        for w, data in weights.items()
    )
    for node in graph.nodes():
        op, operands = node.op, [arrays[x] for x in node.operands]
        if isinstance(op, ops.Input):
            continue
        if isinstance(op, ops.BatchNorm) and training and not op.frozen:
            others = tuple(axis for axis in range(operands[0].ndim) if axis != op.axis)
            operands[3:] = operands[0].mean(others), operands[0].var(others)
        if isinstance(op, ops.ActivityPenalty):
            (x,) = operands
            penalty += (op.l1 * np.abs(x) + op.l2 * x**2).sum() / (len(x) if op.per_sample else 1)
        if isinstance(op, ops.Load):
            found = tuple(weights.get(w, w.read()) for w in op.weights)
        else:
            found = op.evaluate(*operands)
        arrays.update(
            zip(node.results, found if isinstance(found, tuple) else [found], strict=True)
        )
    return arrays[graph.outputs[0].value], penalty


def output_after_training(graph, inputs, labels):
    inputs = [x.astype(np.float64) for x in inputs]
    loads = [x.weight for node in graph.nodes() for x in node.results if x.is_constant]
    weights = {w: w.read().astype(np.float64) for w in loads if w.trainable}

    def loss(data, index, nudge):
        data[index] += nudge
        output, penalty = run_in_float64(graph, inputs, weights, training=True)
        data[index] -= nudge
        return ((output - labels) ** 2).mean() + penalty

    for _ in range(STEPS):
        gradients = [
            [(loss(data, i, 1e-6) - loss(data, i, -1e-6)) / 2e-6 for i in np.ndindex(data.shape)]
            for data in weights.values()
        ]
        for data, gradient in zip(weights.values(), gradients, strict=True):
            data -= RATE * np.reshape(gradient, data.shape)
    return run_in_float64(graph, inputs, weights, training=False)[0]


def small_cnn():
    g = Sketch()
    x = conv(g, g.batch(8, 8, 1), (3, 3), (1, 1), ((1, 1), (1, 1)), filters=4)
    vectors = [weight(g, kind, 4, low=0.5) for kind in (Parameter(), Parameter(), FROZEN, FROZEN)]
    x = g.unary("relu", g.add(ops.BatchNorm(3, momentum=0.8), x, *vectors))
    x = g.add(ops.Pool("max", (4, 4), (4, 4), ((0, 0), (0, 0))), g.add(ops.Dropout(0.1, (1, 2)), x))
    for op in (
        ops.Flatten(),
        ops.Noise("add", 0.1),
        ops.Noise("multiply", 0.01),
        ops.Dropout(0.05),
    ):
        x = g.add(op, x)
    return g.finish(g.add(ops.Softmax(1), g.linear(x, g.weight(16, 2, low=-0.1, high=0.1))))


def top_or_bottom():
    """Images with a bright half, and which half that is."""
    images = np.random.default_rng(0).normal(size=(32, 8, 8, 1)).astype(np.float32)
    images[::2, :4] += 2
    images[1::2, 4:] += 2
    return images, np.tile(np.eye(2, dtype=np.float32), (16, 1))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    batch, changes = Batch("bigdl", tmp_path_factory.mktemp("training")), {}
    for model in MODELS:
        g = Sketch()
        graph = model(g) if model is srelu else g.finish(model(g))
        inputs = sample_inputs(graph, batch=4)
        (before,) = evaluate(graph, inputs)
        labels = before + g.random.normal(size=before.shape).astype(np.float32)
        after = output_after_training(graph, inputs, labels)
        changes[model] = before, after
        artifact = kcc.compile(graph, "bigdl", train=True)
        batch.add(model, artifact, inputs, [after], labels, rate=RATE, steps=STEPS, exact=True)
    images, labels = top_or_bottom()
    artifact = kcc.compile(small_cnn(), "bigdl", train=True)
    batch.add("untrained", artifact, [images], evaluate(small_cnn(), [images]))
    batch.add("cnn", artifact, [images], [labels], labels, rate=0.3, steps=25)
    return batch.run(), changes


@pytest.mark.parametrize("model", MODELS)
def test_training_moves_the_output_as_keras_would(trained, model):
    batch, changes = trained
    before, after = changes[model]
    assert np.abs(after - before).max() > 3e-3
    assert_close([batch.outputs(model)[0] - before], [after - before], 2e-3)


def test_a_small_cnn_learns(trained):
    batch, _ = trained
    labels = top_or_bottom()[1]
    batch.check("untrained")  # dropout and noise do nothing at inference
    before, after = (
        ((batch.outputs(name)[0] - labels) ** 2).mean() for name in ("untrained", "cnn")
    )
    assert after < before / 4
