"""Which Keras ran the user's code. Its release decides defaults that no shape reveals."""

from __future__ import annotations

import os
from collections.abc import Mapping

from kcc.compiler.keras.containers import sniff
from kcc.compiler.keras.containers.blob import Blob
from kcc.compiler.keras.containers.layouts import read_group_names
from kcc.compiler.keras.dialects.detect import NEWEST, detect_dialect
from kcc.compiler.keras.options import LoadOptions
from kcc.compiler.keras.stored import (
    OLD_LAYERS_GROUP,
    Dialect,
    ListedWeights,
    StoredModel,
    WeightTree,
)

_TF_KERAS = ("2.15.0", "2.19.0")
_EARLY_KERAS_3 = ("3.5", "3.0")
_KERAS_1 = ("1.2.2", "1.1.2")


def possible(
    stored: StoredModel, options: LoadOptions, names: Mapping[str, str] | None
) -> list[str]:
    """The releases that could have saved the file and that differ, the likeliest first.

    `names` is what `group_names` gives.
    """
    if recorded := stored.keras_version or stored.weights_keras_version:
        return [recorded]
    if stored.config is not None:
        return [_text(detect_dialect(stored, options).version)]
    if isinstance(stored.weights, ListedWeights):  # all later releases record themselves
        return list(_KERAS_1)
    if not isinstance(stored.weights, WeightTree):
        return [*_TF_KERAS, "2.2.5-tf"]
    if OLD_LAYERS_GROUP in stored.weights.children:
        return ["2.13.1"]
    with_names, without = [_text(NEWEST), "3.6"], [*_EARLY_KERAS_3, *_TF_KERAS]
    return with_names + without if names is None else with_names if names else without


def group_names(stored: StoredModel) -> dict[str, str] | None:
    """The names of the layers in a `.weights.h5`, if the weights are in a local one."""
    path = stored.weights_source
    if not isinstance(stored.weights, WeightTree) or not os.path.isfile(path):
        return None
    blob = Blob.of_file(path, path)
    return read_group_names(blob) if sniff.kind_of(blob) is sniff.Kind.HDF5 else None


def is_arbitrary(release: str) -> bool:
    """Whether this first guess is no likelier than the others, so that it may decide nothing."""
    return release in (_KERAS_1[0], _EARLY_KERAS_3[0])


def named_by_imports(imported: set[str], dialect: Dialect) -> list[str]:
    """A release for code that was written for tf.keras, if standalone Keras saved the weights."""
    uses_tf_keras = any(path.startswith(("tensorflow.keras", "tf_keras")) for path in imported)
    return [_TF_KERAS[0]] if uses_tf_keras and dialect.standalone else []


def _text(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
