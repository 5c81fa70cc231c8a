"""Runs under real Keras, for test_in_real_keras.py. It prints what goes wrong for each network.

Usage: PYTHON_WITH_KERAS real_applications.py SITE_PACKAGES_WITH_KCC [NETWORK...]
"""

import json
import runpy
import site
import sys
import tempfile
import traceback
from pathlib import Path
from unittest.mock import patch

import numpy as np
from tensorflow import keras

site.addsitedir(sys.argv[1])

import kcc

IS_KERAS_3 = hasattr(keras, "ops")
RANDOM = np.random.default_rng(0)
NETWORKS = ["VGG16", "ResNet50", "ResNet50V2", "DenseNet121", "InceptionV3", "Xception"]
NETWORKS += ["MobileNet", "MobileNetV2", "EfficientNetB2"]

WITH_HEAD = """model = {network}(
    weights=None, input_shape=(75, 78, 3), classes=5, classifier_activation=None
)"""
TRANSFER = """
base = {network}(include_top=False, input_shape=(75, 78, 3), pooling="avg")
for layer in base.layers[:-9]:
    layer.trainable = False
x = keras.Input((75, 78, 3))
model = keras.Model(x, keras.layers.Dense(5)(base(x, training=False)))
"""


def built(source, network):
    """With `weights="imagenet"`, but without a download."""
    module = sys.modules[getattr(keras.applications, network).__module__]
    if network.endswith("V2") and network.startswith("ResNet"):
        module = module.resnet
    files = module.file_utils if IS_KERAS_3 else module.data_utils
    with patch.object(files, "get_file"), patch.object(keras.Model, "load_weights"):
        return runpy.run_path(source)["model"]


def check(network, code, folder):
    has_head, is_efficient = code is WITH_HEAD, network.startswith("Efficient")
    source = folder / "net.py"
    code = code.format(network=f"keras.applications.{network}")
    source.write_text(f"from tensorflow import keras\n{code}")
    keras.backend.clear_session()
    model = built(source, network)
    gain, brightest = (1.8, 255) if is_efficient else (1.5, 2)
    for weight in model.weights:
        if len(weight.shape) == 1:
            is_scale = "variance" in weight.name or "gamma" in weight.name
            weight.assign(RANDOM.uniform(-0.2, 0.2, weight.shape[0]).astype("float32") + is_scale)
        elif len(weight.shape) == 4:  # Keras's own initial values would let the input fade away
            is_depthwise = weight.shape[3] == 1
            fan_in = np.prod(weight.shape[: 2 if is_depthwise else 3])
            weight.assign(RANDOM.standard_normal(weight.shape, "float32") * (gain / fan_in) ** 0.5)
    x = RANDOM.uniform(0, brightest, (2, 75, 78, 3)).astype("float32")
    x[0] *= 3
    weights = folder / ("model.weights.h5" if IS_KERAS_3 else "model.h5")
    model.save_weights(str(weights))
    model.load_weights(str(weights))  # a Normalization takes up new statistics only on loading
    graph = kcc.load(weights, source=source)
    assert graph.warnings == []
    if has_head:
        assert set(graph.info.layers) == {layer.name for layer in model.layers}
    elif is_efficient and not IS_KERAS_3:  # a checkpoint does not say how the input was scaled
        model.save_weights(str(folder / "ckpt"))
        (warning,) = kcc.load(folder / "ckpt.index", source=source).warnings
        assert "2.8.0 fits it too" in warning
    expected = np.asarray(model(x))
    allowed = 1e-4 * np.abs(expected).max()
    assert np.abs(expected[0] - expected[1]).max() > 10 * allowed, "the input has faded away"
    np.testing.assert_allclose(kcc.run(graph, x), expected, rtol=0, atol=allowed)


def problem_of(network):
    try:
        for code in (WITH_HEAD, TRANSFER):
            with tempfile.TemporaryDirectory() as folder:
                check(network, code, Path(folder))
    except Exception:
        return traceback.format_exc()
    return ""


if __name__ == "__main__":
    print(json.dumps({network: problem_of(network) for network in sys.argv[2:] or NETWORKS}))
