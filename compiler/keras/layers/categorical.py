"""Layers that turn numbers into ids, and ids into indicator vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, expect
from kcc.compiler.keras.builders.casts import as_ids, floats
from kcc.compiler.keras.builders.hashing import hashed
from kcc.compiler.keras.builders.integers import bucket_of, floor_divide, look_up
from kcc.compiler.keras.layers.common import numbers, tensor_list
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable

table = LayerTable()

_MISSING = -2


def _encode(
    layer: Layer, b: Builder, ids: Value, depth: int, weights: Value | None = None
) -> Value:
    if layer.get("sparse", bool, False):
        layer.refuse("its result is a sparse tensor")
    mode = layer.get("output_mode", str, "int")
    if mode == "int":
        return ids
    if mode == "one_hot":
        return b.add(ops.OneHot(depth), b.squeeze(ids, -1) if ids.shape[1:][-1:] == (1,) else ids)
    if mode not in ("multi_hot", "binary", "count"):
        layer.refuse(f"kcc does not know the output mode {mode!r}")
    hot = b.add(ops.OneHot(depth), ids)
    if weights is not None:
        hot = b.times(hot, b.expand_dims(floats(b, weights), -1))
    return b.reduce("sum" if mode == "count" else "max", hot, [min(ids.rank - 1, 1)])


@table.lowers("CategoryEncoding")
def category_encoding(layer: Layer, b: Builder, x: Value, weights: Value | None = None) -> Value:
    weights = layer.argument("count_weights", weights)
    return _encode(layer, b, as_ids(b, x), layer.size("num_tokens"), weights)


@table.lowers("Discretization")
def discretization(layer: Layer, b: Builder, x: Value) -> Value:
    layer.ignore("num_bins", "epsilon")  # for `adapt`
    boundaries = numbers(layer, "bin_boundaries")
    if boundaries is None:
        layer.refuse("its config has no boundaries; rebuild it with `bin_boundaries`")
    expect(boundaries.ndim == 1 and boundaries.size > 0, "its boundaries are not a list")
    ids = bucket_of(b, floats(b, x), boundaries)
    return _encode(layer, b, ids, len(boundaries) + 1)


@table.lowers("IntegerLookup")
def integer_lookup(layer: Layer, b: Builder, x: Value) -> Value:
    layer.ignore("vocabulary_dtype", "vocabulary_size", "has_input_vocabulary", "idf_weights")
    layer.ignore("salt")  # it counts only with several buckets
    vocabulary = None
    if not isinstance(layer.get("vocabulary", object, None), str):
        vocabulary = numbers(layer, "vocabulary", np.int64)
    if vocabulary is None or vocabulary.ndim != 1 or not vocabulary.size:
        layer.refuse("its config has no vocabulary; rebuild it with `vocabulary` as a list")
    mask_token, unknown = layer.get("mask_token", int, None), layer.get("oov_token", int, -1)
    buckets = layer.get("num_oov_indices", int, 1)
    method = layer.choice("oov_method", ("floormod", "farmhash"), "floormod")
    mask_slots = int(mask_token is not None and layer.get("output_mode", str, "int") == "int")
    first = mask_slots + buckets
    tokens = vocabulary.tolist()
    if first <= len(tokens) and tokens[:first] == [mask_token] * mask_slots + [unknown] * buckets:
        tokens = tokens[first:]
    mapping = {token: first + position for position, token in enumerate(tokens)}
    if mask_token is not None:
        mapping[mask_token] = 0 if mask_slots else -1
    x = b.cast(x, DType.INT64)
    if layer.get("invert", bool, False):
        ids = look_up(b, x, {id_: token for token, id_ in mapping.items()}, unknown)
    elif buckets <= 1:
        ids = look_up(b, x, mapping, mask_slots if buckets else -1)
    else:
        ids = look_up(b, x, mapping, _MISSING)
        if method == "floormod":
            bucket = b.minus(x, b.times(floor_divide(b, x, buckets), buckets))
        else:
            bucket = hashed(b, _text_hash(layer, buckets), [x])
        ids = b.where(b.binary("equal", ids, _MISSING), b.plus(bucket, mask_slots), ids)
    depth, padded = layer.get("max_tokens", int, 0), layer.get("pad_to_max_tokens", bool, False)
    return _encode(layer, b, ids, depth if padded else first + len(tokens))


@table.lowers("Hashing")
def hashing(layer: Layer, b: Builder, x: Value) -> Value:
    bins, masked = layer.size("num_bins"), layer.get("mask_value", object, None)
    if x.type.dtype is DType.BOOL or not isinstance(masked, int | float | None):
        layer.refuse("it hashes something other than numbers")
    if masked is None or bins == 1:
        return _encode(layer, b, hashed(b, _text_hash(layer, bins), [x]), bins)
    ids = b.plus(hashed(b, _text_hash(layer, bins - 1), [x]), 1)
    expect(abs(masked) < 1 << 63, f"it masks {masked}")
    wide = x if x.type.dtype is DType.FLOAT32 else b.cast(x, DType.INT64)
    return _encode(layer, b, b.where(b.binary("not_equal", wide, masked), ids, 0), bins)


@table.lowers("HashedCrossing")
def hashed_crossing(layer: Layer, b: Builder, tensors: Any) -> Value:
    bins = layer.size("num_bins")
    return _encode(layer, b, hashed(b, ops.Hash("cross", bins), tensor_list(tensors)), bins)


def _text_hash(layer: Layer, bins: int) -> ops.Hash:
    salt = layer.get("salt", object, None)
    if salt is None:
        return ops.Hash("farm", bins)
    key = tuple(salt) if isinstance(salt, list) else (salt, salt)
    expect(all(isinstance(n, int) and abs(n) < 1 << 63 for n in key), "its salt is not integers")
    return ops.Hash("sip", bins, key)
