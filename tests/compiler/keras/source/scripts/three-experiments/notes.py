"""Three models that take the name `model` in turn. The weights of the first two fit both."""

import os

import keras
import numpy as np
from keras import layers

x, y = np.ones((4, 3)), np.ones((4, 2))

model = keras.Sequential([keras.Input((3,)), layers.Dense(4, "relu"), layers.Dense(2)])
model.compile("adam", "mse")
path = os.path.join(".", "relu.weights.h5")
best = keras.callbacks.ModelCheckpoint(path, save_weights_only=True)
model.fit(x, y, callbacks=[best], verbose=0)
first = model

model = keras.Sequential([keras.Input((3,)), layers.Dense(4, "tanh"), layers.Dense(2)])
model.compile("adam", "mse")
model.fit(x, y, verbose=0)
model.save_weights("tanh.weights.h5")

model = keras.Sequential([keras.Input((3,)), layers.Dense(2)])
