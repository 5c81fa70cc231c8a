"""A convolution of several images for each sample, as a convolution of one."""

from dataclasses import replace

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import BATCH, Sym, known, static
from kcc.passes.driver import Rewriter, rule


@rule(root=ops.Conv)
def frames_as_tall_image(
    op: ops.Conv, b: Rewriter, x: Value, kernel: Value, bias: Value
) -> Value | None:
    """Stacks the padded frames along their first axis, and drops windows that span two."""
    images, sizes = x.shape[0], known(x.shape[1:])
    if not isinstance(images, Sym) or images.scale == 1 or images != BATCH * images.scale:
        return None
    if op.pads == "same" or sizes is None:
        return None
    frames, axis, stride = images.scale, op.spatial_axes(x.rank)[0], op.strides[0]
    (before, after), (kept,) = op.pads[0], static([b.result.shape[axis]])
    rows = -(-(before + sizes[axis - 1] + after) // stride)

    def lengthen(value: Value, amounts: tuple[int, int]) -> Value:
        return b.pad(value, [amounts if a == axis else (0, 0) for a in range(value.rank)])

    padded = lengthen(x, (before, rows * stride - before - sizes[axis - 1]))
    apart = b.move_axis(b.reshape(padded, (BATCH, frames, *padded.shape[1:])), 1, axis)
    tall = b.reshape(apart, (BATCH, *x.type.with_size(axis, frames * rows * stride).shape[1:]))
    reach = (kernel.weight.shape[0] - 1) * op.dilations[0]
    # Padding both ends alike gives every frame its full count of rows, after `skipped` others.
    skipped = -(-reach // stride)
    y = b.add(replace(op, pads=((skipped * stride,) * 2, *op.pads[1:])), tall, kernel, bias)
    y = b.slice(y, axis, skipped, skipped + frames * rows)
    y = b.move_axis(b.reshape(y, (*y.shape[:axis], frames, rows, *y.shape[axis + 1 :])), axis, 1)
    return b.slice(b.reshape(y, (images, *y.shape[2:])), axis, 0, kept)
