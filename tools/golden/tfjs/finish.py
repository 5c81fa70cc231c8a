"""Turns the io.json that make.js leaves in each folder into io.npz and case.json.

Usage: finish.py OUT_DIR
"""

import json
import re
import sys
from pathlib import Path

import numpy as np

for path in Path(sys.argv[1]).glob("*/io.json"):
    io, text = json.loads(path.read_text()), path.with_name("model.json").read_text()
    arrays = {f"{side}_{i}": np.array(x, "float32") for side in ("in", "out") for i, x in enumerate(io[side])}
    np.savez_compressed(path.with_suffix(".npz"), **arrays)
    classes = re.findall(r'(?<!_initializer":\{)(?<!_config":\{)"class_name":"(\w+)"', text)
    case = {
        "model": "model.json",
        "keras": json.loads(text)["modelTopology"]["keras_version"],
        "backend": "tensorflow.js",
        "layers": sorted(set(classes) - {"InputLayer", "Model", "Sequential"}),
        "tags": ["container"],
        "about": io["about"],
        "expect": "match",
    }
    path.with_name("case.json").write_text(json.dumps(case, indent=1) + "\n")
    path.unlink()
