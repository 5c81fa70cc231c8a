"""Runs the scripts in tests/compiler/keras/source/scripts under Keras, and records their models.

python tools/record_scripts.py [CASE ...]                         # those for Keras 3
TF_USE_LEGACY_KERAS=1 python tools/record_scripts.py [CASE ...]   # those for tf-keras
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import tensorflow as tf

ROOT = Path(__file__).resolve().parent.parent
CASES = [
    *ROOT.glob("tests/compiler/keras/source/scripts/*/case.json"),
    *ROOT.glob("examples/*/case.json"),
]
NOT_NEEDED = ("matplotlib", "matplotlib.pyplot", "skimage", "skimage.io", "tqdm")


def run_script(folder: Path, case: dict[str, Any]) -> Any:
    path = folder / case["source"]
    text = path.read_text()
    if path.suffix == ".ipynb":
        cells = ("".join(cell["source"]) for cell in json.loads(text)["cells"])
        text = "\n".join(line for line in "\n".join(cells).split("\n") if line[:1] not in "!%")
    np.save("x.npy", np.full((3, 6, 6, 1), 0.5, "float32"))
    np.save("y.npy", np.arange(3))
    Path("reviews.txt").write_text("good film\nvery bad plot\n")
    sys.path.insert(0, str(folder))
    package = ".".join(Path(case["source"]).parent.parts)
    scope = {"__name__": "__main__", "__package__": package, "__file__": str(path)}
    exec(compile(text, path, "exec"), scope)
    return eval(case["model"], scope)


def record(folder: Path, case: dict[str, Any]) -> None:
    tf.keras.backend.clear_session()
    # A saved Lambda holds the path of its file, so the script runs from a copy.
    model = run_script(Path(shutil.copytree(folder, folder.name)), case)
    random = np.random.default_rng(0)
    (shape,) = case["inputs"]
    if "ids_below" in case:
        x = random.integers(case["ids_below"], size=(3, *shape)).astype("float32")
    else:
        x = random.normal(0, 2, (3, *shape)).astype("float32")
    model(x)
    for weight in model.weights:
        if "float" in str(weight.dtype):
            values = random.normal(0, 0.5, weight.shape)
            weight.assign(np.abs(values) + 0.1 if "variance" in weight.name else values)
    outputs = {f"out_{n}": np.asarray(y) for n, y in enumerate(tf.nest.flatten(model(x)))}
    np.savez(folder / "io.npz", in_0=x, **outputs)
    os.mkdir("saved")
    target = f"saved/{case['file'].removesuffix('.index')}"
    (model.save_weights if case.get("weights_only") else model.save)(target)
    shutil.copytree("saved", folder, dirs_exist_ok=True, ignore=lambda *_: ["checkpoint"])


def main() -> None:
    names, sys.argv[1:] = sys.argv[1:], []
    sys.dont_write_bytecode = True
    sys.modules.update(dict.fromkeys(NOT_NEEDED, MagicMock(tqdm=iter)))
    keras = "tf_keras" if os.environ.get("TF_USE_LEGACY_KERAS") else "keras"
    for path in sorted(CASES):
        case = json.loads(path.read_text())
        if case["keras"] == keras and (not names or path.parent.name in names):
            with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                record(path.parent, case)


if __name__ == "__main__":
    main()
