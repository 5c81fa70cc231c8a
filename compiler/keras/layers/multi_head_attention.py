"""MultiHeadAttention and GroupedQueryAttention."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Dim, DType, Shape, expect, inverse, product
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.builders.einsum import project
from kcc.compiler.keras.dialects.semantics import ATTENTION_ERASES_MASKS_SINCE, ZEROED_SOFTMAX_SINCE
from kcc.compiler.keras.dialects.values import as_array
from kcc.compiler.keras.layers.attention_core import (
    EmptyRows,
    ScoreMask,
    all_of,
    as_floats,
    attend,
    attention_weights,
    band,
    dot_scores,
    with_dropout,
)
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable
from kcc.compiler.keras.stored import Dialect

table = LayerTable()

_GROUPED = ("GroupedQueryAttention", "GroupQueryAttention")
_TENSORS = ("query", "value", "key")


@table.normalizes("MultiHeadAttention", *_GROUPED)
def normalize_heads(config: dict[str, Any], dialect: Dialect) -> None:
    config["reads_masks"] = dialect.version >= (2, 10)
    config["softmax_zeroes_masked"] = dialect.version >= ZEROED_SOFTMAX_SINCE


@table.normalizes("MultiHeadAttention")
def normalize_multi_head(config: dict[str, Any], dialect: Dialect) -> None:
    config["takes_masks_away"] = dialect.version >= ATTENTION_ERASES_MASKS_SINCE


@dataclass(frozen=True)
class _Heads:
    count: int
    key_count: int
    key_dim: int
    value_dim: int
    output_shape: Shape
    axes: tuple[int, ...]
    """The axes attended over, in a tensor of shape (batch, ..., heads, depth)."""


@dataclass(frozen=True)
class _Call:
    query: Value
    value: Value
    key: Value
    masks: dict[str, Value]
    """The masks of "query", "value" and "key", for those that have one."""


@table.lowers("MultiHeadAttention")
def multi_head_attention(layer: Layer, b: Builder, *tensors: Value | None) -> list[Value]:
    layer.ignore("query_shape", "key_shape", "value_shape", "softmax_robust_masking")
    call = _bind(layer, b, tensors)
    rank = call.query.rank
    # Keras counts a negative axis after it has split the features into heads.
    axes = tuple(
        a % (rank + 1) for a in layer.ints("attention_axes", default=[*range(1, rank - 1)])
    )
    if len(set(axes)) != len(axes) or not all(0 < axis < rank - 1 for axis in axes):
        layer.refuse(f"attention over axes {axes} includes the batch or the heads")
    count, key_dim = layer.size("num_heads"), layer.size("key_dim")
    value_dim = layer.size("value_dim", key_dim)
    output_shape = layer.ints("output_shape", default=()) or call.query.shape[-1:]
    return _lower(layer, b, call, _Heads(count, count, key_dim, value_dim, output_shape, axes))


@table.lowers(*_GROUPED)
def grouped_query_attention(layer: Layer, b: Builder, *tensors: Value | None) -> list[Value]:
    call = _bind(layer, b, tensors)
    count, key_count = layer.size("num_query_heads"), layer.size("num_key_value_heads")
    expect(count % key_count == 0, f"{count} heads cannot share {key_count}")
    depth = layer.size("head_dim")
    return _lower(
        layer, b, call, _Heads(count, key_count, depth, depth, call.query.shape[-1:], (1,))
    )


def _bind(layer: Layer, b: Builder, positional: Sequence[Value | None]) -> _Call:
    """The three tensors and their masks, whether they came by position or by keyword."""
    if len(positional) > len(_TENSORS):
        layer.refuse("arguments after the key must be given by keyword")
    reads_masks = layer.get("reads_masks", bool)
    takes_masks = layer.erases_masks = layer.get("takes_masks_away", bool, False)
    tensors: dict[str, Value] = {}
    masks = {}
    for position, name in enumerate(_TENSORS):
        by_position = position < len(positional)
        tensor = positional[position] if by_position else layer.argument(name)
        given = layer.argument(f"{name}_mask")
        if tensor is None:
            expect(name == "key", f"it has no {name}")
            tensor, carried = tensors["value"], None
        else:
            carried = layer.masks[position] if by_position else layer.mask_of(name)
        mask = carried if name == "query" and takes_masks else given or carried
        tensors[name] = floats(b, tensor)
        if mask is not None and reads_masks:
            expect(isinstance(mask, Value), f"its {name}_mask is no tensor")
            masks[name] = b.cast(mask, DType.BOOL)
    return _Call(tensors["query"], tensors["value"], tensors["key"], masks)


def _lower(layer: Layer, b: Builder, call: _Call, heads: _Heads) -> list[Value]:
    layer.ignore("flash_attention")
    query = _dense(layer, b, "query", call.query, 1, (heads.count, heads.key_dim))
    key = _dense(layer, b, "key", call.key, 1, (heads.key_count, heads.key_dim))
    gate = None
    if layer.get("use_gate", bool, False):
        gate = _dense(layer, b, "gate", call.query, 1, (heads.count, heads.value_dim))
    value = _dense(layer, b, "value", call.value, 1, (heads.key_count, heads.value_dim))
    key, value = (_repeat_heads(b, x, heads.count // heads.key_count) for x in (key, value))
    mixed, *scores = _mix(layer, b, call, heads, query, key, value)
    if gate is not None:
        mixed = b.times(mixed, b.unary("sigmoid", gate))
    layer.output_masks = [call.masks.get("query"), *(None for _ in scores)]
    return [_dense(layer, b, "output", mixed, 2, heads.output_shape), *scores]


def _dense(layer: Layer, b: Builder, role: str, x: Value, axes: int, units: Shape) -> Value:
    kernel = layer.weight(f"{role}_dense/kernel", (*x.shape[-axes:], *units))
    bias = None
    if layer.get("use_bias", bool, True):
        bias = layer.weight(f"{role}_dense/bias", units).reshape(-1)
    return project(b, x, b.constant(kernel), axes, bias)


def _repeat_heads(b: Builder, x: Value, times: int) -> Value:
    """Repeats each head of (batch, steps, heads, depth), with the copies side by side."""
    if times == 1:
        return x
    return b.reshape(b.concat([x] * times, -1), (*x.shape[:2], x.shape[2] * times, x.shape[3]))


def _mix(
    layer: Layer, b: Builder, call: _Call, heads: _Heads, query: Value, key: Value, value: Value
) -> list[Value]:
    """The attended values as (batch, ..., heads, depth), then the scores if they are asked for."""
    apart = [axis for axis in range(query.rank - 1) if axis not in heads.axes]
    perm = (*apart, *heads.axes, query.rank - 1)
    leading = [query.shape[axis] for axis in apart]
    rows, columns = ([x.shape[axis] for axis in heads.axes] for x in (query, key))
    like = [query, key]

    def by_head(x: Value, steps: Sequence[Dim]) -> Value:
        shape = (product(leading[:-1]), heads.count, product(steps), x.shape[-1])
        return b.reshape(b.transpose(x, perm), shape)

    operands = by_head(query, rows), by_head(key, columns), by_head(value, columns)
    wants_scores = bool(layer.argument("return_attention_scores"))
    dropout = layer.get("dropout", float, 0.0)
    empty_rows = _empty_rows(layer, heads, fused=query.rank == 4 and not (wants_scores or dropout))
    mask = _score_mask(layer, b, call, empty_rows)
    if mask is not None:
        groups = (leading[:-1], leading[-1:], rows, columns)
        mask = ScoreMask(_mask_by_head(b, mask.keep, groups, like), mask.empty_rows)
    scale = heads.key_dim**-0.5
    if wants_scores or (mask is not None and mask.empty_rows == "sum"):
        weights = attention_weights(
            b, dot_scores(b, b.times(operands[0], scale), operands[1]), mask
        )
        mixed = b.matmul(weights, operands[2])
    else:
        mixed = attend(b, *operands, scale, mask)
    mixed = b.reshape(with_dropout(layer, b, mixed), (*leading, *rows, heads.value_dim), like)
    scores = [b.reshape(weights, (*leading, *rows, *columns), like)] if wants_scores else []
    return [b.transpose(mixed, inverse(perm)), *scores]


def _empty_rows(layer: Layer, heads: _Heads, fused: bool) -> EmptyRows:
    """Keras's fused attention bypasses its Softmax layer, which treats masks differently."""
    if layer.get("softmax_zeroes_masked", bool) and not fused:
        return "zeros"
    # Over several axes Keras computes exp(x - logsumexp(x)). Beside the penalty of 1e9 the
    # difference rounds to 0, so each weight is 1.
    return "sum" if len(heads.axes) > 1 else "average"


def _score_mask(layer: Layer, b: Builder, call: _Call, empty_rows: EmptyRows) -> ScoreMask | None:
    masks = [
        b.expand_dims(as_floats(b, mask), -1 if name == "query" else -2)
        for name, mask in call.masks.items()
    ]
    if (given := layer.argument("attention_mask")) is not None:
        given = given if isinstance(given, Value) else as_array(given)  # Keras 2 saves lists
        expect(isinstance(given, Value | np.ndarray), "its attention_mask is no tensor")
        masks.append(as_floats(b, b.constant(given)))
    causal, window = bool(layer.argument("use_causal_mask")), layer.get("sliding_window", int, None)
    may_be_empty = bool(masks or (window and call.query.shape[1] != call.value.shape[1]))
    if causal or window:
        masks.append(band(b, call.query, call.value, 1, causal, window))
    return ScoreMask(all_of(b, masks), empty_rows if may_be_empty else None) if masks else None


def _mask_by_head(
    b: Builder, keep: Value, groups: Sequence[Sequence[Dim]], like: Sequence[Value]
) -> Value:
    """A mask for scores whose axes are these groups of sizes, with one axis for each group."""
    rank, attended = sum(map(len, groups)), 2 * len(groups[-1])
    expect(attended <= keep.rank <= rank, f"a mask of shape {keep.shape} does not fit the scores")
    sizes = [*keep.shape[: keep.rank - attended], *[1] * (rank - keep.rank)]
    sizes += keep.shape[keep.rank - attended :]
    keep, remaining = b.reshape(keep, sizes), iter(sizes)
    own = [[next(remaining) for _ in group] for group in groups]
    whole = [
        mine if len(mine) == 1 or product(mine) == 1 else group
        for mine, group in zip(own, groups, strict=True)
    ]
    keep = b.broadcast(keep, [size for group in whole for size in group], like)
    return b.reshape(keep, [product(group) for group in whole])
