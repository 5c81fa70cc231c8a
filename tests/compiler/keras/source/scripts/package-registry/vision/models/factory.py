import keras

from vision import config
from vision.models.registry import BLOCKS
from . import blocks  # noqa: fills the registry


def get_model(kind=None):
    image = keras.Input(config.SHAPE)
    x = image
    for name, options in config.STAGES[kind or config.DEFAULT]:
        x = BLOCKS[name](**options)(x)
    return keras.Model(image, getattr(keras.layers, config.POOL)()(x))
