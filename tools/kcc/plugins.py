"""Loads a user's own layers, passes and targets. Importing their module registers them."""

import functools
import importlib.util
import os
import sys
from pathlib import Path

from kcc.compiler.errors import InputError, KccError

ENTRY_POINT_GROUP = "kcc.plugins"


def load_plugin_file(path: str) -> None:
    if not os.path.isfile(path):
        raise InputError(f"the plugin {path} is not a file; give --plugin a Python file")
    from importlib.machinery import SourceFileLoader

    name = f"kcc_plugin_{Path(path).stem}"
    loader = SourceFileLoader(name, path)
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        # Not `exec_module`, which would leave a __pycache__ among the user's files.
        exec(loader.source_to_code(loader.get_data(path), path), vars(module))
    except KccError:
        raise
    except Exception as error:
        raise InputError(f"the plugin {path} failed: {type(error).__name__}: {error}") from error


@functools.cache
def load_installed_plugins() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry.load()
        except Exception as error:
            raise InputError(
                f"the installed plugin {entry.name!r} failed: {type(error).__name__}: {error}; "
                "repair or uninstall its package"
            ) from error
