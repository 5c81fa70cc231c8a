"""A part frozen from outside, which no config records."""

from tensorflow import keras
from tensorflow.keras import layers


class Pair(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.first = layers.Dense(3, activation="tanh")
        self.second = layers.Dense(3)

    def call(self, x):
        return self.second(self.first(x))


model = keras.Sequential([keras.Input((3,)), Pair()])
model.layers[0].first.trainable = False
