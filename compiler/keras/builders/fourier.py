"""Fourier transforms as matrices, and what else spectrograms are made of."""

from __future__ import annotations

import math

import numpy as np

from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array

RAISED_COSINES = {"hann": 0.5, "hamming": 0.54}


def phases(samples: int, bins: int, length: int) -> Array:
    """The angle of each sample in each bin of a transform of `length`."""
    return 2 * np.pi * (np.outer(np.arange(samples), np.arange(bins)) % length) / length


def raised_cosine(window: str, span: int, periodic: bool = True) -> Array:
    level = RAISED_COSINES[window]
    # TensorFlow makes only windows of even length periodic.
    period = span - span % 2 if periodic else span - 1
    if not period:
        return np.ones(1)
    return np.asarray(level - (1 - level) * np.cos(2 * np.pi * np.arange(span) / period))


def fourier_kernel(wave: np.ufunc, length: int, span: int, window: str | None) -> Array:
    """A convolution's kernel for one part of Keras's `stft`, which centres the window."""
    taper: Array = np.ones(length)
    if window is not None:
        before = (length - span) // 2
        taper = np.pad(raised_cosine(window, span), (before, length - span - before))
    return np.asarray(wave(phases(length, length // 2 + 1, length)) * taper[:, None])[:, None]


def mel_matrix(shape: tuple[int, ...], rate: float, band: tuple[float, float]) -> Array:
    def mels(hertz: Array) -> Array:
        return np.asarray(1127 * np.log1p(hertz / 700))

    bins = mels(np.linspace(0, rate / 2, shape[0]))[1:, None]
    low, high = mels(np.array(band))
    edges = np.linspace(low, high, shape[1] + 2)
    rising = (bins - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - bins) / (edges[2:] - edges[1:-1])
    return np.pad(np.maximum(np.minimum(rising, falling), 0), ((1, 0), (0, 0)))


def squared_magnitude(b: Builder, real: Value, imaginary: Value) -> Value:
    return b.plus(b.times(real, real), b.times(imaginary, imaginary))


def angle(b: Builder, real: Value, imaginary: Value) -> Value:
    """`arctan2(imaginary, real)`, but that a negative zero counts as zero."""
    steep = b.binary("greater", b.unary("abs", imaginary), b.unary("abs", real))
    larger, smaller = b.where(steep, imaginary, real), b.where(steep, real, imaginary)
    slope = b.unary("atan", b.divide(smaller, b.where(b.binary("equal", larger, 0.0), 1.0, larger)))
    half_turn = b.where(b.binary("less", imaginary, 0.0), -math.pi, math.pi)
    flat = b.plus(slope, b.where(b.binary("less", real, 0.0), half_turn, 0.0))
    return b.where(steep, b.minus(b.times(half_turn, 0.5), slope), flat)
