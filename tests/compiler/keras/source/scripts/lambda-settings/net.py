"""Lambdas that read a settings object and call helpers."""

import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers


class Settings:
    scale = 1.5
    sizes = [1, 2]


MEAN = tf.constant([1.0, 2.0, 3.0])


def centred(x, by=1.0):
    return (x - MEAN) / by


features = keras.Input((3,))
x = layers.Lambda(lambda t: centred(t, by=Settings.scale) * np.sqrt(Settings.sizes[1]), output_shape=(3,))(features)
model = keras.Model(features, layers.Dense(2)(layers.Lambda(centred, output_shape=(3,))(x)))
