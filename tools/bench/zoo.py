"""Builds full-size networks with calibrated random weights. It runs under real Keras.

    python zoo.py h5|keras FOLDER NAME...

Each becomes FOLDER/name/ with the model, `io.npz` (an input and Keras's outputs) and `case.json`.
"""

import importlib
import json
import os
import sys
import zlib
from pathlib import Path
from typing import Any

import calibration
import catalog
import numpy as np
import small_models


def images(random: np.random.Generator, count: int, side: int, pixels: bool = False) -> Any:
    """Blocks of noise at several scales, so that samples still differ after global pooling."""
    total = np.zeros((count, side, side, 3))
    for cells in (1, 3, 9, 28, side):
        index = np.arange(side) * cells // side
        total += random.normal(0, 0.35, (count, cells, cells, 3))[:, index][:, :, index]
    total = np.tanh(total)
    return (np.round(127.5 * (total + 1)) if pixels else total).astype("float32")


def policy(keras: Any) -> Any:
    layers = keras.layers
    x = observation = keras.Input((64,), name="observation")
    for _ in range(3):
        x = layers.Dense(256, activation="swish")(x)
    heads = [layers.Dense(8, name="action")(x), layers.Dense(1, name="value")(x)]
    return keras.Model(observation, heads)


def bilstm(keras: Any) -> Any:
    layers = keras.layers
    tokens = keras.Input((200,), dtype="int32", name="tokens")
    x = layers.Embedding(20000, 128)(tokens)
    x = layers.Bidirectional(layers.LSTM(64, return_sequences=True))(x)
    return keras.Model(tokens, layers.Dense(5)(layers.Bidirectional(layers.LSTM(64))(x)))


def transformer(keras: Any) -> Any:
    layers = keras.layers
    tokens = keras.Input((128,), dtype="int32", name="tokens")
    x = layers.Embedding(8000, 256)(tokens)
    for _ in range(4):
        x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(4, 64)(x, x)]))
        wide = layers.Dense(1024, activation="gelu")(x)
        x = layers.LayerNormalization()(layers.Add()([x, layers.Dense(256)(wide)]))
    return keras.Model(tokens, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))


def unet(keras: Any) -> Any:
    layers = keras.layers

    def block(x: Any, width: int) -> Any:
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same")(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        return x

    x = image = keras.Input((128, 128, 3), name="image")
    skips = []
    for width in (32, 64, 128, 256):
        skips.append(block(x, width))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, 512)
    for skip in reversed(skips):
        width = skip.shape[-1]
        x = layers.Conv2DTranspose(width, 2, strides=2)(x)
        x = block(layers.Concatenate()([x, skip]), width)
    return keras.Model(image, layers.Conv2D(2, 1)(x))


def recurrent(keras: Any, name: str) -> Any:
    layers = keras.layers
    x = steps = keras.Input((100, 32), name="steps")
    if name == "SimpleRNN":
        x = layers.SimpleRNN(64)(x)
    elif name == "GRUResetBefore":
        x = layers.GRU(64, reset_after=False)(x)
    elif name == "DropoutLSTM":
        x = layers.LSTM(64, recurrent_dropout=0.2)(x)
    else:
        x = layers.LSTM(64)(layers.Masking()(x))
    return keras.Model(steps, layers.Dense(5)(x))


def build(keras: Any, name: str) -> Any:
    if name in catalog.APPLICATIONS:
        side, _ = catalog.APPLICATIONS[name]
        return getattr(keras.applications, name)(
            weights=None, input_shape=(side, side, 3), classifier_activation=None
        )
    if name in catalog.RECURRENT:
        return recurrent(keras, name)
    if name in catalog.SMALL:
        return small_models.build(keras, name)
    own = {"MLPPolicy": policy, "BiLSTM": bilstm, "Transformer": transformer, "UNet": unet}
    return own[name](keras)


def sample(random: np.random.Generator, name: str, count: int) -> Any:
    if name in catalog.APPLICATIONS or name == "UNet":
        return images(random, count, *catalog.APPLICATIONS.get(name, (128, False)))
    if name in catalog.SMALL:
        return random.standard_normal((count, *catalog.SMALL[name]), np.float32)
    if name == "BiLSTM":
        return random.integers(0, 20000, (count, 200), np.int32)
    if name == "Transformer":  # few distinct tokens, so that samples differ after pooling
        tokens = random.integers(0, 8000, (count, 8), np.int32)
        return tokens.repeat(16, 1)[:, random.permutation(128)]
    if name == "MLPPolicy":
        return random.standard_normal((count, 64), np.float32)
    steps = random.standard_normal((count, 100, 32), np.float32)
    return steps * (random.random((count, 100, 1)) > 0.1) if name == "MaskedLSTM" else steps


def make(keras: Any, name: str, folder: Path, suffix: str) -> None:
    random = np.random.default_rng(zlib.crc32(name.encode()))
    keras.backend.clear_session()
    model = build(keras, name)
    calibration.randomise(model, random)
    calibration.calibrate(model, sample(random, name, 3))
    x = sample(random, name, 2)
    y = model(x, training=False)
    outputs: dict[str, Any] = {
        f"out_{i}": np.asarray(t) for i, t in enumerate(y if isinstance(y, list) else [y])
    }
    folder.mkdir(parents=True, exist_ok=True)
    model.save(str(folder / f"model.{suffix}"))
    np.savez(folder / "io.npz", in_0=x, **outputs)
    info = {"model": f"model.{suffix}", "keras": keras.__version__, "tags": ["net"]}
    info |= {"about": f"{name} with random weights", "parameters": model.count_params()}
    (folder / "case.json").write_text(json.dumps(info, indent=1) + "\n")  # last: it marks success


def main() -> None:
    suffix, root, *names = sys.argv[1:]
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")
    keras = importlib.import_module("keras" if suffix == "keras" else "tf_keras")
    for name in names:
        make(keras, name, Path(root, name.lower()), suffix)
        print(f"built {name}.{suffix}", flush=True)


if __name__ == "__main__":
    main()
