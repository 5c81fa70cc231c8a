"""Attention as `keras.ops`, and the layers of one head: Attention and AdditiveAttention."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kcc.backends.common.op_table import OpTable
from kcc.backends.keras.emitter import KerasEmitter, operands_of
from kcc.backends.keras.model import Tensor
from kcc.backends.keras.parameters import layer_with
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import Shape
from kcc.compiler.ir.weights import Weight
from kcc.passes.analysis.constants import is_synthetic

table = OpTable()

TIMES = ops.Binary("mul")
_PLUS = ops.Binary("add")
_ONE_HEAD = ("Attention", "AdditiveAttention")
_MASKED_SCORE = -1e9


@table.op(ops.Attention)
def attention(op: ops.Attention, e: KerasEmitter, *operands: Value) -> Tensor:
    return _attend(e, e.node)


def _attend(e: KerasEmitter, node: Node, dropout: float = 0.0) -> Tensor:
    assert isinstance(node.op, ops.Attention)
    query, key, value, *bias = node.operands
    scaled = e.function("Multiply", e[query], node.op.scale)
    scores = e.function("Matmul", scaled, e.function("Transpose", e[key], axes=(0, 1, 3, 2)))
    scores = e.function("Add", scores, *bias) if bias else scores
    weights = e.function("Softmax", scores, axis=-1)
    weights = e.layer("Dropout", weights, rate=dropout) if dropout else weights
    return e.function("Matmul", weights, e[value])


def with_dropped_weights(e: KerasEmitter, x: Value, dropout: float) -> Tensor | None:
    """The weighted sum that gave `x` once more, with dropout on its weights."""
    if (layer := e[x].call.operation).kind in _ONE_HEAD:
        return e.redo(x, operation=layer.having(dropout=dropout))
    if isinstance(x.op, ops.Attention):
        return _attend(e, x.node, dropout)
    if isinstance(x.op, ops.MatMul):
        weights, value = x.node.operands
        return e.function("Matmul", e.layer("Dropout", weights, rate=dropout), e[value])
    if x.op == TIMES and (inner := with_dropped_weights(e, x.node.operands[0], dropout)):
        return e.function("Multiply", inner, x.node.operands[1])
    return None


def constant_mask(bias: Value) -> Weight | None:
    """The mask that a constant term of the scores stands for, if it leaves each query a key."""
    if not (bias.is_constant and is_synthetic(bias)):
        return None
    data = bias.weight.read()
    keep = data == 0
    fits = (keep | (data <= _MASKED_SCORE)).all() and keep.any(axis=-1).all()
    return Weight.of(keep) if fits else None


def is_causal(mask: Weight) -> bool:
    queries, keys = mask.shape[-2:]
    return min(queries, keys) > 1 and bool((mask.read() == np.tri(queries, keys)).all())


def dot_operands(scores: Value) -> tuple[Value, ...]:
    """The query and the key, if the scores are `query @ key^T`."""
    query, flipped = operands_of(scores, ops.MatMul()) or (scores, scores)
    swap = ops.Transpose((*range(scores.rank - 2), scores.rank - 1, scores.rank - 2))
    return (query, *flipped.node.operands) if flipped is not scores and flipped.op == swap else ()


def one_head_attention(e: KerasEmitter, weights: Value, value: Value) -> Tensor | None:
    """The whole layer, if this product is its last and it has no mask but a causal one."""
    if e.source_class not in _ONE_HEAD or weights.op != ops.Softmax(2) or value.rank != 3:
        return None
    (scores,) = weights.node.operands
    keywords: dict[str, Any] = {}
    if scores.op == _PLUS:
        scores, bias = scores.node.operands
        if not (mask := constant_mask(bias)) or not is_causal(mask):
            return None
        keywords["use_causal_mask"] = True
    is_additive = e.source_class == "AdditiveAttention"
    if is_additive:
        (scores,) = operands_of(scores, ops.Reduce("sum", (3,))) or (scores,)
    scores, *scale = operands_of(scores, TIMES) or (scores,)
    pair = _summed_operands(scores) if is_additive else dot_operands(scores)
    shape = scores.shape[3:] if is_additive else ()
    if not pair or not all(_is_scale(e, x, shape) for x in scale):
        return None
    stored = [x.weight.reshape(-1) if is_additive else x.weight[0, 0, 0] for x in scale]
    owned = [("scale", x.weight) for x in scale]
    layer = layer_with(e.source_class, e.node, owned, {"": stored}, use_scale=bool(scale))
    query, key = pair
    tensors = [e.unmasked(x) for x in ((query, value) if key is value else (query, value, key))]
    return with_scores(e, weights, lambda **more: e.call(layer, tensors, **keywords, **more))


def _is_scale(e: KerasEmitter, x: Value, shape: Shape) -> bool:
    return x.is_constant and x.shape == (1, 1, 1, *shape) and not e.is_tied(x.weight)


def _summed_operands(terms: Value) -> tuple[Value, ...]:
    """The query and the key, if the terms are `tanh(query + key)` for each pair of steps."""
    (sums,) = operands_of(terms, ops.Unary("tanh")) or (terms,)
    pair = operands_of(sums, _PLUS) if sums is not terms and sums.rank == 4 else ()
    if not pair or not all(isinstance(x.op, ops.Reshape) for x in pair):
        return ()
    query, key = (x.node.operands[0] for x in pair)
    shapes = [(*query.shape[:2], 1, *query.shape[2:]), (key.shape[0], 1, *key.shape[1:])]
    return (query, key) if [x.shape for x in pair] == shapes else ()


def with_scores(e: KerasEmitter, weights: Value | None, call: Callable[..., Tensor]) -> Tensor:
    """Makes the call, and has it return the attention weights too if something else reads them."""
    if weights is None or e.graph.has_one_use(weights):
        return call()
    y = call(return_attention_scores=True)
    e.tensors[weights] = y._replace(position=1)
    return y
