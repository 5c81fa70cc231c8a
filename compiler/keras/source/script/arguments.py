"""`argparse` for a script that has no command line: each option has its default."""

import argparse
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

from kcc.compiler.keras.source.script.unknown import Unknown

Given = Callable[[object, str], object]
"""Takes a value and its name, and gives the `--define` of that name if there is one."""


class _Types(dict[Any, Any]):
    """An option's type may be unknown, like `Path`, and then has no hash."""

    def get(self, key: Any, default: Any = None) -> Any:
        return key if isinstance(key, Unknown) else super().get(key, default)


def module(given: Given) -> object:
    class ArgumentParser(argparse.ArgumentParser):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self._registries["type"] = _Types(self._registries["type"])

        def add_argument(self, *args: Any, **kwargs: Any) -> argparse.Action:
            kwargs.pop("choices", None)  # They may be unknown, and no default is checked by them.
            return super().add_argument(*args, **kwargs)

        def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
            required = [action for action in self._actions if action.required]
            if isinstance(args, list | tuple) and args:
                namespace, rest = super().parse_known_args(args, namespace)
            else:
                namespace, rest = namespace or argparse.Namespace(), []
                defaults = {action.dest: self._default(action) for action in self._actions[::-1]}
                defaults |= {action.dest: Unknown("the command line") for action in required}
                for name, value in (self._defaults | defaults).items():
                    if value is not argparse.SUPPRESS and not hasattr(namespace, name):
                        setattr(namespace, name, value)
            for name, value in vars(namespace).items():
                setattr(namespace, name, given(value, name))
            return namespace, rest

        def _default(self, action: argparse.Action) -> object:
            if isinstance(action.default, str) and action.default is not argparse.SUPPRESS:
                return self._get_value(action, action.default)
            return action.default

        def _print_message(self, message: str, file: object = None) -> None:
            return None

        def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
            raise ValueError(message)

    own = {"ArgumentParser": ArgumentParser, "FileType": lambda *a, **k: Unknown("a file")}
    return SimpleNamespace(**vars(argparse) | own)
