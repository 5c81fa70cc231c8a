"""Records what real Keras gives for the expressions that test the table of known functions.

Usage: PYTHON_WITH_KERAS record_functions.py NAME PACKAGE [LIST]

PACKAGE is keras, tf_keras or tensorflow.keras, and LIST is expressions.txt unless it is given.
einops.txt needs that package too.

For each expression that this Keras takes, it stores the results and, where Keras can turn the
expression into op layers, the model's JSON. It runs on Python 3.6 and later.
Theano needs THEANO_FLAGS=cxx=,floatX=float32 unless it can link a BLAS.
"""

import importlib
import json
import math
import re
import sys
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).resolve().parent.parent / "tests/compiler/keras/functions"
SHAPES = {"x": (2, 4, 6), "y": (2, 4, 6), "v": (2, 6), "img": (2, 4, 6, 4), "ids": (2, 4)}
FIXED_ARRAY = r"np.sin(np.arange(np.prod([\1])) * 1.7).reshape([\1]).astype(np.float32)"


def as_list(result):
    return list(result) if isinstance(result, (list, tuple)) else [result]


def expressions(listing):
    lines = (FOLDER / listing).read_text().splitlines()
    return [re.sub(r"\bw\(([^)]*)\)", FIXED_ARRAY, x) for x in lines if x and x[0] != "#"]


def computed(keras, function, arrays):
    if hasattr(keras, "ops"):
        return [np.array(y) for y in as_list(function(*map(keras.ops.convert_to_tensor, arrays)))]
    backend = keras.backend
    if "tensorflow" in sys.modules and sys.modules["tensorflow"].__version__ >= "2":
        tensors = [backend.constant(a, a.dtype.name) for a in arrays]
        return [np.array(y) for y in as_list(function(*tensors))]
    tensors = [backend.placeholder((None, *a.shape[1:]), dtype=a.dtype.name) for a in arrays]
    return [np.array(y) for y in backend.function(tensors, as_list(function(*tensors)))(arrays)]


def as_op_layers(keras, function, inputs):
    keras.backend.clear_session()
    tensors = [keras.Input(a.shape[1:], dtype=a.dtype.name, name=n) for n, a in inputs.items()]
    return keras.Model(tensors, as_list(function(*tensors))).to_json()


def main(name, package, listing="expressions.txt"):
    keras = importlib.import_module(package)
    backend = keras.backend.backend()
    scope = {"keras": keras, "K": keras.backend, "np": np, "math": math}
    scope.update(ops=getattr(keras, "ops", None), tf=sys.modules.get("tensorflow"))
    if listing == "einops.txt":
        scope["einops"] = importlib.import_module("einops")
    random = np.random.RandomState(0)
    inputs = {n: random.randn(*shape).astype("float32") for n, shape in SHAPES.items()}
    inputs["ids"] = np.array([[0, 3, 1, 2], [2, 1, 3, 3]], "int32")
    cases, data = [], []
    for expression in expressions(listing):
        if hasattr(keras, "ops") and "tf." in expression:  # tf.keras records these
            continue
        function = eval(f"lambda {', '.join(inputs)}: {expression}", scope)
        case = {"expression": expression}
        try:
            results = computed(keras, function, list(inputs.values()))
            case["results"] = [[y.dtype.name, y.shape] for y in results]
            data += [y.astype("float32").ravel() for y in results]
            cases.append(case)
            case["model"] = as_op_layers(keras, function, inputs)
        except Exception:
            continue
    about = {"version": keras.__version__, "backend": backend, "package": package, "cases": cases}
    text = np.frombuffer(json.dumps(about).encode(), np.uint8)
    np.savez_compressed(FOLDER / "recorded" / name, about=text, data=np.concatenate(data), **inputs)
    print(name, len(cases), "expressions,", sum("model" in case for case in cases), "as op layers")


if __name__ == "__main__":
    main(*sys.argv[1:])
