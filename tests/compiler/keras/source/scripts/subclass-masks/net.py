from tensorflow import keras
from tensorflow.keras import layers


def switched(base, on):
    class Switched(base):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.supports_masking = on

    return Switched


def ruled(base, rule):
    class Ruled(base):
        def compute_mask(self, x, mask=None):
            return rule(x, mask)

    return Ruled


class ByClass(layers.Layer):
    supports_masking = True

    def call(self, x):
        return x * 2


class ConvByClass(layers.Conv1D):
    supports_masking = True


class AsksItsBase(layers.Conv1D):
    def compute_mask(self, x, mask=None):
        return super().compute_mask(x, mask)


ids = keras.Input((6,))
words = layers.Embedding(5, 3, mask_zero=True)(ids)
set_from_outside = layers.MaxPooling1D(1)
set_from_outside.supports_masking = True
variants = [
    switched(layers.Conv1D, True)(3, 1),
    switched(layers.Dense, False)(3),
    switched(layers.GRU, True)(3, return_sequences=True),
    switched(layers.GRU, False)(3, return_sequences=True),
    switched(layers.TimeDistributed, True)(layers.Dense(3)),
    ruled(layers.Dense, lambda x, mask: None)(3),
    ruled(layers.Dropout, lambda x, mask: None)(0.1),
    ruled(layers.LayerNormalization, lambda x, mask: x[..., 0] > 0)(),
    ByClass(),
    ConvByClass(3, 1),
    AsksItsBase(3, 1),
    set_from_outside,
]
embeddings = [ruled(layers.Embedding, lambda x, mask: x > 2)(5, 3, mask_zero=on) for on in (0, 1)]
results = [layer(words) for layer in variants] + [layer(ids) for layer in embeddings]
model = keras.Model(ids, [layers.GlobalAveragePooling1D()(y) for y in results])
