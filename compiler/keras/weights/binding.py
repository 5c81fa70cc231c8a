"""Gives each variable its stored weight, as Keras's `load_weights` would."""

from __future__ import annotations

from collections.abc import Sequence

from kcc.compiler.errors import InputError, UnsupportedError, UsageError
from kcc.compiler.ir.graph import Graph
from kcc.compiler.keras.model import LayerSpec, Variable
from kcc.compiler.keras.options import LoadOptions
from kcc.compiler.keras.stored import (
    Dialect,
    ListedWeights,
    NamedWeights,
    ObjectWeights,
    StoredModel,
    StoredWeights,
    WeightTree,
)
from kcc.compiler.keras.weights.assigner import Assigner, has_traced, is_known


def bind_weights(
    root: LayerSpec, stored: StoredModel, options: LoadOptions, dialect: Dialect, graph: Graph
) -> None:
    """Each layout's module is imported when it is needed, to keep start-up short."""
    assigner, weights = Assigner(stored, options, dialect, graph), stored.weights
    if isinstance(weights, NamedWeights) and weights.objects and has_traced(root):
        from kcc.compiler.keras.weights.objects import bind_object

        bind_object(assigner, root, weights.objects())
    elif isinstance(weights, ObjectWeights):
        from kcc.compiler.keras.weights.objects import bind_checkpoint

        bind_checkpoint(assigner, root, weights)
    elif isinstance(weights, WeightTree):
        from kcc.compiler.keras.weights.trees import bind_tree

        if options.by_name:
            raise UsageError(
                f"{assigner.file}: this kind of file ties weights to layers by position, and Keras "
                "cannot load it by name either; leave out --by-name"
            )
        bind_tree(assigner, root, weights)
    elif weights is not None:
        from kcc.compiler.keras.weights.lists import bind_lists

        bind_lists(assigner, root, weights)
    _fill_rest(assigner, root, weights)


def _fill_rest(assigner: Assigner, root: LayerSpec, weights: StoredWeights | None) -> None:
    missing = [v for spec in root.walk() if spec.built for v in spec.variables.values()]
    missing = [variable for variable in missing if variable.source is None]
    seed = assigner.options.init_weights
    if seed is not None and not missing and weights is not None:
        assigner.graph.warn("every layer has stored weights, so --init-weights changes nothing")
    way_out = "define those in a file given with --source or --plugin"
    if missing and _names_would_do(root, weights, missing):
        way_out = "try --by-name"
    for variable in missing:
        if weights is None and seed is None:
            variable.source = InputError(
                f"{assigner.file}: it holds an architecture and no weights; give their file with "
                "--weights, or start from random ones with --init-weights SEED"
            )
        elif seed is not None and (weights is None or assigner.options.by_name):
            from kcc.compiler.keras.weights.initializers import initialize

            initialize(variable, seed)
        elif assigner.options.by_name:
            variable.source = InputError(
                f"{assigner.file}: no weights are named after {variable.spec}; "
                "--init-weights SEED gives such layers random ones"
            )
        else:
            variable.source = UnsupportedError(
                f"{assigner.file}: the weights of {variable.spec} cannot be told from those of "
                f"layers that kcc does not know; {way_out}"
            )


def _names_would_do(
    root: LayerSpec, weights: StoredWeights | None, missing: Sequence[Variable]
) -> bool:
    """Whether `--by-name` would find weights for all of these."""
    groups = weights.layers if isinstance(weights, ListedWeights) else []
    names = {name for name, group in groups if group}
    found = [x for x in root.children if x.name in names and (x.model or is_known(x))]
    return {v.spec for v in missing} <= {part for spec in found for part in spec.walk()}
