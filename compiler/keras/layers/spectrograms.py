"""STFTSpectrogram and MelSpectrogram. A short-time Fourier transform is a strided convolution."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, expect, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.builders import fourier
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.layers.common import is_channels_first
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable
from kcc.compiler.ops.spatial import same_pads

table = LayerTable()

_EPSILON = 1e-7
_MODES = ("log", "magnitude", "psd", "real", "imag", "angle", "stft")


def _frames(b: Builder, x: Value, kernel: Weight, step: int, same: bool = False) -> Value:
    """Applies a kernel (frame, 1, bins) to each channel of x (batch, samples, channels)."""
    (channels,) = static(x.shape[2:])
    pads = same_pads(x.shape[1:2], kernel.shape[:1], (step,)) if same else ((0, 0),)
    kernel = kernel if channels == 1 else Weight.concatenate([kernel] * channels, 2)
    return b.add(ops.Conv((step,), pads, (1,), channels), x, kernel, Weight.zeros(kernel.shape[2]))


@table.lowers("STFTSpectrogram")
def stft_spectrogram(layer: Layer, b: Builder, x: Value) -> Value:
    layer.ignore("window", "periodic", "scaling")  # they are in the kernels
    expect(x.rank == 3, f"it cannot take shape {x.shape}")
    first = is_channels_first(layer)
    x = b.cast(b.move_axis(x, 1, 2) if first else x, DType.FLOAT32)
    y = _spectrum(layer, b, x)
    if not layer.get("expand_dims", bool, False):
        return b.move_axis(y, 2, 1) if first else y
    channels, joined = static((x.shape[2], y.shape[2]))
    y = b.reshape(y, (*y.shape[:2], channels, joined // channels))
    return b.move_axis(y, 2, 1 if first else 3)


def _spectrum(layer: Layer, b: Builder, x: Value) -> Value:
    """(batch, frames, channels * bins)."""
    mode, length = layer.choice("mode", _MODES), layer.size("frame_length")
    step = layer.size("frame_step", length // 2)
    bins = layer.size("fft_length", 1 << (length - 1).bit_length()) // 2 + 1
    names = [mode] if mode in ("real", "imag") else ["real", "imag"]
    kernels = [layer.weight(f"{name}_kernel", (length, 1, bins)) for name in names]
    same = layer.choice("padding", ("valid", "same"), "valid") == "same"
    if mode in ("real", "imag", "stft"):
        return _frames(b, x, Weight.concatenate(kernels, 2), step, same)
    real, imaginary = (_frames(b, x, kernel, step, same) for kernel in kernels)
    if mode == "angle":
        return fourier.angle(b, real, imaginary)
    if mode == "psd":
        one_sided = np.pad(np.full(bins - 2, 2.0), 1, constant_values=1)
        return b.times(
            fourier.squared_magnitude(b, real, imaginary), np.tile(one_sided, static(x.shape[2:]))
        )
    magnitude = b.unary(
        "sqrt", b.unary("clip", fourier.squared_magnitude(b, real, imaginary), _EPSILON, math.inf)
    )
    return b.unary("log", magnitude) if mode == "log" else magnitude


@table.lowers("MelSpectrogram")
def mel_spectrogram(layer: Layer, b: Builder, x: Value) -> Value:
    if x.rank != 2:
        layer.refuse("kcc takes only a batch of signals here, with two axes")
    power = _centred_power(layer, b, floats(b, x))
    exponent = layer.get("mag_exp", float, 2.0) / 2
    spectrum = power if exponent == 1 else b.unary("power", power, exponent)
    rate = layer.get("sampling_rate", float)
    shape = (*static(power.shape[2:]), layer.size("num_mel_bins"))
    band = (layer.get("min_freq", float), layer.get("max_freq", float, rate // 2))
    mel = b.linear(
        spectrum, Weight.synthetic(shape, partial(fourier.mel_matrix, shape, rate, band))
    )
    return b.move_axis(_decibels(layer, b, mel), 1, 2)


def _centred_power(layer: Layer, b: Builder, x: Value) -> Value:
    length, window = layer.size("fft_length"), layer.get("window", str, None)
    span = layer.size("sequence_length", length)
    expect(0 < span <= length, f"a window of {span} does not fit frames of {length}")
    if window is not None and window not in fourier.RAISED_COSINES:
        layer.refuse(f"kcc does not know the window {window!r}")
    padded = b.pad(b.expand_dims(x, 2), [(0, 0), (length // 2,) * 2, (0, 0)], "reflect")
    shape, step = (length, 1, length // 2 + 1), layer.size("sequence_stride")
    makers = (
        partial(fourier.fourier_kernel, wave, length, span, window) for wave in (np.cos, np.sin)
    )
    return fourier.squared_magnitude(
        b, *(_frames(b, padded, Weight.synthetic(shape, make), step) for make in makers)
    )


def _decibels(layer: Layer, b: Builder, power: Value) -> Value:
    floor, reference = layer.get("min_power", float, 1e-10), layer.get("ref_power", float, 1.0)
    depth = layer.get("top_db", float, 80.0)
    if not layer.get("power_to_db", bool, True):
        return power
    level = b.times(b.unary("log", b.unary("clip", power, floor, math.inf)), 10 / math.log(10))
    expect(max(abs(reference), floor) > 0, "its reference power is 0")
    level = b.minus(level, 10 * math.log10(max(abs(reference), floor)))
    # Keras takes the peak over the whole batch.
    peak = b.reduce("max", level, range(level.rank), keepdims=True)
    return b.binary("max", level, b.minus(peak, depth))
