"""Activations called as functions. Their defaults differ from one namespace to the next."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from kcc.compiler.ir.graph import Value
from kcc.compiler.keras.builders.activations import (
    activation_by_name,
    crelu,
    general_relu,
    glu,
    hard_shrink,
    soft_shrink,
    softmax_over,
    sparsemax,
    squareplus,
)
from kcc.compiler.keras.functions.arithmetic import unary
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.table import Implementation, define
from kcc.compiler.keras.functions.values import integer, number, truth


def _named(name: str, c: Context, x: Any) -> Value:
    return activation_by_name(name, c.b, c.real(x))


def _relu(c: Context, x: Any, slope: Any, ceiling: Any, threshold: Any) -> Value:
    top = None if ceiling is None else number(ceiling)
    return general_relu(c.b, c.real(x), number(slope), top, number(threshold))


def _sloped(fn: str, c: Context, x: Any, alpha: Any) -> Value:
    return c.b.unary(fn, c.real(x), number(alpha))


def _gelu(c: Context, x: Any, approximate: Any) -> Value:
    return unary("gelu_tanh" if truth(approximate) else "gelu", c, x)


def _hard_sigmoid(slope: float | None, c: Context, x: Any) -> Value:
    return c.b.unary("hard_sigmoid", c.real(x), slope or c.semantics.hard_sigmoid_slope, 0.5)


def _swish(c: Context, x: Any, beta: Any) -> Value:
    value = c.real(x)
    if number(beta) == 1:
        return c.b.unary("swish", value)
    return c.b.times(value, c.b.unary("sigmoid", c.b.times(value, number(beta))))


def _softmax(log: bool, c: Context, x: Any, axis: Any) -> Value:
    value = c.real(x)
    return softmax_over(c.b, value, *c.axes(value, axis), log=log)


def _tf_softmax(log: bool, c: Context, x: Any, axis: Any) -> Value:
    return _softmax(log, c, x, -1 if axis is None else axis)


def _with(function: Callable[..., Value], read: Callable[[Any], float]) -> Implementation:
    """Adapts an activation that takes one parameter to the table's calling convention."""
    return lambda c, x, parameter: function(c.b, c.real(x), read(parameter))


def _sparsemax(c: Context, x: Any, axis: Any) -> Value:
    return sparsemax(c.b, c.real(x), integer(axis), c.semantics.cumulative_sparsemax)


def _celu(c: Context, x: Any, alpha: Any) -> Value:
    return c.b.times(_sloped("elu", c, c.b.divide(c.real(x), number(alpha)), 1), number(alpha))


def _threshold(c: Context, x: Any, threshold: Any, default: Any) -> Value:
    value = c.real(x)
    return c.b.where(c.b.binary("greater", value, number(threshold)), value, number(default))


_SHARED = ("relu6", "selu", "sigmoid", "softplus", "softsign")
_KERAS_ONLY = ("silu", "swish", "hard_silu", "hard_swish", "hard_tanh", "log_sigmoid", "mish")
_RARE = ("tanh_shrink", "sparse_plus", "sparse_sigmoid")
PLAIN: dict[str, Implementation] = {
    name: partial(_named, name) for name in (*_SHARED, *_KERAS_ONLY, *_RARE, "relu", "elu", "tanh")
}

for _name in _SHARED:
    define(f"tf.nn.{_name}", "features|x ~name", PLAIN[_name])
for _name in (*_SHARED, *_KERAS_ONLY, *_RARE):
    define(f"ops.{_name} activations.{_name}", "x", PLAIN[_name])
for _name in ("sigmoid", "softplus", "softsign"):
    define(f"K.{_name}", "x", PLAIN[_name])
for _name in ("sigmoid", "softplus", "softsign", "log_sigmoid"):
    define(f"tf.{_name}", "x|features ~name", PLAIN[_name])
define("tf.nn.tanh activations.tanh", "x ~name", PLAIN["tanh"])
define("tf.nn.crelu", "features * axis=-1 ~name", _with(crelu, integer))
define("activations.linear", "x", lambda c, x: x)
define("activations.exponential", "x", partial(unary, "exp"))
define("tf.nn.relu ops.relu", "features|x ~name", PLAIN["relu"])
define("K.relu activations.relu", "x alpha|negative_slope=0 max_value=None threshold=0", _relu)
define("tf.nn.leaky_relu", "features alpha=0.2 ~name", partial(_sloped, "leaky_relu"))
define(
    "ops.leaky_relu activations.leaky_relu", "x negative_slope=0.2", partial(_sloped, "leaky_relu")
)
define("tf.nn.elu", "features ~name", PLAIN["elu"])
define("K.elu ops.elu activations.elu", "x alpha=1", partial(_sloped, "elu"))
define("tf.nn.gelu activations.gelu", "features|x approximate=False ~name", _gelu)
define("ops.gelu", "x approximate=True", _gelu)
define("tf.nn.silu tf.nn.swish", "features beta=1", _swish)
define("K.hard_sigmoid", "x", partial(_hard_sigmoid, 0.2))
define("ops.hard_sigmoid activations.hard_sigmoid", "x", partial(_hard_sigmoid, None))
define("ops.glu activations.glu", "x axis=-1", _with(glu, integer))
define("ops.sparsemax activations.sparsemax", "x axis=-1", _sparsemax)
define("ops.squareplus activations.squareplus", "x b=4", _with(squareplus, number))
define("ops.celu activations.celu", "x alpha=1", _celu)
define("ops.threshold activations.threshold", "x threshold default_value", _threshold)
define("ops.hard_shrink activations.hard_shrink", "x threshold=0.5", _with(hard_shrink, number))
define("ops.soft_shrink activations.soft_shrink", "x threshold=0.5", _with(soft_shrink, number))
for _name, _log in (("softmax", False), ("log_softmax", True)):
    define(f"tf.{_name} tf.nn.{_name}", "logits axis|dim=None ~name", partial(_tf_softmax, _log))
    define(f"ops.{_name} activations.{_name}", "x axis=-1", partial(_softmax, _log))
define("K.softmax", "x axis=-1", partial(_softmax, False))
