"""Habits that users have from the tutorials of tf.keras."""

import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import backend as K
from tensorflow.keras import layers


class Block(layers.Layer):
    """Keras supplies `training` and `mask`, though they have no defaults."""

    def __init__(self):
        super().__init__()
        self.dense, self.dropout = layers.Dense(3), layers.Dropout(0.5)

    def call(self, x, training, mask):
        y = self.dropout(self.dense(x), training=training) * tf.cast(mask, x.dtype)[..., None]
        return K.in_train_phase(y + K.random_normal(K.shape(y)), y * 2, training=training)


class Endpoint(layers.Layer):
    def call(self, ids, scores):
        lengths = tf.ones_like(ids[:, :1])
        self.add_loss(K.ctc_batch_cost(ids[:, :1] * 0, tf.nn.softmax(scores), lengths, lengths))
        return scores


class Generator(keras.Model):
    def __init__(self):
        super().__init__(self)
        self.embed = layers.Embedding(5, 2, mask_zero=True)
        self.block, self.end = Block(), Endpoint()
        self.gru = layers.GRU(3, return_sequences=True, return_state=True)
        self.cells = [layers.GRUCell(2), layers.LSTMCell(2)]

    def call(self, ids, training):
        x = self.block(self.embed(ids))
        steps, y = self.gru(x, initial_state=self.gru.get_initial_state(x))
        for cell in self.cells:
            y, _ = cell(y, cell.get_initial_state(batch_size=tf.shape(x)[0], dtype=tf.float32))
        return y, self.end(ids, steps)


model = Generator()
