"""The members of a saved graph's zip archive, and the records in its manifest.

The fields of these classes, and of those that they hold, are the format. Files of every earlier
version must keep opening, so a new field needs a default, and a higher `VERSION`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from kcc.compiler.ir.annotations import Annotations
from kcc.compiler.ir.model_info import ModelInfo
from kcc.compiler.ir.weights import Origin, Parameter

VERSION = 1

VERSION_MEMBER = "kcc-format"
"""It comes first, so that a file can be recognised by its first bytes."""
TEXT_MEMBER = "graph.kir"
MANIFEST_MEMBER = "manifest.json"

POSITION_TYPE = "<i4"
UNSAVED_INFO = ("source", "files", "checksums")
"""The fields of `ModelInfo` that describe the file which a graph was read from."""


def weight_member(index: int) -> str:
    return f"weights/{index}"


@dataclass(frozen=True)
class WeightRecord:
    shape: tuple[int, ...]
    dtype: str
    name: str
    origin: Origin
    parameter: Parameter | None
    folded: bool
    elided: bool
    precision_sensitive: bool
    data: Literal["stored", "absent", "reshape", "astype", "transpose", "gather"]
    """All but the first two make it from `sources`, which keeps shared weights tied."""
    sources: tuple[int, ...] = ()
    """Indices of earlier records."""
    axes: tuple[int, ...] = ()
    """The order of a transpose."""


@dataclass(frozen=True)
class Manifest:
    model: ModelInfo
    graphs: tuple[Annotations, ...]
    """For the graph, and then for each body, in the order of the text."""
    weights: tuple[WeightRecord, ...]
    loads: tuple[int, ...]
    """The index in `weights` of each result of each Load, in the order of the text."""
