"""The ways of saving a model. Each returns the "model" and "weights" fields of case.json."""

from pathlib import Path
from typing import Dict

import tensorflow as tf

from this_keras import LEGACY


def save(model, form: str, folder: Path) -> Dict[str, str]:
    if form in ("h5", "keras"):
        model.save(str(folder / ("model." + form)))
        return {"model": "model." + form}
    if form in ("savedmodel", "directory"):
        model.save(str(folder / "model"), **({"zipped": False} if form == "directory" else {}))
        return {"model": "model"}
    if form.startswith("preset"):
        model.save_to_preset(str(folder / "model"), max_shard_size=800 / 2**30 if form == "preset-sharded" else None)
        return {"model": "model"}
    if form == "checkpoint":
        (folder / "model.json").write_text(model.to_json())
        checkpoint = tf.train.Checkpoint(step=tf.Variable(1), net=model)
        tf.train.CheckpointManager(checkpoint, str(folder / "training"), 1).save()
        return {"model": "model.json", "weights": "training"}
    weights, options = {
        "json": ("weights.h5" if LEGACY else "model.weights.h5", {}),
        "json-v3": ("model.weights.h5", {}),  # tf.keras 2.13 and later choose the new layout by this suffix
        "sharded": ("model.weights.json", {"max_shard_size": 490 / 2**30}),
    }[form]
    (folder / "model.json").write_text(model.to_json())
    model.save_weights(str(folder / weights), **options)
    return {"model": "model.json", "weights": weights}
