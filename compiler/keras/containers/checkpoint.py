"""A TensorFlow checkpoint: a LevelDB table that says where in the data files each tensor lies."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from kcc.compiler import limits
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.containers import sniff, tensors
from kcc.compiler.keras.containers.blob import Blob, bad_file, damage_reported, damaged
from kcc.compiler.keras.containers.contents import Contents
from kcc.compiler.keras.containers.folders import Folder, LocalFolder
from kcc.compiler.keras.containers.tensorflow_schema import parse_objects, tensorflow
from kcc.compiler.keras.containers.wire import varint
from kcc.compiler.keras.stored import ObjectWeights

_FOOTER_BYTES = 48
_MAX_KEY_BYTES = 1 << 14
_CHUNK_BYTES = 1 << 20
_CHECKSUM_MASK = 0xA282EAD8
_OBJECT_GRAPH = b"_CHECKPOINTABLE_OBJECT_GRAPH"

_DTYPES: dict[int, Any] = {
    1: "<f4",
    2: "<f8",
    3: "<i4",
    4: "u1",
    5: "<i2",
    6: "i1",
    9: "<i8",
    10: "?",
    14: tensors.BFLOAT16,
    19: "<f2",
}


def read_checkpoint(index_path: str) -> Contents:
    """The weights that tf.keras's `save_weights` writes under a prefix."""
    parent, name = os.path.split(index_path)
    folder, prefix = LocalFolder(parent), name.removesuffix(".index")
    checkpoint = Checkpoint(folder, prefix)
    shards = [os.path.join(parent, x) for x in folder.names() if x.startswith(f"{prefix}.data-")]
    return Contents(
        "checkpoint",
        weights=checkpoint.objects(),
        files=(index_path, *shards),
        checksums=(checkpoint.check_sums,),
    )


class Checkpoint:
    def __init__(self, folder: Folder, prefix: str) -> None:
        self._folder, self._prefix = folder, prefix
        self._index = index = folder.file(f"{prefix}.index")
        self._shards: dict[int, Blob] = {}
        self._declared_bytes = 0
        self._read: dict[bytes, str] = {}
        """The name of each weight that was asked for, by its key."""
        sniff.refuse_stand_in(index)
        with damage_reported(index.label):
            self._entries = dict(table_entries(index.read_config()))
            header = tensorflow.BundleHeader.FromString(self._entries[b""])
        self._shard_count = header.num_shards
        if header.big_endian:
            raise bad_file(index.label, "it is big-endian; save the model as .h5 or .keras")

    @property
    def local_files(self) -> tuple[str, ...]:
        blobs = (self._index, *self._shards.values())
        return tuple(path for blob in blobs for path in blob.local_files)

    def object_nodes(self) -> list[Any]:
        """A TrackableObject message for each object, with the root first."""
        data = self._data(self._entry(_OBJECT_GRAPH)).read_config()
        size, start = varint(data, 0)  # a string is its length, four bytes of checksum, and itself
        return parse_objects(data[start + 4 : start + 4 + size], tensorflow.TrackableObject)

    def objects(self) -> ObjectWeights:
        """The saved object, with all that it holds."""
        if _OBJECT_GRAPH not in self._entries:
            raise bad_file(
                self._index.label,
                "a checkpoint of tf.train.Saver, which does not say whose its variables are; "
                "restore it, and save the weights with model.save_weights()",
            )
        with damage_reported(self._index.label):
            nodes = self.object_nodes()
            objects = [ObjectWeights(self._variable(node)) for node in nodes]
            for node, made in zip(nodes, objects, strict=True):
                made.children.update({x.local_name: objects[x.node_id] for x in node.children})
            return objects[0]

    def _variable(self, node: Any) -> Callable[[], Weight] | None:
        value = next((x for x in node.attributes if x.name == b"VARIABLE_VALUE"), None)
        if value is None:
            return None
        name = value.full_name or value.checkpoint_key.partition(b"/.ATTRIBUTES")[0]
        return partial(self.weight, value.checkpoint_key, name.decode(errors="replace"))

    def weight(self, key: bytes, name: str) -> Weight:
        entry = self._entry(key)
        if entry.slices:
            raise bad_file(
                self._index.label, f"{name!r} is partitioned; save the model as .h5 or .keras"
            )
        shape = tuple(dim.size for dim in entry.shape.dim)
        tensors.expect_sane_shape(self._index.label, name, shape)
        if entry.dtype not in _DTYPES:
            return tensors.non_numeric_weight(self._index.label, name, shape)
        dtype, data = np.dtype(_DTYPES[entry.dtype]), self._data(entry)
        if math.prod(shape) * dtype.itemsize != data.size:
            raise damaged(data.label, f"{name!r} of shape {shape} has {data.size:,} bytes")
        self._declared_bytes += data.size  # tensors could overlap
        largest = max(self._shards.values(), key=lambda shard: shard.packed_size)
        largest.expect_unpacked_size(self._declared_bytes)
        self._read[key] = name
        return tensors.weight_at(data, 0, name, shape, dtype)

    def check_sums(self) -> None:
        """Checks the CRC of the index's blocks, and of the weights that were asked for."""
        table = self._index.read_config()
        for start, end in _blocks(table):
            if _checksum([table[start : end + 1]]) != table[end + 1 : end + 5]:
                raise damaged(self._index.label, "its checksum is wrong")
        for key, name in self._read.items():
            entry = self._entry(key)
            data = self._data(entry)
            with data.open() as window:
                found = _checksum(iter(partial(window.read, _CHUNK_BYTES), b""))
            if found != entry.crc32c.to_bytes(4, "little"):
                raise damaged(data.label, f"the checksum of {name!r} is wrong")

    def _entry(self, key: bytes) -> Any:
        if key not in self._entries:
            raise damaged(self._index.label, f"{key.decode(errors='replace')!r} is missing")
        return tensorflow.BundleEntry.FromString(self._entries[key])

    def _data(self, entry: Any) -> Blob:
        number = entry.shard_id
        if number not in self._shards:
            name = f"{self._prefix}.data-{number:05}-of-{self._shard_count:05}"
            self._shards[number] = self._folder.file(name)
            sniff.refuse_stand_in(self._shards[number])
        shard = self._shards[number]
        return shard.part(entry.offset, entry.size, shard.label)


def _checksum(chunks: Iterable[bytes]) -> bytes:
    """A CRC-32C, rotated and offset as LevelDB stores it."""
    import google_crc32c

    crc = 0
    for chunk in chunks:
        crc = google_crc32c.extend(crc, chunk)
    masked = ((crc >> 15 | crc << 17) + _CHECKSUM_MASK) & 0xFFFFFFFF
    return masked.to_bytes(4, "little")


def table_entries(table: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values of a LevelDB table. Damage raises ValueError or IndexError."""
    key_bytes = 0
    for start, end in _blocks(table):
        for key, value in _block_entries(table, start, end):
            key_bytes += len(key)
            if key_bytes > limits.MAX_CONFIG_BYTES:
                raise ValueError("its keys are past the limit on size")
            yield key, value


def _blocks(table: bytes) -> Iterator[tuple[int, int]]:
    """Where each block of entries starts and ends."""
    if len(table) < _FOOTER_BYTES or not table.endswith(sniff.TABLE_MAGIC):
        raise ValueError("it does not end as a checkpoint's index does")
    footer = table[-_FOOTER_BYTES:]
    _, _, position = _block_handle(footer, 0)
    index_start, index_end, _ = _block_handle(footer, position)
    previous_end = 0
    for _, handle in _block_entries(table, index_start, index_end):
        start, end, _ = _block_handle(handle, 0)
        if start < previous_end:
            raise ValueError("its blocks overlap")
        previous_end = end
        yield start, end


def _block_handle(data: bytes, position: int) -> tuple[int, int, int]:
    start, position = varint(data, position)
    size, position = varint(data, position)
    return start, start + size, position


def _block_entries(table: bytes, position: int, end: int) -> Iterator[tuple[bytes, bytes]]:
    if end - position < 4 or table[end]:
        raise ValueError("a block is too short, or compressed")
    restart_count = int.from_bytes(table[end - 4 : end], "little")
    end -= 4 * (restart_count + 1)
    key = b""
    while position < end:
        shared, position = varint(table, position)
        added, position = varint(table, position)
        size, position = varint(table, position)
        key = key[:shared] + table[position : position + added]
        position += added + size
        if position > end or len(key) != shared + added or len(key) > _MAX_KEY_BYTES:
            raise ValueError("an entry does not fit its block")
        yield key, table[position - size : position]
