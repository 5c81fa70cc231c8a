"""Cells of the user, under a mask, with a first state of their own."""

import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers


@keras.utils.register_keras_serializable("cells")
class Leaky(layers.Layer):
    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.units, self.state_size = units, [units]
        self.mix = layers.Dense(units, activation="tanh")

    def build(self, shape):
        self.start = self.add_weight(name="start", shape=(1, self.units))
        self.mix.build((None, shape[-1] + self.units))

    def get_initial_state(self, inputs=None, batch_size=None, dtype=None):
        return [tf.tile(self.start, [batch_size, 1])]

    def call(self, x, states, training=None):
        h = 0.3 * states[0] + self.mix(tf.concat([x, states[0]], -1))
        return h * 2.0, [h]

    def get_config(self):
        return {**super().get_config(), "units": self.units}


class Reader(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.both = layers.Bidirectional(layers.RNN(Leaky(2), return_sequences=True))
        self.cell = layers.LSTMCell(3)
        self.each = layers.TimeDistributed(layers.Dense(2))

    def call(self, x):
        x = self.each(self.both(x) + 0.0)
        states = [tf.zeros((tf.shape(x)[0], 3))] * 2
        for step in tf.unstack(x, axis=1):
            y, states = self.cell(step, states)
        return y


ids = keras.Input((6,), dtype="int32")
x = layers.Embedding(9, 4, mask_zero=True)(ids)
y, state = layers.RNN(Leaky(3), return_sequences=True, return_state=True, go_backwards=True)(x)
stacked = layers.RNN([Leaky(2), Leaky(3)])(x)
model = keras.Model(ids, [y, state, stacked, Reader()(x)])
