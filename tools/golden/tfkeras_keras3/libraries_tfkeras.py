"""Addons, the model optimization toolkit, efficientnet and KerasNLP. The environment is `tf213-libraries`."""

from functools import partial

import efficientnet.tfkeras  # noqa: F401  (it registers FixedDropout)
import keras_nlp
import numpy as np
import tensorflow_addons as tfa
import tensorflow_model_optimization as tfmot
from tensorflow_model_optimization.python.core.quantization.keras import quantize_wrapper

import random_weights
from making import Case, main
from samples import floats, tokens
from this_keras import L, keras

A, IMG = tfa.layers, floats(6, 5, 4)
case = partial(Case, on="2.13", gain=None)


def normalizations(x):
    layers = [A.InstanceNormalization(), A.InstanceNormalization(axis=1, center=False, epsilon=0.1)]
    layers += [A.GroupNormalization(2), A.GroupNormalization(3, axis=1, scale=False), A.GroupNormalization(1)]
    layers += [A.FilterResponseNormalization(), A.FilterResponseNormalization(0.1, learned_epsilon=True)]
    layers += [A.TLU(), A.TLU(affine=True), A.SpectralNormalization(L.Conv2D(2, 1))]
    return L.Concatenate()([layer(x) for layer in layers])


def spectral():
    return [A.SpectralNormalization(L.Dense(2))]


def prune(*layers):
    return tfmot.sparsity.keras.prune_low_magnitude(keras.Sequential([keras.Input(IMG.shape), *layers]))


def pruned():
    return prune(L.Conv2D(3, 2), L.BatchNormalization(), L.DepthwiseConv2D(2), L.SeparableConv2D(2, 2), L.Dense(3))


def pruned_steps():
    """Two masks of one layer have the same name, which an .h5 file cannot hold."""
    return prune(L.Reshape((6, -1)), L.LSTM(2, return_sequences=True), L.RNN(L.GRUCell(3)))


def draw_masks(model):
    """The stored kernels keep values under their masks, as in a file saved after a step of training."""
    rng = np.random.RandomState(0)
    for weight in model.weights:
        if "mask" in weight.name:
            random_weights.put(weight, rng.uniform(size=weight.shape) < 0.7)


def quantized():
    x = keras.Input(IMG.shape)
    y = L.ReLU()(L.BatchNormalization()(L.Conv2D(4, 3, padding="same")(x)))
    y = L.DepthwiseConv2D(2, activation="swish")(L.Activation("relu")(L.Add()([x, y])))
    y = L.Flatten()(L.AveragePooling2D()(L.Conv2DTranspose(2, 2, activation="tanh")(y)))
    return tfmot.quantization.keras.quantize_model(keras.Model(x, [L.Dense(4, "softmax")(y), L.Dense(5)(y)]))


def first_wrapper():
    scheme = tfmot.quantization.keras.default_8bit.Default8BitQuantizeRegistry()
    wrap = lambda layer: quantize_wrapper.QuantizeWrapper(layer, scheme.get_quantize_config(layer))  # noqa: E731
    return [wrap(L.Conv2D(3, 2, activation="relu")), wrap(L.Dense(3))]


def draw_ranges(model):
    """Narrow enough to clip some values."""
    rng = np.random.RandomState(0)
    for weight in model.weights:
        sign = {"min": -1, "max": 1}.get(weight.name.partition(":")[0][-3:])
        if sign:
            scale = 1 if "kernel" in weight.name else 3
            random_weights.put(weight, sign * scale * rng.uniform(0.4, 0.8, weight.shape))


def early_nlp():
    N = keras_nlp.layers
    return [N.TokenAndPositionEmbedding(11, 8, 4, mask_zero=True), N.TransformerEncoder(3, 2, normalize_first=True)]


def fixed_dropout():
    return [L.Conv2D(2, 2), keras.utils.get_custom_objects()["FixedDropout"](0.2, (None, 1, 1, 1))]


CASES = [
    case("addons", "Every normalization", IMG, normalizations),
    case("spectral", "The wrapper has its own name for the kernel", IMG, spectral, on="2.13:savedmodel"),
    case("pruned", "Masks on each kind of kernel", IMG, pruned, after=draw_masks),
    case("pruned-steps", "Recurrent layers", IMG, pruned_steps, on="2.13:keras", after=draw_masks),
    case("quantized", "The default scheme", IMG, quantized, on="2.13 2.13:keras", after=draw_ranges),
    case("quantized-first-wrapper", "It saves the bias before the kernel", IMG, first_wrapper, after=draw_ranges),
    case("keras-nlp", "The layers under their older names", tokens(6), early_nlp),
    case("fixed-dropout", "As the efficientnet package saves it", IMG, fixed_dropout),
]

if __name__ == "__main__":
    main(CASES)
