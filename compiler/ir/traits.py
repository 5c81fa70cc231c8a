"""Kinds of op, so that a pass or a target can ask what an op does and need not list ops."""

from __future__ import annotations

from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import Axes, TensorType


class Elementwise(Op):
    """Each element of the result depends only on the operands' elements at the same position."""

    def mixed_axes(self, *operands: TensorType) -> Axes:
        return ()

    def permuted(self, perm: Axes) -> Op:
        return self


class DataMovement(Op):
    """It moves, repeats, drops or fills in elements, and computes nothing."""


class Rearrangement(DataMovement):
    """Each element of the first operand appears exactly once in the result."""


class Reshaping(Rearrangement):
    """The elements keep their row-major order."""


class AlongAxis(Op):
    """It treats each line along `axis` by itself."""

    axis: int

    def mixed_axes(self, *operands: TensorType) -> Axes:
        return (self.axis,)
