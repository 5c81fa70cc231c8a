"""Weights of one shape, in an order that only the rules of tracking give."""

import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers


class Inner(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.norm = layers.BatchNormalization()
        self.dense = layers.Dense(3)

    def build(self, shape):
        self.fixed = self.add_weight(name=f"{self.name}_fixed", shape=(3,), trainable=False)
        self.gain = self.add_weight(name=f"{self.name}_gain", shape=(3,))

    def call(self, x):
        return self.dense(self.norm(x)) * self.gain + self.fixed


class Outer(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.late = None
        self.stack = []
        self.between = layers.Dense(3, activation="tanh")
        self.stack.append(layers.Dense(3))
        self.stack.append(Inner(name="stacked"))
        self.named = {"z": layers.Dense(3), "a": layers.Dense(3, activation=tf.nn.tanh)}
        self.frozen = Inner(name="frozen")
        self.frozen.trainable = False
        self._hidden = layers.Dense(3)
        self.alias = self.between
        self.unused = layers.Dense(3)

    def build(self, shape):
        self.late = layers.Dense(3)

    def call(self, x):
        for layer in (self.late, *self.stack, self.alias, *self.named.values(), self._hidden):
            x = layer(x)
        return self.frozen(x)


features = keras.Input((3,))
second = Outer()
model = keras.Model(features, second(Outer()(features)))
second.trainable = False
