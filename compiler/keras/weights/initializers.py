"""Keras's initializers, for weights that no file holds.

The distributions are Keras's; the numbers drawn from them are not.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from kcc.compiler import limits
from kcc.compiler.errors import InputError, KccError, UnsupportedError
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.model import Variable, is_keras_module
from kcc.compiler.keras.weights.variables import setting_of

_Shape: TypeAlias = tuple[int, ...]
_Config: TypeAlias = dict[str, Any]
_Draw: TypeAlias = "Callable[[np.random.Generator], Array]"

_TRUNCATED_STDDEV = 0.87962566103423978  # of a unit normal that is cut off at -2 and 2
_START_AT_ONE = ("gamma", "scale", "variance", "stddev")


def initialize(variable: Variable, seed: int) -> None:
    """Gives a variable the values that a new Keras layer would start from."""
    spec, name, shape = variable.spec, variable.name, variable.shape
    initializer = setting_of(spec, name, "initializer") or _default_initializer(name)
    try:
        source = initial_weight(initializer, shape, seed, variable.weight.name)
    except KccError as error:
        # It matters only if the outputs need this weight.
        variable.source = type(error)(f"{spec}: {error}")
        return
    if name == "bias" and spec.config.get("unit_forget_bias") and shape[0] % 4 == 0:
        source = source.map(_open_forget_gate)
    variable.source = source


def _default_initializer(name: str) -> str:
    if name.endswith(("kernel", "embeddings")):
        return "glorot_uniform"
    return "ones" if name.endswith(_START_AT_ONE) else "zeros"


def _open_forget_gate(bias: Array) -> Array:
    gates = bias.reshape(4, -1).copy()
    gates[1] = 1
    return gates.reshape(bias.shape)


def initial_weight(initializer: Any, shape: tuple[int, ...], seed: int, name: str) -> Weight:
    """A lazy weight whose values depend on `seed` and `name`, so each weight needs its own name."""
    class_name, config = _parse(initializer)
    prepare = _INITIALIZERS.get(class_name.replace("_", "").lower().removesuffix("initializer"))
    if prepare is None:
        raise UnsupportedError(
            f"its initializer {class_name!r} is not one that kcc knows; give weights with --weights"
        )
    if math.prod(shape) > limits.MAX_INITIAL_ELEMENTS:
        raise UnsupportedError(
            f"weight {name!r} of shape {shape} is past the limit of "
            f"{limits.MAX_INITIAL_ELEMENTS:,} initialised elements"
        )
    try:
        draw = prepare(shape, config)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"initializer {class_name!r} cannot make {name!r} of shape {shape}: {error}"
        ) from error
    digest = hashlib.sha256(f"{seed}/{name}".encode(errors="backslashreplace")).digest()
    return Weight(shape, lambda: draw(np.random.default_rng(list(digest))), name=name)


def _parse(initializer: Any) -> tuple[str, _Config]:
    if isinstance(initializer, str):
        return initializer, {}
    if not isinstance(initializer, dict):
        raise InputError(f"an initializer is a name or a dict, not {initializer!r}")
    class_name, config = str(initializer.get("class_name")), initializer.get("config")
    module = str(initializer.get("module") or "keras")
    if class_name == "function":
        return f"{module}.{config}", {}
    if not is_keras_module(module):
        return f"{module}.{class_name}", {}
    return class_name, config if isinstance(config, dict) else {}


def _constant(shape: _Shape, config: _Config, default: float = 0.0) -> _Draw:
    value = config.get("value", default)
    while isinstance(value, dict):  # each generation wraps an array in its own way
        value = value["value"] if "value" in value else value["config"]
    if value is None:
        raise ValueError("it has no value")
    data = np.asarray(value, np.float32)
    data = data.reshape(shape) if data.size == math.prod(shape) else np.broadcast_to(data, shape)
    return lambda _: data.copy()


def _uniform(shape: _Shape, config: _Config) -> _Draw:
    low, high = float(config.get("minval", -0.05)), float(config.get("maxval", 0.05))
    return lambda random: random.random(shape, np.float32) * (high - low) + low


def _normal(shape: _Shape, config: _Config, cutoff: float = math.inf) -> _Draw:
    mean, stddev = float(config.get("mean", 0.0)), float(config.get("stddev", 0.05))

    def draw(random: np.random.Generator) -> Array:
        data = random.standard_normal(math.prod(shape), np.float32)
        outside = np.flatnonzero((data > cutoff) | (data < -cutoff))
        while outside.size:
            data[outside] = random.standard_normal(outside.size, np.float32)
            outside = outside[np.abs(data[outside]) > cutoff]
        data *= stddev
        data += mean
        return data.reshape(shape)

    return draw


def _fans(shape: _Shape, config: _Config) -> tuple[int, int]:
    inputs, outputs = config.get("input_axes"), config.get("output_axes")
    if inputs is not None and outputs is not None:
        return math.prod(shape[i] for i in inputs), math.prod(shape[i] for i in outputs)
    if len(shape) < 2:
        return math.prod(shape), math.prod(shape)
    receptive_field = math.prod(shape[:-2])
    return shape[-2] * receptive_field, shape[-1] * receptive_field


def _variance_scaling(shape: _Shape, config: _Config, **fixed: Any) -> _Draw:
    config = config | fixed
    fan_in, fan_out = _fans(shape, config)
    fans = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}
    fan = fans[config.get("mode", "fan_in")]
    stddev = math.sqrt(config.get("scale", 1.0) / max(1.0, fan))
    match str(config.get("distribution", "normal")).lower():
        case "normal" | "truncated_normal":
            return _normal(shape, {"stddev": stddev / _TRUNCATED_STDDEV}, cutoff=2.0)
        case "untruncated_normal":
            return _normal(shape, {"stddev": stddev})
        case "uniform":
            limit = math.sqrt(3) * stddev
            return _uniform(shape, {"minval": -limit, "maxval": limit})
        case other:
            raise ValueError(f"unknown distribution {other!r}")


def _orthogonal(shape: _Shape, config: _Config) -> _Draw:
    if len(shape) < 2:
        raise ValueError("it needs two axes or more")
    gain, rows, columns = float(config.get("gain", 1.0)), math.prod(shape[:-1]), shape[-1]

    def draw(random: np.random.Generator) -> Array:
        q, r = np.linalg.qr(random.standard_normal((max(rows, columns), min(rows, columns))))
        q *= gain * np.sign(np.diag(r))  # without the signs it would not be uniformly distributed
        return (q.T if rows < columns else q).reshape(shape)

    return draw


def _identity(shape: _Shape, config: _Config) -> _Draw:
    if len(shape) != 2:
        raise ValueError("it needs exactly two axes")
    gain = float(config.get("gain", 1.0))
    return lambda _: gain * np.eye(shape[0], shape[1], dtype=np.float32)


_FAMILIES = {"glorot": (1.0, "fan_avg"), "he": (2.0, "fan_in"), "lecun": (1.0, "fan_in")}

# In lower case and without underscores, which covers both class names and their short forms.
_INITIALIZERS: dict[str, Callable[[_Shape, _Config], _Draw]] = {
    **dict.fromkeys(("zero", "zeros", "constant"), _constant),
    **dict.fromkeys(("one", "ones"), partial(_constant, default=1.0)),
    **dict.fromkeys(("uniform", "randomuniform"), _uniform),
    **dict.fromkeys(("normal", "randomnormal"), _normal),
    "truncatednormal": partial(_normal, cutoff=2.0),
    "variancescaling": _variance_scaling,
    "orthogonal": _orthogonal,
    "identity": _identity,
    **{
        family + kind: partial(_variance_scaling, scale=scale, mode=mode, distribution=kind)
        for family, (scale, mode) in _FAMILIES.items()
        for kind in ("normal", "uniform")
    },
}
