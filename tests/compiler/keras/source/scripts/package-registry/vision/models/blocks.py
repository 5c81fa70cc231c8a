from keras import layers, ops

from .registry import block


@block("conv")
def conv(filters):
    return layers.Conv2D(filters, 3, activation="swish")


@block("se")
class SqueezeExcite(layers.Layer):
    def __init__(self, ratio, **kwargs):
        super().__init__(**kwargs)
        self.ratio = ratio

    def build(self, shape):
        self.down = layers.Dense(shape[-1] // self.ratio, activation="relu")
        self.up = layers.Dense(shape[-1], activation="sigmoid")

    def call(self, x):
        return x * self.up(self.down(ops.mean(x, axis=(1, 2), keepdims=True)))
