"""Keras's layers, with settings that do not come from the arguments of their constructors."""

import functools

import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers


def changed(layer, **settings):
    for name, value in settings.items():
        setattr(layer, name, value)
    return layer


class Dilated(layers.Conv1D):
    def __init__(self):
        super().__init__(2, 2, padding="same")
        self.dilation_rate = (2,)


class OverSteps(layers.Softmax):
    def build(self, shape):
        self.axis = len(shape) - 2
        super().build(shape)


class Overwritten(layers.LayerNormalization):
    epsilon = 0.5

    def __init__(self):
        self.center = False
        super().__init__()
        self.activation = layers.ReLU()

    def call(self, x):
        return self.activation(super().call(x)) + self.epsilon + float(self.center)


class Mirrored(layers.ZeroPadding1D):
    def call(self, x):
        return tf.pad(x, [(0, 0), self.padding, (0, 0)], "REFLECT")


class Asking(layers.Layer):
    def __init__(self):
        super().__init__()
        self.parts = [layers.Activation("relu"), layers.Activation("tanh"), layers.ELU()]

    def call(self, x):
        for part in self.parts:
            is_relu = hasattr(part, "activation") and part.activation is keras.activations.relu
            x = part(x) + is_relu * 2.0 + hasattr(part, "activation") * 0.5
        return x


class Truncating(layers.Layer):
    def call(self, x):
        return tf.cast(tf.cast(x * 3, self.dtype), "float32")


def doubled(x):
    return x * 2


layers.Activation("relu")
keras.backend.clear_session()
x = keras.Input((6, 2))
named = keras.Model(x, layers.Activation("sigmoid")(layers.Activation("tanh")(x)))
third = keras.Model(x, layers.Activation("softmax")(named.output))

with keras.utils.custom_object_scope({"softsign": doubled}):
    inside = layers.Activation("softsign")
outside = layers.Activation("softsign")

original = layers.UnitNormalization
keras.layers.UnitNormalization = functools.partial(original, axis=1)
patched = tf.keras.layers.UnitNormalization()
keras.layers.UnitNormalization = original

variants = [
    changed(layers.Conv1D(2, 2), strides=(2,)),
    changed(layers.MaxPooling1D(2), pool_size=(3,)),
    changed(layers.AveragePooling1D(2), strides=(1,)),
    changed(layers.ReLU(), max_value=0.5, activation=doubled),
    changed(layers.LeakyReLU(0.2), alpha=0.05, negative_slope=0.6),
    Dilated(),
    OverSteps(),
    Overwritten(),
    Mirrored(2),
    Asking(),
    Truncating(dtype="int32"),
    inside,
    outside,
    patched,
]
model = keras.Model(x, [third.get_layer("activation_1").output, *(f(x) for f in variants)])
