"""Finds Keras's layers again in the ops that TensorFlow spells them with.

Each function is given a value that has just been built, and returns a simpler one that equals it,
or None. Nothing reads the value yet, so nothing needs rewiring. What the passes find by themselves,
such as swish, is left to them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from kcc.compiler import ops
from kcc.compiler.errors import TypeRuleError, UnsupportedError
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.series import erfc
from kcc.compiler.ir.types import DType, Sym, product
from kcc.compiler.ir.weights import Origin
from kcc.compiler.keras.layers.attention_core import ScoreMask, attend
from kcc.compiler.keras.traced import framing, normalizations
from kcc.compiler.keras.traced.patterns import (
    either_way,
    filling,
    is_same_formula,
    number,
    operand_of,
    operands_of,
    unreshaped,
    with_number,
)
from kcc.compiler.keras.traced.time_distributed import all_steps_at_once

_MASKED_SCORE = -1e9


def _one_reshape(b: Builder, y: Value) -> Value | None:
    x = unreshaped(y)
    source = unreshaped(x)
    like = [*y.node.operands[1:], *x.node.operands[1:]]
    told = {size for value in (source, *like) for size in value.shape}
    can_tell = sum(isinstance(size, Sym) and size not in told for size in y.shape) <= 1
    return b.reshape(source, y.shape, like) if source is not x is not y and can_tell else None


def _flatten(b: Builder, y: Value) -> Value | None:
    x = unreshaped(y)
    is_flat = x.rank > 2 and y.shape == (x.shape[0], product(x.shape[1:]))
    return b.add(ops.Flatten(), x) if is_flat and isinstance(y.op, ops.Reshape) else None


def _dense_on_last_axis(b: Builder, y: Value) -> Value | None:
    """`tensordot` multiplies a matrix that has a row for each position."""
    product_ = unreshaped(y)
    if product_ is y or product_.op != ops.Linear():
        return None
    rows, *weights = product_.node.operands
    x = unreshaped(rows)
    fits = y.shape == (*x.shape[:-1], product_.shape[-1]) and x.shape[-1:] == rows.shape[-1:]
    return b.add(product_.op, x, *weights) if fits else None


def _bias(b: Builder, y: Value) -> Value | None:
    for x, bias in either_way(y, "add"):
        layer = unreshaped(x)
        if not isinstance(layer.op, ops.Linear | ops.Conv | ops.ConvTranspose):
            continue
        source, kernel, old = layer.node.operands
        if not bias.is_constant or bias.weight.origin is not Origin.MODEL or filling(old) != 0:
            continue
        start = next((axis for axis, size in enumerate(bias.shape) if size != 1), x.rank - 1)
        if bias.shape[start:] == x.shape[start:] and old.shape == (bias.weight.size,):
            biased = b.add(layer.op, source, kernel, bias.weight.reshape(-1))
            return b.reshape(biased, x.shape, x.node.operands[1:] if x is not layer else ())
    return None


def _in_one_dimension(b: Builder, y: Value) -> Value | None:
    """TensorFlow convolves or pools a sequence as an image with one row."""
    image = unreshaped(y)
    for axis in (1, 2) if (image.rank, y.rank) == (4, 3) else ():
        source, chain = image, []
        while op := _without_axis(source, axis):
            chain.append((op, source.node.operands[1:]))
            source = source.node.operands[0]
        if not chain or not isinstance(source.op, ops.Reshaping):
            continue
        x = b.squeeze(source, axis)
        x = _one_reshape(b, x) or x
        for op, weights in reversed(chain):
            x = b.add(op, x, *(b.squeeze(w, axis - 1) if w.rank == 4 else w for w in weights))
        return b.reshape(x, y.shape)
    return None


def _without_axis(y: Value, axis: int) -> ops.SpatialOp | None:
    """The op that made an image, for a sequence, if it does nothing along one of the two axes."""
    op, kept, gone = y.op, 2 - axis, axis - 1
    if not isinstance(op, ops.Conv | ops.Pool | ops.ConvTranspose):
        return None
    window = op.window if isinstance(op, ops.Pool) else y.node.operands[1].shape
    if (y.shape[axis], y.node.operands[0].shape[axis], window[gone]) != (1, 1, 1):
        return None
    names = ("window", "strides", "dilations", "pads", "crops")
    sizes = {name: getattr(op, name, None) for name in names}
    fields: dict[str, Any] = {k: (v[kept],) for k, v in sizes.items() if isinstance(v, tuple)}
    return replace(op, **fields)


def _up_sampling(b: Builder, y: Value) -> Value | None:
    """`repeat` along a spatial axis tiles a new axis, and joins it to the one before."""
    tiled = unreshaped(y)
    if not isinstance(tiled.op, ops.Tile) or y.type.dtype is not DType.FLOAT32:
        return None
    counts, apart = tiled.op.counts, tiled.node.operands[0]
    axis = counts.index(max(counts)) - 1
    is_spatial = 0 < axis < y.rank - 1 < 5
    if not is_spatial or tiled.rank != y.rank + 1 or math.prod(counts) != max(counts):
        return None
    shape = (*apart.shape[: axis + 1], *apart.shape[axis + 2 :])
    longer = (*shape[:axis], shape[axis] * max(counts), *shape[axis + 1 :])
    if apart.shape[axis + 1] != 1 or y.shape != longer:
        return None
    x = b.squeeze(apart, axis + 1)
    x = _one_reshape(b, x) or x
    factors = [max(counts) if a == axis else 1 for a in range(1, y.rank - 1)]
    if isinstance(x.op, ops.Resize) and x.op == ops.Resize("nearest", x.op.factors):
        factors = [p * q for p, q in zip(factors, x.op.factors or (), strict=True)]
        x = x.node.operands[0]
    return b.add(ops.Resize("nearest", tuple(factors)), x)


def _prelu(b: Builder, y: Value) -> Value | None:
    """`relu(x) + -slope * relu(-x)`."""
    for positive, negative in either_way(y, "add"):
        x = operand_of(positive, "relu")
        for factor, part in either_way(negative, "mul"):
            slope = operand_of(unreshaped(factor), "neg")
            is_own = x and operand_of(operand_of(part, "relu"), "neg") is x and x.shape == y.shape
            if x and is_own and slope and slope.is_constant:
                return b.add(ops.PRelu(), x, b.reshape(slope, factor.shape))
    return None


def _clip(b: Builder, y: Value) -> Value | None:
    """`max(min(x, high), low)`, which may be a hard sigmoid."""
    capped, low = with_number(y, "max") or (operand_of(y, "relu"), 0.0)
    x, high = (capped and with_number(capped, "min")) or (None, 0.0)
    if x is None or x.type.dtype is not DType.FLOAT32 or not low < high:
        return None
    scaled, offset = with_number(x, "add") or (x, 0.0)
    if (low, high, offset) == (0, 1, 0.5) and (found := with_number(scaled, "mul")):
        return b.unary("hard_sigmoid", found[0], float(str(np.float32(found[1]))), offset)
    return b.unary("clip", x, low, high)


def _gelu(b: Builder, y: Value) -> Value | None:
    """`x / 2 * erfc(-x / sqrt(2))`. Any other erfc must keep the digits of its tail."""
    for half, gate in either_way(y, "mul"):
        x, share = with_number(half, "mul") or (None, 0.0)
        scaled = _argument_of_erfc(b, gate) if share == 0.5 else None
        negated, factor = (scaled and with_number(scaled, "mul")) or (None, 0.0)
        is_own = operand_of(negated, "neg") is x and math.isclose(factor, 0.5**0.5, rel_tol=1e-6)
        if x and is_own and x.shape == y.shape:
            return b.unary("gelu", x)
    return None


def _argument_of_erfc(b: Builder, y: Value) -> Value | None:
    head = operands_of(operand_of(y, "mul") or y, "sub")
    x = head and operand_of(operand_of(head[1], "erf"), "clip")
    return x if x and is_same_formula(y, erfc(b, x)) else None


def _embedding(b: Builder, y: Value) -> Value | None:
    """Keras 3 counts negative ids from the end. No target promises that, with a config either."""
    if y.op != ops.Gather(0) or not isinstance(y.node.operands[1].op, ops.Where):
        return None
    table, chosen = y.node.operands
    is_negative, wrapped, ids = chosen.node.operands
    tested, zero = operands_of(is_negative, "less") or (None, None)
    is_wrap = tested is ids and zero and number(zero) == 0
    is_table = table.is_constant and table.weight.origin is Origin.MODEL and table.rank == 2
    if is_wrap and is_table and with_number(wrapped, "add") == (ids, table.shape[0]):
        return b.add(y.op, table, ids)
    return None


def _with_all_true(b: Builder, y: Value) -> Value | None:
    for ones, mask in either_way(y, "and"):
        if filling(ones) == 1:
            return b.broadcast(mask, y.shape, [*ones.node.operands, ones])
    return None


def _without_neutral(b: Builder, y: Value) -> Value | None:
    """At inference a cell's dropout is a mask of ones, and so is a mask that is absent."""
    pairs = [(*pair, n) for fn, n in (("mul", 1), ("add", 0)) for pair in either_way(y, fn)]
    return next((x for x, other, n in pairs if x.shape == y.shape and filling(other) == n), None)


def _mean_by_ones(b: Builder, y: Value) -> Value | None:
    """`divide_no_nan(sum(x), sum(ones_like(x)))`, from tf.keras's GroupNormalization."""
    parts = operands_of(y.node.operands[-1], "div")
    if not parts or not isinstance(op := parts[0].op, ops.Reduce) or op.fn != "sum":
        return None
    (x,), count = parts[0].node.operands, parts[1].node.operands[-1:]
    ones = count[0].node.operands[0] if count and count[0].op == op else None
    is_mean = ones and ones.shape == x.shape and filling(ones) == 1
    return b.add(replace(op, fn="mean"), x) if is_mean else None


def _attention(b: Builder, y: Value) -> Value | None:
    """`softmax(scale * query @ key^T) @ value` by heads, perhaps with a mask or a bias."""
    back = y.op if isinstance(y.op, ops.Transpose) else None
    mixed = y.node.operands[0] if back else y
    if mixed.op != ops.MatMul() or mixed.node.operands[0].op != ops.Softmax(3) or mixed.rank != 4:
        return None
    weights, value = mixed.node.operands
    scores, mask, bias = weights.node.operands[0], None, []
    masked = filling(scores.node.operands[2]) if isinstance(scores.op, ops.Where) else None
    if masked is not None and masked <= _MASKED_SCORE:
        keep, scores, _ = scores.node.operands
        keep = keep.node.operands[0] if isinstance(keep.op, ops.Broadcast) else keep
        mask = ScoreMask(b.cast(keep, DType.FLOAT32), "average")
    elif terms := operands_of(scores, "add"):
        scores, bias = terms[0], [terms[1]]
    scores, scale = _unscaled(scores)
    if scores.op != ops.MatMul() or scores.shape != weights.shape:
        return None
    query, key = scores.node.operands
    if not query.shape[:2] == key.shape[:2] == value.shape[:2]:
        return None
    if isinstance(query.op, ops.Transpose):
        plain, factor = _unscaled(query.node.operands[0])
        query, scale = b.add(query.op, plain), scale * factor
    key = b.move_axis(key, 3, 2)
    if bias:
        result = b.add(ops.Attention(scale), query, key, value, *bias)
    else:
        result = attend(b, query, key, value, scale, mask)
    return b.add(back, result) if back else result


def _unscaled(y: Value) -> tuple[Value, float]:
    if (parts := operands_of(y, "div")) and (divisor := number(parts[1])):
        return parts[0], 1 / divisor
    return with_number(y, "mul") or (y, 1.0)


Idiom = Callable[[Builder, Value], Value | None]
_PRODUCTS = (
    _without_neutral,
    _gelu,
    normalizations.scaled_by_deviation,
    normalizations.into_normalization,
)
_SUMS = (
    _without_neutral,
    _bias,
    normalizations.batch_normalization,
    normalizations.into_normalization,
    _prelu,
)
_RESHAPES = (_dense_on_last_axis, normalizations.normalization_of_rows, _up_sampling)
_IDIOMS: Mapping[str, Sequence[Idiom]] = {
    "Reshape": (*_RESHAPES, _one_reshape, _flatten),
    "Squeeze": (_in_one_dimension, _one_reshape),
    **dict.fromkeys(("ExpandDims", "StridedSlice"), (_one_reshape,)),
    **dict.fromkeys(("Add", "AddV2", "BiasAdd"), _SUMS),
    **dict.fromkeys(("Mul", "RealDiv"), _PRODUCTS),
    **dict.fromkeys(("Einsum", "BatchMatMulV2"), (_attention,)),
    "Pack": (all_steps_at_once,),
    "DivNoNan": (_mean_by_ones,),
    "RFFT": (framing.product_with_frames,),
    "Maximum": (_clip,),
    "GatherV2": (_embedding,),
    "LogicalAnd": (_with_all_true,),
}


def recognized(b: Builder, op: str, y: Value) -> Value:
    """The result of one of TensorFlow's ops, in the simplest form that is known."""
    for idiom in _IDIOMS.get(op, ()):
        with suppress(TypeRuleError, UnsupportedError):  # the simpler op may take less
            y = (not y.is_constant and idiom(b, y)) or y
    return y
