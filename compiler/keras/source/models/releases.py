"""Which Keras ran the user's code. Its release decides defaults that no shape reveals."""

from __future__ import annotations

from kcc.compiler.keras.dialects.detect import NEWEST, detect_dialect
from kcc.compiler.keras.options import LoadOptions
from kcc.compiler.keras.stored import Dialect, ListedWeights, StoredModel, WeightTree
from kcc.compiler.keras.weights.binding import OLD_LAYERS_GROUP

_LAST_TF_KERAS = "2.15.0"
_KERAS_1 = ("1.2.2", "1.1.2")


def possible(stored: StoredModel, options: LoadOptions) -> list[str]:
    """The likeliest release to have saved the file, then others that could have and that differ."""
    if recorded := stored.keras_version or stored.weights_keras_version:
        return [recorded]
    if stored.config is not None:
        return [_text(detect_dialect(stored, options).version)]
    if isinstance(stored.weights, ListedWeights):  # all later releases record themselves
        return list(_KERAS_1)
    if not isinstance(stored.weights, WeightTree):
        return [_LAST_TF_KERAS, "2.2.5-tf"]
    if OLD_LAYERS_GROUP in stored.weights.children:
        return ["2.13.1"]
    return [_text(NEWEST), "3.0", _LAST_TF_KERAS]


def are_equally_likely(release: str, other: str) -> bool:
    """Whether there is no ground to assume the one, and only warn of the other."""
    return (release, other) == _KERAS_1


def named_by_imports(imported: set[str], dialect: Dialect) -> str | None:
    """A release for code that was written for tf.keras, if standalone Keras saved the weights."""
    uses_tf_keras = any(path.startswith(("tensorflow.keras", "tf_keras")) for path in imported)
    return _LAST_TF_KERAS if uses_tf_keras and dialect.standalone else None


def _text(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
