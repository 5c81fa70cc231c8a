"""Reshapes, transposes and slices that cancel or merge."""

from dataclasses import replace

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import Shape, Sym
from kcc.passes.driver import Rewriter, rule
from kcc.passes.remarks import why_shared


def ignores_shape(op: Op) -> bool:
    """Whether it treats all elements alike, so that a Flatten may move across it."""
    if isinstance(op, ops.Dropout):
        return not op.shared_axes
    return isinstance(op, ops.Unary | ops.TrainingOnly)


def _can_tell(shape: Shape, source: Value) -> bool:
    """Whether a Reshape of `source` alone can work out these sizes."""
    return sum(isinstance(size, Sym) and size not in source.shape for size in shape) <= 1


@rule(root=ops.Reshaping)
def merge_reshapes(op: ops.Reshaping, b: Rewriter, x: Value, *like: Value) -> Value | None:
    shape = b.result.shape
    if shape == x.shape:
        return x
    if not isinstance(x.op, ops.Reshaping):
        return None
    source = x.node.operands[0]
    if isinstance(op, ops.Flatten) and source.shape[:1] == shape[:1]:
        return source if source.rank == 2 else b.add(op, source)
    if not _can_tell(shape, source):
        return b.decline("one Reshape could not work out its dynamic sizes; give --input-shape")
    return b.reshape(source, shape)


@rule(root=ops.Transpose)
def merge_transposes(op: ops.Transpose, b: Rewriter, x: Value) -> Value | None:
    if not isinstance(x.op, ops.Transpose):
        return x if op.perm == tuple(range(x.rank)) else None
    return b.transpose(x.node.operands[0], [x.op.perm[axis] for axis in op.perm])


@rule(root=ops.Transpose)
def transpose_as_reshape(op: ops.Transpose, b: Rewriter, x: Value) -> Value | None:
    """A Transpose that moves only axes of size 1 moves no data."""
    wide = [axis for axis in op.perm if x.shape[axis] != 1]
    return b.reshape(x, b.result.shape) if wide == sorted(wide) else None


@rule(root=ops.Reshaping)
def reshape_into_reduce(op: ops.Reshaping, b: Rewriter, x: Value, *like: Value) -> Value | None:
    """A Reshape that only puts back, or takes away, the axes of a reduction."""
    if not isinstance(x.op, ops.Reduce):
        return None
    (source,) = x.node.operands
    flipped = replace(x.op, keepdims=not x.op.keepdims)
    if flipped.infer(source.type) != b.result.type:
        return None
    return b.add(flipped, source) if b.graph.has_one_use(x) else b.decline(why_shared(x))


@rule(root=ops.Slice)
def merge_slices(op: ops.Slice, b: Rewriter, x: Value) -> Value | None:
    """Two slices along one axis -> one; two reversals -> nothing."""
    if not isinstance(x.op, ops.Slice) or x.op.axis != op.axis:
        return None
    (source,) = x.node.operands
    size = source.shape[op.axis]
    if not isinstance(size, int):
        if op == x.op == ops.Slice(op.axis, -1, None, -1):
            return source
        return b.decline("two slices of a dynamic size cannot be merged; give --input-shape")
    kept = x.op.indices(size)[op.start : op.stop : op.step]
    return b.slice(source, op.axis, kept.start, kept.stop if kept.stop >= 0 else None, kept.step)


@rule(root=ops.Slice)
def slice_of_concat(op: ops.Slice, b: Rewriter, x: Value) -> Value | None:
    """A slice that is exactly one of the joined parts -> that part."""
    size = x.shape[op.axis]
    if not isinstance(x.op, ops.Concat) or x.op.axis != op.axis or not isinstance(size, int):
        return None
    start = 0
    for part in x.node.operands:
        length = part.shape[op.axis]
        assert isinstance(length, int)
        if op.indices(size) == range(start, start + length):
            return part
        start += length
    return b.decline(f"it is not exactly one of the parts that layer {x.node.layer!r} joins")


MOVE_RULES = (merge_reshapes, merge_transposes, transpose_as_reshape)
SHAPE_RULES = (*MOVE_RULES, reshape_into_reduce, merge_slices, slice_of_concat)
