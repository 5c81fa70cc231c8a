import tensorflow as tf
from tensorflow.keras import Model, Sequential, layers


class Temper(layers.Layer):
    """What it learns in build() shows in no weight."""

    def build(self, shape):
        self.scale = shape[-1] ** -0.5

    def call(self, x):
        return x * self.scale


class Tokens(layers.Layer):
    def call(self, x):
        _, length, width = x.get_shape().as_list()
        return tf.reshape(x, [-1, length * width])


class Net(Model):
    def __init__(self):
        super().__init__()
        self.stem = layers.Conv2D(9, 2, strides=2)
        self.body = Sequential([Sequential([Temper()]), layers.Dense(5)])
        self.head = Sequential([Tokens(), layers.Dense(2)])

    def call(self, x):
        x = self.body(self.stem(x))
        return self.head(tf.reshape(x, [-1, 4, 5]))


model = Net()
