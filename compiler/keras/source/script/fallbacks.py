"""Reads a `try` by which a script finds out what is installed."""

import ast
from collections.abc import Iterable

from kcc.compiler.keras.model import is_keras_module
from kcc.compiler.keras.source.script.effects import bound_names, read_names, words

_IMPORTS = ast.Import, ast.ImportFrom
_MISSING = words("ImportError ModuleNotFoundError AttributeError")


def imports_and_flags(node: ast.Try) -> tuple[list[str], list[str]]:
    """The names that it imports, and the variables that tell whether it could."""
    imported = _bound(each for each in node.body if isinstance(each, _IMPORTS))
    literals = [
        each
        for each in node.body + node.orelse
        if isinstance(each, ast.Assign) and ast.unparse(each.value) in ("True", "False")
    ]
    flags = _bound(each for each in _handling(node) + literals if isinstance(each, ast.Assign))
    return sorted(imported), sorted(flags - imported)


def imports_keras_or_falls_back(node: ast.Try) -> bool:
    """Whether it takes something from Keras if it is there, and else has a version of its own."""
    parts = (each for each in node.body if isinstance(each, ast.ImportFrom))
    return any(map(_imports_keras, parts)) and _has_fallback(node)


def probed_names(node: ast.Try) -> set[str]:
    """The variables whose attributes it tries, if it does something else where one is missing."""
    caught = {name for each in node.handlers if each.type for name in read_names(each.type)}
    if not (caught & _MISSING and _has_fallback(node)):
        return set()
    return {name for each in node.body for name in read_names(each)} - _bound(node.body)


def _has_fallback(node: ast.Try) -> bool:
    """Another path to Keras's own class is none."""
    own = [each for each in _handling(node) if not _imports_keras(each)]
    returns = any(isinstance(each, ast.Return) for each in own)
    return returns or bool(_bound(own) & _bound(node.body + node.orelse))


def _imports_keras(node: ast.stmt) -> bool:
    if isinstance(node, ast.Try):
        return all(map(_imports_keras, node.body + _handling(node)))
    if isinstance(node, ast.ImportFrom):
        return not node.level and is_keras_module(node.module)
    return isinstance(node, ast.Import) and is_keras_module(node.names[0].name)


def _handling(node: ast.Try) -> list[ast.stmt]:
    return [each for handler in node.handlers for each in handler.body]


def _bound(statements: Iterable[ast.stmt]) -> set[str]:
    return {name for each in statements for name in bound_names(each)}
