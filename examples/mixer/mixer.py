import math
import os

os.environ.setdefault("KERAS_BACKEND", "tensorflow")

import keras
from keras import ops


@keras.saving.register_keras_serializable(package="mixer")
def quick_gelu(x):
    return x * ops.sigmoid(1.702 * x)


@keras.saving.register_keras_serializable(package="mixer")
class MixerBlock(keras.layers.Layer):
    EXPANSION = 2

    def __init__(self, scale: float | None = None, **kwargs):
        super().__init__(**kwargs)
        self.scale = scale

    def _mlp(self, width):
        return keras.Sequential(
            [
                keras.layers.Dense(width * self.EXPANSION, activation=quick_gelu),
                keras.layers.Dense(width),
            ]
        )

    def build(self, input_shape):
        _, tokens, width = input_shape
        self.norm = keras.layers.LayerNormalization()
        self.mlps = {"tokens": self._mlp(tokens), "channels": self._mlp(width)}

    @property
    def gain(self):
        return self.scale if self.scale is not None else 1 / math.sqrt(2)

    def call(self, x):
        x = x + self.gain * ops.swapaxes(
            self.mlps["tokens"](ops.swapaxes(self.norm(x), 1, 2)), 1, 2
        )
        return x + self.gain * self.mlps["channels"](self.norm(x))

    def get_config(self):
        return {**super().get_config(), "scale": self.scale}


def main():
    global model
    model = keras.Sequential(
        [
            keras.Input((4, 6)),
            MixerBlock(),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(2, quick_gelu),
        ]
    )


if __name__ == "__main__":
    main()
