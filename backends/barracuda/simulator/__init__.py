"""Reads a `.nn` file back and runs it with NumPy, as Barracuda 3.0.0 would.

It accepts only what the runtime's reference backend and its default CPU backend (Burst) both run
and agree on, so a file that walks into one of the runtime's faults is rejected. The known
faults of the GPU backend are reported apart, since a file that has one is still right on the CPU.
"""

import mmap
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from kcc.backends.barracuda.simulator import reader, worker
from kcc.backends.barracuda.simulator.model import Model, RejectedError, require
from kcc.compiler.errors import InputError
from kcc.compiler.ir.types import Array

__all__ = ["Model", "load", "recognizes", "reject", "run_file"]

_LEADS = [version.to_bytes(8, "little") for version in reader.VERSIONS]


def recognizes(path: str | os.PathLike[str]) -> bool:
    """The format has no magic number, but it starts with its version as 64 bits."""
    try:
        with open(path, "rb") as file:
            return file.read(8) in _LEADS
    except OSError:
        return False


def load(path: str | os.PathLike[str]) -> Model:
    with _reading(path):
        return reader.parse(Path(path).read_bytes())


@contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except RejectedError as error:
        raise InputError(f"cannot read {path} as a Barracuda file: {error}") from error


def reject(fault: str) -> None:
    """As `on_gpu_fault`, makes `run_file` refuse a file that is wrong on the GPU."""
    raise RejectedError(fault)


def run_file(
    path: str | os.PathLike[str],
    inputs: Sequence[Array] | Mapping[str, Array],
    on_gpu_fault: Callable[[str], None] | None = None,
) -> dict[str, Array]:
    """The outputs and the memories' outputs by name, NHWC where they can be and otherwise 8-D.

    `inputs` are named, or in the file's order; those of the memories come last and may be left
    out. One of another rank than 4 or 8 is placed on the axes as kcc places Keras's tensors.
    `on_gpu_fault` is told of each layer that the GPU backend would get wrong.
    """
    with _reading(path), open(path, "rb") as file:
        require(file.read(1), "it is empty")
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        model = reader.parse(data)

    def release() -> None:
        """Hands back the pages that a layer has read, so that memory follows the largest one."""
        if hasattr(mmap, "MADV_DONTNEED"):
            data.madvise(mmap.MADV_DONTNEED)

    if not isinstance(inputs, Mapping):
        names = [*model.inputs, *(memory.input for memory in model.memories)]
        if not len(model.inputs) <= len(inputs) <= len(names):
            raise InputError(f"{path} has the inputs {names}, but {len(inputs)} were given")
        inputs = dict(zip(names, inputs, strict=False))
    try:
        return worker.run(model, inputs, on_gpu_fault, release)
    except RejectedError as error:
        raise InputError(f"cannot run {path}: {error}") from error
