"""Masks that the code computes and passes by itself, or turns off."""

import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers


class Total(layers.Layer):
    def call(self, x, mask=None):
        return tf.reduce_sum(x if mask is None else x * tf.cast(mask, x.dtype)[..., None], 1)


class Parts(layers.Layer):
    def __init__(self):
        super().__init__()
        self.embed = layers.Embedding(5, 2, mask_zero=True)
        self.ones = layers.Masking(1.0)
        self.gru = layers.GRU(2)
        self.total = Total()
        self.attend = layers.Attention()
        steps = keras.Input((6, 2))
        self.inner = keras.Model(steps, layers.GlobalAveragePooling1D()(steps))

    def call(self, ids, mask=None):
        x, other = self.embed(ids), self.ones.compute_mask(ids[..., None])
        return [
            self.gru(x, mask=mask),
            self.total(x, mask=mask),
            self.total(x, mask=other),
            self.attend([x, x], mask=[None, other]),
            self.inner(x, mask=other),
            self.total(x),
        ]


ids = keras.Input((6,))
embed = layers.Embedding(5, 2, mask_zero=True)
x = embed(ids)
column = layers.Reshape((6, 1))(ids)
outputs = [
    Total()(x, mask=None),
    Total()(x * 2, mask=embed.compute_mask(ids)),
    Total()(column, mask=layers.Masking(2.0).compute_mask(column)),
]
model = keras.Model(ids, [*outputs, *Parts()(ids)])
