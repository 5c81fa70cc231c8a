"""Layers that stand for one function call: TensorFlow's op layers, and the nodes of keras.ops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from kcc.compiler.ir.builder import Builder
from kcc.compiler.keras.functions import table as functions
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.raw_nodes import raw_call
from kcc.compiler.keras.functions.semantics import semantics_of
from kcc.compiler.keras.functions.stored_values import restored
from kcc.compiler.keras.layers.function_results import carried_masks, lowering, results
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import KERAS_OP, LayerTable
from kcc.compiler.keras.stored import Dialect

table = LayerTable()


@table.normalizes("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer", KERAS_OP)
def normalize_op_layer(config: dict[str, Any], dialect: Dialect) -> None:
    # An op layer gives the full name of its function, so one of TensorFlow 1 says "compat.v1".
    config["semantics"] = semantics_of(dialect)._replace(tensorflow=2)


@table.lowers("TFOpLambda", "SlicingOpLambda")
def tf_op_lambda(layer: Layer, b: Builder, *args: Any) -> Any:
    path, kwargs = "tf." + layer.get("function", str), layer.arguments()
    with lowering(layer, b) as c:
        return _call(layer, c, path, args, kwargs)


@table.lowers("TensorFlowOpLayer")
def tensorflow_op_layer(layer: Layer, b: Builder, *args: Any) -> Any:
    node, constants = layer.get("node_def", dict), layer.get("constants", dict, {})
    with lowering(layer, b) as c:
        return _call(layer, c, *raw_call(node, restored(constants), list(c.leaves(args))))


@table.lowers(KERAS_OP)
def keras_op(layer: Layer, b: Builder, *args: Any) -> Any:
    layer.ignore("module", "semantics")
    dtype = layer.get("dtype", object, None)
    settings, arguments = layer.settings(), layer.arguments()
    with lowering(layer, b) as c:
        path = functions.path_of_keras_op(layer.class_name)
        kwargs = {**restored(settings), **arguments}
        if isinstance(dtype, str) and functions.takes(path, "dtype"):
            kwargs["dtype"] = dtype
        if "subscripts" in kwargs:
            args = (kwargs.pop("subscripts"), *args)
        return _call(layer, c, path, args, kwargs)


def _call(
    layer: Layer, c: Context, path: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    result = functions.call(c, path, args, kwargs)
    layer.output_masks = carried_masks(layer, c, args, result, untouched=False)
    return results(c, result)
