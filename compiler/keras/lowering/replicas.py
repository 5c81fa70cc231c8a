"""Undoes `multi_gpu_model`, which calls one model on each part of the batch."""

from __future__ import annotations

from typing import Any

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.keras.model import Call, LayerSpec, ModelSpec, Ref, leaves, map_leaves

# The globals and attributes that Keras's `get_slice` has used, in any release.
_NAMESPACES = {"K", "tf", "array_ops", "compat", "v1"}
_FUNCTIONS = ({"shape", "concatenate", "slice"}, {"shape", "concat", "slice"})


def merge_replicas(model: ModelSpec) -> ModelSpec | None:
    """The model with one call on the whole batch; None if `multi_gpu_model` did not make it."""
    joins = list(dict.fromkeys(end.ref.call for end in model.outputs))
    replicas = _replicas(joins[0])
    if not replicas or any(_replicas(join) != replicas for join in joins):
        return None
    wholes = [_unsliced(call, part, len(replicas)) for part, call in enumerate(replicas)]
    if wholes[0] is None or any(whole != wholes[0] for whole in wholes):
        return None
    slices = {ref.call for call in replicas for ref in leaves(call.arguments)}
    if set(model.calls) != {*slices, *replicas, *joins}:
        return None
    replicas[0].arguments = wholes[0]
    for join in joins:  # it stays, since it has the output's name
        join.arguments = [join.arguments[0][:1]]
    dropped = {call.layer for call in slices}
    layers = [layer for layer in model.layers if layer not in dropped]
    return ModelSpec(layers, [replicas[0], *joins], model.inputs, model.outputs)


def _replicas(join: Call) -> list[Call]:
    """The calls of one model, if `join` concatenates the same result of each along the batch."""
    if join.layer.class_name != "Concatenate" or join.layer.config.get("axis") != 0:
        return []
    parts = join.arguments[0] if len(join.arguments) == 1 else None
    if not isinstance(parts, list) or not all(isinstance(part, Ref) for part in parts):
        return []
    is_one_result = len({(part.call.layer, part.index) for part in parts}) == 1
    return [part.call for part in parts] if is_one_result and parts[0].call.layer.model else []


def _unsliced(replica: Call, part: int, parts: int) -> Any:
    """The call's arguments before they were sliced, or None unless each is this part of one."""
    refs = list(leaves(replica.arguments))
    if any(value is not None for value in replica.keywords.values()) or not all(
        isinstance(ref, Ref)
        and len(ref.call.arguments) == 1
        and _takes_part(ref.call.layer, part, parts)
        for ref in refs
    ):
        return None
    return map_leaves(lambda ref: ref.call.arguments[0], replica.arguments)


def _takes_part(layer: LayerSpec, part: int, parts: int) -> bool:
    from kcc.compiler.keras.bytecode.decode import decode_text

    stored = layer.config.get("function")
    if isinstance(stored, dict):
        stored = stored.get("items")
    text = stored[0] if isinstance(stored, list) and stored else None
    if layer.class_name != "Lambda" or not isinstance(text, str):
        return False
    if layer.config.get("arguments") != {"i": part, "parts": parts}:
        return False
    try:
        code = decode_text(text).code
    except UnsupportedError:
        return False
    has_its_locals = {"batch_size", "step", "stride", "start"} <= set(code.variables)
    return has_its_locals and set(code.names) - _NAMESPACES in _FUNCTIONS
