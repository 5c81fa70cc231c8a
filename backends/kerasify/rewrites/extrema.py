"""The larger of two numbers as layers of relus, for runtimes that have no maximum.

Each form is the matrices of its layers, which take a pair (a, b) to its maximum. A relu follows
each but the last.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kcc.compiler.ir.types import Array

Form = Sequence[Array]

PLAIN: Form = (np.array([[1, 0, 0], [-1, 1, -1]]), np.array([[1], [1], [-1]]))
"""`relu(a - b) + b`, which loses the digits of `a` if `b` is far below it."""

EXACT: Form = (
    # The positive and the negative part of a, those of b, and those of b - a.
    np.array([[1, -1, 0, 0, -1, 1], [0, 0, 1, -1, 1, -1]]),
    np.array(
        [
            [0, 1, 0, 0, 0],
            [0, 0, 1, 0, 1],
            [1, -1, 0, 0, 0],
            [0, 0, 0, 1, 0],
            [0, 0, -2, 0, -2],
            [0, 0, 0, -2, -1],
        ]
    ),
    np.array([[1], [1], [-1], [-1], [1]]),
)
"""The larger of the positive parts, less the smaller of the negative parts p and q.

With d and e the parts of `b - a`, that is `relu(p - 2d) + relu(q - 2e) - relu(p - 2d - e)`. A term
that holds a far loser is negative, so its relu drops it whole. This takes five times the weights.
"""
