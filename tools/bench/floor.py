"""The least that a converter could do: import its libraries, read every weight, write it out.

    python floor.py MODEL OUTPUT

It prints the size of the largest tensor, in bytes.
"""

import io
import struct
import sys
import zipfile
from typing import Any

import h5py
import networkx  # noqa: F401 (part of the cost)
import numpy as np


class StoredMember(io.FileIO):
    """An uncompressed member of a zip file, read where it lies."""

    def __init__(self, path: str, name: str) -> None:
        super().__init__(path)
        with zipfile.ZipFile(path) as archive:
            member = archive.getinfo(name)
        super().seek(member.header_offset + 26)
        self.start = member.header_offset + 30 + sum(struct.unpack("<HH", self.read(4)))
        self.size = member.file_size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        base = {io.SEEK_SET: 0, io.SEEK_CUR: self.tell(), io.SEEK_END: self.size}[whence]
        return super().seek(self.start + base + offset) - self.start

    def tell(self) -> int:
        return super().tell() - self.start


def main() -> None:
    model, output = sys.argv[1:]
    source = StoredMember(model, "model.weights.h5") if model.endswith(".keras") else model
    sizes = []
    with h5py.File(source, "r") as weights, open(output, "wb") as file:

        def copy(name: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset):
                sizes.append(file.write(np.ascontiguousarray(item[()]).data))

        weights.visititems(copy)
    print(max(sizes))


if __name__ == "__main__":
    main()
