"""Folds scales and shifts into weights. `fuse-batchnorm` uses these rules too."""

from collections.abc import Callable

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.types import Array, DType, known
from kcc.compiler.ir.weights import Weight
from kcc.passes.analysis.affine import Affine, Scaling, affine_of, run_before
from kcc.passes.analysis.rounding import cancels, leaves_range, spoils_int8
from kcc.passes.decompose.activations import Activated
from kcc.passes.decompose.arithmetic import constant_axis
from kcc.passes.decompose.convolution import is_padded
from kcc.passes.driver import Replacement, Rewriter, rule
from kcc.passes.manager import Pass
from kcc.passes.remarks import producer_of, why_shared

# Scaled by more than this, either way, an ordinary weight nears an end of float16's range.
_FLOAT16_HEADROOM = 256.0
_STEP_FUNCTIONS = ("floor", "ceil", "round", "sign", "thresholded_relu")
_SEARCH_DEPTH = 6
_COSTS_DIGITS = "the folded weights would lose accuracy, since the shift or the scale is extreme"


def _peek(b: Rewriter, vector: Weight) -> Array | None:
    return vector.read() if b.graph.info.has_weights else None


def _cancels(b: Rewriter, found: Affine) -> bool:
    """For a scale and a shift that stay an op of their own, and so stay float32."""
    return (offset := _peek(b, found.offset)) is not None and cancels(offset)


def _checked(
    b: Rewriter,
    folded: tuple[Weight, Weight],
    scale: Weight,
    offset: Weight,
    by_channel: Callable[[], Array],
    forward: bool,
) -> tuple[Weight, Weight] | None:
    """The `folded` kernel and bias, unless they would cost accuracy in the type they are stored in.

    `by_channel` reads the old kernel, with a row for each element of `scale` and of `offset`.
    """
    if not b.graph.info.has_weights:
        return folded
    scales, offsets = scale.read(), offset.read()
    storage = b.storage
    if storage == "int8":
        if forward and spoils_int8(scales, offsets):
            return None
        storage = "float32"
    reader = by_channel() if forward and offsets.any() else None
    if not np.isfinite(scales).all() or cancels(offsets, storage, reader):
        return None
    if b.storage == "float16":
        largest = np.abs(by_channel() if reader is None else reader).max(1)
        return None if leaves_range(largest, scales, b.storage) else folded
    # The graph may yet be compressed by a later call, which must leave these alone.
    sizes = np.abs(scales[scales != 0])
    extreme = (np.maximum(sizes, 1 / sizes) > _FLOAT16_HEADROOM).any()
    if b.storage != "int8" and (extreme or cancels(offsets, "float16", reader)):
        folded[0].precision_sensitive = folded[1].precision_sensitive = True
    return folded


@rule(root=Scaling)
def fold_backward(op: Scaling, b: Rewriter, *operands: Value) -> Value | None:
    """affine(conv(v)) -> conv(v), and likewise for Linear."""
    x = operands[1] if operands[0].is_constant else operands[0]
    producer = x.op
    if not _is_scaling(b.node):
        return None
    if not isinstance(producer, Activated):
        return b.decline(f"it follows {producer_of(x)}, not a Conv or a Linear")
    if producer.activation != ops.LINEAR:
        return b.decline(f"the activation of layer {x.node.layer!r} comes between")
    if not b.graph.has_one_use(x):
        return b.decline(why_shared(x))
    axis = producer.channel_axis(x.rank)
    found = affine_of(b.node, axis)
    v, kernel, bias = x.node.operands
    if not found or found.axis != axis:
        return b.decline(f"it is no scale and shift of each channel of layer {x.node.layer!r}")
    if not (kernel.is_constant and bias.is_constant):
        return b.decline(f"the weights of layer {x.node.layer!r} are not constants")
    old = kernel.weight
    shift = _as_bias_of(old, bias.weight * found.scale + found.shift).cached()

    def by_filter() -> Array:
        return old.read().reshape(-1, old.shape[-1]).T

    folded = _checked(b, (old * found.scale, shift), found.scale, shift, by_filter, forward=False)
    return b.add(producer, v, *folded) if folded else b.decline(_COSTS_DIGITS)


def _is_scaling(node: Node) -> bool:
    """Whether it looks like a scale or a shift, so that a fold which fails deserves a remark."""
    if isinstance(node.op, ops.Binary) and node.op.fn in ("add", "sub", "mul", "div"):
        return any(x.is_constant for x in node.operands)
    return isinstance(node.op, ops.ChannelAffine)


def _not_forward(b: Rewriter, x: Value, reason: str = "") -> Value | None:
    """Declines to fold `x` into the rule's node. The remark is about `x`, which would have gone."""
    if not _is_scaling(x.node):
        return None
    if not b.graph.has_one_use(x):
        return b.decline(why_shared(x), x.node)
    reason = reason or "it is no scale and shift of each channel, or the weights are not constants"
    return b.decline(f"it cannot go into layer {b.node.layer!r}: {reason}", x.node)


def _as_bias_of(kernel: Weight, bias: Weight) -> Weight:
    """Names a newly computed bias after its layer, which may have had none."""
    layer, slash, _ = kernel.name.rpartition("/")
    if slash and (bias.name == kernel.name or not bias.name.startswith(layer + slash)):
        bias.name = f"{layer}{slash}bias"
    return bias


@rule(root=ops.Linear)
def fold_into_linear(
    op: ops.Linear, b: Rewriter, x: Value, kernel: Value, bias: Value
) -> Value | None:
    """linear(affine(v)) -> linear(v)."""
    found, read = run_before(b.graph, x, x.rank - 1), known(x.shape[-op.axes :])
    if not found or not read or found.axis < x.rank - op.axes:
        return _not_forward(b, x)
    if not (kernel.is_constant and bias.is_constant):
        return _not_forward(b, x)
    along = [size if axis == found.axis else 1 for axis, size in enumerate(read, x.rank - op.axes)]
    scale, shift, offset = (
        vector.map(
            lambda data: np.broadcast_to(data.reshape(along), read).ravel(), kernel.weight.shape[:1]
        )
        for vector in (found.scale, found.shift, found.offset)
    )
    by_row = found._replace(scale=scale, shift=shift, offset=offset)
    folded = _folded_matrix(b, kernel.weight, bias.weight, by_row)
    return b.add(op, found.x, *folded) if folded else _not_forward(b, x, _COSTS_DIGITS)


@rule(root=ops.Recurrent)
def fold_into_recurrent(op: ops.Recurrent, b: Rewriter, *operands: Value) -> Replacement:
    """rnn(affine(v)) -> rnn(v)."""
    x, kernel, recurrent, bias, *rest = operands
    found = run_before(b.graph, x, 2)
    if not found or x.rank != 3 or found.axis != 2:
        return _not_forward(b, x)
    if not (kernel.is_constant and bias.is_constant):
        return _not_forward(b, x)
    if not (folded := _folded_matrix(b, kernel.weight, bias.weight, found)):
        return _not_forward(b, x, _COSTS_DIGITS)
    return b.add_node(op, found.x, folded[0], recurrent, folded[1], *rest).results


def _folded_matrix(
    b: Rewriter, kernel: Weight, bias: Weight, found: Affine
) -> tuple[Weight, Weight] | None:
    new_bias = Weight.compute(lambda old, k, s: old + s @ k, bias.shape, bias, kernel, found.shift)
    folded = kernel * found.scale.reshape(-1, 1), _as_bias_of(kernel, new_bias)
    return _checked(b, folded, found.scale, found.offset, kernel.read, forward=True)


@rule(root=ops.Conv)
def fold_into_conv(op: ops.Conv, b: Rewriter, x: Value, kernel: Value, bias: Value) -> Value | None:
    """conv(affine(v)) -> conv(v). A shift cannot cross padding, which it would have to change."""
    axis, padded = op.channel_axis(x.rank), is_padded(op)
    found = run_before(b.graph, x, axis, longest=1 if padded else None)
    if not found or found.axis != axis or not (kernel.is_constant and bias.is_constant):
        return _not_forward(b, x)
    if padded and ((data := _peek(b, found.shift)) is None or data.any()):
        return _not_forward(b, x, "that pads its input with zeros, which the shift would change")
    *_, fan_in, filters = kernel.weight.shape

    def per_tap(vector: Array) -> Array:
        return np.repeat(vector.reshape(op.groups, fan_in).T, filters // op.groups, axis=1)

    def shifted(old: Array, taps: Array, shift: Array) -> Array:
        return np.asarray(old + (taps.reshape(-1, fan_in, filters).sum(0) * per_tap(shift)).sum(0))

    def by_channel() -> Array:
        taps = kernel.weight.read().reshape(-1, fan_in, op.groups, filters // op.groups)
        return np.asarray(np.linalg.norm(taps, axis=0).swapaxes(0, 1).reshape(-1, taps.shape[-1]))

    new_bias = Weight.compute(shifted, (filters,), bias.weight, kernel.weight, found.shift)
    new_kernel = kernel.weight * found.scale.map(per_tap, (fan_in, filters))
    weights = new_kernel, _as_bias_of(kernel.weight, new_bias)
    folded = _checked(b, weights, found.scale, found.offset, by_channel, forward=True)
    return b.add(op, found.x, *folded) if folded else _not_forward(b, x, _COSTS_DIGITS)


@rule(root=Scaling)
def merge_scales(op: Scaling, b: Rewriter, *operands: Value) -> Value | None:
    """affine(affine(v)) -> affine(v), unless both are plain arithmetic with one number."""
    x = operands[1] if operands[0].is_constant else operands[0]
    if not isinstance(x.op, Scaling):
        return None
    first = second = None
    axis = next(
        (found for node in (b.node, x.node) if (found := _own_axis(node)) is not None), None
    )
    if axis is not None:
        first, second = run_before(b.graph, x, axis), affine_of(b.node, axis)
    if not first or not second or first.axis != second.axis:
        return None
    both = first.then(second)
    if _cancels(b, both):
        return b.decline("one scale and one shift would lose accuracy, since the shift is large")
    if _reaches_step_function(b.graph, b.result):
        return b.decline("a rounding, a comparison or a cast follows, which the last digit decides")
    return b.add(ops.ChannelAffine(both.axis), both.x, both.scale, both.shift)


def _own_axis(node: Node) -> int | None:
    if isinstance(node.op, ops.ChannelAffine):
        return node.op.axis
    left, right = node.operands
    axis = constant_axis(left, right, -1)
    return axis if axis >= 0 and (left.is_constant or right.is_constant) else None


def _reaches_step_function(graph: Graph, start: Value) -> bool:
    """Real data lies on the steps: in `floor((year - 1900) / 10)` the last digit decides."""
    values = [start]
    for _ in range(_SEARCH_DEPTH):
        users = {u for x in values for u in graph.users(x) if not isinstance(u.op, Activated)}
        values = [user.result for user in users]
        if any(x.type.dtype is not DType.FLOAT32 for x in values):
            return True
        if any(isinstance(x.op, ops.Unary) and x.op.fn in _STEP_FUNCTIONS for x in values):
            return True
    return False


@rule(root=ops.Pool | ops.Reduce)
def scale_after_pool(op: ops.Pool | ops.Reduce, b: Rewriter, x: Value) -> Value | None:
    """pool(affine(v)) -> affine(pool(v)), which is less work and may meet a Linear or a Conv."""
    found = run_before(b.graph, x, 0, longest=1) if isinstance(x.op, ops.ChannelAffine) else None
    if not found or op.fn not in ("mean", "max"):
        return None
    if op.fn == "max" and ((data := _peek(b, found.scale)) is None or not (data > 0).all()):
        return b.decline("only a positive scale can cross a max pool", x.node)
    if op.fn == "mean" and _cancels(b, found):
        return b.decline("after the mean, its large shift would cost accuracy", x.node)
    if isinstance(op, ops.Pool):
        axis = op.channel_axis(x.rank)
        if found.axis != axis or op.count_pads:
            return None
    elif found.axis in op.axes:
        return None
    else:
        axis = found.axis - (0 if op.keepdims else sum(a < found.axis for a in op.axes))
    return b.repeat(
        x.node, b.repeat(b.node, found.x), *x.node.operands[1:], op=ops.ChannelAffine(axis)
    )


SCALE_RULES = (
    fold_backward,
    merge_scales,
    scale_after_pool,
    fold_into_linear,
    fold_into_conv,
    fold_into_recurrent,
)


fold_scale = Pass.of_rules(
    "fold-scale",
    enters_bodies=True,
    summary="Folds a scale and a shift into the weights beside them, if that costs no digits.",
    rules=SCALE_RULES,
)
