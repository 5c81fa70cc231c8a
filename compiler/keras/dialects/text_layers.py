"""What a file says of its layers on strings, which kcc leaves to the caller of a compiled model."""

from __future__ import annotations

from typing import Any

from kcc.compiler.ir.model_info import ModelInfo
from kcc.compiler.ir.types import BATCH, DType, Shape, Sym, TensorType
from kcc.compiler.keras.dialects.values import plain_setting
from kcc.compiler.keras.model import dicts_in

_SETTINGS = {
    "TextVectorization": ("standardize", "split", "ngrams", "output_sequence_length"),
    "StringLookup": ("invert",),
    "Hashing": ("num_bins", "salt", "mask_value"),
    "HashedCrossing": ("num_bins",),
}
CLASSES = tuple(_SETTINGS)
"""Those that may read strings."""


def string_inputs(info: ModelInfo) -> set[str]:
    entries = entries_by_name(info.source_config).items()
    return {name for name, entry in entries if entry["config"].get("dtype") == "string"}


def described(info: ModelInfo) -> list[dict[str, Any]]:
    """Each layer that was left out for reading strings, in the model's order."""
    entries, found = entries_by_name(info.source_config), []
    for path, layer in info.layers.items():
        entry = entries.get(path) or entries.get(path.rpartition("/")[2])
        is_left_out = any(result.dtype is DType.UNKNOWN for result in layer.outputs)
        if entry and is_left_out and layer.class_name in CLASSES:
            about = {"layer": path, "class": layer.class_name, "reads": first_source(entry)}
            found.append(about | describe(layer.class_name, entry["config"]))
    return found


def describe(class_name: str, config: dict[str, Any]) -> dict[str, Any]:
    """All that it takes to do a layer's work, under the names of Keras's own arguments."""
    settings = {key: plain_setting(value) for key, value in config.items()}
    mode = str(settings.get("output_mode", "int")).replace("-", "_")
    found = {key: _by_name(settings.get(key)) for key in _SETTINGS[class_name]}
    found["output_mode"] = "multi_hot" if mode == "binary" else mode
    if "num_bins" in found:
        return found
    mask = settings.get("mask_token", "" if class_name == "TextVectorization" else None)
    unknown, buckets = settings.get("oov_token", "[UNK]"), settings.get("num_oov_indices", 1)
    found |= {"mask_token": mask, "oov_token": unknown, "num_oov_indices": buckets}
    tokens, weights = settings.get("vocabulary"), settings.get("idf_weights")
    if not isinstance(tokens, list) or not isinstance(buckets, int) or not 0 <= buckets < 1 << 20:
        return found | {"vocabulary": None}
    special = [mask] * (mask is not None and mode == "int") + [unknown] * buckets
    found["vocabulary"] = tokens if tokens[: len(special)] == special else special + tokens
    if mode == "tf_idf":
        found["idf_weights"] = _idf_weights(weights, len(found["vocabulary"]))
    return found


def _by_name(setting: Any) -> Any:
    """A function of the user's own is saved as a record of its name."""
    return {"function": setting.get("config")} if isinstance(setting, dict) else setting


def _idf_weights(given: Any, count: int) -> list[float] | None:
    """Where only known tokens have weights, Keras gives the unknown ones their mean."""
    if not given or not isinstance(given, list) or {type(n) for n in given} - {int, float}:
        return None
    return [*[sum(given) / len(given)] * (count - len(given)), *given]


def result_type(
    class_name: str, config: dict[str, Any], strings: Shape | None
) -> TensorType | None:
    """The type of a layer's result, if the config and the shape of its input tell it."""
    found = describe(class_name, config)
    if class_name == "TextVectorization":
        length = found["output_sequence_length"]
        if found["split"] is not None or length:
            strings = (BATCH, length if _is_size(length) else Sym(("tokens",)))
    if strings is None or found.get("invert"):
        return None
    if found["output_mode"] == "int":
        return TensorType(strings, DType.INT64)
    tokens = config.get("vocabulary_size") or len(found.get("vocabulary") or ())
    depth: Any = found.get("num_bins") or tokens
    depth = config.get("max_tokens") if config.get("pad_to_max_tokens") else depth
    keeps_last = len(strings) == 1 or (found["output_mode"] == "one_hot" and strings[-1] != 1)
    return TensorType((*strings[: None if keeps_last else -1], depth)) if _is_size(depth) else None


def _is_size(size: Any) -> bool:
    return type(size) is int and 0 < size < 1 << 31


def entries_by_name(architecture: Any) -> dict[str, dict[str, Any]]:
    """The entry of each layer, in any nested model."""
    entries = (item for item in dicts_in(architecture) if isinstance(item.get("config"), dict))
    return {str(item["config"].get("name")): item for item in entries if "class_name" in item}


def first_source(entry: dict[str, Any]) -> str | None:
    """The name of the layer that this one is called on, if a functional model says so."""
    node = entry.get("inbound_nodes")
    history = next((x["keras_history"] for x in dicts_in(node) if "keras_history" in x), node)
    while isinstance(history, list) and history:
        history = history[0]
    return history if isinstance(history, str) else None
