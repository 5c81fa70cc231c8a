from einops.layers.tensorflow import Rearrange, Reduce
from tensorflow import keras

image = keras.Input((4, 6, 2))
x = Rearrange("b (h p) (w q) c -> b (h w) (p q c)", p=2, q=3)(image)
x = keras.layers.Dense(6, activation="tanh", use_bias=None)(x)
model = keras.Model(image, Reduce("b n (k d) -> b d", "max", k=2)(x))
