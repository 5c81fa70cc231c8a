"""The stand-ins that this package adds to `keras`, by bare name or by whole path."""

from __future__ import annotations

from typing import Any

from kcc.compiler.keras.source.models import applications
from kcc.compiler.keras.source.models.classes import Model, Sequential
from kcc.compiler.keras.source.models.cloning import clone_model
from kcc.compiler.keras.source.models.inputs import InputLayer, new_input
from kcc.compiler.keras.source.standins.builtin import builtin_class


def merge(inputs: Any, *args: Any, **kwargs: Any) -> Any:
    """Keras 1's function."""
    return builtin_class("Merge")(None, *args, **kwargs)(inputs)


EXPORTS: dict[str, Any] = {
    "Input": new_input,
    "InputLayer": InputLayer,
    "Model": Model,
    "Functional": Model,
    "Sequential": Sequential,
    "clone_model": clone_model,
    "merge": merge,
    **applications.EXPORTS,
}
