"""Builds each part itself, and follows the shapes with compute_output_shape."""

import inspect

from tensorflow import keras
from tensorflow.keras import layers


class Halves(layers.Layer):
    def call(self, x):
        return x[:, ::2]


class Stack(layers.Layer):
    def build(self, shape):
        self.parts = []
        for part in (
            layers.Conv1D(4, 2, padding="causal"),
            layers.Lambda(lambda t: t[..., 1:]),
            Halves(),
            keras.Sequential([layers.Dense(5, activation="tanh"), layers.Flatten()]),
        ):
            part.build(shape)
            shape = part.compute_output_shape(shape)
            self.parts.append(part)
        self.mix = self.add_weight(name="mix", shape=(shape[-1], 2))

    def call(self, x, training=None):
        for part in self.parts:
            takes_mode = "training" in inspect.signature(part.call).parameters
            x = part(x, training=training) if takes_mode else part(x)
        return x @ self.mix


series = keras.Input((6, 3))
model = keras.Model(series, Stack()(series))
