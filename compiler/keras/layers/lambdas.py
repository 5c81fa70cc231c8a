"""Lambda layers. Their bytecode is read as data and followed symbolically; nothing is run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.compiler.keras.functions import table as functions
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.semantics import semantics_of
from kcc.compiler.keras.functions.stored_values import named_function, restored
from kcc.compiler.keras.functions.values import Name, refuse, text
from kcc.compiler.keras.layers.function_results import carried_masks, lowering, results
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable
from kcc.compiler.keras.stored import Dialect

if TYPE_CHECKING:
    from kcc.compiler.keras.bytecode.function import Function

table = LayerTable()

_WAY_OUT = "; write it with the functions in docs/reference/lambda.md"


@table.normalizes("Lambda")
def normalize_lambda(config: dict[str, Any], dialect: Dialect) -> None:
    config["semantics"] = semantics_of(dialect)


@table.lowers("Lambda")
def lambda_layer(layer: Layer, b: Builder, *args: Any) -> Any:
    layer.ignore("mask_module", "output_shape", "output_shape_type", "output_shape_module")
    stored = layer.get("function", object), layer.get("function_type", str, "lambda")
    stored_mask = layer.get("mask", object, None), layer.get("mask_type", str, "lambda")
    keywords = layer.get("arguments", dict, {})
    with lowering(layer, b, _WAY_OUT) as c:
        (inputs,) = args
        mask = _given_mask(layer, inputs)
        function = _load(layer, c, *stored, layer.get("module", object, None))
        result = _call_as_keras(layer, c, function, args, restored(keywords))
        masks = carried_masks(layer, c, args, result, untouched=not c.calls)
        if stored_mask[0] is not None and not all(masks):
            masks = _masks(c, _call(c, _load(layer, c, *stored_mask), [inputs, mask], {}), masks)
        layer.output_masks = masks
        return results(c, result)


def call_serialized(
    layer: Layer,
    b: Builder,
    function: Any,
    function_type: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """Calls a function as a layer's config stores it, and returns the layer's results."""
    with lowering(layer, b, _WAY_OUT) as c:
        callee = _load(layer, c, function, function_type)
        return results(c, _call_as_keras(layer, c, callee, args, restored(dict(kwargs))))


def _given_mask(layer: Layer, inputs: Any) -> Any:
    if not any(layer.masks):
        return None
    return list(layer.masks) if isinstance(inputs, list | tuple) else layer.masks[0]


def _call_as_keras(
    layer: Layer, c: Context, function: Function | Name, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Keras adds the mask and the mode for a function that has parameters for them."""
    parameters = () if isinstance(function, Name) else function.parameters
    if "mask" in parameters:
        kwargs["mask"] = _given_mask(layer, args[0])
    if "training" in parameters and c.semantics.passes_training:
        kwargs["training"] = bool(layer.training)
        if layer.training is None:
            c.training_effect = "a function that acts differently in training"
    return _call(c, function, args, kwargs)


def _load(
    layer: Layer, c: Context, stored: Any, function_type: str, module: Any = None
) -> Function | Name:
    from kcc.compiler.keras.bytecode.decode import code_bytes, decode
    from kcc.compiler.keras.bytecode.interpreter import load_function

    if function_type != "lambda":
        return named_function(module=None, name=stored)  # refused, since its module is unknown
    parts = restored(stored)
    if isinstance(parts, Name):
        return parts
    if isinstance(parts, dict):
        parts = [parts["config"][key] for key in ("code", "defaults", "closure")]
    code, defaults, closure = (parts, None, None) if isinstance(parts, str) else parts
    data = code_bytes(text(code))
    if known := _saved_preprocess_input(module, data):
        return known
    decoded = decode(data)
    c.defines = layer.globals_of(decoded.code.filename)
    return load_function(c, decoded, tuple(defaults or ()), tuple(closure or ()))


def _saved_preprocess_input(module: Any, code: bytes) -> Name | None:
    """tf.keras saves the bytecode of an application's `preprocess_input`, and names its module."""
    functions.load()
    path = functions.canonical(f"{module}.preprocess_input")[0]
    is_saved = path in functions.FUNCTIONS and b"preprocess_input" in code
    return Name(path) if is_saved else None


def _call(
    c: Context, function: Function | Name, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if isinstance(function, Name):
        return functions.call(c, function.path, args, kwargs)
    return function.caller(function, args, kwargs)


def _masks(c: Context, computed: Any, carried: list[Value | None]) -> list[Value | None]:
    """The masks that a Lambda's own `mask` function gives."""
    if computed is None:
        return carried
    masks = [None if x is None else c.b.cast(c.tensor(x), DType.BOOL) for x in c.leaves(computed)]
    if len(masks) != len(carried) or any(carried):
        refuse("its mask function does not give one mask for each result")
    return masks
