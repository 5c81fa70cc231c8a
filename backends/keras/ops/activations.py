"""Functions of one tensor: inside the layer before them, as layers, or as `keras.ops`."""

from __future__ import annotations

import math

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.keras.emitter import KerasEmitter
from kcc.backends.keras.model import Operation, Tensor
from kcc.backends.keras.parameters import layer_with
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value

table = OpTable()

HARD_SIGMOID = ops.Unary("hard_sigmoid", 1 / 6, 0.5)
_SAME_NAME = ("linear", "relu", "sigmoid", "tanh", "selu", "gelu", "softplus", "softsign", "mish")
_NAMES: dict[str | ops.Unary, str] = {
    **{name: name for name in _SAME_NAME},
    "swish": "silu",
    "hard_swish": "hard_silu",
    "exp": "exponential",
    ops.Unary("elu", 1.0): "elu",
    ops.Unary("leaky_relu", 0.2): "leaky_relu",
    ops.Unary("clip", 0.0, 6.0): "relu6",
    ops.Unary("clip", -1.0, 1.0): "hard_tanh",
    HARD_SIGMOID: "hard_sigmoid",
}
_FUNCTIONS = {
    "neg": "Negative",
    "not": "LogicalNot",
    "abs": "Absolute",
    **{f"a{name}": f"Arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
_OWN_LAYERS = ("ReLU", "LeakyReLU", "ELU")


def activation_name(op: ops.Unary) -> str | None:
    return _NAMES.get(op.fn) or _NAMES.get(op)


def activation_layer(op: ops.Unary) -> Operation | None:
    """The layer that has the function's numbers in its config, if there is one."""
    if op.fn == "relu":
        return Operation("ReLU")
    if op.fn == "elu":
        return Operation("ELU", {"alpha": op.alpha})
    if op.fn == "leaky_relu" and op.alpha >= 0:
        return Operation("LeakyReLU", {"negative_slope": op.alpha})
    if op.fn == "thresholded_relu" and op.alpha >= 0:
        return Operation("ReLU", {"threshold": op.alpha})
    if op.fn == "clip" and op.alpha == 0 <= op.beta < math.inf:
        return Operation("ReLU", {"max_value": op.beta})
    return None


def _inside_producer(e: KerasEmitter, x: Value, name: str) -> Tensor | None:
    """The layer that gave `x` with this activation, if both came from one layer."""
    layer = e.open_layer(x)
    if layer is None or layer.config["activation"] != "linear":
        return None
    return e.redo(x, operation=layer.having(activation=name))


@table.op(ops.Unary)
def unary(op: ops.Unary, e: KerasEmitter, x: Value) -> Tensor:
    name, layer = activation_name(op), activation_layer(op)
    if name and (fused := _inside_producer(e, x, name)):
        return fused
    if layer and (not name or e.source_class in _OWN_LAYERS):
        return e.call(layer, e[x])
    if name and (op.fn not in ("exp", "clip") or e.source_class == "Activation"):
        return e.layer("Activation", x, activation=name)
    return _formula(op, e, x)


def _formula(op: ops.Unary, e: KerasEmitter, x: Value) -> Tensor:
    match op.fn:
        case "hard_sigmoid":
            line = e.function("Add", e.function("Multiply", x, op.alpha), op.beta)
            return e.layer("ReLU", line, max_value=1.0)
        case "clip" if op.beta == math.inf:
            return e.function("Maximum", x, op.alpha)
        case "clip" if op.alpha == -math.inf:
            return e.function("Minimum", x, op.beta)
        case "clip":
            return e.function("Clip", x, x_min=op.alpha, x_max=op.beta)
        case "leaky_relu":
            below = e.function("Multiply", x, op.alpha)
            return e.function("Where", e.function("Greater", x, 0.0), x, below)
        case "thresholded_relu":
            return e.function("Where", e.function("Greater", x, op.alpha), x, 0.0)
        case "power":
            return e.function("Power", x, op.alpha)
        case "gelu_tanh":
            return e.function("Gelu", x, approximate=True)
    return e.function(_FUNCTIONS.get(op.fn, op.fn.capitalize()), x)


@table.op(ops.Softmax)
def softmax(op: ops.Softmax, e: KerasEmitter, x: Value) -> Tensor:
    name, is_last = "log_softmax" if op.log else "softmax", op.axis == x.rank - 1
    if is_last and (fused := _inside_producer(e, x, name)):
        return fused
    if e.source_class == "Softmax" and not op.log:
        return e.layer("Softmax", e.unmasked(x), axis=op.axis)
    if is_last:
        return e.layer("Activation", x, activation=name)
    return e.function("LogSoftmax" if op.log else "Softmax", x, axis=op.axis)


def _why_not_prelu(op: ops.PRelu, query: Query, x: Value, slope: Value) -> str | None:
    fits = slope.is_constant and x.rank > 1 and slope.shape[0] == 1
    return None if fits else "its slope must be a constant, the same for every sample"


@table.op(ops.PRelu, why_illegal=_why_not_prelu)
def prelu(op: ops.PRelu, e: KerasEmitter, x: Value, slope: Value) -> Tensor:
    shared = [axis for axis in range(1, x.rank) if slope.shape[axis] != x.shape[axis]]
    alpha = slope.weight
    stored = {"": [alpha.reshape(*alpha.shape[1:])]}
    layer = layer_with("PReLU", e.node, [("alpha", alpha)], stored, shared_axes=shared or None)
    return e.call(layer, e[x])
