"""The passes that plugins have registered. Each hides a built-in pass of the same name."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from kcc.passes.manager import Pass

Function = TypeVar("Function", bound=Callable[..., object])

PLUGIN_PASSES: dict[str, Pass] = {}


def graph_pass(
    name: str,
    *,
    preserves_training: bool = False,
    needs_target: bool = False,
    changes_results: bool = False,
    enters_bodies: bool = False,
) -> Callable[[Function], Function]:
    """Registers a function of a graph as a pass that `--add-pass` and `--passes` can name.

    It changes the graph in place. `--train` runs only passes that declare `preserves_training`.
    `--verify` takes the graph after a pass that declares `changes_results` as its new reference.
    With `enters_bodies` it also runs on the body of each Loop. A pass with the name of a built-in
    one takes that one's place in the pipeline.
    """

    def register(function: Function) -> Function:
        PLUGIN_PASSES[name] = Pass(
            name, function, preserves_training, needs_target, changes_results, enters_bodies
        )
        return function

    return register
