"""The lowering of a layer whose code is at hand: Python runs it on traced tensors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from kcc.compiler import ops
from kcc.compiler.errors import (
    InternalError,
    KccError,
    TypeRuleError,
    UnsupportedError,
    printable,
)
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.compiler.keras.functions.values import Complex
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.model import ConfigError, leaves, map_leaves
from kcc.compiler.keras.source.script.locations import location_of
from kcc.compiler.keras.source.standins.masking import turns_off
from kcc.compiler.keras.source.standins.session import Trace, current
from kcc.compiler.keras.source.standins.tensor import Tensor, plain, tensors_in, unwrap


def refusal_for(error: Exception) -> UnsupportedError:
    """What the user's code has raised, with its file and line."""
    is_ours = isinstance(error, KccError | TypeRuleError | ConfigError)
    text = str(error) if is_ours else printable(f"{type(error).__name__}: {error}")
    where = location_of(error)
    refusal = UnsupportedError(f"{where}: {text}" if where and where not in text else text)
    refusal.__cause__ = error
    return refusal


@contextmanager
def traced(layer: Layer, b: Builder) -> Iterator[Trace]:
    """Within it the user's code builds ops with `b`, and whatever fails is the layer's refusal."""
    session = current()
    outer, trace = session.trace, Trace(layer, b, layer.spec, layer.training)
    session.trace = trace
    try:
        yield trace
        if trace.refusals:
            raise trace.refusals[0]
    except InternalError:
        raise
    except Exception as error:
        layer.spec.built = False
        first = trace.refusals[0] if trace.refusals else error
        raise refusal_for(first) from first
    finally:
        session.trace = outer


def lower_traced(layer: Layer, b: Builder, *arguments: Any) -> list[Value | Complex]:
    spec, instance = layer.spec, layer.spec.instance
    layer.settings()
    values = [x for x in leaves(arguments) if isinstance(x, Value | Complex)]
    masks = dict(zip(values, layer.masks, strict=False))
    keywords = layer.arguments()
    masks |= {x: layer.mask_of(key) for key, x in keywords.items() if isinstance(x, Value)}
    keywords.pop("training", None)  # `layer.training` says what Keras makes of it
    if not any(leaves(keywords.get("mask"))) and not turns_off(keywords, current().dialect):
        keywords.pop("mask", None)

    def tensor(x: Any) -> Any:
        if not isinstance(x, Value | Complex):
            return x
        mask = masks.get(x)
        return Tensor(x, None if mask is None else Tensor(mask))

    args, kwargs = map_leaves(tensor, (arguments, keywords))
    if spec.parent and spec.parent.class_name == "Bidirectional" and len(args[0]) == 1:
        args = tuple(args[0])
    masked = [x for x in tensors_in((args, kwargs)) if x._keras_mask is not None]
    with traced(layer, b) as trace:
        returned = plain(instance(*args, **kwargs))
        c = current().context()
        results = list(leaves(returned))
        if any(x is None for x in results):
            layer.refuse("it returns None in place of a tensor")
        held = [x if isinstance(x, Complex) else c.tensor(x) for x in unwrap(c, results)]
        layer.output_masks = [
            None if mask is None else b.cast(c.tensor(unwrap(c, mask)), DType.BOOL)
            for mask in (getattr(x, "_keras_mask", None) for x in results)
        ]
    layer.erases_masks = bool(masked) and all(x._keras_mask is None for x in masked)
    if isinstance(returned, dict) and len(returned) == len(held):
        spec.result_names = sorted(map(str, returned))
    if trace.training_effect:
        mark = partial(b.add, ops.TrainingEffect(trace.training_effect))
        return [
            mark(x) if isinstance(x, Value) else Complex(mark(x.real), x.imaginary) for x in held
        ]
    return held
