"""The table of targets. It has only light imports, since `kcc --help` reads it."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from kcc.backends.settings import Settings
from kcc.compiler.errors import UsageError, unknown_name

if TYPE_CHECKING:
    from kcc.backends.target import Target

Factory = TypeVar("Factory", bound="Callable[[Settings], Target]")

_BUILT_IN = (
    "barracuda",
    "kerasify",
    "caffe",
    "systemml",
    "systemds",
    "bigdl",
    "onnx",
    "tflite",
    "c",
    "keras",
)


class TargetEntry(NamedTuple):
    name: str
    summary: str
    suffix: str
    """The output file's extension, or empty for a target that writes a folder."""
    options: type | None
    factory: Callable[[Settings], Target]
    float_integers: bool = False
    """Whether any integer in its files may pass through float32."""
    successor: str = ""
    """A better target for the same users, which its refusals and warnings of cost point to."""

    def option_fields(self) -> tuple[dataclasses.Field[Any], ...]:
        return dataclasses.fields(self.options) if self.options else ()

    def create(self, settings: Settings, options: Mapping[str, Any]) -> Target:
        names = [field.name for field in self.option_fields()]
        for key in options:
            if key not in names:
                owners = [
                    e.name for e in targets().values() if key in (f.name for f in e.option_fields())
                ]
                if owners:
                    raise UsageError(
                        f"--{key.replace('_', '-')} is an option of {' and '.join(owners)}, "
                        f"not of {self.name}"
                    )
                raise UsageError(unknown_name(f"{self.name} option", key, names))
        own = self.options(**options) if self.options else None
        created = self.factory(dataclasses.replace(settings, options=own))
        created.name = self.name
        return created


_BUILT_IN_TARGETS: dict[str, TargetEntry] = {}
PLUGIN_TARGETS: dict[str, TargetEntry] = {}
"""Each hides a built-in target of the same name."""


def target(
    name: str,
    *,
    summary: str = "",
    suffix: str = "",
    options: type | None = None,
    float_integers: bool = False,
    successor: str = "",
) -> Callable[[Factory], Factory]:
    """Registers a `Target` subclass, or a function from `Settings` to a target, under `name`.

    With a `suffix` it writes a file, and without one a folder. `options` is a dataclass of `flag`s.
    With `float_integers`, kcc warns of integers past 2**24, which float32 would round.
    """

    def register(factory: Factory) -> Factory:
        table = PLUGIN_TARGETS if _rank(factory) == len(_BUILT_IN) else _BUILT_IN_TARGETS
        table[name] = TargetEntry(
            name, summary, suffix, options, factory, float_integers, successor
        )
        return factory

    return register


def targets() -> dict[str, TargetEntry]:
    """The built-in ones first, in a fixed order, whichever was imported first."""
    for package in _BUILT_IN:
        importlib.import_module(f"kcc.backends.{package}")
    built_in = sorted(_BUILT_IN_TARGETS.values(), key=lambda entry: _rank(entry.factory))
    return {entry.name: entry for entry in built_in} | PLUGIN_TARGETS


def _rank(factory: object) -> int:
    """Where the package that defines it stands among the built-in ones; last if it is not there."""
    packages = [f"kcc.backends.{package}" for package in _BUILT_IN]
    module = getattr(factory, "__module__", "")
    return packages.index(module) if module in packages else len(packages)


def find_target(name: str) -> TargetEntry:
    known = targets()
    if name not in known:
        raise UsageError(unknown_name("target", name, list(known)))
    return known[name]
