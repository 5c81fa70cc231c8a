"""Legality checks that several targets share."""

from collections.abc import Sequence

from kcc.backends.common.op_table import Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import Shape
from kcc.compiler.ops.spatial import same_pads
from kcc.passes.decompose.activations import Activated


def no_fused_activation(op: Op, query: Query, *operands: Value) -> str | None:
    """A constraint for a writer that would ignore one. A user's late pass may leave one."""
    is_fused = isinstance(op, Activated) and op.activation != ops.LINEAR
    return "an activation must be a layer of its own" if is_fused else None


def why_not_constants(op: Op, query: Query, x: Value, *weights: Value) -> str | None:
    """For a layer that holds its own weights, which its first states and its mask are not."""
    if isinstance(op, ops.Recurrent):
        w = op.unpack((x, *weights))
        weights = tuple(filter(None, (w.kernel, w.recurrent, w.bias, w.recurrent_bias)))
    return (
        None if all(weight.is_constant for weight in weights) else "its weights must be constants"
    )


def training_effect(op: ops.TrainingEffect, query: Query, *operands: Value) -> str:
    return f"kcc does not write {op.what} for training"


def why_not_last_axis(op: ops.Softmax, query: Query, x: Value) -> str | None:
    return None if op.axis == x.rank - 1 else "its softmax is along the last axis"


def mirrors_twice(op: ops.Pad, x: Value) -> bool:
    """Whether it reflects more cells than there are, and so reflects its own padding too."""
    if op.mode not in ("reflect", "symmetric"):
        return False
    spare = int(op.mode == "reflect")
    axes = zip(x.shape, op.pads, strict=True)
    return any(isinstance(size, int) and max(pair) > size - spare for size, pair in axes)


def pads_as_same(op: ops.Conv | ops.Pool, space: Shape, extents: Sequence[int]) -> bool:
    """Whether its padding is what Keras's "same" gives for these sizes."""
    return op.pads in ("same", same_pads(space, extents, op.strides))


def has_window_in_padding(op: ops.Pool) -> bool:
    if op.pads == "same":
        return False
    return any(max(pair) >= size for pair, size in zip(op.pads, op.window, strict=True))


def skips_cells(window: Sequence[int], strides: Sequence[int]) -> bool:
    return any(size < stride for size, stride in zip(window, strides, strict=True))


def repeats_cells(op: ops.Resize) -> bool:
    """Whether it is the plain upsampling that most runtimes have."""
    return op.method == "nearest" and op.factors is not None and op.grid != "corners"
