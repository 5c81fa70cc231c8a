"""Outputs that are written into and never replaced: pipes, devices and open descriptors."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import BinaryIO

STDOUT, STDERR = 1, 2

_DESCRIPTOR = re.compile(r"(?:/dev|/proc/(?P<process>\d+)(?:/task/\d+)?)/fd/(?P<number>\d+)")
_MAX_LINKS = 40


def is_stream(path: Path) -> bool:
    """A log that this process is printing to is one, whatever name it is given by."""
    return (
        path.is_fifo()
        or path.is_char_device()
        or _descriptor_link(path) is not None
        or own_descriptor(path) is not None
    )


def open_stream(path: Path) -> BinaryIO:
    descriptor = own_descriptor(path)
    return path.open("ab") if descriptor is None else open(descriptor, "wb", closefd=False)


def own_descriptor(path: Path) -> int | None:
    """The descriptor of this process that `path` stands for."""
    link = _descriptor_link(path)
    if link and link["process"] in (None, str(os.getpid())):
        return int(link["number"])
    for descriptor in (STDOUT, STDERR):
        with contextlib.suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _descriptor_link(path: Path) -> re.Match[str] | None:
    """Follows one link at a time, since `realpath` would go on to the file that is open."""
    for _ in range(_MAX_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        if found := _DESCRIPTOR.fullmatch(str(path)):
            return found
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None
