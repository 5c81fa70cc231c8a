"""Functional and subclassed models inside layers."""

from tensorflow import keras
from tensorflow.keras import layers


def tower():
    x = keras.Input((3,))
    return keras.Model(x, [layers.Dense(3)(x), layers.BatchNormalization()(x)])


class Part(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.a = layers.Dense(3)
        self.z = layers.Dense(3, activation=layers.LeakyReLU(0.1))
        self.shared = layers.PReLU()

    def call(self, x):
        return self.shared(self.z(self.shared(self.a(x))))


class Whole(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.tower = tower()
        for i in range(2):
            setattr(self, f"part_{i}", Part())
        self.parts = [Part()]

    def call(self, x):
        a, b = self.tower(x)
        for i in range(2):
            a = getattr(self, f"part_{i}")(a)
        return layers.Activation("tanh")(layers.add([a, self.parts[0](b)]))


features = keras.Input((3,))
whole = Whole()
model = keras.Model(features, Part()(whole(whole(features))))
