"""Lowers a model with the help of the user's Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from kcc.compiler.errors import InputError, InternalError, KccError, UnsupportedError
from kcc.compiler.ir.graph import Graph
from kcc.compiler.keras.dialects.detect import detect_dialect
from kcc.compiler.keras.lower import lower_model, release_warning
from kcc.compiler.keras.lowering.differences import first_differences
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.model import LayerSpec
from kcc.compiler.keras.options import LoadOptions
from kcc.compiler.keras.source.models import pairing, releases
from kcc.compiler.keras.source.models.choice import choose_version
from kcc.compiler.keras.source.models.exports import EXPORTS
from kcc.compiler.keras.source.models.scratch import Scratch, scratch
from kcc.compiler.keras.source.own_code import OwnCode
from kcc.compiler.keras.source.script.program import Program
from kcc.compiler.keras.source.script.project import Project
from kcc.compiler.keras.source.script.unknown import require_known
from kcc.compiler.keras.source.script.versions import GLOBAL_MODEL, Version
from kcc.compiler.keras.source.standins import patches
from kcc.compiler.keras.source.standins.layer import Model
from kcc.compiler.keras.stored import StoredModel

_IMAGE_FORMATS = {"th": "channels_first", "tf": "channels_last"}


def lower_with_source(stored: StoredModel, options: LoadOptions, release: str | None) -> Graph:
    """`stored` has no config if the file holds weights alone. `release` is `--keras-version`."""
    if stored.config is not None and options.build is None:
        return _Run(stored, options, Version()).lower_saved()
    if stored.config is None:
        stored = replace(stored, weights_source=stored.source)
    stored = replace(stored, compile_config=None)
    if options.build is not None:
        return _lower_version(stored, options, release, Version(options.build))
    files = Project([Path(path) for path in options.sources]).named
    lower = partial(_lower_version, stored, options, release)
    return choose_version(lower, files, stored.weights_source)


def _lower_version(
    stored: StoredModel, options: LoadOptions, release: str | None, version: Version
) -> Graph:
    names = releases.group_names(stored)
    candidates = [release] if release else releases.possible(stored, options, names)
    builds = _build_under(candidates, stored, options, version, names or {}, bool(release))
    chosen = next((build for build in builds if not build.doubt), builds[0])
    graph = chosen.graph
    if chosen.doubt:
        graph.warn(f"{stored.weights_source or stored.source}: {chosen.doubt}")
    for other in builds:
        is_rival = other is not chosen and (chosen.doubt or not other.doubt)
        if is_rival and (warning := _difference(chosen, other)):
            if releases.is_arbitrary(chosen.release):
                layer = first_differences(graph, other.graph)[0]
                raise UnsupportedError(
                    f"{stored.source}: the file records no release of Keras, and both "
                    f"{chosen.release} and {other.release} fit it, but they compute layer "
                    f"{layer!r} differently; say which saved it with --keras-version"
                )
            graph.warn(f"the source does not say which Keras ran it, and {warning}")
            break
    graph.info = replace(graph.info, keras_version=release or stored.keras_version)
    return graph


def lower_with_libraries(stored: StoredModel, options: LoadOptions) -> Graph:
    """For a model that needs no code but kcc's own definitions of a library's layers."""
    code = OwnCode(detect_dialect(stored, options), EXPORTS)
    options = replace(options, code=code)
    with Scratch(stored, replace(options, input_shapes=())).active():
        return lower_model(stored, options)


class _Build(NamedTuple):
    release: str
    graph: Graph
    doubt: str
    """What the names in the file say against this pairing of weights."""


def _build_under(
    candidates: list[str],
    stored: StoredModel,
    options: LoadOptions,
    version: Version,
    names: Mapping[str, str],
    is_given: bool,
) -> list[_Build]:
    """The model under each release that the weights fit. If none, the first one's error."""
    builds: list[_Build] = []
    errors: list[KccError] = []
    pending, first = list(candidates), None
    while pending:
        run = _Run(replace(stored, keras_version=pending.pop(0)), options, version)
        first = first or run
        run.naming = first.dialect
        try:
            builds.append(run.lower_built(names))
        except InputError as error:
            errors.append(error)
        except KccError:
            if run is first:  # only a misfit speaks for another release
                raise
        if run is first and builds and not is_given:
            pending += releases.named_by_imports(run.imported, run.dialect)
            pending += sorted(run.code.rival_releases) if len(candidates) > 1 else []
    if not builds:
        raise errors[0]
    return builds


def _difference(chosen: _Build, other: _Build) -> str:
    for own, port in zip(chosen.graph.inputs, other.graph.inputs, strict=False):
        port.value.node.layers = own.value.node.layers  # each release names a missing input anew
        port.value.layer_outputs[:] = own.value.layer_outputs
    return release_warning(chosen.graph, other.graph, chosen.release, other.release)


class _Code(OwnCode):
    root: LayerSpec
    """The model that was last lowered."""

    def settle(self, root: LayerSpec, view: Layer) -> None:
        super().settle(root, view)
        self.root = root


class _Run:
    """One run of the sources, under one release of Keras."""

    code: _Code
    _program: Program

    def __init__(self, stored: StoredModel, options: LoadOptions, version: Version) -> None:
        self.version = version
        self.stored = replace(stored, files=(*stored.files, *options.sources))
        self.dialect = self.naming = detect_dialect(stored, options)
        self.options = options
        self.imported: set[str] = set()

    def _checked(self, lower: Callable[[], Graph]) -> Graph:
        """Where the sources ask whether Keras has something, tries both answers."""
        graph = self._running(lower)
        code, probes = self.code, self._program.probes
        try:
            matters = bool(probes and first_differences(graph, self._running(lower, denies=True)))
        except InputError:  # the weights do not fit the fallbacks
            matters = False
        except KccError:
            matters = True
        if matters:
            graph.warn(
                f"{', '.join(probes)}: the code asks whether Keras has something, and kcc answers "
                "yes, but the fallback may compute something else. If the Keras that saved the "
                "model lacked it, keep only the fallback in the source; --verify-with would tell"
            )
        self.code = code
        return graph

    def _running(
        self, lower: Callable[[], Graph], fixes_sizes: bool = False, denies: bool = False
    ) -> Graph:
        """Starts the sources afresh, and does so again if they need sizes that were left open."""
        self.code = code = _Code(self.dialect, EXPORTS)
        code.naming = self.naming
        code.image_format = _IMAGE_FORMATS.get(self.options.dim_ordering or "")
        self.options = options = replace(self.options, code=code)
        sources, defines = options.sources, options.defines
        self._program = Program(sources, defines, self._import, denies, self.version)
        code.program = self._program
        trials = Scratch(self.stored, options, fixes_sizes)
        try:
            with code.active(), trials.active(), patches.undone(code.patched):
                graph = lower()
            code.warn_of_settings(graph)
            return graph
        except KccError:
            if not trials.left_open:
                raise
        return self._running(lower, fixes_sizes=True, denies=denies)

    def _import(self, path: str) -> object | None:
        self.imported.add(path)
        return self.code.stand_in_for(path)

    def lower_saved(self) -> Graph:
        return self._checked(lambda: lower_model(self.code.with_root(self.stored), self.options))

    def lower_built(self, names: Mapping[str, str]) -> _Build:
        stored = self.stored

        def lower() -> Graph:
            config, weights = self._built(), pairing.by_position(stored.weights)
            return lower_model(replace(stored, config=config, weights=weights), self.options)

        graph = self._checked(lower)
        if reloads := self._program.reloads:
            graph.warn(
                f"{reloads[-1]}: kcc does not load a model here, and keeps the one that the "
                "script has built; if the script loads another, give kcc that one's file"
            )
        pairing.check_roles(self.code.root, stored.weights_source or stored.source)
        doubt = "" if self.options.by_name else pairing.doubt(self.code.root, names)
        return _Build(stored.keras_version, graph, doubt)

    def _built(self) -> dict[str, Any]:
        """The config of the model that the sources give."""
        build, files = self.options.build, ", ".join(self.options.sources)
        expression = self.version.expression
        what = f"--build {build!r}" if build else f"the global {expression!r}"
        is_default = not build and expression == GLOBAL_MODEL
        try:
            model = self._global_model(files) if is_default else self._program.evaluate(expression)
            if not isinstance(require_known(model, "the model"), Model):
                raise InputError(f"{files}: {_why_no_model(model, what)}")
            scratch().build_as_in_source(model)
            config: dict[str, Any] = model.entry()
            return config
        except InternalError:
            raise
        except KccError as error:
            place = self._program.located(error)
            if not place or place in str(error) or isinstance(error, InputError):
                raise
            raise UnsupportedError(f"{place}: {error}") from None
        except Exception as error:
            place = self._program.located(error) or files
            raise InputError(f"{place}: {what} fails: {type(error).__name__}: {error}") from None

    def _global_model(self, files: str) -> Any:
        try:
            return self._program.lookup(GLOBAL_MODEL)
        except KeyError:
            makers, holders = (", ".join(x[:8]) for x in self._program.model_makers())
            raise InputError(
                f"{files}: no global is named 'model'; say what gives the model, as in "
                "--build 'create_model(10)'"
                + (f". Models seem to be made by {makers}" if makers else "")
                + (f". These globals may hold one: {holders}" if holders else "")
            ) from None


def _why_no_model(value: Any, what: str) -> str:
    kind = "None" if value is None else f"a {type(value).__name__}"
    problem = f"{what} gives {kind}, not a model"
    if isinstance(value, list | tuple):
        ways = [f"[{index}]" for index, item in enumerate(value) if isinstance(item, Model)]
    elif callable(value):
        ways = ["(...)"]
    else:
        ways = [f".{k}" for k, v in getattr(value, "__dict__", {}).items() if isinstance(v, Model)]
    if ways:
        return f"{problem}; give --build that expression with {' or '.join(ways)} after it"
    return (
        f"{problem}; give --build an expression for one. For a method that returns nothing, "
        "write '[a := Agent(), a.build(), a.model][-1]'"
    )
