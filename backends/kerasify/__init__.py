"""The Kerasify targets: two small C++ runtimes, whose files are not compatible."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kcc.backends.registry import target
from kcc.backends.settings import Settings, flag

if TYPE_CHECKING:
    from kcc.backends.target import Target


@dataclass(frozen=True)
class Options:
    drop_softmax: bool = flag(False, "write the logits in place of a final softmax")


@target(
    "kerasify",
    summary="a chain of layers, for the C++ runtime moof2k/kerasify",
    suffix=".model",
    options=Options,
    float_integers=True,
)
def _sequential(settings: Settings) -> Target:
    from kcc.backends.kerasify.format import SEQUENTIAL
    from kcc.backends.kerasify.target import Kerasify

    return Kerasify(settings, SEQUENTIAL)


@target(
    "kerasify-graph",
    summary="a graph of named layers, for the fork ShahShadow/kerasify",
    suffix=".model",
    options=Options,
    float_integers=True,
)
def _graph(settings: Settings) -> Target:
    from kcc.backends.kerasify.format import GRAPH
    from kcc.backends.kerasify.target import Kerasify

    return Kerasify(settings, GRAPH)
