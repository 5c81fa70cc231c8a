"""Converts a model with TensorFlow.

    python peer_export.py MODEL OUTPUT

To ONNX, an `.h5` goes by tf2onnx, and a `.keras` by Keras's own exporter. To `.tflite`, a `.keras`
goes by a SavedModel and TensorFlow's converter.
"""

import importlib
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

OPSET = 18  # the newest that tf2onnx tests


def to_tflite(model: Any, output: str) -> None:
    converter = importlib.import_module("tensorflow").lite.TFLiteConverter
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder, format="tf_saved_model", verbose=False)
        converted = converter.from_saved_model(folder, signature_keys=["serving_default"]).convert()
    Path(output).write_bytes(converted)


def main() -> None:
    source, output = sys.argv[1:]
    os.environ.update(KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL="3")
    if source.endswith(".h5"):
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
        tf2onnx, keras = map(importlib.import_module, ("tf2onnx", "tf_keras"))
        model = keras.models.load_model(source, compile=False)
        tf2onnx.convert.from_keras(model, opset=OPSET, output_path=output)
    else:
        model = importlib.import_module("keras").models.load_model(source, compile=False)
        model(model.input)  # it refuses to export a model that was never called
        if output.endswith(".tflite"):
            to_tflite(model, output)
        else:
            model.export(output, format="onnx", opset_version=OPSET, verbose=False)


if __name__ == "__main__":
    main()
