"""Writes very long or large models as Keras 2 files. Keras itself takes minutes to build them.

python long_models.py chain|ladder|unrolled|wide SIZE OUTPUT.h5
"""

import json
import sys
from typing import Any

import h5py
import numpy as np

WIDTH = 8
WIDE_LAYERS = 10


def layer(kind: str, index: int, sources: list[int], **config: Any) -> dict[str, Any]:
    calls = [[[f"layer_{source}", 0, 0, {}] for source in sources]] if sources else []
    name = f"layer_{index}"
    config["name"] = name
    return {"class_name": kind, "name": name, "config": config, "inbound_nodes": calls}


def layers_of(kind: str, size: int) -> list[dict[str, Any]]:
    """`size` Dense layers in a row, `size` layers of residual blocks, a GRU of `size` steps, or a
    few Dense layers of `size` units."""
    width, count = (size, WIDE_LAYERS) if kind == "wide" else (WIDTH, size)
    shape = [None, size, width] if kind == "unrolled" else [None, width]
    layers = [layer("InputLayer", 0, [], batch_input_shape=shape, dtype="float32")]
    if kind == "unrolled":
        cell = {"activation": "tanh", "recurrent_activation": "sigmoid", "reset_after": False}
        return [*layers, layer("GRU", 1, [0], units=WIDTH, use_bias=True, **cell)]
    for index in range(1, count + 1):
        if kind == "ladder" and index % 3 == 0:
            layers.append(layer("Add", index, [index - 3, index - 1]))
        else:
            config = {"units": width, "activation": "relu", "use_bias": True}
            layers.append(layer("Dense", index, [index - 1], **config))
    return layers


def weight_shapes(entry: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    width = entry["config"].get("units", 0)
    if entry["class_name"] == "GRU":
        kernel = (width, 3 * width)
        return {"kernel": kernel, "recurrent_kernel": kernel, "bias": kernel[1:]}
    return {"kernel": (width, width), "bias": (width,)} if width else {}


def write(layers: list[dict[str, Any]], path: str) -> None:
    ports = {"input_layers": [["layer_0", 0, 0]], "output_layers": [[layers[-1]["name"], 0, 0]]}
    config = {"class_name": "Functional", "config": {"name": "long", "layers": layers, **ports}}
    versions = {"keras_version": "2.13.1", "backend": "tensorflow"}
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file.attrs.update(model_config=json.dumps(config), **versions)
        root = file.create_group("model_weights")
        root.attrs.update(versions)
        names = np.array([entry["name"] for entry in layers], "S")
        for part, start in enumerate(range(0, len(names), 4000)):  # an attribute holds 64 KiB
            root.attrs[f"layer_names{part}"] = names[start : start + 4000]
        for entry in layers:
            group = root.create_group(entry["name"])
            shapes = weight_shapes(entry)
            paths = [f"{entry['name']}/{weight}:0" for weight in shapes]
            group.attrs["weight_names"] = np.array(paths, "S")
            for weight, shape in zip(paths, shapes.values(), strict=True):
                group[weight] = (random.random(shape, np.float32) - 0.5) * (3 / shape[0] ** 0.5)


if __name__ == "__main__":
    write(layers_of(sys.argv[1], int(sys.argv[2])), sys.argv[3])
