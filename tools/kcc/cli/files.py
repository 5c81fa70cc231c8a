"""The files that a command reads and writes, and the checks that none is written over another."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterable
from pathlib import Path

from kcc.backends.output import write_output
from kcc.backends.registry import TargetEntry
from kcc.backends.streams import STDOUT, own_descriptor
from kcc.compiler.errors import InputError, UsageError
from kcc.loading import LOAD_KEYWORDS, Source, open_source

_KERAS_SUFFIXES = (".h5", ".hdf5", ".keras")


def open_model(args: argparse.Namespace) -> Source:
    keywords = {key: getattr(args, key) for key in LOAD_KEYWORDS}
    return open_source(args.model, stateful=args.stateful, **keywords)


def output_path(args: argparse.Namespace, entry: TargetEntry) -> Path:
    model, output = args.model, args.output
    source = Path(re.sub(r"[?#].*", "", model) if "://" in model else os.path.abspath(model))
    name = (source.stem or "model") + (entry.suffix or f"_{entry.name}")
    if not output:
        return Path(name)
    if entry.suffix and (os.path.isdir(output) or output.endswith(("/", os.sep))):
        return Path(output, name)
    return Path(output)


def refuse_overwriting(
    args: argparse.Namespace, places: Iterable[str | Path | None], own_suffix: str = ""
) -> None:
    """Refuses to write over an input, or over any Keras file.

    With `kcc *.h5`, the second model would be taken for the output. `own_suffix` is that of a
    target whose earlier output may look like a Keras file, and which guards such files itself.
    """
    paths = [Path(place) for place in places if place and os.path.isfile(place)]
    _refuse_inputs(args, paths)
    for path in paths:
        from kcc.compiler.keras.containers.recognize import may_hold_model

        if own_suffix and path.name.endswith(own_suffix):
            continue
        if path.suffix.lower() in _KERAS_SUFFIXES or may_hold_model(path):
            if os.path.isdir(args.model) and any(map(Path(args.model).samefile, path.parents)):
                raise InputError(f"cannot write {path}: it is the model's own file; choose another")
            raise InputError(
                f"cannot write {path}: that would replace a Keras file. A second name is the "
                "output; give one model at a time, and its weights with --weights"
            )


def is_input(args: argparse.Namespace, path: Path) -> bool:
    solver = args.target_options.get("solver_file")
    inputs = [args.model, args.weights, args.verify_with, solver, *args.run, *args.plugin]
    inputs += [*(args.source or []), *(args.calibrate or [])]
    existing = [name for name in inputs if name and os.path.exists(name)]
    return path.is_file() and any(map(path.samefile, existing))


def _refuse_inputs(args: argparse.Namespace, paths: Iterable[Path]) -> None:
    for path in paths:
        if is_input(args, path):
            how = " with -o" if path == args.output else ""
            raise InputError(
                f"cannot write {path}: it is one of the inputs; choose another name{how}"
            )


def check_staged(args: argparse.Namespace, staged: Path) -> int:
    """Makes the same checks for the other files that were staged. Returns the total size."""
    home = Path(os.path.realpath(args.output)).parent
    found = [path for path in staged.parent.rglob("*") if path.is_file()]
    others = [home / path.relative_to(staged.parent) for path in found if path != staged]
    if staged.is_dir():  # its manifest tells which files are kcc's
        _refuse_inputs(args, others)
    else:
        refuse_overwriting(args, others)
    return sum(path.stat().st_size for path in found)


def is_stdout(place: str) -> bool:
    return own_descriptor(Path(place)) == STDOUT


def write_text(path: Path, text: str, protected: Iterable[str] = (), keep: bool = True) -> None:
    write_output(path, False, lambda out: out.write_text("", text), protected=protected, keep=keep)


def check_report_place(report: Path, output: Path, staged: Path, protected: Iterable[str]) -> None:
    """Fails before the `staged` output is moved into place, if the report cannot be written."""
    home, place = Path(os.path.realpath(output)).parent, Path(os.path.realpath(report))
    if place.is_relative_to(home) and (staged.parent / place.relative_to(home)).exists():
        raise UsageError(f"the report {report} would replace the output, or a file of it")
    write_text(report, "", protected, keep=False)
