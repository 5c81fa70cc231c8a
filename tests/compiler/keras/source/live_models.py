"""Runs under real Keras, for test_in_real_keras.py. It prints what goes wrong in each case.

Usage: PYTHON_WITH_KERAS live_models.py SITE_PACKAGES_WITH_KCC [CASE...]
"""

import dataclasses
import functools
import json
import math
import site
import sys
import tempfile
import traceback
from random import random

import einops
import numpy as np
import tensorflow as tf
from einops import rearrange
from einops.layers.tensorflow import Rearrange, Reduce
from tensorflow import keras
from tensorflow.keras import backend as K
from tensorflow.keras import layers
from tensorflow.nn import leaky_relu

site.addsitedir(sys.argv[1])

import kcc

IS_KERAS_3 = hasattr(keras, "ops")
RANDOM = np.random.default_rng(0)
GAIN, CALLS, CASES = 3.0, [], {}


def case(function):
    CASES[function.__name__] = function


def data(*shape):
    return RANDOM.normal(2, 6, (3, *shape)).astype("float32")


def padded_ids():
    return np.array([[3, 1, 4, 0, 0], [2, 6, 5, 3, 5], [1, 0, 0, 0, 0]], "int32")


def around(x, *steps):
    y = start = keras.Input(x.shape[1:], dtype=x.dtype.name)
    for step in steps:
        y = step(y)
    return keras.Model(start, y), x


def state_of(model):
    return [{key: id(value) for key, value in vars(x).items()} for x in model._flatten_layers()]


def randomise(model):
    for weight in model.weights:
        if "float" in str(weight.dtype):
            low = 0.5 if "variance" in weight.name else -0.7
            weight.assign(RANDOM.uniform(low, 0.9, tuple(weight.shape)).astype("float32"))


def check(model, x, **options):
    tensors = tf.nest.map_structure(tf.constant, x)
    model(tensors)
    randomise(model)
    expected = tf.nest.flatten(model(tensors, training=False))
    before = state_of(model), len(CALLS), keras.layers.Layer, sys.modules["tensorflow"]
    graph = kcc.load(model, **options)
    assert before == (state_of(model), len(CALLS), keras.layers.Layer, sys.modules["tensorflow"])
    for weight in model.trainable_weights:  # as further training would
        weight.assign(weight * 0)
    actual = tf.nest.flatten(kcc.run(graph, *tf.nest.flatten(x)))
    for got, wanted in zip(actual, map(np.asarray, expected), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4 * np.abs(wanted).max())
    kcc.compile(graph, "onnx")
    return graph


def refused(model, x, *words):
    try:
        check(model, x)
    except kcc.UnsupportedError as error:
        assert all(word in str(error) for word in words), error
    else:
        raise AssertionError("it compiles")


@dataclasses.dataclass(frozen=True)
class Settings:
    width: int
    heads: int = 2

    @property
    def depth(self):
        return self.width // self.heads


class Block(layers.Layer):
    """Keras cannot describe it: it has no get_config, and takes an object."""

    scale = None

    def __init__(self, settings):
        super().__init__()
        self.supports_masking = True
        self.settings, self.scale = settings, 1 / math.sqrt(settings.width)
        self.attention = layers.MultiHeadAttention(settings.heads, settings.depth)
        self.ffn = keras.Sequential([layers.Dense(5, gelu), layers.Dense(settings.width)])
        self.norms = {"b": layers.LayerNormalization(), "a": layers.BatchNormalization()}
        self.drop = layers.Dropout(0.5)

    def call(self, x, training=False):
        CALLS.append(self.name)
        x = self.norms["a"](x + self.attention(x, x) * self.scale, training=training)
        return self.norms["b"](x + self.drop(self.ffn(x), training=training) * self.settings.depth)


class Pooling(layers.Layer):
    def build(self, shape):
        self.shift = self.add_weight(name="shift", shape=(shape[-1],), trainable=False)
        self.query = self.add_weight(name="query", shape=(shape[-1], 1))
        self.unused = self.add_weight(name="unused", shape=(2,))

    def call(self, x, mask=None):
        shares = K.exp(K.tanh(K.dot(x + self.shift, self.query)))
        shares *= K.cast(mask, K.floatx())[..., None]
        return K.sum(x * shares, axis=1) / K.sum(shares, axis=1)

    def compute_mask(self, x, mask=None):
        return None


def gelu(x):
    return x * tf.sigmoid(GAIN * x) + 1


@case
def transformer():
    embedding = layers.Embedding(7, 4, mask_zero=True)
    check(*around(padded_ids(), embedding, Block(Settings(4)), Pooling(), layers.Dense(2)))


@case
def own_gelu_and_keras_gelu():
    kinds = (
        gelu,
        "gelu",
        keras.activations.gelu,
        leaky_relu,
        functools.partial(tf.nn.gelu, approximate=True),
    )
    steps = [layers.Dense(4, kind) for kind in kinds[:4]]
    check(*around(data(5, 3), *steps, layers.Activation(gelu), layers.Lambda(kinds[4])))
    check(*around(data(5, 3) / 9, layers.GRU(3, activation=gelu)))


@case
def lambdas_with_globals():
    table = np.arange(3, dtype="float32")
    closure = layers.Lambda(lambda x, by: gelu(x) * table + by, arguments={"by": 2})
    check(*around(data(3), closure, lambda x: x * 2 + 1, layers.Lambda(gelu)))


class Tied(keras.Model):
    def __init__(self, count):
        super().__init__()
        self.embedding = layers.Embedding(7, 4)
        self.blocks = [Block(Settings(4)) for _ in range(count)]
        self.again = self.blocks[0]
        self.positions = tf.constant(RANDOM.normal(size=(9, 4)), tf.float32)
        self.temperature = tf.Variable(2.5)
        self.tracker = keras.metrics.Mean()
        self.spare = layers.Dense(3)

    @tf.function
    def logits(self, x, table):
        return tf.matmul(x, table, transpose_b=True) / self.temperature

    def call(self, ids):
        x = self.embedding(ids) + self.positions[: tf.shape(ids)[1]]
        for block in (*self.blocks, self.again):
            x = block(x)
        return {"logits": self.logits(x, self.embedding.embeddings + 0), "hidden": x}


@case
def subclassed_model():
    model = Tied(2)
    model.blocks[1].trainable = False
    model.blocks[0].scale = 4.0  # no config would know
    graph = check(model, padded_ids())
    assert [port.name for port in graph.outputs] == ["hidden", "logits"]
    check(Tied(1), padded_ids(), input_shape=(None,))


class TwoTowers(keras.Model):
    def __init__(self):
        super().__init__()
        self.tower = around(data(3), layers.Dense(4, "tanh"), lambda x: x * x)[0]

    def call(self, inputs):
        from tensorflow import reduce_sum

        return reduce_sum(layers.Multiply()([self.tower(x) for x in inputs]), -1, keepdims=True)


@case
def several_inputs():
    check(TwoTowers(), [data(3), data(3)])


class Centred(layers.Conv1D):
    def call(self, x):
        kernel = self.kernel - tf.reduce_mean(self.kernel, (0, 1), keepdims=True)
        return self.convolution_op(x, kernel) + self.bias


class Gated(layers.Dense):
    def build(self, shape):
        self.gate = self.add_weight(name="gate", shape=(self.units,))
        super().build(shape)

    def call(self, x):
        return super().call(x) * self.gate


class Dense(layers.Layer):
    """A namesake."""

    def call(self, x):
        return -x


@case
def subclasses_of_built_in_layers():
    check(*around(data(6, 3), Centred(4, 3, padding="same"), Gated(3, "elu"), Dense()))


class Cell(layers.Layer):
    def __init__(self, units, **keywords):
        super().__init__(**keywords)
        self.state_size, self.mix = units, layers.Dense(units)

    def build(self, shape):
        self.mix.build((None, shape[-1] + self.state_size))

    def call(self, x, states):
        state = tf.tanh(self.mix(tf.concat([x, states[0]], -1)))
        return state * 2, [state]


@case
def wrappers_and_cells():
    with keras.utils.custom_object_scope({"Cell": Cell}):
        both = layers.Bidirectional(layers.RNN(Cell(3), return_sequences=True))
    stack = layers.RNN([layers.LSTMCell(2), Cell(3)])
    check(*around(data(4, 3), both, layers.TimeDistributed(Gated(3)), stack))


class Trainer(keras.Model):
    def train_step(self, batch):
        raise NotImplementedError


@case
def graphs_of_own_classes():
    inner, x = around(data(3), layers.Dense(2))
    check(Trainer(inner.inputs[0], inner.outputs[0]), x)
    check(keras.Sequential([Gated(4), Dense()]), x)


class Formula(layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return self.function(x)

    def compute_output_shape(self, shape):
        return shape


@case
def keras_ops():
    if IS_KERAS_3:
        from keras import ops
        from keras.ops import gelu as approximate

        formula = Formula(lambda x: ops.tril(approximate(x)) + ops.nn.softmax(x, 1))
        check(*around(data(4, 4), formula, layers.Dense(2, ops.gelu), ops.square))


@case
def what_no_graph_can_hold():
    def trying(function, *words):
        model = keras.Sequential([layers.Dense(2), Formula(function)])
        refused(model, data(3), "live_models.py:", *words)

    trying(lambda x: x + tf.random.normal(tf.shape(x)), "random")
    trying(lambda x: x * np.random.rand(), "random")
    trying(lambda x: x * random(), "random")
    trying(lambda x: x * RANDOM.normal(), "random")
    trying(lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: x, lambda: -x), "tensor")


@case
def never_called():
    try:
        kcc.load(Tied(1), input_shape=(5,))
    except kcc.UnsupportedError as error:
        assert "call the model" in str(error), error
    else:
        raise AssertionError("it compiles")


@case
def a_plugin_wins():
    class Own(Formula):
        def get_config(self):
            return {"name": self.name}

    kcc.lowers("Own")(lambda layer, b, x: b.unary("abs", x))
    check(*around(data(3), Gated(3), Own(lambda x: tf.sqrt(tf.math.real(x) ** 2))))


@case
def a_plugin_of_built_in_layers():
    class Encoder(layers.Layer):
        def __init__(self):
            super().__init__()
            self.supports_masking = True
            self.attention = layers.MultiHeadAttention(2, 3)
            self.ffn = keras.Sequential([layers.Dense(4, "relu"), layers.Dense(4)])

        def call(self, x):
            return self.ffn(x + self.attention(x, x))

    @kcc.lowers("Encoder", keeps_mask=True)
    def encoder(layer, b, x):
        attention = kcc.builtin_layer(layer, "attention", "MultiHeadAttention", 2, 3)
        up = kcc.builtin_layer(layer, "ffn/layers/dense", "Dense", 4, "relu")
        down = kcc.builtin_layer(layer, "ffn/layers/dense_1", "Dense", 4)
        (y,) = attention.call(b, x, x, masks=[layer.masks[0]] * 2)
        return down.call(b, *up.call(b, b.plus(x, y)))

    model, x = around(padded_ids(), layers.Embedding(7, 4, mask_zero=True), Encoder())
    check(model, x)
    randomise(model)
    for suffix in (".keras", ".h5"):
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := f"{folder}/model{suffix}")
            np.testing.assert_allclose(kcc.run(path, x), model(x), atol=1e-4)


@case
def preprocess_input():
    for family in (keras.applications.resnet50, keras.applications.mobilenet_v2):
        check(*around(data(2, 2, 3) * 20, layers.Lambda(family.preprocess_input)))


@case
def einops_functions_and_layers():
    class Heads(layers.Layer):
        def call(self, x):
            heads = rearrange(x, "b n (h d) -> b h n d", h=2)
            return einops.reduce(heads, "b h n d -> b n h", "max")

    patches = Rearrange("b (h p) w c -> b h (p w c)", p=2)
    check(*around(data(4, 3, 2), patches, layers.Dense(6), Heads(), Reduce("b n h -> b h", "mean")))
    check(*around(data(4, 3, 2), patches, layers.Dense(6)))


def problem_of(name):
    try:
        CASES[name]()
    except Exception:
        return traceback.format_exc()
    return ""


if __name__ == "__main__":
    print(json.dumps({name: problem_of(name) for name in sys.argv[2:] or CASES}))
