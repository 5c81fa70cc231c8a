from tensorflow import image
from tensorflow.keras import layers

GAIN = 0.25


def enlarged(x):
    return layers.Lambda(lambda t: GAIN * image.resize(t, (6, 6)))(x)
