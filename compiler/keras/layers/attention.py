"""Attention and AdditiveAttention: one head, and no projections."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import expect
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.layers.attention_core import (
    EmptyRows,
    ScoreMask,
    all_of,
    as_floats,
    attention_weights,
    band,
    dot_scores,
    with_dropout,
)
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable
from kcc.compiler.keras.stored import Dialect

table = LayerTable()


@table.normalizes("Attention", "AdditiveAttention")
def normalize_attention(config: dict[str, Any], dialect: Dialect) -> None:
    config["zeroes_masked_weights"] = dialect.version >= (3, 16)
    config["passes_mask"] = not (3,) <= dialect.version < (3, 4)


@table.lowers("Attention", "AdditiveAttention")
def attention(layer: Layer, b: Builder, tensors: Sequence[Value]) -> list[Value]:
    expect(isinstance(tensors, Sequence) and len(tensors) in (2, 3), "it takes 2 or 3 tensors")
    query, value, key = (floats(b, tensors[i]) for i in (0, 1, -1))
    query_mask, value_mask = [*layer.masks, None, None][:2]
    mask = _score_mask(layer, b, query, value, value_mask)
    weights = attention_weights(b, _scores(layer, b, query, key), mask)
    result = with_dropout(layer, b, b.matmul(weights, value))
    if query_mask is not None:
        result = b.times(result, b.expand_dims(as_floats(b, query_mask), -1))
    results = [result, weights] if layer.argument("return_attention_scores") else [result]
    layer.output_masks = [query_mask] if layer.get("passes_mask", bool) else None
    return results


def _scores(layer: Layer, b: Builder, query: Value, key: Value) -> Value:
    use_scale = layer.get("use_scale", bool, False)
    if layer.class_name == "AdditiveAttention":
        terms = b.unary("tanh", _pairwise_sums(b, query, key))
        if use_scale:
            terms = b.times(terms, layer.weight("scale", query.shape[-1:]))
        return b.reduce("sum", terms, [-1])
    mode = layer.choice("score_mode", ("dot", "concat"), "dot")
    x = dot_scores(b, query, key) if mode == "dot" else _pairwise_sums(b, query, key)
    if use_scale:
        x = b.times(x, layer.weight("scale", ()))
    if mode == "dot":
        return x
    return b.times(
        b.reduce("sum", b.unary("tanh", x), [-1]), layer.weight("concat_score_weight", ())
    )


def _pairwise_sums(b: Builder, query: Value, key: Value) -> Value:
    return b.plus(b.expand_dims(query, -2), b.expand_dims(key, -3))


def _score_mask(
    layer: Layer, b: Builder, query: Value, value: Value, value_mask: Value | None
) -> ScoreMask | None:
    empty_rows: EmptyRows = "zeros" if layer.get("zeroes_masked_weights", bool) else "average"
    masks = []
    if value_mask is not None:
        if value_mask.rank != 2:
            layer.refuse("its value mask is not (batch, steps); Keras versions disagree on that")
        masks.append(b.expand_dims(as_floats(b, value_mask), -2))
    if layer.get("causal", bool, False) | bool(layer.argument("use_causal_mask")):
        masks.append(band(b, query, value, -2, causal=True, window=None))
    return ScoreMask(all_of(b, masks), empty_rows if value_mask else None) if masks else None
