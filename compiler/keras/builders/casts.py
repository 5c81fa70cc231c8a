"""The casts that Keras makes without being asked."""

from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, expect


def floats(b: Builder, x: Value) -> Value:
    expect(isinstance(x, Value), "it is given something else where a tensor is needed")
    return b.cast(x, DType.FLOAT32)


def as_ids(b: Builder, x: Value) -> Value:
    """Indices in a type that Gather and OneHot take."""
    return x if x.type.dtype is DType.INT64 else b.cast(x, DType.INT32)
