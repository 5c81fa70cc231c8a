"""A mask that a layer of the user makes, and that reaches layers inside others."""

import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers


class Tokens(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.words = layers.Embedding(9, 4, mask_zero=True)
        self.places = layers.Embedding(6, 4)

    def compute_mask(self, *args, **kwargs):
        return self.words.compute_mask(*args, **kwargs)

    def call(self, ids):
        return self.words(ids) * 2.0 + self.places(tf.range(tf.shape(ids)[1]))


class Block(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.attend = layers.MultiHeadAttention(2, 3)
        self.add = layers.Add()
        self.norm = layers.LayerNormalization()
        self.supports_masking = True

    def call(self, x):
        return self.norm(self.add([x, self.attend(query=x, value=x, key=x)]))


class Reader(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.both = layers.Bidirectional(layers.GRU(3))
        self.mean = layers.GlobalAveragePooling1D()

    def call(self, x, mask=None):
        return tf.concat([self.both(x, mask=mask), self.mean(x), self.mean(x + 1.0)], -1)


class Forgets(layers.Layer):
    def call(self, x):
        return x * 2.0


ids = keras.Input((6,), dtype="int32")
x = Block()(Tokens()(ids))
model = keras.Model(ids, [Reader()(x), layers.GlobalAveragePooling1D()(Forgets()(x))])
