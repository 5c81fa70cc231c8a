"""Notes where the user's code needs float64 for a constant, which kcc works out in float32."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kcc.compiler.keras.lowering.precision import FLOAT64, LARGEST_OFFSET
from kcc.compiler.keras.model import leaves
from kcc.compiler.keras.source.script.locations import current_location

_PERIODIC = (".sin", ".cos", ".tan")


@dataclass
class WideConstants:
    """A folded constant has no type of its own, so any earlier float64 counts against it."""

    is_in_use: bool = False
    warning: str = ""

    def see(self, path: str, arguments: Any) -> None:
        """Takes each call of a known function."""
        given = list(leaves(arguments))
        self.is_in_use = self.is_in_use or any(map(_is_float64, given))
        if self.is_in_use and not self.warning and path.endswith(_PERIODIC):
            angle = max((np.abs(x).max() for x in given if isinstance(x, np.ndarray)), default=0)
            if angle > LARGEST_OFFSET:
                self.warning = (
                    f"{current_location()}: the code uses float64, and takes the {path[-3:]} of "
                    f"numbers up to {angle:.6g}, but kcc computes in float32, which keeps only 7 "
                    "digits; work that table out with NumPy"
                )


def _is_float64(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return bool(x.dtype == np.float64)
    return isinstance(x, str) and x in (FLOAT64, "double")
