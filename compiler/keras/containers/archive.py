"""A zip archive as a folder. Stored members are read in place; others are unpacked to disk."""

from __future__ import annotations

import contextlib
import itertools
import struct
import zipfile
import zlib
from collections.abc import Generator
from functools import partial

from kcc.compiler.keras.containers.blob import Blob, bad_file, damage_reported, damaged
from kcc.compiler.keras.containers.folders import Folder, expect_inside

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED = 1
_CHUNK_BYTES = 1 << 20


class Archive(Folder):
    """Any folders around everything in the archive are left out of the names."""

    def __init__(self, blob: Blob) -> None:
        self.label = blob.label
        self._blob = blob
        self._unchecked: list[zipfile.ZipInfo] = []
        with blob.open() as window, damage_reported(blob.label), zipfile.ZipFile(window) as archive:
            entries = archive.infolist()
        blob.expect_unpacked_size(sum(entry.file_size for entry in entries))
        members: dict[str, zipfile.ZipInfo] = {}
        for entry in entries:
            expect_inside(self.label, entry.filename)
            name = entry.filename.replace("\\", "/")
            if name in members:
                raise damaged(self.label, f"it holds {name!r} twice")
            if not _is_clutter(name):
                members[name] = entry
        outer = _common_folder(list(members))
        self._members = {name.removeprefix(outer): entry for name, entry in members.items()}

    def names(self) -> list[str]:
        """The files in the archive, including those in subfolders."""
        return sorted(self._members)

    def check_sums(self) -> None:
        """Checks the CRC of large members that are read in place. The rest are checked already."""
        for entry in self._unchecked:
            for _ in self._chunks(entry):  # zipfile checks a member at its end
                pass

    def size_of(self, name: str) -> int:
        if name not in self._members:
            raise damaged(self.label, f"{name} is missing")
        return self._members[name].file_size

    def read(self, name: str) -> bytearray:
        """A whole member, whose checksum is checked however large it is."""
        member = self.file(name)
        data = bytearray(member.size)
        member.read_into(data, 0)
        if zlib.crc32(data) != self._members[name].CRC:
            raise damaged(member.label, "its checksum is wrong")
        return data

    def _find(self, name: str) -> Blob | None:
        entry = self._members.get(name)
        if entry is None:
            return None
        label = f"{self.label} ({name})"
        if entry.flag_bits & _ENCRYPTED:
            raise bad_file(label, "it is encrypted; unzip it, and give kcc the folder")
        if entry.compress_type == zipfile.ZIP_STORED:
            return self._in_place(entry, label)
        # zipfile bounds the output of these methods alone.
        if entry.compress_type != zipfile.ZIP_DEFLATED:
            raise bad_file(
                label, "it is compressed, and not with deflate; unzip it, and give kcc the folder"
            )
        return Blob.temporary(partial(self._unpack, entry), label, self._blob.packed_size)

    def _in_place(self, entry: zipfile.ZipInfo, label: str) -> Blob:
        header = self._blob.read(entry.header_offset, _LOCAL_HEADER.size)
        magic, name_size, extra_size = _LOCAL_HEADER.unpack(header)
        if magic != b"PK\3\4":
            raise damaged(label, "its header is not where the archive says")
        start = entry.header_offset + len(header) + name_size + extra_size
        member = self._blob.part(start, entry.file_size, label)
        if member.size > _CHUNK_BYTES:  # checking it would mean reading all its weights now
            self._unchecked.append(entry)
        elif zlib.crc32(member.read(0, member.size)) != entry.CRC:
            raise damaged(label, "its checksum is wrong")
        return member

    def _unpack(self, entry: zipfile.ZipInfo, path: str) -> None:
        with open(path, "wb") as file, contextlib.closing(self._chunks(entry)) as chunks:
            file.writelines(chunks)

    def _chunks(self, entry: zipfile.ZipInfo) -> Generator[bytes]:
        with (
            self._blob.open() as window,
            damage_reported(self.label),
            zipfile.ZipFile(window) as archive,
            archive.open(entry) as member,
        ):
            while chunk := member.read(_CHUNK_BYTES):
                yield chunk


def _is_clutter(name: str) -> bool:
    """Entries for folders, and what a file manager adds."""
    last = name.rpartition("/")[2]
    return name.startswith("__MACOSX/") or last in ("", ".DS_Store", "Thumbs.db")


def _common_folder(names: list[str]) -> str:
    first, last = (pick(names, default="").split("/")[:-1] for pick in (min, max))
    shared = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    return "".join(f"{part}/" for part, _ in shared)
