"""Runs one lowering, and does what is the same for every layer before and after it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from kcc.compiler import limits, ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.keras.dialects.semantics import divides_penalty
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.model import ConfigError, brief, leaves
from kcc.compiler.keras.registry import PLUGIN_LOWERINGS
from kcc.compiler.keras.stored import Dialect
from kcc.compiler.keras.weights.variables import penalty

_TENSOR_ANNOTATIONS: dict[Any, Any] = {Value: Value, "Value": Value, "Value | None": Value | None}
_signature = cache(inspect.signature)


def invoke(
    layer: Layer, b: Builder, arguments: list[Any], dialect: Dialect
) -> tuple[list[Any], list[Value | None]]:
    """The layer's results, and the mask of each."""
    lowering = layer.spec.lowering
    assert lowering is not None
    _check_arguments(layer, lowering.function, arguments)
    start = len(b.added)
    values = list(leaves(lowering.function(layer, b, *arguments)))
    layer.finish()
    gives_objects = layer.spec.takes_objects or layer.spec.traced
    if not values or not (gives_objects or all(isinstance(x, Value) for x in values)):
        layer.refuse("its lowering returns no tensor")
    for node in b.added[start:]:
        if any(isinstance(dim, int) and dim > limits.MAX_SIZE for dim in node.result.shape):
            raise ConfigError(f"it makes a tensor of the absurd shape {brief(node.result.shape)}")
        if layer.training and isinstance(node.op, ops.Dropout | ops.Noise | ops.TrainingEffect):
            effect = node.op.what if isinstance(node.op, ops.TrainingEffect) else "its random draws"
            layer.refuse(
                f"a saved training=True reaches it, so Keras keeps {effect} even in predict(); "
                "--inference compiles it for inference"
            )
    if lowering in PLUGIN_LOWERINGS.values():
        _warn_of_unread_mask(layer, b, b.added[start:], lowering.keeps_mask)
    masks = list(layer.output_masks or ())
    if layer.output_masks is None and lowering.keeps_mask:
        masks = list(layer.masks[:1]) * len(values)
    if regularizer := layer.spec.config.get("activity_regularizer"):
        values = [_penalized(b, value, regularizer, dialect) for value in values]
    if any(x.is_constant and x.weight.folded for node in b.added[start:] for x in node.operands):
        # Lazy arithmetic leaves no node, so training would update its result and not the weights.
        derived = ops.TrainingEffect("the formula that derives its weights")
        values = [b.add(derived, x) if isinstance(x, Value) else x for x in values]
    return values, (masks + [None] * len(values))[: len(values)]


def _warn_of_unread_mask(layer: Layer, b: Builder, added: list[Node], keeps_mask: bool) -> None:
    """Passing a mask on is enough only for a layer that treats each masked position by itself."""
    rank = max((mask.rank for mask in layer.unread_masks()), default=0)
    computed = [node for node in added if node.operands and not node.operands[0].is_constant]
    mixed = (a for node in computed for a in node.op.mixed_axes(*(x.type for x in node.operands)))
    if rank and (not keeps_mask or any(axis < rank for axis in mixed)):
        b.graph.warn(
            f"a mask reaches {layer.spec}, and its lowering does not read it; use layer.masks, or "
            'call layer.ignore("mask") if the Keras layer and those inside it ignore the mask too'
        )


def _check_arguments(layer: Layer, function: Callable[..., Any], arguments: list[Any]) -> None:
    """Checks that the call fits the lowering's signature, with tensors where it annotates them."""
    signature = _signature(function)
    try:
        bound = signature.bind(layer, None, *arguments)
    except TypeError:
        layer.refuse(f"kcc does not know a call of it with {len(arguments)} positional arguments")
    for name, value in bound.arguments.items():
        parameter = signature.parameters[name]
        allowed = _TENSOR_ANNOTATIONS.get(parameter.annotation, object)
        for item in value if parameter.kind is parameter.VAR_POSITIONAL else [value]:
            if not isinstance(item, allowed):
                raise ConfigError(f"it takes one tensor, not {brief(item)}")


def _penalized(b: Builder, value: Any, regularizer: Any, dialect: Dialect) -> Any:
    if not isinstance(value, Value):
        return value
    l1, l2, unsupported = penalty(regularizer)
    if unsupported:
        return b.add(ops.TrainingEffect(f"{unsupported} on its activity"), value)
    return (
        b.add(ops.ActivityPenalty(l1, l2, divides_penalty(dialect)), value) if l1 or l2 else value
    )
