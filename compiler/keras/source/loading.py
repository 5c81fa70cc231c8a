"""Lowers a model with the help of the user's Python."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kcc.compiler.errors import InputError, InternalError, KccError, UnsupportedError
from kcc.compiler.ir.graph import Graph
from kcc.compiler.keras.dialects.detect import detect_dialect
from kcc.compiler.keras.lower import lower_model, release_warning
from kcc.compiler.keras.options import LoadOptions
from kcc.compiler.keras.source.models import releases
from kcc.compiler.keras.source.models.exports import EXPORTS
from kcc.compiler.keras.source.models.pairing import by_position, doubts
from kcc.compiler.keras.source.models.scratch import Scratch
from kcc.compiler.keras.source.own_code import OwnCode
from kcc.compiler.keras.source.script.program import Program
from kcc.compiler.keras.source.script.unknown import require_known
from kcc.compiler.keras.source.standins.layer import Model
from kcc.compiler.keras.stored import StoredModel

_IMAGE_FORMATS = {"th": "channels_first", "tf": "channels_last"}


def lower_with_source(stored: StoredModel, options: LoadOptions, release: str | None) -> Graph:
    """`stored` has no config if the file holds weights alone. `release` is `--keras-version`."""
    if stored.config is not None and options.build is None:
        return _Run(stored, options).lower_saved()
    if stored.config is None:
        stored = replace(stored, weights_source=stored.source)
    stored = replace(stored, compile_config=None)
    likeliest, *others = [release] if release else releases.possible(stored, options)
    run = _Run(replace(stored, keras_version=likeliest), options)
    graph = run.lower_built()
    if not release and (named := releases.named_by_imports(run.imported, run.code.dialect)):
        others.append(named)
    for other, warning in _release_warnings(graph, run, others):
        if releases.are_equally_likely(likeliest, other):
            raise UnsupportedError(
                f"{stored.source}: Keras 1 records no release, and its defaults changed in 1.2 "
                "(BatchNormalization's epsilon went from 1e-5 to 1e-3), which matters to this "
                f"model; give --keras-version {other} or {likeliest}"
            )
        graph.warn(f"the source does not say which Keras ran it, and {warning}")
    graph.info = replace(graph.info, keras_version=release or stored.keras_version)
    return graph


class _Run:
    """One run of the sources, under one release of Keras."""

    def __init__(self, stored: StoredModel, options: LoadOptions) -> None:
        self.stored = replace(stored, files=(*stored.files, *options.sources))
        self.code = OwnCode(detect_dialect(stored, options), EXPORTS)
        self.code.image_format = _IMAGE_FORMATS.get(options.dim_ordering or "")
        self.options = replace(options, code=self.code)
        self.imported: set[str] = set()
        self._scratch = Scratch(self.stored, self.options)
        self._program = self.code.program = Program(options.sources, options.defines, self._import)

    def _import(self, path: str) -> object | None:
        self.imported.add(path)
        return self.code.stand_in_for(path)

    def lower_saved(self) -> Graph:
        with self.code.active(), self._scratch.active():
            return lower_model(self.code.with_root(self.stored), self.options)

    def lower_built(self) -> Graph:
        with self.code.active(), self._scratch.active():
            model, config = self._built()
            weights = by_position(self.stored, model)
            graph = lower_model(replace(self.stored, config=config, weights=weights), self.options)
            for doubt in doubts(weights, model):
                graph.warn(f"{self.stored.weights_source or self.stored.source}: {doubt}")
            return graph

    def _built(self) -> tuple[Model, dict[str, Any]]:
        """The model that the sources give, and its config."""
        build, files = self.options.build, ", ".join(self.options.sources)
        what = f"--build {build!r}" if build else "the global 'model'"
        try:
            model = self._program.evaluate(build) if build else self._global_model(files)
            if not isinstance(require_known(model, "the model"), Model):
                raise InputError(f"{files}: {_why_no_model(model, what)}")
            return model, model.entry()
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
            return self._program.lookup("model")
        except KeyError:
            names = ", ".join(self._program.definitions()[:12])
            raise InputError(
                f"{files}: no global is named 'model'; say what gives the model, as in "
                f"--build 'create_model(10)'{f'. The source defines {names}' if names else ''}"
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


def _release_warnings(graph: Graph, run: _Run, others: list[str]) -> Iterator[tuple[str, str]]:
    """Builds the model as other releases would, and names the differences."""
    for release in others:
        other = _Run(replace(run.stored, keras_version=release), run.options)
        try:
            theirs = other.lower_built()
        except KccError:
            continue  # then that release did not save these weights
        for own, port in zip(graph.inputs, theirs.inputs, strict=False):  # each names them anew
            port.value.node.layers = own.value.node.layers
            port.value.layer_outputs[:] = own.value.layer_outputs
        if warning := release_warning(graph, theirs, run.stored.keras_version, release):
            yield release, warning
