"""Elementwise work in doubles. A tensor is one column, and several are the channels of an image."""

from __future__ import annotations

from typing import Any

import numpy as np

from kcc.backends.systemml.builders.images import convolve
from kcc.backends.systemml.emitter import Layer, SystemMLEmitter
from kcc.compiler.ir.weights import Weight


def column(e: SystemMLEmitter, x: Layer) -> Layer:
    return e.viewed(x, (1, x.size, 1))


def stack(e: SystemMLEmitter, *parts: Layer) -> Layer:
    """One channel for each part."""
    return e.concat([column(e, part) for part in parts])


def mix(e: SystemMLEmitter, channels: Layer, matrix: Any, bias: Any = 0.0) -> Layer:
    """New channels from old, by a matrix (old, new). Each sum is rounded to a double."""
    weights = np.reshape(matrix, (1, 1, channels.view[0], -1))
    shift = np.broadcast_to(bias, weights.shape[-1])
    e.reserve(channels.size // channels.view[0] * len(shift))
    return convolve(e, channels, Weight.of(weights, np.float64), Weight.of(shift, np.float64))


def scaled(e: SystemMLEmitter, x: Layer, factor: float, offset: float = 0.0) -> Layer:
    return mix(e, column(e, x), factor, offset)
