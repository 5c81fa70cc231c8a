import math
import os
from typing import Any

os.environ.setdefault("KERAS_BACKEND", "tensorflow")

import keras
from keras import ops


@keras.saving.register_keras_serializable(package="mixer")  # type: ignore[untyped-decorator]
def quick_gelu(x: Any) -> Any:
    return x * ops.sigmoid(1.702 * x)


@keras.saving.register_keras_serializable(package="mixer")
class MixerBlock(keras.layers.Layer):  # type: ignore[misc]  # Keras has no types
    EXPANSION = 2

    def __init__(self, scale: float | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale = scale

    def _mlp(self, width: int) -> Any:
        return keras.Sequential(
            [
                keras.layers.Dense(width * self.EXPANSION, activation=quick_gelu),
                keras.layers.Dense(width),
            ]
        )

    def build(self, input_shape: tuple[int, ...]) -> None:
        _, tokens, width = input_shape
        self.norm = keras.layers.LayerNormalization()
        self.mlps = {"tokens": self._mlp(tokens), "channels": self._mlp(width)}

    @property
    def gain(self) -> float:
        return self.scale if self.scale is not None else 1 / math.sqrt(2)

    def call(self, x: Any) -> Any:
        x = x + self.gain * ops.swapaxes(
            self.mlps["tokens"](ops.swapaxes(self.norm(x), 1, 2)), 1, 2
        )
        return x + self.gain * self.mlps["channels"](self.norm(x))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "scale": self.scale}


model: Any


def main() -> None:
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
