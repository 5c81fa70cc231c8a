"""Moves finished files into place: all of them, or none."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from kcc.compiler.errors import InputError


@contextlib.contextmanager
def write_errors_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None)
        raise InputError(
            f"cannot write {path}: {error.strerror or error}. Nothing there was changed; "
            f"{'free some space' if is_full else 'check the path and its permissions,'} "
            "or choose another place."
        ) from error


@contextlib.contextmanager
def stage_in(folder: Path) -> Iterator[Path]:
    """A private folder inside `folder`, which is removed afterwards with all that it holds."""
    stage = folder / f".kcc-{os.urandom(6).hex()}"
    missing = missing_parents(stage)

    def clean_up() -> None:
        shutil.rmtree(stage, ignore_errors=True)
        for parent in missing:
            with contextlib.suppress(OSError):  # it is empty only if the write failed
                parent.rmdir()

    try:
        stage.mkdir(0o700, parents=True)
        yield stage
    finally:
        try:
            clean_up()
        except KeyboardInterrupt:
            clean_up()
            raise


def replace_files(moves: Sequence[tuple[Path | None, Path]], spare: Path) -> None:
    """Renames each new file to its place, in order; with no new file, the old one is removed.

    The old files wait in the folder `spare`, and come back after a failure or an interrupt.
    """
    undo: list[Callable[[], None]] = []
    try:
        for number, (new, place) in enumerate(moves):
            for parent in reversed(missing_parents(place)):
                undo.append(parent.rmdir)
                parent.mkdir(exist_ok=True)
            if place.exists():
                old = spare / str(number)
                undo.append(partial(os.replace, old, place))
                _set_aside(place, old)
            else:
                undo.append(place.unlink)
            if new:
                os.replace(new, place)
            else:
                place.unlink(missing_ok=True)
    except BaseException:
        for step in reversed(undo):
            with contextlib.suppress(OSError):  # the last was noted, but may not have been done
                step()
        raise


def missing_parents(path: Path) -> list[Path]:
    """The innermost comes first."""
    return [parent for parent in path.parents if not parent.exists()]


def _set_aside(place: Path, old: Path) -> None:
    try:
        os.link(place, old)  # so that a reader never finds the name missing
    except OSError:
        place.rename(old)


def copy_access(old: Path, new: Path) -> None:
    """Gives `new` the mode, access lists and owners of `old`, as far as this user may."""
    wanted, written = old.stat(), new.stat()
    with contextlib.suppress(OSError):  # some file systems have no modes
        shutil.copystat(old, new)
        os.utime(new, ns=(written.st_atime_ns, written.st_mtime_ns))
    if written.st_gid != wanted.st_gid:
        try:
            os.chown(new, -1, wanted.st_gid)
        except OSError:  # another group gets no more than everybody does
            new.chmod(wanted.st_mode & ~stat.S_IRWXG | (wanted.st_mode & stat.S_IRWXO) << 3)
    if written.st_uid != wanted.st_uid:
        with contextlib.suppress(OSError):
            os.chown(new, wanted.st_uid, -1)
