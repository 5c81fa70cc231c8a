"""What every layer made of known functions does before and after calling them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kcc.compiler.errors import DynamicSizeError, TypeRuleError, UnsupportedError, cause_of
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.semantics import Semantics
from kcc.compiler.keras.functions.table import MISFITS
from kcc.compiler.keras.functions.values import Complex, Sizes, describe, is_tensor, refuse
from kcc.compiler.keras.lowering.layer import Layer


@contextmanager
def lowering(layer: Layer, b: Builder, way_out: str = "") -> Iterator[Context]:
    """The context for one layer's functions. What goes wrong in it is the layer's refusal."""
    try:
        yield (c := Context(b, layer.get("semantics", Semantics, Semantics())))
        layer.casts |= c.casts
    except (UnsupportedError, TypeRuleError) as error:
        advice = "" if cause_of(error, DynamicSizeError) else way_out
        raise UnsupportedError(f"{error}{advice}") from error
    except MISFITS:
        layer.refuse("its configuration or its arguments are not what Keras writes")


def results(c: Context, result: Any) -> list[Value | Sizes | Complex | Array]:
    """A function's result as a layer's, flattened as Keras does."""
    found: list[Value | Sizes | Complex | Array] = []
    if isinstance(result, dict):
        result = [result[key] for key in sorted(result)]
    for x in c.leaves(result):
        if not is_tensor(x) and not isinstance(x, int | float | Complex):
            refuse(f"it returns {describe(x)}, not a tensor")
        if isinstance(x, Value):
            found.append(c.mark_training(x))
        else:
            found.append(x if isinstance(x, Sizes | Complex) else c.array(x))
    if not found:
        refuse("it returns no tensor")
    return found


def carried_masks(
    layer: Layer, c: Context, inputs: Sequence[Any], result: Any, untouched: bool
) -> list[Value | None]:
    """The masks of a function's results: none, but for an input that is handed straight back.

    Such a tensor may still hold its mask. That is certain only if it is `untouched`, since some
    functions that change nothing return their argument, and others a copy.
    """
    tensors = [x for x in c.leaves(inputs) if isinstance(x, Value)]
    aligned = len(tensors) == len(layer.masks)
    given = layer.masks if aligned else [next(filter(None, layer.masks), None)] * len(tensors)
    masked = {x: mask for x, mask in zip(tensors, given, strict=True) if mask is not None}
    masks = [masked.get(x) if isinstance(x, Value) else None for x in c.leaves(result)]
    if c.semantics.tensors_carry_masks is False:
        return [None] * len(masks)
    if any(masks) and not (untouched and aligned and c.semantics.tensors_carry_masks):
        refuse(
            "it leaves a masked tensor as it is, and whether Keras keeps the mask is not certain"
        )
    return masks
