"""What a graph computes, at its outputs and its inner layers, and how far two results differ."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import Array

Point = int | tuple[str, int]
"""An output's index, or a Keras layer's name with the position of one of its results."""

SMALLEST_SCALE = 1e-6
_KEPT_PER_LAYER = 2048
_PRIME_STRIDE = 2_147_483_647
_HUGE = 1e15  # its square is near the largest float32


class Reading(NamedTuple):
    """A tensor's shape, its largest finite magnitude, and some or all of its elements."""

    shape: tuple[int, ...]
    magnitude: float
    elements: Array

    @staticmethod
    def of(array: Array, point: Point) -> Reading:
        """Keeps all of an output, and to save memory only a sample of an inner layer."""
        array = np.asarray(array)
        magnitude = _magnitude(array)
        if not math.isfinite(magnitude):
            magnitude = _magnitude(array[np.isfinite(array)])
        if isinstance(point, int):
            return Reading(array.shape, magnitude, array)
        count = min(array.size, _KEPT_PER_LAYER)
        places = np.arange(count, dtype=np.int64) * _PRIME_STRIDE % max(array.size, 1)
        return Reading(array.shape, magnitude, array.flat[places])

    def error_of(self, actual: Reading, least_scale: float = 0.0) -> float:
        """The largest difference where this one is finite, as a share of its magnitude.

        It is infinite if `actual` is not finite there, and NaN, which fails every tolerance, if
        the shapes differ.
        """
        if actual.shape != self.shape:
            return math.nan
        if (np.isfinite(self.elements) & ~np.isfinite(actual.elements)).any():
            return math.inf
        return self.finite_error_of(actual, least_scale)

    def finite_error_of(self, actual: Reading, least_scale: float = 0.0) -> float:
        finite = np.isfinite(self.elements) & np.isfinite(actual.elements)
        got, wanted = (each.elements[finite].astype(np.float64) for each in (actual, self))
        return _magnitude(got - wanted) / max(self.magnitude, least_scale, SMALLEST_SCALE)

    @property
    def is_saturated(self) -> bool:
        """Whether every element lies at one end of the range or the other."""
        data = self.elements[np.isfinite(self.elements)].astype(np.float64)
        if not data.size:
            return True
        inside = np.minimum(data - data.min(), data.max() - data)
        return bool(inside.max() <= 1e-3 * max(self.magnitude, SMALLEST_SCALE))


@dataclass
class Run:
    """One evaluation of a graph. Layers come in the order that they were computed."""

    readings: dict[Point, Reading] = field(default_factory=dict)
    outputs: list[Array] = field(default_factory=list)
    out_of_range: set[str] = field(default_factory=set)
    """The values that held a NaN, or a number that is infinite or nearly so."""

    @staticmethod
    def of(graph: Graph, inputs: Sequence[Array]) -> Run:
        run = Run()

        def observe(value: Value, array: Array) -> None:
            if not _magnitude(array) < _HUGE:
                run.out_of_range.add(value.name)
            for output in value.layer_outputs:
                point = (output.layer, output.position)
                run.readings[point] = Reading.of(output.to_keras(array), point)

        run.outputs = evaluate(graph, inputs, observe=observe)
        run.readings |= readings_of(run.outputs)
        return run


def readings_of(outputs: Sequence[Array]) -> dict[Point, Reading]:
    return {index: Reading.of(output, index) for index, output in enumerate(outputs)}


def _magnitude(array: Array) -> float:
    return max(float(array.max(initial=0)), -float(array.min(initial=0)))
