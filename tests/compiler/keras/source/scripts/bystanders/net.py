"""Metrics, losses and a wrapper, beside a softmax in NumPy that the model does not use."""

import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum()


class Residual(layers.Wrapper):
    def call(self, x):
        return x + self.layer(x)


class Watched(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.average = keras.metrics.Mean(name="average")
        self.dense = layers.Dense(3)
        self.norm = layers.LayerNormalization()
        self.spare = layers.Dense(2)

    def build(self, shape):
        self.dense.build(shape)
        self.spare.build(shape)
        self.gain = self.add_weight(name="gain", shape=self.dense.compute_output_shape(shape)[1:])

    def call(self, x):
        y = self.norm(self.dense(x)) * self.gain
        self.add_loss(tf.reduce_mean(keras.losses.mse(x, y)))
        self.average.update_state(y)
        return y


model = keras.Sequential(
    [keras.Input((3,)), Watched(), Residual(layers.Dense(3)), layers.Dense(2, activation="softmax")]
)
