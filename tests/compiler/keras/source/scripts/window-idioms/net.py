"""An index table kept as a weight, a reversed gradient, and other idioms of vision models."""

import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import backend as K
from tensorflow.keras import layers


@tf.custom_gradient
def reverse_gradient(x):
    return tf.identity(x), lambda dy: -dy


def shape_list(x):
    dynamic = tf.shape(x)
    return [dynamic[i] if size is None else size for i, size in enumerate(x.shape.as_list())]


class Window(layers.Layer):
    def __init__(self, activation="gelu", **kwargs):
        super().__init__(**kwargs)
        self.activation = keras.activations.get(activation)
        self.qkv = layers.Dense(12, kernel_initializer=keras.initializers.TruncatedNormal(stddev=0.02))
        self.drop = layers.Dropout(0.1)

    def build(self, shape):
        steps = np.arange(shape[1])
        self.table = self.add_weight(name="table", shape=(2 * shape[1] - 1, 2), regularizer="l2")
        self.index = self.add_weight(name="index", shape=(shape[1],) * 2, dtype="int32", trainable=False, initializer="zeros")
        self.index.assign((steps[:, None] - steps + shape[1] - 1).astype("int32"))
        self.token = self.add_weight(name="token", shape=(1, 1, 4))

    def call(self, x, training=None):
        batch, steps, width = shape_list(x)
        qkv = tf.transpose(tf.reshape(self.qkv(x), (batch, steps, 3, 2, width // 2)), (2, 0, 3, 1, 4))
        q, k, v = qkv[0], qkv[1], qkv[2]
        bias = tf.reshape(tf.gather(self.table, tf.reshape(self.index, [-1])), (steps, steps, -1))
        scores = q @ tf.transpose(k, (0, 1, 3, 2)) * (width // 2) ** -0.5 + tf.transpose(bias, (2, 0, 1))[None]
        scores = tf.where(np.tri(steps) > 0, scores, x.dtype.min)
        y = self.drop(tf.nn.softmax(scores), training=training) @ v
        y = self.activation(tf.reshape(tf.transpose(y, (0, 2, 1, 3)), (-1, steps, width)))
        token = tf.broadcast_to(tf.cast(self.token, x.dtype), [tf.shape(x)[0], 1, K.int_shape(x)[-1]])
        return reverse_gradient(tf.concat([token, y], 1)) / np.sqrt(np.prod(x.shape[1:]))

    def get_config(self):
        return {**super().get_config(), "activation": keras.activations.serialize(self.activation)}


model = keras.Sequential([keras.Input((5, 4)), Window(), Window("tanh")])
