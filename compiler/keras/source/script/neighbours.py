"""Finds the files in a folder that hold a model's code. They are parsed, and never run."""

import ast
from collections.abc import Collection, Iterator
from pathlib import Path

from kcc.compiler.errors import InputError
from kcc.compiler.keras.source.script.effects import bound_names, called_name
from kcc.compiler.keras.source.script.files import SourceFile, read_source

_MOST_FILES = 200
_MOST_BYTES = 16 << 20
_MODELS = ("Sequential", "Model")


def files_that_define(folder: Path, names: Collection[str]) -> dict[Path, list[str]]:
    """Which of these classes, functions and globals each file defines."""
    found = {}
    for file in _files_with(folder, names):
        bound = {name for node, _ in file.statements for name in bound_names(node)}
        if defined := [name for name in names if name in bound and name not in file.imported]:
            found[file.path] = defined
    return found


def files_that_build(folder: Path) -> list[Path]:
    """The files that make a model, or have a class of models."""

    def makes_model(node: ast.AST) -> bool:
        if isinstance(node, ast.ClassDef):
            return any(ast.unparse(base).rpartition(".")[2] in _MODELS for base in node.bases)
        return isinstance(node, ast.Call) and called_name(node) in _MODELS

    return [f.path for f in _files_with(folder, _MODELS) if any(map(makes_model, f.nodes))]


def _files_with(folder: Path, names: Collection[str]) -> Iterator[SourceFile]:
    paths = sorted(folder.glob("*.py")) + sorted(folder.glob("*.ipynb"))
    for path in paths[:_MOST_FILES]:
        try:
            if path.is_file() and not path.is_symlink() and path.stat().st_size <= _MOST_BYTES:
                data = path.read_bytes()
                if any(name.encode() in data for name in names):
                    yield read_source(path, is_main=True)
        except (OSError, InputError):
            continue
