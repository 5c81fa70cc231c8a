"""A frozen layer whose parts `build` makes, and a subclass of Sequential."""

from tensorflow import keras
from tensorflow.keras import layers


class Late(layers.Layer):
    def build(self, shape):
        self.norm = layers.BatchNormalization()
        self.pair = keras.Sequential([layers.BatchNormalization(), layers.PReLU()])
        self.slope = layers.PReLU()
        self.first = layers.Bidirectional(layers.SimpleRNN(2, return_sequences=True))
        self.second = layers.Bidirectional(layers.SimpleRNN(2))

    def call(self, x):
        y = self.slope(self.pair(self.norm(x)))
        return self.second(self.first(y[:, :, None]))


class Stack(keras.Sequential):
    def __init__(self, **kwargs):
        super().__init__([layers.Dense(3), layers.Dense(2)], name="stack")


features = keras.Input((3,))
late = Late()
model = keras.Model(features, Stack()(late(Late()(features))))
late.trainable = False
