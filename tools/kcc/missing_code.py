"""Adds to a refusal for want of code the file beside the model that has the code."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kcc.compiler.errors import KccError, UnsupportedError, printable

_MOST_NAMED = 3


@contextmanager
def naming_sources(model: str) -> Iterator[None]:
    """`model` is the model's label, which is its path if it is a local file."""
    try:
        yield
    except KccError as error:
        if "--source" in str(error) and os.path.exists(model):
            with suppress(OSError, RecursionError, MemoryError):
                _add(error, _advice(error, Path(model)))
        raise


@contextmanager
def offering_trace() -> Iterator[None]:
    """For a SavedModel with no config, whose weights seldom say which layers they belong to."""
    try:
        yield
    except KccError as error:
        _add(error, "This SavedModel needs no code: leave out --source to compile its trace.")
        raise


def _add(error: KccError, advice: str) -> None:
    if advice:
        error.args = (f"{error}\n{advice}",)
        if isinstance(error, UnsupportedError):
            error.hint = f"{error.hint}\n{advice}".lstrip()


def _advice(error: KccError, model: Path) -> str:
    from kcc.compiler.keras.source.script.neighbours import files_that_build, files_that_define

    # A checkpoint's files have a folder to themselves, as a SavedModel's do.
    folders = [model.parent, *([model.parent.parent] if model.suffix == ".index" else [])]
    names = _names(error)
    for folder in folders:
        if names:
            found = files_that_define(folder, names)
            facts = {path: f"defines {', '.join(each)}" for path, each in found.items()}
        else:
            facts = dict.fromkeys(files_that_build(folder), "builds a model")
        if facts:
            return "\n".join(
                printable(f"{path.name} {fact}; to run it, give --source {shlex.quote(str(path))}")
                for path, fact in list(facts.items())[:_MOST_NAMED]
            )
    return ""


def _names(error: KccError) -> list[str]:
    """The refused classes, and the cells, functions and globals that the reasons name."""
    names = []
    for refusal in error.refusals if isinstance(error, UnsupportedError) else ():
        names.append(refusal.class_name.rpartition(">")[2])
        names += re.findall(r"(?<!layer )'(?:[\w.]+>)?(\w+)'", refusal.reason)
        names += re.findall(r"' \((?:[\w.]+>)?(\w+)\)", refusal.reason)
    return [name for name in dict.fromkeys(names) if name.isidentifier()]
