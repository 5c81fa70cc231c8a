"""Chooses, among the models of a script, the one that a file of weights belongs to."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kcc.compiler.errors import InputError, InternalError, KccError
from kcc.compiler.ir.graph import Graph
from kcc.compiler.keras.lowering.differences import is_alike
from kcc.compiler.keras.source.script.files import SourceFile
from kcc.compiler.keras.source.script.versions import Version, earlier_versions, named_versions


def choose_version(
    lower: Callable[[Version], Graph], files: Sequence[SourceFile], weights: str
) -> Graph:
    """The model that the script saves under the file's name, or else the last `model` that fits."""
    errors: list[KccError] = []

    def tried(version: Version) -> Graph | None:
        try:
            return lower(version)
        except InternalError:
            raise
        except KccError as error:
            errors.append(error)
            return None

    named = named_versions(files, weights)
    graph = next(filter(None, map(tried, named)), None)
    if not graph:
        graph = tried(Version())
        if graph or isinstance(errors[-1], InputError):  # only a misfit speaks for an earlier one
            graph = _among_earlier(graph, tried, files, weights)
    if not graph:
        raise errors[0]
    if named and errors and not isinstance(errors[0], InputError):
        graph.warn(
            f"the script uses {weights} for the model of {named[0].location}, which kcc cannot "
            f"build ({errors[0]}), so it takes another that the weights fit"
        )
    return graph


def _among_earlier(
    last: Graph | None,
    tried: Callable[[Version], Graph | None],
    files: Sequence[SourceFile],
    weights: str,
) -> Graph | None:
    graph = last
    for version in earlier_versions(files):
        other = tried(version)
        if other and not graph:
            graph = other
            graph.warn(
                f"{weights} does not fit the script's last model, so kcc takes the earlier one of "
                f"{version.location}"
            )
        elif other and graph and not is_alike(graph, other):
            graph.warn(
                f"{weights} also fits the model of {version.location}, which computes something "
                f"else than the {'last one' if graph is last else 'one that kcc takes'}. If the "
                "weights are of that model, delete what follows it from a copy of the source"
            )
            break
    return graph
