"""One set of inputs, what the reference computes from them, and what counts as the same."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from kcc.compiler import ops
from kcc.compiler.errors import InputError
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.types import Array
from kcc.verification.comparing import SMALLEST_SCALE, Point, Reading, Run
from kcc.verification.noise import DRAWS, SIGMOID_ERROR, follows_discontinuity, perturbed

BEYOND_CHECKING = 1e-2
"""A relative error past which noise no longer grows linearly, and is only a rough estimate."""
_ROUGHNESS = 8
"""How far off such an estimate may be."""
_INT8_ROUGHNESS = 2


class Trial:
    """`description` names the inputs in messages. It is empty for the baseline, the first trial.

    Other trials measure an error against the baseline's magnitudes, where those are larger.
    """

    def __init__(
        self,
        reference: Graph,
        inputs: Sequence[Array],
        description: str = "",
        baseline: Trial | None = None,
    ) -> None:
        self.reference = reference
        self.inputs = list(inputs)
        self.description = description
        self.expected = Run.of(reference, inputs)
        self.is_int8 = any(isinstance(node.op, ops.FakeQuantize) for node in reference.nodes())
        """If so, runtimes differ by whole steps, and that is no fault of the model."""
        self._baseline = baseline
        self._draws: dict[tuple[int, bool], dict[Point, Reading]] = {}

    def errors_of(self, readings: Mapping[Point, Reading]) -> dict[Point, float]:
        """The relative error at each point that the reference has too, in its order."""
        return {
            point: expected.error_of(readings[point], self._least_scale(point))
            for point, expected in self.expected.readings.items()
            if point in readings
        }

    def is_rounding(self, point: Point, error: float, float16: bool = False) -> bool:
        """Whether rounding alone moves the reference as far. Runs it only as often as needed."""
        for draw in range(DRAWS):
            if math.isinf(error):  # as at the edge of a function's domain
                if math.isinf(self.errors_of(self._perturbed(draw, float16)).get(point, 0)):
                    return True
                continue
            noise = self.noise(point, draw, float16)
            roughness = _ROUGHNESS if noise > BEYOND_CHECKING else 1
            if error <= noise * (_INT8_ROUGHNESS if self.is_int8 else roughness):
                return True
        return False

    def is_chaotic(self, output: int) -> bool:
        """Whether an output is continuous, and yet rounding alone moves it too far to check."""
        is_smooth = not follows_discontinuity(self.reference.outputs[output].value)
        return is_smooth and self.is_beyond_checking(output, self.noise(output) / _ROUGHNESS)

    def is_beyond_checking(self, output: int, error: float) -> bool:
        """Whether an error is so large that, if rounding explains it, nothing was checked."""
        scale = max(self.expected.readings[output].magnitude, SMALLEST_SCALE)
        return not self.is_int8 and error > BEYOND_CHECKING and error * scale > 2 * SIGMOID_ERROR

    def noise(self, point: Point, draw: int = 0, float16: bool = False) -> float:
        moved = self._perturbed(draw, float16).get(point)
        if moved is None:
            return 0.0
        return self.expected.readings[point].finite_error_of(moved, self._least_scale(point))

    def _least_scale(self, point: Point) -> float:
        return self._baseline.expected.readings[point].magnitude if self._baseline else 0.0

    def _perturbed(self, draw: int, float16: bool) -> dict[Point, Reading]:
        if (draw, float16) not in self._draws:
            try:
                readings = Run.of(perturbed(self.reference, draw, float16), self.inputs).readings
            except InputError:  # a computed id has left its table
                readings = {}
            self._draws[draw, float16] = readings
        return self._draws[draw, float16]
