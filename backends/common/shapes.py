"""Shapes as runtimes spell them: whole numbers, with 0 or -1 for a size known only at run time."""

from collections.abc import Iterable

from kcc.compiler.ir.types import BATCH, Dim, Shape

COPY, INFER = 0, -1
"""In a reshape: the operand's size at the same axis, and the size that the others leave over."""


def with_size(shape: Shape, axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def declared_sizes(shape: Iterable[Dim]) -> list[int]:
    """The shape with -1 for every dynamic size."""
    return [size if isinstance(size, int) else INFER for size in shape]


def reshape_sizes(before: Shape, after: Shape, prefer_copy: bool = True) -> list[int] | None:
    """The parameters of a reshape from `before` to `after`, or None if it would need two -1s.

    Without `prefer_copy`, 0 is used only if -1 alone is not enough.
    """
    sizes = declared_sizes(after)
    if prefer_copy or sizes.count(INFER) > 1:
        for axis, (old, new) in enumerate(zip(before, after, strict=False)):
            if sizes[axis] == INFER and old == new:
                sizes[axis] = COPY
    return sizes if sizes.count(INFER) <= 1 else None


def with_batch(shape: Shape, batch: int | None) -> Shape:
    """The shape with a number for each size that follows from the batch's, if that is given."""
    return tuple(
        size.scale * batch ** len(size.names) + size.offset
        if batch and not isinstance(size, int) and set(size.names) == set(BATCH.names)
        else size
        for size in shape
    )
