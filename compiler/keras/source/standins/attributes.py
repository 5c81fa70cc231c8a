"""Which attributes of Keras's own layers are settings, so that a change of one has an effect."""

from __future__ import annotations

import re
from typing import Any

from kcc.compiler.keras.source.standins.parameters import POSITIONAL
from kcc.compiler.keras.source.standins.session import current
from kcc.compiler.keras.source.standins.tensor import call_function
from kcc.compiler.keras.stored import Dialect

WEIGHTS = {"kernel", "bias", "embeddings", "gamma", "beta", "moving_mean", "moving_variance"}
WEIGHTS |= {"depthwise_kernel", "pointwise_kernel", "recurrent_kernel"}

_BY_KEYWORD = {
    r".*Conv.*|LocallyConnected.*": "activation use_bias data_format dilation_rate",
    r"Conv\dD": "groups",
    r"Conv\dDTranspose": "output_padding",
    r"SeparableConv.*": "depth_multiplier",
    r".*Dense|Highway": "activation use_bias",
    r".*(RNN|LSTM|GRU)(\dD)?|Bidirectional": (
        "return_sequences return_state go_backwards stateful zero_output_for_mask time_major"
    ),
    r".*Embedding": "mask_zero",
    r"Attention": "score_mode",
    r"LayerNormalization": "rms_scaling",
    r"PReLU": "shared_axes",
    r"UnitNormalization|Normalization": "axis",
}
"""The settings that `POSITIONAL` lacks."""
_PARTS = ("cell", "forward_layer", "backward_layer")


def settings_of(name: str, dialect: Dialect) -> set[str]:
    if name == "LeakyReLU":
        return {"negative_slope" if dialect.version >= (3,) else "alpha"}
    others = (keys for pattern, keys in _BY_KEYWORD.items() if re.fullmatch(pattern, name))
    found = set(" ".join((POSITIONAL.get(name, ""), *others)).split())
    return found if dialect.in_tensorflow else found - {"time_major"}


def change(name: str, config: dict[str, Any], key: str, value: Any) -> None:
    """Sets one. What the constructor has derived from its old value stays as it is."""
    if key == "pool_size" and config.get("strides") is None:
        config["strides"] = config.get("pool_size", 2)
    if name == "LeakyReLU" and key == "negative_slope":
        config.pop("alpha", None)
    config[key] = value


def normalized(key: str, value: Any, rank: int) -> Any:
    """A size as the attribute has it: one for each axis, or two for an amount at both ends."""
    if key in ("padding", "cropping") and rank == 1:
        return (value, value) if isinstance(value, int) else tuple(value)
    sizes = (value,) * rank if isinstance(value, int) else value and tuple(value)
    if key in ("padding", "cropping"):
        return tuple(normalized(key, size, 1) for size in sizes)
    return sizes


def zero_states(name: str, config: dict[str, Any], *args: Any, **named: Any) -> Any:
    """What `get_initial_state` gives. Before Keras 3, it may get inputs for a batch size."""
    is_keras_3 = current().dialect.version >= (3,)
    order = ("batch_size",) if is_keras_3 else ("inputs", "batch_size")
    given = dict(zip(order, args, strict=False)) | named
    batch = given.get("batch_size")
    if given.get("inputs") is not None:
        batch = call_function("tf.shape", given["inputs"])[int(config.get("time_major", False))]
    zeros = call_function("tf.zeros", (batch, config["units"]))
    if "LSTM" in name:
        return [zeros, zeros]
    return [zeros] if is_keras_3 or "Cell" not in name else zeros


class Part:
    """A layer that one of Keras's makes for itself, and that a lowering has no object for."""

    def __init__(self, name: str, replaced: list[str]) -> None:
        vars(self).update(_name=name, _replaced=replaced)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"kcc does not know the attribute {name!r} of a layer's inner part")

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.endswith(("regularizer", "constraint", "initializer", "dropout")):
            self._replaced.append(f"{self._name}.{name}")


def is_inner(name: str, key: str) -> bool:
    """Whether Keras's `call` may read this attribute, which no config describes."""
    if "Attention" in name and key.startswith("_"):
        return key.endswith(("_dense", "_dim", "_heads", "_axes", "_softmax", "_equation"))
    return key in _PARTS or key.removeprefix("_") in WEIGHTS
