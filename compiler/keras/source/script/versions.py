"""Finds from a script's text which of its models a file of weights may belong to.

A notebook often trains several models in turn, each under the name `model`.
"""

import ast
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PureWindowsPath
from typing import NamedTuple

from kcc.compiler.keras.source.script.effects import (
    SAVING,
    TRAINING,
    bound_names,
    called_name,
    places,
    read_names,
)
from kcc.compiler.keras.source.script.files import Definition, SourceFile, in_scope

GLOBAL_MODEL = "model"
_MODEL_CLASSES = ("Model", "Sequential")


class Version(NamedTuple):
    """What an expression gives if one of the named sources ends before one of its statements."""

    expression: str = GLOBAL_MODEL
    file: int = -1
    end: int | None = None
    location: str = ""
    """Where the script trains, saves or loads it."""


def named_versions(files: Sequence[SourceFile], weights: str) -> list[Version]:
    """The models that are saved under this file's name, then those loaded from it; latest first."""
    found = [
        (called_name(call) != "load_weights", _version(files, position, index, call))
        for position, file in enumerate(files)
        for index, call in _calls_with(file, _stem(weights))
    ]
    found.sort(key=lambda pair: pair[0])
    return _distinct(version for _, version in reversed(found))


def earlier_versions(files: Sequence[SourceFile]) -> list[Version]:
    """The models that were trained or saved as `model` before another was. The latest is first."""
    found = [
        _version(files, position, index, call)
        for position, file in enumerate(files)
        for index, (node, _) in enumerate(file.statements)
        for call in _method_calls(node)
        if called_name(call) in TRAINING | SAVING
    ]
    return _distinct(v for v in found[::-1] if v.expression == GLOBAL_MODEL and v.end is not None)


def model_makers(files: Iterable[SourceFile]) -> tuple[list[str], list[str]]:
    """The functions and classes that seem to make a model, and the globals that they give."""
    statements = [node for file in files for node, _ in file.statements]
    makers = dict.fromkeys(_MODEL_CLASSES)

    def makes(node: ast.AST) -> bool:
        used = (each.func for each in ast.walk(node) if isinstance(each, ast.Call))
        bases = node.bases if isinstance(node, ast.ClassDef) else []
        return any(ast.unparse(each).rpartition(".")[2] in makers for each in (*bases, *used))

    pending = [node for node in statements if isinstance(node, Definition)]
    while found := [node for node in pending if makes(node)]:
        makers |= dict.fromkeys(node.name for node in found)
        pending = [node for node in pending if node not in found]
    given = (x for x in statements if isinstance(x, ast.Assign) and makes(x))
    held = dict.fromkeys(name for node in given for name in sorted(bound_names(node)))
    return list(makers)[len(_MODEL_CLASSES) :], list(held)


def _distinct(versions: Iterable[Version]) -> list[Version]:
    """Each once, with the first of its locations."""
    first: dict[Version, Version] = {}
    for version in versions:
        first.setdefault(version._replace(location=""), version)
    return list(first.values())


def _version(files: Sequence[SourceFile], position: int, index: int, call: ast.Call) -> Version:
    """The model that a method is called on, as it is until its variable is assigned again."""
    assert isinstance(call.func, ast.Attribute)
    statements, variable = files[position].statements, read_names(call.func)
    later = range(index + 1, len(statements))
    end = next((at for at in later if bound_names(statements[at].node) & variable), None)
    location = f"{statements[index].filename}:{call.lineno}"
    return Version(ast.unparse(call.func.value), position, end, location)


def _calls_with(file: SourceFile, name: str) -> Iterator[tuple[int, ast.Call]]:
    """Those that save or load under a name. It may reach them through variables and callbacks."""
    holders: set[str] = set()

    def has_name(node: ast.AST) -> bool:
        texts = (x.value for x in ast.walk(node) if isinstance(x, ast.Constant))
        is_written = any(isinstance(text, str) and _stem(text) == name for text in texts)
        return is_written or bool(read_names(node) & holders)

    for index, (statement, _) in enumerate(file.statements):
        for node in in_scope(statement):
            if isinstance(node, ast.Assign):
                bound = bound_names(node)
                holders = holders | bound if has_name(node.value) else holders - bound
        for call in _method_calls(statement):
            is_module = read_names(call.func) <= file.imported.keys()  # as in `wandb.save`
            if not is_module and any(map(has_name, _file_arguments(call))):
                yield index, call


def _file_arguments(call: ast.Call) -> list[ast.expr]:
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    if called_name(call) in ("fit", "fit_generator"):
        return [keywords["callbacks"]] if "callbacks" in keywords else []
    if called_name(call) in ("save", "save_weights", "load_weights") and "by_name" not in keywords:
        return [*call.args[:1], *(x for key, x in keywords.items() if key == "filepath")]
    return []


def _method_calls(statement: ast.stmt) -> Iterator[ast.Call]:
    for node in in_scope(statement):
        match node:
            case ast.Call(func=ast.Attribute(value=receiver)) if any(places(receiver)):
                yield node


def _stem(path: str) -> str:
    """A script names a checkpoint by its prefix. This kind of path splits at either slash."""
    return PureWindowsPath(path).name.removesuffix(".index")
