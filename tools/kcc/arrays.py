"""Reads a user's .npy and .npz files, and never unpickles one."""

import os
from collections.abc import Mapping
from itertools import count, takewhile
from typing import Any

import numpy as np

from kcc.compiler.errors import InputError
from kcc.compiler.ir.types import Array


def read_arrays(path: str | os.PathLike[str]) -> dict[str, Array]:
    """The arrays by name; the one array of an .npy file has the name ""."""
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except MemoryError as error:
        raise InputError(f"{path} is damaged, or holds more than fits in memory") from error
    except Exception as error:  # NumPy parses a header as Python, and fails in as many ways
        raise InputError(
            f"{path} is damaged, or is not a file of numbers from np.save or np.savez"
        ) from error
    if not all(isinstance(a, np.ndarray) and a.dtype.kind in "fiub" for a in arrays.values()):
        raise InputError(f"{path} holds something other than arrays of numbers")
    return arrays


def numbered(arrays: Mapping[str, Any], prefix: str) -> list[Array]:
    """`prefix_0`, `prefix_1` and so on, for as long as they are there."""
    keys = takewhile(arrays.__contains__, (f"{prefix}_{index}" for index in count()))
    return [np.asarray(arrays[key]) for key in keys]
