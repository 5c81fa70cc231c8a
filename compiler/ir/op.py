"""What every op is."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from kcc.compiler.errors import KccError, TypeRuleError
from kcc.compiler.ir.types import Array, Axes, TensorType


class Op:
    """A frozen dataclass that holds an operation's meaning, and knows no graph, Keras or target.

    Axes in its fields are never negative. An op with several results returns tuples.
    """

    def infer(self, *operands: Any, **unused: Any) -> TensorType | tuple[TensorType, ...]:
        """The result's type, from each operand's `TensorType`; raises `TypeRuleError`."""
        raise NotImplementedError

    def evaluate(self, *operands: Any, **unused: Any) -> Array | tuple[Array, ...]:
        """The reference result, from each operand's array."""
        raise NotImplementedError

    def mixed_axes(self, *operands: TensorType) -> Axes:
        """The axes of the first operand along which it combines or moves elements, or treats each
        position in its own way. The tensor could be cut along any other, and done in parts.
        """
        return tuple(range(operands[0].rank)) if operands else ()

    def permutation(self) -> Axes | None:
        """If it does nothing but reorder its operand's axes, their new order."""
        return None

    def permuted(self, perm: Axes) -> Op | None:
        """The same op for operands transposed by `perm`, or None if it depends on the layout.

        Only operands of rank `len(perm)` are transposed.
        """
        return None

    def result_perm(self, perm: Axes) -> Axes:
        """How the result of `permuted(perm)` is transposed from this op's."""
        return perm

    def multiply_adds(self, result: TensorType, *operands: TensorType) -> Any:
        """The cost of the op's matrix products, as a `Dim`."""
        return 0


def result_types(op: Op, operands: Sequence[TensorType]) -> tuple[TensorType, ...]:
    """What `op.infer` gives. However the operands fail to fit, the error is a `TypeRuleError`."""
    if not isinstance(op, Op):
        raise TypeRuleError(f"an op is an instance, such as kcc.ops.Linear(), not {op!r}")
    try:
        inferred = op.infer(*operands)
    except (KccError, MemoryError, RecursionError):
        raise
    except Exception as error:  # type rules assume what a lowering would never get wrong
        try:
            inspect.signature(op.infer).bind(*operands)
        except TypeError as misfit:
            raise TypeRuleError(f"it cannot take {len(operands)} operands ({misfit})") from None
        raise TypeRuleError(f"its fields do not fit its operands ({error})") from error
    return inferred if isinstance(inferred, tuple) else (inferred,)
