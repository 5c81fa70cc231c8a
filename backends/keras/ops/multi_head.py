"""MultiHeadAttention and GroupedQueryAttention, put together again at their last projection."""

from __future__ import annotations

import json
import math
from functools import partial
from typing import Any, NamedTuple

from kcc.backends.keras.emitter import KerasEmitter, operands_of
from kcc.backends.keras.model import Operation, Tensor
from kcc.backends.keras.ops.attention import (
    TIMES,
    constant_mask,
    dot_operands,
    is_causal,
    with_scores,
)
from kcc.backends.keras.parameters import kernel_and_bias, layer_with, trains_alike
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import static
from kcc.passes.analysis.constants import is_filled_with, scalar_of

_BY_HEAD = ops.Transpose((0, 2, 1, 3))
_GROUPED = ("GroupedQueryAttention", "GroupQueryAttention")


class _Core(NamedTuple):
    """What lies between the projections. The tensors are (batch, heads, steps, depth)."""

    query: Value
    key: Value
    value: Value
    scale: float
    bias: Value | None = None
    weights: Value | None = None
    """The softmax, if the graph has a node for it."""
    dropout: float = 0.0
    live: Value | None = None
    """1 for each query that the mask leaves some key, if one may have none."""
    zeroes_dead_rows: bool = False
    """Whether a query with no key gives zeros, and not the mean of the values."""


def multi_head_attention(e: KerasEmitter, joined: Value) -> Tensor | None:
    """The whole layer, if the current Linear is its last projection and `joined` its heads."""
    if e.source_class not in ("MultiHeadAttention", *_GROUPED) or not (core := _core_of(joined)):
        return None
    found = [_projection_of(e, x) for x in (core.query, core.key, core.value)]
    projections = [node for node in found if node]
    mask = _mask_of(e, core)
    if len(projections) < 3 or mask is None or not (layer := _layer(e, core, projections)):
        return None
    query, key, value = (node.operands[0] for node in projections)
    call = partial(e.call, layer, e.unmasked(query), e.unmasked(value))
    keywords = mask if key is value else mask | {"key": e.unmasked(key)}
    y = with_scores(e, core.weights, partial(call, **keywords))
    if not (core.live and core.dropout and not core.zeroes_dead_rows):
        return y
    # With dropout, today's Keras gives such a query zeros. Equal keys give the mean, as of old.
    mean = call(key=e.function("ZerosLike", e[key]))
    live = e.function("Cast", e.function("GetItem", e[core.live], [slice(None), 0]), dtype="bool")
    return e.function("Where", live, y, mean)


def _core_of(joined: Value) -> _Core | None:
    heads = joined.node.operands[0] if isinstance(joined.op, ops.Reshape) else joined
    if heads.op != _BY_HEAD or joined.rank != 3 or joined.shape[:2] != heads.shape[:2]:
        return None
    x, dropout = heads.node.operands[0], 0.0
    if isinstance(effect := x.op, ops.TrainingEffect) and effect.layer == "Attention":
        x, dropout = x.node.operands[0], json.loads(effect.settings)["dropout"]
    core = _spelt_out(x) if isinstance(x.op, ops.MatMul) else _fused(x)
    if core is None or not math.isclose(
        core.scale**2 * static(core.key.shape[3:])[0], 1, rel_tol=1e-6
    ):
        return None
    return core._replace(dropout=dropout)


def _fused(x: Value) -> _Core | None:
    """An Attention op. Its query, and perhaps its result, may be multiplied by `live`."""
    x, *after = operands_of(x, TIMES) or (x,)
    if not isinstance(x.op, ops.Attention):
        return None
    query, key, value, *bias = x.node.operands
    query, *live = operands_of(query, TIMES) or (query,)
    if after not in ([], live):
        return None
    core = _Core(query, key, value, x.op.scale, bias[0] if bias else None)
    if not live or is_filled_with(live[0], 1):
        return core
    return core._replace(live=live[0], zeroes_dead_rows=bool(after))


def _spelt_out(x: Value) -> _Core | None:
    """The products and the softmax of a layer that returns its scores."""
    weights, value = x.node.operands
    for scores in operands_of(weights, ops.Softmax(3)):
        scores, *bias = operands_of(scores, ops.Binary("add")) or (scores,)
        scaled, key = dot_operands(scores) or (None, None)
        if scaled and key and scaled.op == TIMES and (scale := scalar_of(scaled.node.operands[1])):
            query = scaled.node.operands[0]
            return _Core(query, key, value, scale, bias[0] if bias else None, weights)
    return None


def _projection_of(e: KerasEmitter, x: Value) -> Node | None:
    """The Linear on (batch, steps, features) that was split into these heads."""
    if x.op != _BY_HEAD or not isinstance((split := x.node.operands[0]).op, ops.Reshape):
        return None
    flat = split.node.operands[0]
    if flat.op == ops.Concat(3) and len(set(flat.node.operands)) == 1:  # a group shares each head
        shared = flat.node.operands[0]
        if not isinstance(shared.op, ops.Reshape) or shared.shape[3] != split.shape[3]:
            return None
        flat = shared.node.operands[0]
    fits = flat.op == ops.Linear() and flat.rank == 3 and flat.shape[:2] == split.shape[:2]
    fits = fits and all(map(e.is_inner, (x, split, flat)))
    return flat.node if fits and all(w.is_constant for w in flat.node.operands[1:]) else None


def _mask_of(e: KerasEmitter, core: _Core) -> dict[str, Any] | None:
    """The keywords of the call that have the effect of the bias, if any do."""
    if core.bias is None:
        return None if core.live else {}
    if not core.live and (mask := constant_mask(core.bias)):
        return {"use_causal_mask": True} if is_causal(mask) else {"attention_mask": mask}
    # The bias is d * abs(d), where d is (keep - 1) * the root of the penalty.
    keep = core.bias
    for op in (TIMES, TIMES, ops.Binary("sub")):
        if keep.op != op:
            return None
        keep, last = keep.node.operands
    if scalar_of(last) != 1:
        return None
    if core.live:
        is_keras_rule = core.zeroes_dead_rows == bool(core.dropout)
        can_mend = core.dropout and keep.shape[1] == 1
        if core.live.node.operands != (keep,) or not (is_keras_rule or can_mend):
            return None
    return {"attention_mask": e[keep]}


def _layer(e: KerasEmitter, core: _Core, projections: list[Node]) -> Operation | None:
    """None if the four projections are too unlike to be the parts of one layer."""
    heads, key_dim, value_dim = static([*core.query.shape[1::2], core.value.shape[3]])
    parts = [kernel_and_bias(*node.operands[1:]) for node in (*projections, e.node)]
    weights = [pair for part in parts for pair in part]
    owned = [weight for _, weight in weights]
    if (
        len(set(map(len, parts))) > 1
        or not trains_alike(owned, e.node)
        or any(map(e.is_tied, owned))
    ):
        return None
    stored = {
        role: [w.reshape(*w.shape[:-1], -1, depth) for _, w in part]
        for role, depth, part in zip(
            ("query", "key", "value"), (key_dim, key_dim, value_dim), parts, strict=False
        )
    }
    kernel, *bias = (weight for _, weight in parts[3])
    stored["output"] = [kernel.reshape(heads, value_dim, -1), *bias]
    counts = [stored[role][0].shape[1] for role in ("query", "key", "value")]
    is_as_wide = e.result.shape[-1] == projections[0].operands[0].shape[-1]
    config: dict[str, Any] = {"dropout": core.dropout, "use_bias": bool(bias)}
    if e.source_class in _GROUPED:
        kind, prefix = _GROUPED[0], "_"
        fits = is_as_wide and key_dim == value_dim and counts == [heads, counts[1], counts[1]]
        config |= {"head_dim": key_dim, "num_query_heads": heads, "num_key_value_heads": counts[1]}
    else:
        kind, prefix, fits = e.source_class, "", counts == [heads] * 3
        config |= {"num_heads": heads, "key_dim": key_dim, "value_dim": value_dim}
        config["output_shape"] = None if is_as_wide else kernel.shape[1:]
    variables = {f"{prefix}{role}_dense": tensors for role, tensors in stored.items()}
    return layer_with(kind, e.node, weights, variables, **config) if fits else None
