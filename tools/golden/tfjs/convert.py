"""Writes the golden cases that the Python converter makes of Keras's files.

Usage, with Keras and `pip install --no-deps tensorflowjs`: convert.py OUT_DIR
Run it under Keras 3, and again with TF_USE_LEGACY_KERAS=1.
"""

import importlib
import importlib.util
import json
import sys
import tempfile
import types
import zipfile
from pathlib import Path

import numpy as np
from tensorflow import keras

# The package's own __init__ files import JAX and much else that this converter has no use for.
(HOME,) = importlib.util.find_spec("tensorflowjs").submodule_search_locations
for package, folder in (("tensorflowjs", HOME), ("tensorflowjs.converters", f"{HOME}/converters")):
    sys.modules[package] = types.ModuleType(package)
    sys.modules[package].__path__ = [folder]
converter = importlib.import_module("tensorflowjs.converters.keras_h5_conversion")
L = keras.layers
IS_LEGACY = not hasattr(keras, "ops")


def build():
    x = keras.Input((5, 3))
    inner = keras.Sequential([keras.Input((5, 3)), L.Conv1D(3, 2), L.BatchNormalization(), L.Dense(3)], name="inner")
    y = L.Bidirectional(L.GRU(2, return_sequences=True))(inner(x))
    y = L.TimeDistributed(L.Dense(4))(L.MultiHeadAttention(2, 2)(y, y))
    return keras.Model(x, L.Dense(4)(L.LSTM(4)(y)))


def convert(model, form, folder, **options):
    with tempfile.TemporaryDirectory() as scratch:
        path = f"{scratch}/model.{form}"
        model.save(path)
        if form == "h5":
            topology, groups = converter.h5_merged_saved_model_to_tfjs_format(path, split_by_layer=not IS_LEGACY)
        else:
            zipfile.ZipFile(path).extractall(scratch)
            about, config = (json.loads(Path(scratch, f"{n}.json").read_text()) for n in ("metadata", "config"))
            topology, groups = converter.h5_v3_merged_saved_model_to_tfjs_format(
                f"{scratch}/model.weights.h5", about, config
            )
    converter.write_artifacts(topology, groups, str(folder), **options)


def write(name, form, about, **options):
    keras.backend.clear_session()
    model, rng, folder = build(), np.random.RandomState(0), Path(sys.argv[1], name)
    for weight in model.weights:
        # Each type holds these exactly: they lie on a grid of 255 steps, and include both its ends.
        values = rng.randint(-48, 49, weight.shape) / 64
        values.flat[:2] = -1, 191 / 64
        weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
    folder.mkdir(parents=True, exist_ok=True)
    convert(model, form, folder, **options)
    x = rng.normal(size=(3, 5, 3)).astype("float32")
    np.savez_compressed(folder / "io.npz", in_0=x, out_0=np.asarray(model(x)))
    case = {
        "model": "model.json",
        "keras": json.loads((folder / "model.json").read_text())["modelTopology"]["keras_version"],
    }
    layers = sorted({type(layer).__name__ for layer in model.layers[2:]})
    case |= {"backend": "tensorflow", "layers": layers, "tags": ["container"], "about": about, "expect": "match"}
    (folder / "case.json").write_text(json.dumps(case, indent=1) + "\n")


if IS_LEGACY:
    types_ = {"uint8": "*kernel", "uint16": "*bias", "float16": "*gamma"}
    write(
        "converted-quantized",
        "h5",
        "Each quantized type, in shards that cut weights in two",
        quantization_dtype_map=types_,
        weight_shard_size_bytes=301,
    )
else:
    write("converted-keras3-h5", "h5", "From Keras 3's HDF5, with a group for each layer")
    write("converted-keras3", "keras", "From a .keras file, whose weights are named by their paths")
