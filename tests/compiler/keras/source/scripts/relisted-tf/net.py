"""Weights of one shape, whose order in an .h5 file is all that tells them apart."""

import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers


def dense():
    return layers.Dense(2, "tanh", use_bias=False)


class Moded(layers.Layer):
    def call(self, x, training=None):
        return x * 2 if training else x


class Stages(layers.Layer):
    def __init__(self):
        super().__init__()
        self.by_rate = {rate: dense() for rate in (12, 6, 1)}
        self.up = [dense(), dense()]
        self.last = dense()
        self.up = self.up[::-1]
        self.moded = Moded()

    def call(self, x):
        for layer in (*self.by_rate.values(), *self.up, self.last, self.moded):
            x = layer(x)
        return x


class Inner(keras.Model):
    def __init__(self):
        super().__init__()
        self.mix = self.add_weight("mix", (2, 2))
        self.dense = dense()

    def call(self, x):
        return self.dense(tf.matmul(x, self.mix))


x = keras.Input((2,))
model = keras.Model(x, [Stages()(x, training=True), Inner()(x)])
