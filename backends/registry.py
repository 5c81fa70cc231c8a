"""The table of targets. It has only light imports, since `kcc --help` reads it."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from kcc.compiler.errors import UsageError, unknown_name

if TYPE_CHECKING:
    from kcc.backends.target import Target

Factory = TypeVar("Factory", bound="Callable[[Settings], Target]")

_BUILT_IN = ("barracuda", "kerasify", "caffe", "systemml", "systemds", "bigdl", "onnx")


@dataclass(frozen=True)
class Settings:
    """What the user asked of a target. `options` is an instance of the target's own dataclass."""

    options: Any = None
    batch_size: int | None = None
    compress_f16: bool = False
    stateful: bool = False
    train: bool = False


def flag(default: Any, help: str, **argparse_keywords: Any) -> Any:
    """A field of a target's options: `max_iter` is `--max-iter`, and a keyword of `kcc.compile`.

    A bool is a switch. Other keywords (`type`, `choices`, `metavar`, `action`) go to argparse.
    """
    return dataclasses.field(default=default, metadata={"help": help, **argparse_keywords})


class TargetEntry(NamedTuple):
    name: str
    summary: str
    suffix: str
    """The output file's extension, or empty for a target that writes a folder."""
    options: type | None
    factory: Callable[[Settings], Target]
    float_integers: bool = False
    """Whether any integer in its files may pass through float32."""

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


_TARGETS: dict[str, TargetEntry] = {}


def target(
    name: str,
    *,
    summary: str = "",
    suffix: str = "",
    options: type | None = None,
    float_integers: bool = False,
) -> Callable[[Factory], Factory]:
    """Registers a `Target` subclass, or a function from `Settings` to a target, under `name`.

    With a `suffix` it writes a file, and without one a folder. `options` is a dataclass of `flag`s.
    With `float_integers`, kcc warns of integers past 2**24, which float32 would round.
    """

    def register(factory: Factory) -> Factory:
        _TARGETS[name] = TargetEntry(name, summary, suffix, options, factory, float_integers)
        return factory

    return register


def targets() -> dict[str, TargetEntry]:
    """The built-in ones first, in a fixed order, whichever was imported first."""
    for package in _BUILT_IN:
        importlib.import_module(f"kcc.backends.{package}")
    ranks = {f"kcc.backends.{package}": rank for rank, package in enumerate(_BUILT_IN)}

    def rank_of(entry: TargetEntry) -> int:
        return ranks.get(getattr(entry.factory, "__module__", ""), len(ranks))

    return {entry.name: entry for entry in sorted(_TARGETS.values(), key=rank_of)}


def find_target(name: str) -> TargetEntry:
    known = targets()
    if name not in known:
        raise UsageError(unknown_name("target", name, list(known)))
    return known[name]
