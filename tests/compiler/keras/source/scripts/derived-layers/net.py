"""Subclasses of built-in layers, and a custom layer inside a wrapper."""

import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers


class Narrow(layers.Dense):
    def __init__(self, **kwargs):
        kwargs.pop("units", None)
        super().__init__(3, **kwargs)


class Scaled(layers.Embedding):
    def call(self, ids):
        return super().call(ids) * self.output_dim**0.5


class Causal(layers.Conv1D):
    def call(self, x):
        return super().call(tf.pad(x, [[0, 0], [self.kernel_size[0] - 1, 0], [0, 0]]))


class Dense(layers.Layer):
    def build(self, shape):
        self.w = self.add_weight(name="w", shape=(shape[-1],))

    def call(self, x):
        return x * self.w - tf.reduce_mean(x, axis=1, keepdims=True)


class Wide(layers.LSTM):
    def call(self, sequences, initial_state=None, mask=None, training=False):
        return super().call(sequences, mask=mask) * 3.0


ids = keras.Input((6,), dtype="int32")
x = Scaled(9, 4, mask_zero=True)(ids)
pooled = layers.GlobalAveragePooling1D()(x)
y = layers.TimeDistributed(Narrow())(Causal(4, 3, activation="tanh")(Scaled(9, 4)(ids)))
model = keras.Model(ids, [pooled, Wide(2)(y)])
