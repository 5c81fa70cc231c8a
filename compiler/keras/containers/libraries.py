"""Recognizes the classes of well-known libraries, which `source.libraries` defines."""

from __future__ import annotations

from typing import Any, NamedTuple

from kcc.compiler.keras.model import dicts_in, is_keras_module


class Library(NamedTuple):
    packages: tuple[str, ...]
    """The names that it is imported by."""
    prefixes: tuple[str, ...]
    """What it registers its classes under. Others are saved by their bare name."""
    modules: dict[str, str]
    """The classes in each module of `source.libraries`."""
    is_importable: bool = True
    """Not so if it is used through functions that rewrite a model, which kcc does not have."""
    key: str = ""
    """What a config must have, where a bare name is one that a user's own class might have too."""

    def module_of(self, name: str) -> str | None:
        return next((key for key, names in self.modules.items() if name in names.split()), None)


LIBRARIES = (
    Library(
        ("keras_hub", "keras_nlp"),
        ("keras_hub", "keras_nlp"),
        {
            "embeddings": "AlibiBias PositionEmbedding ReversibleEmbedding RotaryEmbedding "
            "SinePositionEncoding TokenAndPositionEmbedding",
            "transformers": "CachedMultiHeadAttention FNetEncoder MaskedLMHead TransformerDecoder "
            "TransformerEncoder",
            "text_models": "BertBackbone BertClassifier BertMaskedLM BertTextClassifier "
            "GPT2Backbone GPT2CausalLM",
            "vit": "ViTBackbone ViTImageClassifier",
            "resnet": "ImageClassifier ResNetBackbone ResNetImageClassifier",
        },
    ),
    Library(
        ("tensorflow_addons",),
        ("Addons",),
        {
            "addons": "FilterResponseNormalization GroupNormalization InstanceNormalization "
            "SpectralNormalization TLU"
        },
    ),
    Library(
        ("tensorflow_model_optimization",),
        ("",),
        {
            "pruning": "PruneLowMagnitude",
            "quantization": "QuantizeLayer QuantizeWrapper QuantizeWrapperV2",
        },
        is_importable=False,
    ),
    Library(("efficientnet",), ("",), {"efficientnet": "FixedDropout"}, is_importable=False),
    Library(("einops",), ("",), {"einops": "Rearrange Reduce"}, key="pattern"),
)


def definition_of(entry: dict[str, Any]) -> tuple[str, str] | None:
    """The module and the class that stand for a config's entry, if it is a library's layer."""
    stored, module, config = entry.get("class_name"), entry.get("module"), entry.get("config")
    if not isinstance(stored, str):
        return None
    if stored == "ReversibleEmbedding" and (module is None or is_keras_module(module)):
        return None if entry.get("registered_name") else ("embeddings", stored)  # Keras adopted it
    prefix = str(entry.get("registered_name") or stored).rpartition(">")[0]
    name = stored.rpartition(">")[2]
    for library in LIBRARIES:
        if module is None:
            has_key = not library.key or (isinstance(config, dict) and library.key in config)
            belongs = prefix in library.prefixes and has_key
        else:
            belongs = str(module).partition(".")[0] in library.packages
        if belongs and (found := library.module_of(name)):
            is_early = name == "RotaryEmbedding" and prefix == "keras_nlp"
            return found, f"Early{name}" if is_early else name
    return None


def uses_library(config: Any) -> bool:
    return any(map(definition_of, dicts_in(config)))
