"""Runs files written by `--target keras`, loaded in safe mode and with no custom objects.

Jobs are as in common/job_files.py. Inputs are in the model's order, and outputs are keyed by name.
A job with "labels" (an .npy) is then fitted to them with its "loss", and also gives "losses": one
before training, and one after each round. "changed" lists the layers whose weights have moved, and
"penalty" is the sum of the regularizers' terms.
"""

import shutil
import sys
import tempfile
import traceback
from pathlib import Path

import keras
import numpy as np
from job_files import error_file, read_jobs, save_outputs

ROUNDS, STEPS = 3, 5


def load(path):
    with tempfile.TemporaryDirectory() as folder:
        return keras.saving.load_model(shutil.copy(path, Path(folder, "model.keras")))


def fine_tune(model, x, y, loss):
    before = {layer.name: layer.get_weights() for layer in model.layers}
    penalty = sum(float(term) for term in model.losses)
    model.compile(keras.optimizers.Adam(0.003), loss)
    losses = [model.test_on_batch(x, y)]
    for _ in range(ROUNDS):
        for _ in range(STEPS):
            model.train_on_batch(x, y)
        losses.append(model.test_on_batch(x, y))
    changed = [
        layer.name
        for layer in model.layers
        if not all(map(np.array_equal, before[layer.name], layer.get_weights()))
    ]
    return {"losses": losses, "changed": changed, "penalty": penalty}


def run(job):
    keras.utils.set_random_seed(0)
    model = load(job["model"])
    with np.load(job["inputs"]) as arrays:
        x = keras.tree.pack_sequence_as(model.input, list(arrays.values()))
    outputs = model(keras.tree.map_structure(keras.ops.convert_to_tensor, x), training=False)
    arrays = map(keras.ops.convert_to_numpy, keras.tree.flatten(outputs))
    results = dict(zip(model.output_names, arrays, strict=True))
    if "labels" in job:
        results |= fine_tune(model, x, np.load(job["labels"]), job["loss"])
    return results


def main(jobs):
    for job in read_jobs(jobs):
        try:
            save_outputs(job, run(job))
        except Exception:
            error_file(job).write_text(traceback.format_exc())
        keras.utils.clear_session(free_memory=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
