"""The data of `--calibrate`, read a few rows at a time: from files, arrays or an iterable."""

from __future__ import annotations

import contextlib
import math
import os
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from itertools import islice
from typing import IO, Any, TypeVar

import numpy as np
from numpy.lib import format as npy

from kcc.compiler.errors import InputError, KccError, UsageError
from kcc.compiler.ir.graph import Port
from kcc.compiler.ir.types import Array
from kcc.passes.quantization.options import CalibrationData

T = TypeVar("T")
Opener = Callable[[], IO[bytes]]

_CHUNK_ROWS, _CHUNK_BYTES = 256, 1 << 22
# Keras's own generators never end.
_MOST_ITEMS, _MOST_BYTES = 100_000, 1 << 32


def calibration_data(given: Any) -> CalibrationData:
    paths = given if isinstance(given, list | tuple) else [given]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return _Files(list(map(os.fspath, paths)))
    if not (isinstance(given, Iterable) or callable(given)):
        raise UsageError(f"calibrate takes files, arrays or an iterable of them, not {given!r}")
    return _Objects(given)


def _for_ports(name: str, found: Mapping[str, T] | Sequence[T], ports: Sequence[Port]) -> list[T]:
    """By input name, by `in_0`, `in_1`, ... or `arr_0`, ..., or else by position."""
    names = [port.name for port in ports]
    if isinstance(found, Mapping):
        numbered = ([f"{prefix}_{i}" for i in range(len(ports))] for prefix in ("in", "arr"))
        for keys in (names, *numbered):
            if all(key in found for key in keys):
                return [found[key] for key in keys]
        if len(found) == len(ports) == 1:
            return list(found.values())
        raise InputError(
            f"{name} holds the arrays {list(found)}; name them {names}, or in_0, in_1, ..."
        )
    if len(found) != len(ports):
        raise InputError(f"{name} gives {len(found)} arrays, but the model's inputs are {names}")
    return list(found)


def _chunk_rows(shapes: Iterable[tuple[int, ...]]) -> int:
    row_bytes = 4 * sum(math.prod(shape[1:]) for shape in shapes)
    return min(max(_CHUNK_BYTES // max(row_bytes, 1), 1), _CHUNK_ROWS)


class _Files:
    """One .npy for each input, or one .npz. Nothing in them is unpickled."""

    def __init__(self, paths: list[str]) -> None:
        self.name = " and ".join(paths)
        self._paths = list(map(os.path.abspath, paths))

    def read(self, ports: Sequence[Port]) -> Iterator[list[Array]]:
        try:
            with contextlib.ExitStack() as stack:
                files = [stack.enter_context(each()) for each in self._openers(stack, ports)]
                headers = list(map(self._header, files))
                if len({shape[0] for shape, _, _ in headers}) > 1:
                    raise InputError(f"{self.name}: give every input the same number of rows")
                rows = _chunk_rows(shape for shape, _, _ in headers)
                chunks = (
                    _chunks(f, *header, rows) for f, header in zip(files, headers, strict=True)
                )
                yield from map(list, zip(*chunks, strict=True))
        except (KccError, MemoryError):
            raise
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror or error}") from error
        except Exception as error:  # NumPy parses a header as Python, and fails in as many ways
            raise InputError(
                f"{self.name} is damaged, or is not a file of numbers from np.save or np.savez"
            ) from error

    def _openers(self, stack: contextlib.ExitStack, ports: Sequence[Port]) -> list[Opener]:
        found: dict[str, Opener] | list[Opener] = [partial(_open, p) for p in self._paths]
        if len(self._paths) == 1 and zipfile.is_zipfile(self._paths[0]):
            archive = stack.enter_context(zipfile.ZipFile(self._paths[0]))
            found = {n.removesuffix(".npy"): partial(archive.open, n) for n in archive.namelist()}
        return _for_ports(self.name, found, ports)

    def _header(self, file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
        is_first_version = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_fortran, dtype = read(file)
        if dtype.kind not in "fiub" or not shape:
            raise InputError(f"{self.name} holds something other than rows of numbers")
        return shape, is_fortran, dtype


def _open(path: str) -> IO[bytes]:
    return open(path, "rb")


def _chunks(
    file: IO[bytes], shape: tuple[int, ...], is_fortran: bool, dtype: np.dtype[Any], rows: int
) -> Iterator[Array]:
    def take(*sizes: int) -> Array:
        return np.frombuffer(file.read(math.prod(sizes) * dtype.itemsize), dtype).reshape(sizes)

    whole = take(*reversed(shape)).T if is_fortran else None  # its rows are not in one piece
    for start in range(0, shape[0], rows):
        count = min(rows, shape[0] - start)
        yield take(count, *shape[1:]) if whole is None else whole[start : start + count]


class _Objects:
    """Arrays are read where they are. An iterable may run only once, so it is copied to disk."""

    name = "the calibration data"

    def __init__(self, given: Any) -> None:
        self._given = given
        self._copy: str | None = None
        self._items = self._inputs = 0

    def __getstate__(self) -> dict[str, Any]:
        given = list(self._read_copy(self._copy)) if self._copy else self._given
        return {**vars(self), "_given": given, "_copy": None}

    def read(self, ports: Sequence[Port]) -> Iterator[list[Array]]:
        given = self._given
        if isinstance(given, Mapping) or hasattr(given, "__array__"):
            items: Iterable[Any] = [given]
        elif isinstance(given, list | tuple):
            is_one_item = len(given) == len(ports) and all(hasattr(x, "shape") for x in given)
            items = [given] if is_one_item else given
        else:
            self._copy = self._copy or self._write_copy(ports)
            items = self._read_copy(self._copy)
        for item in items:
            arrays = self._arrays(item, ports)
            rows = _chunk_rows(x.shape for x in arrays)
            for start in range(0, max(map(len, arrays)), rows):
                yield [x[start : start + rows] for x in arrays]

    def _arrays(self, item: Any, ports: Sequence[Port]) -> list[Array]:
        """An item is a batch or one row, of the only input or of each."""
        is_several = isinstance(item, list | tuple) and (
            len(ports) > 1 or all(hasattr(x, "shape") and x.shape for x in item)
        )
        parts = _for_ports(
            self.name, item if is_several or isinstance(item, Mapping) else [item], ports
        )
        try:
            arrays = [np.asarray(part) for part in parts]
        except ValueError as error:
            raise InputError(f"{self.name} holds something that is no array: {error}") from error
        for x in arrays:
            if x.dtype.kind not in "fiub":
                raise InputError(f"{self.name} holds {x.dtype}, not numbers")
        is_row = all(x.ndim < port.value.rank for x, port in zip(arrays, ports, strict=True))
        return [x[None] if is_row or not x.ndim else x for x in arrays]

    def _write_copy(self, ports: Sequence[Port]) -> str:
        source = self._given if isinstance(self._given, Iterable) else self._given()
        with tempfile.NamedTemporaryFile(prefix="kcc-", delete=False) as file:
            weakref.finalize(self, os.unlink, file.name)
            for count, item in enumerate(islice(source, _length(source)), 1):
                if count > _MOST_ITEMS or file.tell() > _MOST_BYTES:
                    raise InputError(
                        f"{self.name} does not end, or is needlessly long; "
                        "take a few hundred rows of it with itertools.islice"
                    )
                for x in self._arrays(item, ports):
                    np.save(file, x)
                self._items, self._inputs = count, len(ports)
        return file.name

    def _read_copy(self, path: str) -> Iterator[list[Array]]:
        with open(path, "rb") as file:
            for _ in range(self._items):
                yield [np.load(file) for _ in range(self._inputs)]


def _length(source: Any) -> int | None:
    """Keras's iterators have the length of one epoch. A tf.data.Dataset may refuse to say."""
    try:
        return len(source) if isinstance(source, Sized) else None
    except TypeError:
        return None
