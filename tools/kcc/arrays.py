"""Reads and writes a user's .npy and .npz files, and never unpickles one."""

import os
from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from kcc.backends.output import Destination, write_output
from kcc.compiler.errors import InputError, UsageError
from kcc.compiler.ir.types import Array

Inputs = list[Array] | dict[str, Array]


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


def read_inputs(paths: Sequence[str]) -> Inputs:
    """One .npy for each input, or one .npz, by `in_0`, `in_1`, ... or by input name."""
    found = [read_arrays(path) for path in paths]
    if len(found) == 1 and "" not in found[0]:
        return numbered(found[0], "in") or numbered(found[0], "arr") or found[0]
    return [array for arrays in found for array in arrays.values()]


def write_outputs(path: Path, outputs: Sequence[Array], protected: Sequence[str]) -> None:
    """One output to an .npy file, or any number to an .npz as `out_0`, `out_1`, ..."""
    if path.suffix == ".npy" and len(outputs) > 1:
        raise UsageError(f"the model has {len(outputs)} outputs, so write them to an .npz file")

    def write(destination: Destination) -> None:
        by_position: dict[str, Any] = {f"out_{i}": y for i, y in enumerate(outputs)}
        with destination.open() as file:
            if path.suffix == ".npy":
                np.save(file, outputs[0])
            else:
                np.savez(file, **by_position)

    write_output(path, False, write, protected=protected)
