"""The ops with no operands, which a graph itself must know: its inputs and its constants."""

from __future__ import annotations

from dataclasses import dataclass, field

from kcc.compiler.errors import TypeRuleError
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import DType, TensorType
from kcc.compiler.ir.weights import Weight

_DTYPE_OF_STORED = {"f2": DType.FLOAT32, "f4": DType.FLOAT32, "i4": DType.INT32}
_DTYPE_OF_STORED |= {"i8": DType.INT64, "u1": DType.UINT8, "i1": DType.INT8, "b1": DType.BOOL}


@dataclass(frozen=True)
class Input(Op):
    """A tensor that the caller provides."""

    type: TensorType = field(repr=False)

    def infer(self) -> TensorType:
        return self.type


class ImplicitInput(Input):
    """The input of a Sequential model that has no InputLayer, until `insert-input` makes one."""


@dataclass(frozen=True)
class Load(Op):
    """Constants, one result for each. One stored as float16 is widened when loaded."""

    weights: tuple[Weight, ...]

    def infer(self) -> tuple[TensorType, ...]:
        for weight in self.weights:
            if weight.dtype.str[1:] not in _DTYPE_OF_STORED:
                raise TypeRuleError(f"a constant cannot be {weight.dtype}; convert it with astype")
        return tuple(TensorType(w.shape, _DTYPE_OF_STORED[w.dtype.str[1:]]) for w in self.weights)
