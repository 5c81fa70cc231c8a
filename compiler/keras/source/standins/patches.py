"""What the user's code assigns to the members of Keras's own classes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kcc.compiler.keras.source.standins.builtin import BuiltIn, builtin_class
from kcc.compiler.keras.source.standins.layer import Layer, is_users

_COMPUTING = ("call", "__call__", "build", "compute_mask", "convolution_op", "predict_step")


@contextmanager
def undone(patched: list[str]) -> Iterator[None]:
    """Restores the stand-ins, which all runs share, and lists the changes that may matter."""
    before = {cls: dict(vars(cls)) for cls in _classes(Layer)}
    try:
        yield
    finally:
        for cls in _classes(Layer):
            # A class that was made meanwhile began with nothing but its name.
            is_new = cls not in before
            if is_new and not _is_built_in(cls):
                continue
            old = before.get(cls, {})
            for name, member in list(vars(cls).items()):
                if member is old.get(name, ...) or (is_new and _is_inborn(name, member)):
                    continue
                if name in _COMPUTING or (name[0] == "_" != name[1] and callable(member)):
                    patched.append(f"{cls.__name__}.{name}")
                if name in old:
                    setattr(cls, name, old[name])
                else:
                    delattr(cls, name)


def _classes(cls: type) -> set[type]:
    subclasses: list[type] = cls.__subclasses__()
    return {cls}.union(*(_classes(sub) for sub in subclasses if not is_users(sub)))


def _is_built_in(cls: type) -> bool:
    return issubclass(cls, BuiltIn) and cls is builtin_class(cls.keras_name)


def _is_inborn(name: str, member: Any) -> bool:
    return name == "keras_name" or (name.startswith("__") and not callable(member))
