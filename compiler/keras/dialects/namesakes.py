"""Detects a user's class that has the same name as one of Keras's: a namesake.

HDF5 files and older JSON record a class by its name alone, so the evidence is circumstantial.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from kcc.compiler.errors import printable
from kcc.compiler.keras.model import LayerSpec
from kcc.compiler.keras.registry import ranked
from kcc.compiler.keras.stored import Dialect


class _Original(NamedTuple):
    since: tuple[int, ...]
    """No earlier release has the class. (2, 2) stands for any tf.keras."""
    keys: str = ""
    """Every release writes these into its config."""
    removed: tuple[int, ...] = (99,)
    """Neither this release nor a later one has it."""


# The layers that people wrote for themselves before Keras had them, or after it dropped them.
_ORIGINALS = {
    **dict.fromkeys(("Attention", "AdditiveAttention"), _Original((2, 2), "use_scale")),
    "LayerNormalization": _Original((2, 2), "axis"),
    "MultiHeadAttention": _Original((2, 2), "key_dim num_heads"),
    "Normalization": _Original((2, 2), "axis"),
    "Conv1DTranspose": _Original((2, 2), "filters kernel_size"),
    **dict.fromkeys(("Highway", "MaxoutDense", "Merge"), _Original((), removed=(2, 4))),
    **dict.fromkeys(("SReLU", "ParametricSoftplus"), _Original((), removed=(2,))),
    "Rescaling": _Original((2, 2), "scale"),
    **dict.fromkeys(("Resizing", "CenterCrop", "RandomCrop"), _Original((2, 2), "height width")),
    **dict.fromkeys(("RandomRotation", "RandomContrast"), _Original((2, 2), "factor")),
    **dict.fromkeys(("RandomZoom", "RandomTranslation"), _Original((2, 2), "height_factor")),
    "RandomFlip": _Original((2, 2), "mode"),
    "EinsumDense": _Original((2, 2), "equation"),
    "RandomBrightness": _Original((2, 9), "factor value_range"),
    "UnitNormalization": _Original((2, 9), "axis"),
    "GroupNormalization": _Original((2, 11), "axis center epsilon groups scale"),
    "Identity": _Original((2, 12)),
    "SpectralNormalization": _Original((2, 13), "power_iterations"),
    "MelSpectrogram": _Original((3,), "num_mel_bins"),
    "RMSNormalization": _Original((3, 9), "axis epsilon"),
    **dict.fromkeys(
        ("RandomErasing", "RandomGrayscale", "RandomHue", "RandomSaturation", "CutMix", "MixUp"),
        _Original((3,), "seed"),
    ),
    **dict.fromkeys(
        ("GroupQueryAttention", "GroupedQueryAttention"), _Original((3,), "num_query_heads")
    ),
    **dict.fromkeys(
        ranked("AdaptiveAveragePooling{}D", "AdaptiveMaxPooling{}D"), _Original((3,), "output_size")
    ),
}
# Private classes of keras.applications, each with the name of a layer that identifies its models.
_IN_APPLICATIONS = {
    **dict.fromkeys(("LayerScale", "StochasticDepth"), r".*_stage_0_block_0_depthwise_conv"),
    "CustomScaleLayer": r"block35_1_conv",
}


def may_be_namesake(spec: LayerSpec) -> bool:
    """Whether only its name says that the layer is of Keras's class."""
    built_in = spec.lowering is not None and spec.lowering.built_in
    return built_in and not spec.module and not spec.takes_objects


def suspicion(spec: LayerSpec, dialect: Dialect) -> str:
    """The evidence that the layer is a user's class, not Keras's; empty if there is none."""
    if not may_be_namesake(spec):
        return ""
    name = spec.class_name.rpartition(">")[2]
    if name in _IN_APPLICATIONS:
        siblings = spec.parent.children if spec.parent else []
        if any(re.fullmatch(_IN_APPLICATIONS[name], other.name) for other in siblings):
            return ""
        return f"Keras has a {name} only inside the models of keras.applications"
    if original := _ORIGINALS.get(name):
        needs_tensorflow = dialect.standalone and original.since >= (2, 2)
        if needs_tensorflow or not original.since <= dialect.version < original.removed:
            return f"the Keras that saved the file had no {name}"
        if missing := [key for key in original.keys.split() if key not in spec.config]:
            return f"Keras's {name} saves {missing[0]!r}, which its config lacks"
    return ""


def warning(spec: LayerSpec, dialect: Dialect) -> str:
    """The warning, if any, for a layer that was lowered as Keras's."""
    evidence = suspicion(spec, dialect)
    return evidence and (
        f"{spec} may be a class of your own, since {evidence}. kcc computes it as Keras's; "
        f"if yours differs, {plugin_advice(spec)}"
    )


def plugin_advice(spec: LayerSpec) -> str:
    name = printable(spec.stored_class)
    return (
        "name its code with --source, "
        f'or define it with @kcc.lowers("{name}") in a file given with --plugin'
    )
