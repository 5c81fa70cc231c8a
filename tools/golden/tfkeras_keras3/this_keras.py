"""The Keras of this environment: tf.keras if TF_USE_LEGACY_KERAS=1, otherwise Keras 3."""

import importlib
import os

import tensorflow as tf

LEGACY = os.environ.get("TF_USE_LEGACY_KERAS") == "1"
keras = tf.keras if LEGACY else importlib.import_module("keras")
L = keras.layers
P = L if hasattr(L, "Rescaling") else L.experimental.preprocessing  # where the preprocessing layers are

# What a saved file calls its writer. TensorFlow 2.3 says "2.4.0".
VERSION = importlib.import_module(keras.Model.__module__.split(".")[0]).__version__
if VERSION.startswith("2.3."):
    VERSION = keras.__version__

# The key by which the tables choose an environment, and the prefix of that environment's case names.
GENERATION = ".".join((tf.__version__ if LEGACY else VERSION).split(".")[:2])
PREFIX = {"2.3": "tf23-", "2.8": "tf28-", "2.13": "tf213-", "2.22": "tf222-", "3.0": "k30-"}.get(GENERATION, "")
