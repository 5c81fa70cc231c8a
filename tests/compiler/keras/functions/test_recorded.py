"""The table gives what real Keras gave, both in a Lambda and as op layers."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import kcc
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.keras.functions.semantics import semantics_of
from kcc.compiler.keras.stored import Dialect
from support.functions import code_of, run_code
from support.graphs import assert_close

NAMES = ("x", "y", "v", "img", "ids")
RECORDINGS = sorted((Path(__file__).parent / "recorded").glob("*.npz"))

# What kcc refuses on purpose: by recording, a part of the expression and of the reason.
_COMPUTED_SIZES = "expected a fixed integer"
REFUSED = {
    "keras-2.2-theano": {
        "K.spatial_2d_padding": "only for Keras 2 on TensorFlow",
        "K.conv2d": "only for Keras 2 on TensorFlow",
    },
    "tensorflow-2.3": {
        "K.switch": _COMPUTED_SIZES,
        "tf.repeat": _COMPUTED_SIZES,
        "bicubic": "raw.ScaleAndTranslate",
    },
    "tf-keras": {
        "K.switch": _COMPUTED_SIZES,
        # These files lack an argument, as do those of Keras 3 that give None for a size.
        "ids == 2": "needs 'other'",
        "tf.einsum": "a list of tensors",
        "lambda": "expected a function",
    },
    "signals-tf-keras": {"tf.einsum": "a list of tensors", "window_fn(": "window_fn_inner"},
    "keras-3.0": {"ops.shape(x)[0]": "found None", "ops.take": "negative index"},
    "keras-3": {"ops.shape(x)[0]": "found None", "_normalization": "Norm' of keras.ops"},
}


def cases_of(path):
    """Each case, with its inputs, its results and the semantics of that Keras."""
    with np.load(path) as stored:
        about, data = json.loads(stored["about"].tobytes()), stored["data"]
        inputs = [stored[name] for name in NAMES]
    version = tuple(map(int, about["version"].split(".")[:3]))
    semantics = semantics_of(Dialect(version, about["backend"], about["package"] != "keras"))
    for case in about["cases"]:
        results = []
        for dtype, shape in case["results"]:
            flat, data = np.split(data, [math.prod(shape)])
            results.append(flat.reshape(shape).astype(dtype.replace("float64", "float32")))
        if "model" in case:  # Keras 3 leaves its version out of JSON
            case["model"] = json.dumps(
                {"keras_version": about["version"], **json.loads(case["model"])}
            )
        yield case, inputs, results, semantics


def check(path, run):
    faults, checked = [], 0
    for case, inputs, expected, semantics in cases_of(path):
        excuses = REFUSED.get(path.stem, {})
        try:
            if (actual := run(case, inputs, semantics)) is not None:
                checked += 1
                assert_close(actual, expected)
                assert [y.dtype for y in actual] == [y.dtype for y in expected]
        except (AssertionError, kcc.KccError) as error:
            excused = any(a in case["expression"] and b in str(error) for a, b in excuses.items())
            if not (excused and isinstance(error, UnsupportedError)):
                faults.append(f"{case['expression'][:90]}: {str(error)[:400]}")
    assert not faults, "\n".join(faults)
    assert checked > 5


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_in_a_lambda(path):
    def run(case, inputs, semantics):
        return run_code(code_of(case["expression"], ", ".join(NAMES)), inputs, semantics=semantics)

    check(path, run)


@pytest.mark.parametrize(
    "name",
    ["tensorflow-2.3", "tf-keras", "keras-3.0", "keras-3", "signals-tf-keras", "signals-keras-3"],
)
def test_as_op_layers(name):
    def run(case, inputs, semantics):
        return evaluate(kcc.load(case["model"]), inputs) if "model" in case else None

    check(RECORDINGS[0].with_name(f"{name}.npz"), run)
