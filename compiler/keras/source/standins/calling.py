"""What Keras does around a layer's `call`: it builds the layer, and passes masks and the mode."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from kcc.compiler.keras.model import leaves, map_leaves
from kcc.compiler.keras.source.script.unknown import require_known
from kcc.compiler.keras.source.standins import masking
from kcc.compiler.keras.source.standins.session import Trace, current
from kcc.compiler.keras.source.standins.tensor import Tensor, call_function, plain, tensors_in


def call_own(layer: Any, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs the `call` of a layer of the user's."""
    signature = inspect.signature(layer.call)
    parameters = signature.parameters
    is_keras_3 = current().dialect.version >= (3,)
    takes_any = current().dialect.in_tensorflow and any(
        p.kind is p.VAR_KEYWORD for p in parameters.values()
    )
    args, kwargs = (*map_leaves(_as_tensor, args[:1]), *args[1:]), dict(kwargs)
    if is_keras_3 and "float" not in str(layer.dtype) and getattr(layer, "autocast", True):
        args, kwargs = map_leaves(partial(_autocast, layer.dtype), (args, kwargs))
    context: dict[str, Any] = {
        k: kwargs.pop(k) for k in ("training", "mask") if k in kwargs and k not in parameters
    }
    bound = signature.bind_partial(*args, **kwargs)  # Keras may supply the rest
    first = args[0] if args else next(iter(bound.arguments.values()), None)
    given = {**context, **bound.arguments}
    tensors = {name: x for name, x in bound.arguments.items() if tensors_in(x)}

    def supply(name: str, value: Any) -> None:
        if name in parameters:
            bound.arguments[name] = value
        elif takes_any or (
            name in context and any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        ):
            extra[name] = value

    extra: dict[str, Any] = {}
    training = mode_of(given.get("training"), trace)
    passes_mode = not current().dialect.standalone or "training" in given
    if passes_mode and ("training" in parameters or takes_any or "training" in context):
        supply("training", bool(training))
    if "training" in (*parameters, *extra) and not layer.call.__module__.startswith("kcc."):
        current().acts_in_training("code that may act differently in training")

    mask = given.get("mask")
    is_off = masking.turns_off(given, current().dialect)
    if _is_mask(mask) or "mask" in context or is_off:
        supply("mask", mask)
    elif is_keras_3 and len(tensors) > 1:
        for name, x in tensors.items():
            if given.get(f"{name}_mask") is None:
                supply(f"{name}_mask", masks_of(x))
    elif is_keras_3 and tensors:
        supply("mask", masks_of(*tensors.values()))
    elif _is_mask(masks_of(first)):
        supply("mask", masks_of(first))
    mask = mask if _is_mask(mask) or is_off else masks_of(first)
    for name, absent in (("training", bool(training)), ("mask", None)):
        if name in parameters and parameters[name].default is parameters[name].empty:
            bound.arguments.setdefault(name, absent)

    with _inside(trace, trace.spec_of(layer), training):
        if not layer.built:
            _build(layer, trace, first, tensors)
        before = {k: x for k, x in vars(layer).items() if isinstance(x, int | float)}
        outputs = layer.call(*bound.args, **bound.kwargs, **extra)
        _warn_of_changes(layer, before, trace)
        require_known(outputs, f"the result of {type(layer).__name__}")
        if layer._supports_masking or current().dialect.standalone:
            _set_masks(layer, first, outputs, mask)
        trace.spec.built = True
    return outputs


def takes_mode(layer: Any) -> bool:
    """Whether tf.keras gives `training` to its `call`."""
    parameters = inspect.signature(layer.call).parameters.values()
    return any(p.name == "training" or p.kind is p.VAR_KEYWORD for p in parameters)


def _warn_of_changes(layer: Any, before: dict[str, Any], trace: Trace) -> None:
    """A counter or a flag may make the next call another one than that which was traced."""
    for name, old in before.items():
        new = vars(layer).get(name)
        is_changed = isinstance(new, int | float) and repr(new) != repr(old)
        if is_changed and name not in ("built", "supports_masking"):
            trace.b.graph.warn(
                f"the call() of {type(layer).__name__} changes its attribute {name!r}, and kcc "
                f"compiles the call that finds {old} there. If later calls compute something "
                "else, give the attribute their value in __init__()"
            )


def mode_of(given: Any, trace: Trace) -> bool | None:
    """None leaves the mode to `fit` and `predict`."""
    if given is None:
        return trace.training
    return None if given and trace.layer.parser.options.inference else bool(given)


def masks_of(structure: Any) -> Any:
    return map_leaves(lambda x: x._keras_mask if isinstance(x, Tensor) else None, plain(structure))


def shapes_of(structure: Any) -> Any:
    return map_leaves(lambda x: x.static_shape if isinstance(x, Tensor) else None, plain(structure))


def _as_tensor(x: Any) -> Any:
    return call_function("ops.convert_to_tensor", x) if isinstance(x, np.ndarray) else x


def _autocast(dtype: str, x: Any) -> Any:
    """Keras 3 casts floats to a layer's dtype, even if that is of integers."""
    is_float = isinstance(x, Tensor) and x.dtype.is_floating
    return call_function("ops.cast", x, dtype) if is_float else x


def _is_mask(structure: Any) -> bool:
    return any(x is not None for x in leaves(plain(structure)))


@contextmanager
def _inside(trace: Trace, spec: Any, training: bool | None) -> Iterator[None]:
    outer = trace.spec, trace.training
    trace.spec, trace.training = spec, training
    try:
        yield
    finally:
        trace.spec, trace.training = outer


def _build(layer: Any, trace: Trace, first: Any, tensors: dict[str, Any]) -> None:
    """Keras 3 gives a `build` of several parameters the shapes that they name."""
    build: Callable[..., None] = layer.build
    shapes = {f"{name}_shape": shapes_of(x) for name, x in tensors.items() if name != "mask"}
    parameters = inspect.signature(build).parameters.values()
    names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    first_shape = shapes_of(first)
    trace.building = True
    try:
        if current().dialect.version >= (3,) and len(names) != 1:
            build(**{name: shapes[name] for name in names if name in shapes})
        else:
            build(first_shape)
    finally:
        trace.building = False
    layer.built = True


def _set_masks(layer: Any, inputs: Any, outputs: Any, mask: Any) -> None:
    dialect, results = current().dialect, list(leaves(plain(outputs)))
    if not dialect.standalone and all(x is not None for x in leaves(masks_of(results))):
        return
    computed = require_known(layer.compute_mask(inputs, mask), "a mask")
    masks = list(leaves(plain(computed)))
    if dialect.standalone and len(masks) == 1:
        masks *= len(results)
    elif computed is None:
        return
    for result, own in zip(results, masks, strict=False):
        if isinstance(result, Tensor) and (result._keras_mask is None or dialect.version < (3,)):
            result._keras_mask = own
