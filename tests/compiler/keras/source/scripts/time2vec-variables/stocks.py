import warnings
import numpy as np
import tensorflow as tf
from tensorflow.keras.layers import Layer, Input, Dense, Concatenate, Lambda, GlobalAveragePooling1D
warnings.filterwarnings('ignore')

seq_len = 5
prices = np.load('x.npy')
MEAN = prices.mean()


class Time2Vector(Layer):
    def __init__(self, seq_len, **kwargs):
        super(Time2Vector, self).__init__()
        self.seq_len = seq_len

    def build(self, input_shape):
        self.slope = self.add_weight(name='slope', shape=(int(self.seq_len),), initializer='uniform', trainable=True)
        self.frequency = tf.Variable(np.random.randn(self.seq_len), dtype=tf.float32, name='frequency')
        self.phase = tf.Variable(tf.zeros([self.seq_len]), trainable=False, name='phase')

    def call(self, x):
        x = tf.math.reduce_mean(x[:, :, :2], axis=-1)
        return tf.stack([self.slope * x, tf.math.sin(tf.multiply(x, self.frequency) + self.phase)], axis=-1)

    def get_config(self):
        config = super().get_config().copy()
        config.update({'seq_len': self.seq_len})
        return config


def create_model():
    in_seq = Input(shape=(seq_len, 2))
    centred = Lambda(lambda t: t - MEAN)(in_seq)
    x = Concatenate(axis=-1)([centred, Time2Vector(seq_len)(centred)])
    return tf.keras.Model(inputs=in_seq, outputs=Dense(1)(GlobalAveragePooling1D()(x)))


model = create_model()
