"""What the GPU backend gets wrong, in layers that the CPU backends run rightly."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from kcc.backends.barracuda.format import Activation, H, Kind, N, transposed_gpu_fault
from kcc.backends.barracuda.simulator.model import Layer
from kcc.compiler.ir.types import Array


def fault(layer: Layer, operands: Sequence[Array], half: bool) -> str | None:
    """Why the GPU would give another result for a layer that has just run, if it would."""
    match layer.kind:
        case Kind.Activation if layer.activation is Activation.Pow and layer.alpha % 2 == 1:
            return "the GPU drops the sign of an odd power"
        case Kind.Pow if _loses_sign(operands):
            return "the GPU drops the sign of a negative odd power"
        case Kind.Pad2DReflect | Kind.Pad2DSymmetric if len(layer.pad) == 6:
            if any(layer.pad[2::3]):
                return "the GPU does not mirror the channels"
        case Kind.Conv2D if math.prod((*_window(layer), *layer.stride)) == 1:
            if max(layer.pad) > 0:
                return "the GPU can ignore the pads of a 1x1 convolution"
        case Kind.Conv2DTrans:
            return transposed_gpu_fault(_window(layer), layer.stride, half)
    return None


def _window(layer: Layer) -> tuple[int, int]:
    shape = layer.tensors[0].shape
    return shape[N], shape[H]


def _loses_sign(operands: Sequence[Array]) -> bool:
    return any(
        np.any((reduce(np.power, operands[:index]) < 0) & (np.fmod(operands[index], 2) == -1))
        for index in range(1, len(operands))
    )
