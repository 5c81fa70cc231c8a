"""Writes an artifact so that it appears whole or not at all."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from kcc.backends.streams import is_stream, open_stream
from kcc.compiler.errors import InputError
from kcc.compiler.replacing import copy_access, replace_files, stage_in, write_errors_reported

MANIFEST = ".kcc-files"
"""Lists what kcc wrote in a folder, so that the next compile deletes nothing else."""

_FINGERPRINTED_BYTES = 1 << 20


class Destination:
    """Where a writer puts its files, until all are complete."""

    def __init__(self, stage: Path, name: str, is_folder: bool) -> None:
        self.name = name
        """The name that the output file or folder will have."""
        self.path = stage / name
        self.written: list[str] = []
        self._root = self.path if is_folder else stage

    def open(self, relative: str = "") -> BinaryIO:
        """The output file itself; or a file beside it, or inside the output folder."""
        parts = PurePosixPath(relative or self.name)
        if parts.is_absolute() or ".." in parts.parts:
            raise ValueError(f"{relative!r} leaves the output folder")
        path = self._root / parts
        path.parent.mkdir(parents=True, exist_ok=True)
        self.written.append(str(parts))
        return path.open("wb")

    def write_text(self, relative: str, text: str) -> None:
        with self.open(relative) as file:
            file.write(text.encode())


def one_file(write: Callable[[BinaryIO], None]) -> Callable[[Destination], None]:
    """The `write` of a `Program` whose output is a single file."""

    def write_file(destination: Destination) -> None:
        with destination.open() as file:
            write(file)

    return write_file


def write_output(
    path: Path,
    is_folder: bool,
    write: Callable[[Destination], None],
    *,
    protected: Iterable[str] = (),
    check: Callable[[Path], None] | None = None,
    keep: bool = True,
) -> list[Path]:
    """Stages the output, lets `check` veto it, and moves it to `path`. Returns its files.

    Without `keep` it only finds out whether that would work.
    """
    sources = [Path(name) for name in protected if os.path.exists(name)]
    with write_errors_reported(path):
        streamed = not is_folder and is_stream(path)
        real = path if streamed else Path(os.path.realpath(path))
        if not streamed and os.path.lexists(real) and real.is_dir() != is_folder:
            kind = "a folder" if is_folder else "a file"
            raise InputError(f"cannot write {path}: it exists and is not {kind}; choose another")
        # A rename stays within one file system, and a folder may be the top of one.
        home = real if real.is_dir() else real.parent
        with stage_in(Path(tempfile.gettempdir()) if streamed else home) as stage:
            destination = Destination(stage, real.name or "output", is_folder)
            write(destination)
            root = real if is_folder else real.parent
            files = [root / name for name in destination.written]
            for file in files:
                if _is_among(file, sources):
                    raise InputError(f"the output {file} is the model's own file; choose another")
                if not streamed and _is_special(file):
                    raise InputError(
                        f"cannot write {file}: it exists and is not a plain file; "
                        "move it, or choose another output with -o"
                    )
            if check:
                check(destination.path)
            if not keep:
                return []
            if streamed:
                _send(destination, path)
            elif is_folder:
                _update_folder(real, destination, sources)
            else:
                _update_file(real, destination)
        return files


def _is_among(file: Path, sources: Iterable[Path]) -> bool:
    return file.exists() and any(map(file.samefile, sources))


def _is_special(path: Path) -> bool:
    return path.is_symlink() or (path.exists() and not path.is_file())


def _send(destination: Destination, path: Path) -> None:
    if destination.written != [destination.name]:
        raise InputError(f"cannot write {path}: the output is several files; give a file's name")
    try:
        with destination.path.open("rb") as staged, open_stream(path) as stream:
            shutil.copyfileobj(staged, stream)
    except OSError as error:
        raise InputError(f"cannot write all of {path}: {error.strerror or error}") from error


def _update_file(file: Path, destination: Destination) -> None:
    stage = destination.path.parent
    # The main file goes last, since it refers to the others.
    names = sorted(dict.fromkeys(destination.written), key=lambda name: name == file.name)
    moves = [(stage / name, file.parent / name) for name in names]
    for new, place in moves:
        if place.exists() or file.exists():  # weights beside a private model are private too
            copy_access(place if place.exists() else file, new)
    replace_files(moves, Path(tempfile.mkdtemp(dir=stage)))


def _update_folder(folder: Path, destination: Destination, sources: list[Path]) -> None:
    """Touches only kcc's own files, since other programs may be at work in the folder."""
    staged = destination.path
    staged.mkdir(exist_ok=True)
    written = {name: _fingerprint(staged / name) for name in destination.written}
    (staged / MANIFEST).write_text(json.dumps(written, indent=0, sort_keys=True) + "\n")
    if not folder.exists():
        staged.rename(folder)
        return
    ours = _manifest(folder)
    for name in (*written, MANIFEST):
        foreign = name != MANIFEST and name not in ours and (folder / name).exists()
        if foreign or _is_special(folder / name):
            raise InputError(
                f"{folder / name} was not written by kcc, and would be overwritten; "
                "move it, or choose another folder with -o"
            )
        if not _is_reached_directly(folder / name):
            raise InputError(
                f"{folder / name} lies behind a symbolic link; "
                "remove the link, or choose another folder with -o"
            )
        if (folder / name).exists():
            copy_access(folder / name, staged / name)
    stale = [
        (None, folder / name)
        for name, fingerprint in ours.items()
        if name not in written
        and _is_as_written(folder / name, fingerprint)
        and not _is_among(folder / name, sources)
    ]
    # In this order the manifest lists all of kcc's files, wherever a kill may fall.
    moves = [*stale, *((staged / name, folder / name) for name in (MANIFEST, *written))]
    replace_files(moves, Path(tempfile.mkdtemp(dir=staged.parent)))


def _manifest(folder: Path) -> dict[str, object]:
    """Each name with its fingerprint. kcc's first release listed the names alone."""
    path = folder / MANIFEST
    try:
        listed = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError:
        return {}
    if isinstance(listed, list):
        listed = {name: None for name in listed if isinstance(name, str)}
    names = listed if isinstance(listed, dict) else {}
    return {name: names[name] for name in names if not PurePosixPath(name).is_absolute()}


def _fingerprint(path: Path) -> str:
    """Enough to notice an edit or new weights, without reading a large file again."""
    with path.open("rb") as file:
        return f"{path.stat().st_size}:{zlib.crc32(file.read(_FINGERPRINTED_BYTES)):08x}"


def _is_reached_directly(path: Path) -> bool:
    return Path(os.path.realpath(path)) == path


def _is_as_written(path: Path, fingerprint: object) -> bool:
    if not (os.path.isfile(path) and _is_reached_directly(path)):
        return False
    return fingerprint is None or fingerprint == _fingerprint(path)
