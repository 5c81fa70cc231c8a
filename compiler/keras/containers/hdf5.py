"""Walks an HDF5 file without leaving it, and notes where each dataset's bytes lie.

It uses h5py's low-level API, which is several times faster than the usual one.
"""

from __future__ import annotations

import contextlib
import io
import math
import os
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5l, h5o, h5t, h5z

from kcc.compiler import limits
from kcc.compiler.errors import InputError
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.containers import tensors
from kcc.compiler.keras.containers.blob import (
    Blob,
    bad_file,
    damage_reported,
    damaged,
    expect_config_size,
)
from kcc.compiler.keras.containers.text import too_deep

# Comparing with these is quicker than having h5py work out the NumPy type.
_COMMON_TYPES = [
    (h5t.py_create(dtype), dtype)
    for dtype in map(np.dtype, ("<f4", "<f2", "<f8", "i1", "<i4", "<i8"))
]

# For any other filter, the library would look for a plugin to load.
_FILTERS = {h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32, h5z.FILTER_LZF}

_CACHE_BYTES = 2 << 20
_HEAP_SIGNATURE = b"GCOL\x01"
_HEAP_HEADER_BYTES = 16

_VARIABLE_TEXT = h5py.string_dtype()
_VARIABLE_TEXT_ON_DISK = [
    h5t.py_create(h5py.string_dtype(code), logical=True) for code in ("utf-8", "ascii")
]
_VARIABLE_TEXT_IN_MEMORY = h5t.py_create(_VARIABLE_TEXT)


@contextlib.contextmanager
def open_hdf5(blob: Blob) -> Iterator[Hdf5]:
    with _opened(blob) as file:
        yield Hdf5(blob, file.id)


@contextlib.contextmanager
def _opened(blob: Blob) -> Iterator[Any]:
    # Through a file object the library takes no lock, and shares nothing with another open handle.
    with blob.open() as window, damage_reported(blob.label):
        guard = _HeapGuard(io.BufferedReader(window))  # the library makes many small reads
        with h5py.File(guard, "r") as file:
            guard.length_bytes = file.id.get_create_plist().get_sizes()[1]
            _keep_cache_small(file.id)
            yield file


def _keep_cache_small(file: Any) -> None:
    """The library's cache would grow to hundreds of MiB for a model of many layers."""
    cache = file.get_mdc_config()
    cache.set_initial_size = True
    cache.min_size = cache.initial_size = cache.max_size = _CACHE_BYTES
    file.set_mdc_config(cache)


class _HeapGuard:
    """Checks each heap of strings as the library reads it, since a damaged one can hang it."""

    def __init__(self, window: io.BufferedReader) -> None:
        self.read, self.seek, self.tell = window.read, window.seek, window.tell
        self.length_bytes = 8
        self._window = window

    def readinto(self, buffer: Any) -> int:
        count = self._window.readinto(buffer)
        if memoryview(buffer)[: len(_HEAP_SIGNATURE)] == _HEAP_SIGNATURE:
            self.seek(-count, os.SEEK_CUR)
            header = self.read(_HEAP_HEADER_BYTES)
            size = min(self._length(header, 0), limits.MAX_CONFIG_BYTES * 2)
            self._check(header + self.read(max(size - len(header), 0)))
        return count

    def _length(self, heap: bytes, header: int) -> int:
        return int.from_bytes(heap[header + 8 : header + 8 + self.length_bytes], "little")

    def _check(self, heap: bytes) -> None:
        if len(heap) != self._length(heap, 0):
            raise ValueError("a heap of strings is cut short, or past the limit on size")
        position = _HEAP_HEADER_BYTES
        while position + _HEAP_HEADER_BYTES <= len(heap):
            size = self._length(heap, position)
            if heap[position : position + 2] != b"\0\0":  # not the entry for the free space
                size = _HEAP_HEADER_BYTES + (size + 7) // 8 * 8
            position += size
            if not size or position > len(heap):
                raise ValueError("a heap of strings does not add up")


class Hdf5:
    """An open file. Paths are bytes, without a leading slash; the root is b""."""

    def __init__(self, blob: Blob, file: Any) -> None:
        self.label = blob.label
        self.paths: dict[bytes, bool] = {}
        """Every link, parents first, and whether it is the first hard link to its object."""
        self._blob = blob
        self._root = h5o.open(file, b"/")
        self._declared_bytes = 0
        self._find_paths()

    def _find_paths(self) -> None:
        addresses = set()

        def note(path: bytes, link: Any) -> InputError | None:
            if link.type not in (h5l.TYPE_HARD, h5l.TYPE_SOFT):
                return self._reaches_out(path, "an external link")
            if path.count(b"/") >= limits.MAX_NESTING:
                return too_deep(self.label)
            is_hard = link.type == h5l.TYPE_HARD
            self.paths[path] = is_hard and link.u not in addresses
            if is_hard:
                addresses.add(link.u)
            return None

        if error := self._root.links.visit(note, info=True):
            raise error

    def open(self, path: bytes) -> Any:
        if not path:
            return self._root
        if path not in self.paths:
            raise damaged(self.label, f"{as_text(path)!r} is missing")
        if not self.paths[path]:
            raise bad_file(
                self.label,
                f"{as_text(path)!r} is a link to another place in the file, which Keras never "
                "writes and kcc does not follow; save the model again with Keras",
            )
        return h5o.open(self._root, path)

    def is_dataset(self, path: bytes) -> bool:
        return isinstance(self.open(path), h5d.DatasetID)

    @staticmethod
    def has_attribute(owner: Any, name: str) -> bool:
        return bool(h5a.exists(owner, name.encode()))

    def strings(self, owner: Any, name: str) -> list[bytes] | None:
        """An attribute that holds any number of strings; None if there is no such attribute."""
        if not self.has_attribute(owner, name):
            return None
        attribute = h5a.open(owner, name.encode())
        shape = attribute.shape
        if shape is None or 0 in shape:
            return []
        kind = attribute.get_type()
        if kind.get_class() != h5t.STRING:
            raise damaged(self.label, f"attribute {name!r} is not text")
        expect_config_size(self.label, math.prod(shape) * kind.get_size())
        if kind.is_variable_str():
            if not any(map(kind.equal, _VARIABLE_TEXT_ON_DISK)):
                raise damaged(self.label, f"attribute {name!r} is not text")
            values = np.zeros(shape, _VARIABLE_TEXT)
            attribute.read(values, _VARIABLE_TEXT_IN_MEMORY)
        else:
            values = np.zeros(shape, kind.dtype)
            attribute.read(values)
        return list(values.ravel().tolist())

    def string(self, owner: Any, name: str) -> bytes:
        return b"".join(self.strings(owner, name) or ())

    def weight(self, path: bytes, name: str) -> Weight:
        dataset = self.open(path)
        if not isinstance(dataset, h5d.DatasetID):
            raise damaged(self.label, f"{as_text(path)!r} is not a dataset")
        start = dataset.get_offset()
        if start is None:  # before asking for the shape, which opens a virtual dataset's sources
            self._check_storage(dataset, path)
        shape = dataset.shape
        if shape is None:
            raise damaged(self.label, f"{as_text(path)!r} has no shape")
        tensors.expect_sane_shape(self.label, name, shape)
        dtype = self._element_type(dataset)
        if dtype is None:
            return tensors.non_numeric_weight(self.label, name, shape)
        self._declared_bytes += math.prod(shape) * dtype.itemsize
        self._blob.expect_unpacked_size(self._declared_bytes)
        if start is not None:
            return tensors.weight_at(self._blob, start, name, shape, dtype)
        if 0 not in shape and not dataset.get_storage_size():
            raise damaged(self.label, f"the data of {as_text(path)!r} was never written")
        return _weight_through_library(self._blob, path, name, shape, dtype)

    def _element_type(self, dataset: Any) -> np.dtype[Any] | None:
        """The NumPy type with the very same bytes, or None if that is not a number."""
        kind = dataset.get_type()
        for stored, dtype in _COMMON_TYPES:
            if kind.equal(stored):
                return dtype
        if kind.get_class() == h5t.OPAQUE and kind.get_size() == 2:
            # Only Keras 3's own layout names the type, but Keras stores no other of this kind.
            is_bfloat16 = self.string(dataset, "dtype") in (b"bfloat16", b"")
            return tensors.BFLOAT16 if is_bfloat16 else None
        if kind.get_class() in (h5t.INTEGER, h5t.FLOAT, h5t.ENUM):
            other: np.dtype[Any] = kind.dtype
            if kind.equal(h5t.py_create(other, logical=True)):
                return other
        return None

    def _check_storage(self, dataset: Any, path: bytes) -> None:
        storage = dataset.get_create_plist()
        if storage.get_layout() == h5d.VIRTUAL:
            raise self._reaches_out(path, "a virtual dataset")
        if storage.get_external_count():
            raise self._reaches_out(path, "in external storage")
        if storage.get_layout() == h5d.CHUNKED:
            chunk_bytes = math.prod(storage.get_chunk()) * dataset.get_type().get_size()
            self._blob.expect_unpacked_size(chunk_bytes)
        for index in range(storage.get_nfilters()):
            if (code := storage.get_filter(index)[0]) not in _FILTERS:
                raise bad_file(
                    self.label,
                    f"{as_text(path)!r} is packed with HDF5 filter {code}, which kcc does not "
                    "run; unpack it with `h5repack -f NONE`",
                )

    def _reaches_out(self, path: bytes, what: str) -> InputError:
        return bad_file(
            self.label,
            f"{as_text(path)!r} is {what}, and kcc reads no file that a model points to; "
            "save the model again with Keras",
        )


def _weight_through_library(
    blob: Blob, path: bytes, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Weight:
    """Reads through h5py, which a chunked, compressed or compact dataset needs."""

    def read() -> Array:
        with _opened(blob) as file:
            return np.asarray(file[path][...]).view(dtype)

    return tensors.lazy_weight(name, shape, dtype, read)


def as_text(name: bytes) -> str:
    return name.decode(errors="replace")
