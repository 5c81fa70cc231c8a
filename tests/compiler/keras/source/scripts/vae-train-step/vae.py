import abc
import enum

import keras
import numpy as np
from keras import layers


class Squash(enum.Enum):
    SOFT = "softsign"
    HARD = "relu"


class Base(keras.Model, abc.ABC):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.loss_tracker = keras.metrics.Mean(name="loss")

    @abc.abstractmethod
    def encode(self, x): ...

    @property
    def metrics(self):
        return [self.loss_tracker]


class Autoencoder(Base):
    def __init__(self, sizes, squash=Squash.SOFT):
        super().__init__(name="autoencoder")
        self.down = [layers.Dense(n, activation=squash.value) for n in sizes[1:]]
        self.up = keras.Sequential([layers.Dense(n) for n in reversed(sizes[:-1])])
        self.noise = layers.GaussianNoise(0.1)

    def encode(self, x):
        for layer in self.down:
            x = layer(x)
        return x

    def call(self, x, training=None):
        z = self.encode(x)
        if training:
            z = self.noise(z, training=True)
        self.add_loss(1e-3 * keras.ops.sum(keras.ops.square(z)))
        return self.up(z)


data = np.random.rand(16, 6).astype("float32")
model = Autoencoder([data.shape[1], 4, 2])
model.compile(optimizer="adam", loss="mse")
model.fit(data, data, epochs=1, verbose=0)
