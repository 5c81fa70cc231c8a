import keras
from keras import layers

steps = keras.Input((4, 3))
shared = layers.Dense(3, "tanh")
head = keras.Sequential([layers.Dense(3), layers.BatchNormalization()])
y, h, c = layers.LSTM(3, return_sequences=True, return_state=True)(shared(shared(steps)) * 2 + 1)
online = keras.Model(steps, [head(y), h - c], name="online")
target = keras.models.clone_model(online)
target.name = "target"

both = keras.Input((4, 3))
(p, q), (r, s) = online(both), target(both)
model = keras.Model(both, [p * r, q + 2 * s])
