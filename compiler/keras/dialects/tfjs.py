"""Where a layer that TensorFlow.js wrote means something else than in tf.keras.

A model that was only converted from Python keeps the meaning that its Keras gave it.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from kcc.compiler.ir.builder import Builder
from kcc.compiler.keras.dialects.text_layers import first_source
from kcc.compiler.keras.model import LayerSpec, dicts_in
from kcc.compiler.keras.registry import Lowering

_RECURRENT = ("SimpleRNN", "LSTM", "GRU", "RNN", "ConvLSTM2D")
_SETTINGS: dict[str, dict[str, Any]] = {
    "DepthwiseConv2D": {"dilation_rate": 1},  # it takes a rate, and does not use it
    "GlobalAveragePooling1D": {"ignore_mask": True},
    "StackedRNNCells": {"reverse_state_order": True},
    **{name: {"masked_gives_state": True, "zero_output_for_mask": False} for name in _RECURRENT},
}
_OWN_KEYS = {"name", "trainable", "dtype", "batch_input_shape"}
_KEEP_MASKS = {
    *("Activation", "AlphaDropout", "BatchNormalization", "Dense", "Dropout", "GaussianDropout"),
    *("GaussianNoise", "LayerNormalization", "SpatialDropout1D"),
}


def normalize(spec: LayerSpec, architecture: Any) -> None:
    config = spec.config
    if spec.class_name == "RNN" and isinstance(cell := config.get("cell"), dict):
        for key in next(dicts_in(cell.get("config")), {}).keys() - _OWN_KEYS:
            config.pop(key, None)  # it repeats the cell's settings
    config.update(_SETTINGS.get(spec.class_name, {}))
    if spec.class_name == "UpSampling2D" and config.get("interpolation") == "bilinear":
        config["grid"] = "asymmetric"
    if reason := _obstacle(spec, architecture):

        def refuse(layer: Any, b: Builder, *arguments: Any) -> None:
            layer.refuse(reason)

        spec.lowering = Lowering(refuse, False)


def _obstacle(spec: LayerSpec, architecture: Any) -> str:
    if spec.class_name in ("Resizing", "CenterCrop"):
        return "TensorFlow.js picks other pixels here than Keras does, and kcc does not follow it"
    if spec.class_name == "SeparableConv2D" and spec.config.get("data_format") == "channels_first":
        return "TensorFlow.js adds this layer's bias along the wrong axis"
    if _masks(spec.class_name, spec.config) and not _is_plain_masking(architecture):
        return (
            "TensorFlow.js hands a mask to later layers in its own way, which kcc follows only "
            "from a model's first layer along one chain of recurrent and dense layers"
        )
    return ""


def _masks(class_name: Any, config: dict[str, Any]) -> bool:
    return class_name == "Masking" or bool(config.get("mask_zero"))


def _reads_mask(entry: Any) -> bool:
    return any(item.get("class_name") in (*_RECURRENT, "Softmax") for item in dicts_in(entry))


def _is_plain_masking(architecture: dict[str, Any]) -> bool:
    """Once TensorFlow.js has met a mask, it gives it to every layer that it runs afterwards.

    That is what Keras does if each layer up to the last that reads the mask passes it on.
    """
    if not _reads_mask(architecture):
        return True
    config = architecture["config"]
    entries = config.get("layers") if isinstance(config, dict) else config
    if not isinstance(entries, list) or not all(map(_is_layer, entries)):
        return False
    last = max((i for i, entry in enumerate(entries) if _reads_mask(entry)), default=0)
    if any(first_source(b) not in (None, a.get("name")) for a, b in pairwise(entries[: last + 1])):
        return False
    chain = [entry for entry in entries[: last + 1] if entry["class_name"] != "InputLayer"]
    return (
        bool(chain)
        and _masks(chain[0]["class_name"], chain[0]["config"])
        and all(map(_keeps_mask, chain[1:-1]))
        and chain[-1]["class_name"] in (*_RECURRENT, "Bidirectional")
    )


def _is_layer(entry: Any) -> bool:
    return (
        isinstance(entry, dict)
        and isinstance(entry.get("class_name"), str)
        and isinstance(entry.get("config"), dict)
    )


def _keeps_mask(entry: dict[str, Any]) -> bool:
    if entry["class_name"] in (*_RECURRENT, "Bidirectional"):
        return any(item.get("return_sequences") for item in dicts_in(entry))
    return entry["class_name"] in _KEEP_MASKS
