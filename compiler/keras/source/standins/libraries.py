"""Finds a definition, for a file's entry or for an import in the user's source."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from kcc.compiler.keras.containers.libraries import LIBRARIES, Library, definition_of
from kcc.compiler.keras.functions import table
from kcc.compiler.keras.source.script.unknown import Origin, Unknown
from kcc.compiler.keras.source.standins.functions import Function

DEFINITIONS = "kcc.compiler.keras.source.libraries"
_MODULES = ("layers", "models", "keras", "tensorflow")


def library_class(entry: dict[str, Any]) -> Any:
    found = definition_of(entry)
    return found and _defined(*found)


def library_module(path: str) -> Any:
    """Stands for a library that a source imports. What kcc does not define of it is unknown."""
    package, *inner = path.split(".")
    library = next((x for x in LIBRARIES if package in x.packages and x.is_importable), None)
    found = library and _Module(library, package)
    for name in inner if found else ():
        found = getattr(found, name)
    return found


class _Module:
    def __init__(self, library: Library, path: str) -> None:
        self._library, self._path = library, path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        path = f"{self._path}.{name}"
        if module := self._library.module_of(name):
            return _defined(module, name)
        table.load()
        if path in table.FUNCTIONS:
            return Function(path)
        return _Module(self._library, path) if name in _MODULES else Unknown(Origin(path))


def _defined(module: str, name: str) -> Any:
    return getattr(import_module(f"{DEFINITIONS}.{module}"), name)
