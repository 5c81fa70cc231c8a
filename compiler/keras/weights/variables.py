"""Reads what a layer's config says about each of its weights."""

from __future__ import annotations

import json
from typing import Any

from kcc.compiler.errors import printable
from kcc.compiler.ir.weights import Parameter
from kcc.compiler.keras.model import LayerSpec, Variable

_PENALTIES = {"l1": {"l1": 0.01}, "l2": {"l2": 0.01}, "l1_l2": {"l1": 0.01, "l2": 0.01}}
_CONSTRAINTS = {
    "MaxNorm": ("max_value", "axis"),
    "MinMaxNorm": ("min_value", "max_value", "rate", "axis"),
    "NonNeg": (),
    "UnitNorm": ("axis",),
}
_CONFIG_PREFIXES = {
    "recurrent_kernel": "recurrent",
    "depthwise_kernel": "depthwise",
    "pointwise_kernel": "pointwise",
    "carry_kernel": "kernel",
    "carry_bias": "bias",
}


def new_variable(spec: LayerSpec, name: str, shape: tuple[int, ...], trainable: bool) -> Variable:
    l1, l2, unsupported = penalty(setting_of(spec, name, "regularizer"))
    constraint = setting_of(spec, name, "constraint")
    known = "" if unsupported else _known_constraint(constraint, len(shape))
    if constraint:
        unsupported = f"a {_class_of(constraint)} constraint"
    if spec.config.get("lora_rank") and _config_prefix(name) in ("kernel", "embeddings"):
        unsupported, known = "LoRA", ""
    parameter = Parameter(trainable and spec.trains, l1, l2, unsupported, known)
    return Variable(spec, name, shape, trainable, parameter)


def _known_constraint(constraint: Any, rank: int) -> str:
    """See `Parameter.constraint`."""
    name = _class_of(constraint)
    config = constraint.get("config") if isinstance(constraint, dict) else None
    if name not in _CONSTRAINTS or not isinstance(config, dict):
        return ""
    # Keras 1, which names the class in the config, counts the axes of kernels in other layouts.
    if "name" in config and rank > 2 and _CONSTRAINTS[name]:
        return ""
    given = {"max_value": config["m"], **config} if "m" in config else config
    settings = {key: given[key] for key in _CONSTRAINTS[name] if key in given}
    return json.dumps({"class_name": name, "rank": rank, **settings}, default=str)


def setting_of(spec: LayerSpec, name: str, kind: str) -> Any:
    """The "initializer", "regularizer" or "constraint" of the weight with this name."""
    return spec.config.get(f"{_config_prefix(name)}_{kind}")


def _config_prefix(name: str) -> str:
    own_name = name.rpartition("/")[2]
    return _CONFIG_PREFIXES.get(own_name, own_name)


def penalty(regularizer: Any) -> tuple[float, float, str]:
    """A regularizer's l1 and l2, or else its description."""
    if not regularizer:
        return 0.0, 0.0, ""
    name = _class_of(regularizer)
    factors = _PENALTIES.get(name.lower()) if isinstance(regularizer, str) else None
    if isinstance(regularizer, dict) and name in ("L1", "L2", "L1L2"):
        factors = regularizer.get("config")
    if isinstance(factors, dict):
        l1, l2 = (factors.get(key) or 0.0 for key in ("l1", "l2"))
        if all(isinstance(x, int | float) and 0 <= x < 1e30 for x in (l1, l2)):
            return float(l1), float(l2), ""
    return 0.0, 0.0, f"a {name} regularizer"


def _class_of(value: Any) -> str:
    return printable(str(value.get("class_name") if isinstance(value, dict) else value)[:60])
