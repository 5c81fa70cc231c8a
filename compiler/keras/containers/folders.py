"""Folders of a model's files, which no name or link in the model can leave."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod

from kcc.compiler.keras.containers.blob import Blob, bad_file


class Folder(ABC):
    """A folder on disk, in a zip archive, or behind a URL."""

    label: str

    def find(self, name: str) -> Blob | None:
        """The file at a relative path, or None if there is none."""
        expect_inside(self.label, name)
        return self._find(name)

    def file(self, name: str) -> Blob:
        blob = self.find(name)
        if blob is None:
            raise bad_file(self.label, f"{name!r} is missing; copy the model's files together")
        return blob

    def shard(self, name: str, listed_by: str) -> Blob:
        """A file of weights that another file names."""
        blob = self.find(name)
        if blob is None:
            problem = f"its shard {name!r} is missing; copy the model's files together"
            raise bad_file(listed_by, problem)
        return blob

    @abstractmethod
    def _find(self, name: str) -> Blob | None: ...

    def names(self) -> list[str]:
        """The files directly in it, where they can be listed cheaply."""
        return []


def expect_inside(label: str, name: str) -> None:
    if re.match(r"[/\\]|[A-Za-z]:", name) or ".." in re.split(r"[/\\]", name) or "\0" in name:
        raise bad_file(label, f"the path {name!r} leaves the model's folder, so kcc won't read it")


class LocalFolder(Folder):
    def __init__(self, path: str) -> None:
        self.label = path or os.curdir

    def _find(self, name: str) -> Blob | None:
        path = os.path.join(self.label, name)
        if not os.access(self.label, os.X_OK):
            raise bad_file(self.label, "the folder cannot be read; check its permissions")
        if not os.path.lexists(path):
            return None
        inside = os.path.join(os.path.realpath(self.label), "")
        if not os.path.realpath(path).startswith(inside):
            raise bad_file(
                path,
                "a symbolic link that leaves the model's folder; "
                "if you trust it, copy the folder with `cp -rL`",
            )
        return Blob.of_file(path, path)

    def names(self) -> list[str]:
        try:
            with os.scandir(self.label) as entries:
                return sorted(e.name for e in entries if e.is_file(follow_symlinks=False))
        except OSError:
            return []
