"""The Kerasify targets: two small C++ runtimes, whose files are not compatible."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kcc.backends.kerasify.options import Options
from kcc.backends.registry import target
from kcc.backends.settings import Settings

if TYPE_CHECKING:
    from kcc.backends.target import Target


@target(
    "kerasify",
    summary="a chain of layers, for the C++ runtime moof2k/kerasify",
    suffix=".model",
    options=Options,
    float_integers=True,
    successor="c",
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
    successor="c",
)
def _graph(settings: Settings) -> Target:
    from kcc.backends.kerasify.format import GRAPH
    from kcc.backends.kerasify.target import Kerasify

    return Kerasify(settings, GRAPH)
