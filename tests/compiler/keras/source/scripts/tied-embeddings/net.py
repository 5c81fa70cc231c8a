"""A subclassed model with tied embeddings, nested models and a dict of results."""

import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers


class Head(keras.Model):
    def __init__(self, width):
        super().__init__()
        self.width = width
        self.net = keras.Sequential([layers.Dense(width, activation="relu"), layers.Dropout(0.5)])
        self.out = layers.Dense(4)

    def call(self, x, training=None):
        return self.out(self.net(x, training=training))


class Writer(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.words = layers.Embedding(9, 4)
        self.head = Head(5)
        self.never = layers.Dense(7)
        self.drop = layers.Dropout(0.2)
        self.zoom = layers.Lambda(lambda t: t * 0.5)
        self.gru = layers.GRU(4, return_sequences=True)
        self.table = tf.constant(np.arange(24).reshape(6, 4) / 10, tf.float32)
        self.tracker = keras.metrics.Mean()

    def call(self, ids, training=False):
        batch, steps = ids.shape
        x = self.gru(self.drop(self.words(ids) + self.table[:steps], training=training))
        x = self.head(self.zoom(x))
        self.add_loss(tf.reduce_sum(x))
        return {"logits": tf.matmul(x, self.words.embeddings, transpose_b=True), "hidden": x}


model = Writer()
