"""Masks that survive a cast, and that a direct call of the base class does not see."""

import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers


class Mean(layers.GlobalAveragePooling1D):
    def call(self, x):
        return super().call(x)


class Cast(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.mean = layers.GlobalAveragePooling1D()

    def call(self, x):
        return self.mean(tf.cast(x, self.compute_dtype))


class Cross(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.attend = layers.MultiHeadAttention(1, 2)
        self.mean = layers.GlobalAveragePooling1D()

    def call(self, x, context, mask=None):
        y, scores = self.attend(x, context, return_attention_scores=True, use_causal_mask=True)
        bonus = 0.0 if mask is None else 1.0
        return self.mean(y) + self.mean(x) + bonus


class Both(layers.Layer):
    def call(self, pair, mask=None):
        return pair[0] * tf.cast(mask[0], "float32")[..., None] + pair[1] * (mask[1] is None)


class Any(layers.Layer):
    def call(self, x, **kwargs):
        return x * (2.0 if kwargs.get("mask") is not None else 1.0) + ("training" in kwargs)


ids = keras.Input((6,), dtype="int32")
x = layers.Embedding(9, 4, mask_zero=True)(ids)
plain = layers.Embedding(9, 4)(ids)
other = layers.Embedding(9, 4, mask_zero=True)(ids)
model = keras.Model(ids, [Mean()(x), Cast()(x), Both()([x, plain]), Any()(x), Cross()(other, plain)])
