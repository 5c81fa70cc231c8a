"""Layers as users write them. A case that has one gets a copy of this file, for `--source`.

`tensorflow.keras` is whichever Keras the worker runs. A layer that this Keras lacks the functions
for fails to build, and is not drawn.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers


class Configured(layers.Layer):
    """Keeps its constructor's keywords as attributes, and in its config."""

    def __init__(self, **keywords: Any) -> None:
        base = {key: keywords.pop(key) for key in ("name", "trainable", "dtype") if key in keywords}
        super().__init__(**base)
        self.keys = " ".join(keywords)
        for key, value in keywords.items():
            setattr(self, key, value)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **{key: getattr(self, key) for key in self.keys.split()}}


class Affine(Configured):
    """Weights of one shape, so that only their order tells them apart."""

    def build(self, shape: Any) -> None:
        self.supports_masking = self.keeps_mask
        self.factors = [
            self.add_weight(name=f"w{i}", shape=(shape[-1],), trainable=i != self.frozen)
            for i in range(3)
        ]

    def call(self, x: Any) -> Any:
        first, second, third = self.factors
        return tf.tanh(x * first + second) * third


class Residual(Configured):
    """Sub-layers of one shape, held in attributes, a list or a dict."""

    def build(self, shape: Any) -> None:
        parts = [layers.Dense(shape[-1], trainable=i != self.frozen) for i in range(3)]
        if self.holder == "list":
            self.parts = parts
        elif self.holder == "dict":
            self.parts = dict(zip("cab", parts, strict=True))
        else:
            self.up, self._middle, self.down = parts
        self.norm = layers.BatchNormalization()
        self.drop = layers.Dropout(0.5)
        self.gain = self.add_weight(name="gain", shape=(shape[-1],))
        for part in (*parts, self.norm):
            with tf.name_scope(part.name):  # tf-keras cannot save two weights of one name as HDF5
                part.build(shape)

    def call(self, x: Any, training: bool | None = None) -> Any:
        if self.holder == "attributes":
            parts = [self.up, self._middle, self.down]
        else:
            parts = [self.parts[key] for key in ("abc" if self.holder == "dict" else range(3))]
        y = x
        for part in parts:
            y = tf.nn.elu(part(y))
        return x + self.gain * self.drop(self.norm(y, training=training), training=training)


class Encoder(Configured):
    def __init__(self, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.supports_masking = True
        self.attention = layers.MultiHeadAttention(2, 2)
        self.ffn = keras.Sequential([layers.Dense(3, "relu"), layers.Dense(self.width)])
        self.norm = layers.LayerNormalization()

    def call(self, x: Any) -> Any:
        x = x + self.attention(x, x, use_causal_mask=self.causal)
        return self.norm(x) + self.ffn(x)


class MaskedPooling(Configured):
    def build(self, shape: Any) -> None:
        self.query = self.add_weight(name="query", shape=(shape[-1], 1))

    def call(self, x: Any, mask: Any = None) -> Any:
        shares = tf.exp(tf.tanh(tf.matmul(x, self.query)))
        if mask is not None:
            shares *= tf.cast(mask, x.dtype)[..., None]
        return tf.reduce_sum(x * shares, 1) / (tf.reduce_sum(shares, 1) + 0.1)

    def compute_mask(self, x: Any, mask: Any = None) -> None:
        return None


class Mixer(Configured):
    """Functions that Lambdas seldom call."""

    def call(self, x: Any) -> Any:
        if self.how == "band":
            return tf.linalg.band_part(tf.matmul(x, x, transpose_b=True), -1, 0) @ x
        if self.how == "fourier":
            return tf.math.real(tf.signal.fft2d(tf.cast(x, tf.complex64)))
        if self.how == "scan":
            steps = tf.scan(lambda total, step: total * 0.5 + step, tf.transpose(x, (1, 0, 2)))
            return tf.transpose(steps, (1, 0, 2))
        heads = keras.ops.rms_normalization(x, epsilon=0.1)[:, :, None]
        return keras.ops.dot_product_attention(heads, heads, heads, is_causal=True)[:, :, 0]


class LeakyCell(Configured):
    @property
    def state_size(self) -> int:
        return int(self.units)

    def build(self, shape: Any) -> None:
        self.kernel = self.add_weight(name="kernel", shape=(shape[-1], self.units))
        self.loop = self.add_weight(name="loop", shape=(self.units, self.units))

    def call(self, x: Any, states: Any) -> Any:
        state = 0.5 * states[0] + tf.tanh(x @ self.kernel + states[0] @ self.loop)
        return 2 * state, [state]


class ScaledDense(layers.Dense):
    def call(self, x: Any) -> Any:
        return super().call(x * 0.5) - 1


CLASSES = {
    kind.__name__: kind
    for kind in (Affine, Residual, Encoder, MaskedPooling, Mixer, LeakyCell, ScaledDense)
}
