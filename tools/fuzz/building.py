"""Builds a recipe in real Keras: Keras 3, or tf-keras if TF_USE_LEGACY_KERAS is 1.

A recipe has `inputs`, `steps` and `outputs`. A step reads earlier tensors by name, and names its
own results after its `id`; it makes a layer from a spec, calls an earlier step's layer `again`, or
calls a `nested` model. An input may name the kinds of its `columns`, and a step that is `adapted`
takes its statistics from such data.
"""

from __future__ import annotations

import os
import zlib
from typing import Any

import columns
import numpy as np
import own_layers
import tensorflow as tf

LEGACY = os.environ.get("TF_USE_LEGACY_KERAS") == "1"
if LEGACY:
    import tf_keras as keras

    K = keras.backend
else:
    import keras
    from keras import ops

Recipe = dict[str, Any]
VOCABULARY = 7
ADAPTING_BATCH = 64

# Their globals have the names that people give them: K, tf and ops.
FUNCTIONS = [
    lambda x: x * 0.5 - 1,
    lambda x: 2 - x / 4,
    lambda x: x * x + x,
    lambda x: x[:, ::-1],
    lambda x: x[:, -1],
    lambda x: x[..., 1:],
    lambda x: x[:, None],
    lambda x: -abs(x),
]
if LEGACY:
    FUNCTIONS += [
        lambda x: K.mean(x, axis=1),
        lambda x: x - tf.reduce_max(x, axis=-1, keepdims=True),
        lambda x: x * tf.sigmoid(x),
        lambda x: tf.concat([x, tf.square(x)], -1),
        lambda x: tf.clip_by_value(x, -0.5, 0.8),
        lambda x: tf.cumsum(x, axis=1),
    ]
else:
    FUNCTIONS += [
        lambda x: ops.mean(x, axis=1),
        lambda x: x - ops.max(x, axis=-1, keepdims=True),
        lambda x: x * ops.sigmoid(x),
        lambda x: ops.concatenate([x, ops.square(x)], -1),
        lambda x: ops.clip(x, -0.5, 0.8),
        lambda x: ops.cumsum(x, axis=1),
    ]


def make_layer(spec: Recipe, name: str) -> Any:
    if "nested" in spec:
        return build(spec["nested"], name)
    if "function" in spec:
        function = FUNCTIONS[spec["function"] % len(FUNCTIONS)]
        return function if spec["layer"] == "ops" else keras.layers.Lambda(function, name=name)
    if spec["layer"] == "log1p":
        log1p = (lambda x: tf.math.log1p(x)) if LEGACY else (lambda x: ops.log1p(x))
        return keras.layers.Lambda(log1p, name=name)
    inner = [make_layer(spec["wraps"], f"{name}_inner")] if "wraps" in spec else []
    config = {key: _as_tuples(value) for key, value in spec["config"].items()}
    kind = own_layers.CLASSES.get(spec["layer"]) or getattr(keras.layers, spec["layer"])
    return kind(*inner, name=name, **config)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


class Network:
    """A functional model under construction."""

    def __init__(self, inputs: list[Recipe], prefix: str) -> None:
        self.prefix = prefix
        self.layers: dict[str, Any] = {}
        self.tensors = {
            entry["id"]: keras.Input(
                tuple(entry["shape"]), dtype=entry.get("dtype"), name=f"{prefix}_{entry['id']}"
            )
            for entry in inputs
        }
        self.inputs = list(self.tensors.values())

    def apply(self, step: Recipe) -> list[str]:
        """Returns the names of the step's results."""
        name = step["id"]
        layer = (
            self.layers[step["again"]]
            if "again" in step
            else make_layer(step, f"{self.prefix}_{name}")
        )
        operands = [self.tensors[source] for source in step["reads"]]
        keywords = dict(step.get("keywords", {}))
        if "states" in step:
            keywords["initial_state"] = [self.tensors[source] for source in step["states"]]
        spread = len(operands) == 1 or step.get("call") == "positional"
        results = tf.nest.flatten(layer(*(operands if spread else [operands]), **keywords))
        names = [name, *(f"{name}.{index}" for index in range(1, len(results)))]
        self.layers[name] = layer
        self.tensors.update(zip(names, results, strict=True))
        return names


def build(recipe: Recipe, name: str = "m") -> Any:
    network = Network(recipe["inputs"], name)
    if recipe.get("sequential"):
        layers = [make_layer(step, f"{name}_{step['id']}") for step in recipe["steps"]]
        return keras.Sequential([*network.inputs, *layers], name=name)
    for step in recipe["steps"]:
        network.apply(step)
    ports = network.inputs, [network.tensors[source] for source in recipe["outputs"]]
    model = keras.Model(*(side[0] if len(side) == 1 else side for side in ports), name=name)
    if recipe.get("frozen"):
        model.trainable = False
    return model


def randomise_weights(model: Any, seed: int) -> None:
    """Fresh biases and statistics are 0 or 1, which would hide a mix-up among them."""
    for index, weight in enumerate(model.weights):
        random = np.random.default_rng([seed, index, zlib.crc32(weight.name.encode())])
        shape = tuple(weight.shape)
        if "variance" in weight.name:
            weight.assign(random.uniform(0.5, 1.5, shape).astype("float32"))
        elif "float" in str(weight.dtype):
            spread = 1.5 / np.sqrt(np.prod(shape[:-1])) if len(shape) > 1 else 0.8
            weight.assign(random.uniform(-spread, spread, shape).astype("float32"))


def adapt_statistics(model: Any, recipe: Recipe, seed: int) -> None:
    """Gives each `adapted` layer the mean and the variance of what reaches it."""
    arrays = make_inputs(recipe, seed + 1, ADAPTING_BATCH)
    data = {entry["id"]: x for entry, x in zip(recipe["inputs"], arrays, strict=True)}
    for step in recipe["steps"]:
        if not step["id"].startswith("open"):
            break
        layer, x = model.get_layer(f"{model.name}_{step['id']}"), data[step["reads"][0]]
        if step.get("adapted"):
            rows = np.asarray(x, np.float64).reshape(-1, x.shape[-1])
            for weight in layer.weights:
                if "mean" in weight.name or "variance" in weight.name:
                    statistic = rows.mean(0) if "mean" in weight.name else rows.var(0)
                    weight.assign(statistic.astype("float32"))
            if step["layer"] == "Normalization":
                layer.finalize_state()
        data[step["id"]] = layer(tf.constant(x))


def make_inputs(recipe: Recipe, seed: int, batch: int = 3) -> list[np.ndarray]:
    """Sequences have steps of zeros at the end, at the start and within, for masks to find."""
    random = np.random.default_rng(seed)
    arrays = []
    for entry in recipe["inputs"]:
        shape = (batch, *entry["sizes"])
        ids = entry.get("dtype") == "int32"
        data = random.integers(1, VOCABULARY, shape) if ids else random.normal(size=shape)
        if "columns" in entry:
            data = columns.draw(random, entry["columns"], shape)
        if entry.get("padded"):
            data[0, -2:] = data[1, 0] = data[2, random.integers(shape[1])] = 0
        arrays.append(data.astype(entry.get("dtype") or "float32"))
    return arrays
