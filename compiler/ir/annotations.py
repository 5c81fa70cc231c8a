"""What a graph holds beside its text, its weights and its `ModelInfo`."""

from __future__ import annotations

from dataclasses import dataclass

from kcc.compiler.ir.types import Axes


@dataclass(frozen=True)
class Annotations:
    warnings: tuple[str, ...]
    inference_only: bool
    layer_outputs: dict[str, tuple[tuple[int, str, int, Axes | None], ...]]
    """By node name: the index of one of its results, then the fields of a `LayerOutput`."""
    labels: tuple[str, ...]
    """The names that results have taken."""
    last_suffixes: dict[str, int]
    """The last number that was added to each name. Later nodes are numbered on from it."""
