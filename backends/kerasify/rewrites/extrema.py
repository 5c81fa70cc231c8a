"""The larger of two numbers as layers of relus, for runtimes that have no maximum.

Each form is the matrices of its layers, which take a pair (a, b) to its maximum. A relu follows
each but the last.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import Array, DType

_MIXES = ops.Linear | ops.Conv | ops.ConvTranspose | ops.Recurrent
_HAS_FUNCTION = ops.Unary | ops.Binary | ops.Reduce | ops.ArgReduce | ops.Pool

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


def may_meet_huge_loser(node: Node) -> bool:
    """Whether it is a min or max of the model's input, where -1e9 may mark a missing value."""
    fn = function_of(node)
    if fn not in ("min", "max") or any(x.is_constant for x in node.operands):
        return False
    if fn == "max" and all(function_of(x.node) in ("abs", "relu") for x in node.operands):
        return False
    history = (x for operand in node.operands for x in unmixed_sources(operand))
    return any(isinstance(x.op, ops.Input) for x in history)


def warn_of_lost_digits(node: Node) -> None:
    node.graph.warn(
        f"layer {node.origin!r} is too wide for an exact extremum on Kerasify: beside an "
        "input of far greater magnitude, such as -1e9, the result loses its digits"
    )


def function_of(node: Node) -> str:
    """The name of the function that the node applies or reduces with, if any."""
    op = node.op
    return op.fn if isinstance(op, _HAS_FUNCTION) else ""


def unmixed_sources(x: Value) -> set[Value]:
    """The floats that `x` is computed from, back to the inputs or to a layer with a kernel."""
    found, pending = set(), [x]
    while pending:
        value = pending.pop()
        if value not in found and not value.is_constant and value.type.dtype is DType.FLOAT32:
            found.add(value)
            pending += () if isinstance(value.op, _MIXES) else value.node.operands
    return found
