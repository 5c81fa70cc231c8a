"""Each Lambda reads the globals of the module that it was written in."""

from blocks import enlarged
from tensorflow import keras
from tensorflow.keras import layers

GAIN = 3.0

pixels = keras.Input((3, 3, 1))
x = layers.Conv2D(2, 1)(enlarged(pixels))
model = keras.Model(pixels, layers.Lambda(lambda t: t + GAIN)(x))
