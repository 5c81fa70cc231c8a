import tensorflow as tf
from blocks import *
from tensorflow.keras import layers


class Encoder(layers.Layer):
    def __init__(self):
        super().__init__()
        self.layers = []
        for _ in range(2):
            self.layers.append([Gain(), Attention()])

    def call(self, x):
        for gain, attention in self.layers:
            x = x + attention(gain(x))
        return x


model = tf.keras.Sequential(
    [
        layers.Conv1D(4, 3, padding="SAME", input_shape=(5, 3)),
        Encoder(),
        layers.Bidirectional(Smooth()),
        layers.RNN(layers.GRUCell(2), True, False, True, False, False, False),
    ]
)
