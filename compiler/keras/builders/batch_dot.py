"""Keras's `batch_dot`, which the Dot layer, Keras 1's Merge and `K.batch_dot` share."""

from collections.abc import Sequence

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.builder import Builder, normal_axis
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import expect, product


def batch_dot(b: Builder, x: Value, y: Value, axes: Sequence[int], rule: str) -> Value:
    """For each sample, the product over one axis of each; two vectors give (batch, 1)."""
    left_axis, right_axis = normal_axis(axes[0], x.rank), normal_axis(axes[1], y.rank)
    expect(left_axis > 0 and right_axis > 0, "it cannot multiply along the batch")
    if rule == "matmul" and left_axis + 2 == x.rank + 1 == y.rank > 3:  # as capsules are routed
        single_row = batch_dot(b, b.expand_dims(x, -1), y, (left_axis, right_axis), rule)
        return b.squeeze(single_row, left_axis)
    if max(x.rank, y.rank) > 3 and rule != "outer":
        if rule != "matmul" or x.rank != y.rank or min(left_axis, right_axis) < x.rank - 2:
            raise UnsupportedError(
                "what the Keras that saved it computes above rank 3 is not known"
            )
        return b.matmul(b.move_axis(x, left_axis, -1), b.move_axis(y, right_axis, -2))
    if x.rank == y.rank == 2:
        expect(x.type.fits(y.type), f"cannot multiply {x.shape} and {y.shape}")
        return b.reduce("sum", b.times(x, y), [1], keepdims=True)
    left, right = b.move_axis(x, left_axis, -1), b.move_axis(y, right_axis, 1)
    rows, columns = left.shape[1:-1], right.shape[2:]
    result = b.matmul(
        b.reshape(left, (left.shape[0], product(rows), left.shape[-1])),
        b.reshape(right, (*right.shape[:2], product(columns))),
    )
    return b.reshape(result, (result.shape[0], *rows, *columns), like=[left, right])
