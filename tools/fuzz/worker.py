"""Runs under real Keras. For each JSON line on stdin it writes a case folder, and answers a line.

A request has a `folder`, a `seed`, and perhaps a `recipe` to build in place of the seed's own. With
`reload`, the case counts only if Keras itself gets the same outputs from the saved file. With a
`container`, it is saved in that one.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from pathlib import Path
from random import Random
from typing import Any

import building
import numpy as np
import own_layers
import tensorflow as tf
from building import LEGACY, Recipe, adapt_statistics, build, keras, make_inputs, randomise_weights
from growing import random_recipe

CONTAINERS = ["h5", "keras", "json", "h5" if LEGACY else "folder"] * 8 + ["savedmodel"] * LEGACY
CONTAINERS += ["exported"] * 4 + ["savedmodel-alone"] * LEGACY
TRACED = ("exported", "savedmodel-alone")
"""kcc gets no source with these, and must read a custom layer from its traced function."""


def predict(model: Any, inputs: list[np.ndarray]) -> list[np.ndarray]:
    tensors = [tf.constant(array) for array in inputs]
    results = model(tensors[0] if len(tensors) == 1 else tensors, training=False)
    return [np.asarray(result) for result in tf.nest.flatten(results)]


def save(model: Any, container: str, folder: Path) -> dict[str, str]:
    if container == "json":
        (folder / "model.json").write_text(model.to_json())
        model.save_weights(str(folder / "model.weights.h5"))
        return {"model": "model.json", "weights": "model.weights.h5"}
    if container == "exported":
        model.export(str(folder / "exported"))
        return {"model": "exported"}
    name = f"model.{container}" if container in ("h5", "keras") else "model"
    model.save(str(folder / name), **({"zipped": False} if container == "folder" else {}))
    return {"model": name}


def reload(files: dict[str, str], folder: Path) -> Any:
    if files["model"] == "exported":
        loaded = tf.saved_model.load(str(folder / "exported"))
        return lambda inputs, training: loaded.serve(inputs)
    if not LEGACY:
        keras.config.enable_unsafe_deserialization()
    names = {
        name: getattr(building, name) for name in ("tf", "K", "ops") if hasattr(building, name)
    }
    names |= own_layers.CLASSES
    if "weights" not in files:
        return keras.models.load_model(str(folder / files["model"]), names, safe_mode=False)
    model = keras.models.model_from_json((folder / files["model"]).read_text(), names)
    model.load_weights(str(folder / files["weights"]))
    return model


def make_case(request: dict[str, Any]) -> None:
    seed, folder = request["seed"], Path(request["folder"])
    recipe: Recipe = request.get("recipe") or random_recipe(seed)
    model = build(recipe)
    randomise_weights(model, seed)
    adapt_statistics(model, recipe, seed)
    inputs = make_inputs(recipe, seed)
    outputs = predict(model, inputs)
    if not all(y.size and np.isfinite(y).all() and np.abs(y).max() > 1e-3 for y in outputs):
        raise ValueError("its outputs are empty, nearly zero or not finite")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    container = request.get("container") or Random(seed).choice(CONTAINERS)
    files = save(model, container, folder)
    # A reloaded Lambda has lost its globals, so Keras failing on one says nothing of the file.
    if request.get("reload") and (container == "exported" or "Lambda" not in json.dumps(recipe)):
        for again, first in zip(predict(reload(files, folder), inputs), outputs, strict=True):
            np.testing.assert_allclose(again, first, atol=1e-5)
    arrays = {f"in_{i}": x for i, x in enumerate(inputs)}
    arrays |= {f"out_{i}": y for i, y in enumerate(outputs)}
    np.savez(folder / "io.npz", **arrays)
    has_code = any(f'"{name}"' in json.dumps(recipe) for name in own_layers.CLASSES)
    has_code = has_code and container not in TRACED
    if has_code:
        shutil.copy(own_layers.__file__, folder / "source.py")
    info = {
        **files,
        "keras": keras.__version__,
        "backend": "tensorflow",
        "layers": sorted({type(layer).__name__ for layer in model.layers} - {"InputLayer"}),
        "tags": ["dynamic"] * any(None in entry["shape"] for entry in recipe["inputs"]),
        "about": f"random model {seed}",
        "expect": "match",
        "args": ["--source", "source.py"] * has_code,
        "seed": seed,
        "recipe": recipe,
    }
    (folder / "case.json").write_text(json.dumps(info) + "\n")


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Keras prints
    for count, line in enumerate(sys.stdin):
        request = json.loads(line)
        try:
            make_case(request)
            problem = None
        except Exception as error:  # Keras could not build, run or save it
            shutil.rmtree(request["folder"], ignore_errors=True)
            problem = f"{type(error).__name__}: {error}"[:300]
        print(json.dumps(problem), file=answers, flush=True)
        if count % 50 == 49:
            keras.backend.clear_session()


if __name__ == "__main__":
    main()
