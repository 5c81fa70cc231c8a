"""Bytes on disk that can be read later, without a file being held open."""

from __future__ import annotations

import contextlib
import io
import os
import stat
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from kcc.compiler import limits
from kcc.compiler.errors import InputError, KccError, printable


def bad_file(label: str, problem: str) -> InputError:
    return InputError(printable(f"{label}: {problem}"))


def damaged(label: str, cause: object, is_text: bool = False) -> InputError:
    detail = " ".join(str(cause)[:300].split())
    way_out = "copy or download it again" + (", or mend it if it was edited" if is_text else "")
    return bad_file(label, f"the file is truncated or damaged ({detail}); {way_out}")


@contextlib.contextmanager
def damage_reported(label: str) -> Iterator[None]:
    """Reports any exception as damage to the file, since parsing libraries raise all kinds."""
    try:
        yield
    except KccError:
        raise
    except Exception as error:
        raise damaged(label, str(error) or type(error).__name__) from error


class _Scratch:
    """A temporary file, deleted when the last weight that reads from it is gone."""

    def __init__(self) -> None:
        import tempfile

        descriptor, self.path = tempfile.mkstemp(prefix="kcc-")
        os.close(descriptor)
        self.delete = weakref.finalize(self, _delete, self.path, os.getpid())


def _delete(path: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's file alone
        with contextlib.suppress(OSError):
            os.unlink(path)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class Blob:
    """A file, or a run of bytes within one, as it was when it was found."""

    label: str
    path: str
    stamp: tuple[int, ...]
    size: int
    packed_size: int
    """The size of the file that the user gave, before anything in it was unpacked."""
    start: int = 0
    scratch: _Scratch | None = None

    @staticmethod
    def of_file(path: str, label: str) -> Blob:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            raise bad_file(label, "no such file; check the path") from None
        except OSError as error:
            raise _unreadable(label, error) from error
        if not stat.S_ISREG(status.st_mode):
            raise bad_file(label, "not a regular file; save the model to a file and give its path")
        return Blob(label, os.path.realpath(path), _stamp(status), status.st_size, status.st_size)

    @staticmethod
    def temporary(write: Callable[[str], None], label: str, packed_size: int = 0) -> Blob:
        """Keeps what `write` puts at a path, so that a download or a member takes no memory."""
        try:
            scratch = _Scratch()
            try:
                write(scratch.path)
            except BaseException:
                scratch.delete()
                raise
        except OSError as error:
            raise bad_file(
                label,
                f"cannot write a temporary copy: {error.strerror}; free some space or set TMPDIR",
            ) from error
        blob = Blob.of_file(scratch.path, label)
        return replace(blob, scratch=scratch, packed_size=packed_size or blob.size)

    def part(self, start: int, size: int, label: str) -> Blob:
        self.expect_range(start, size)
        return replace(self, label=label, start=self.start + start, size=size)

    def expect_range(self, start: int, size: int) -> None:
        if min(start, size) < 0 or start + size > self.size:
            raise damaged(
                self.label, f"it declares {size:,} bytes at {start:,}, but holds {self.size:,}"
            )

    def expect_unpacked_size(self, size: int) -> None:
        limit = max(limits.FREE_EXPANSION_BYTES, limits.MAX_EXPANSION * self.packed_size)
        if size > limit:
            raise bad_file(
                self.label,
                f"it declares {size:,} bytes of data, past the limit of {limit:,} for a file of "
                f"{self.packed_size:,} bytes; if you trust it, store it without compression",
            )

    @property
    def local_files(self) -> tuple[str, ...]:
        return () if self.scratch else (self.path,)

    @contextlib.contextmanager
    def open(self) -> Iterator[Window]:
        """Raises InputError if the file has changed, even while it was being read."""
        try:
            with open(self.path, "rb", buffering=0, opener=_without_blocking) as file:
                self._expect_unchanged(file)
                yield Window(file, self.start, self.size)
                self._expect_unchanged(file)
        except FileNotFoundError:
            raise self._changed() from None
        except OSError as error:
            raise _unreadable(self.label, error) from error

    def read_into(self, buffer: Any, start: int) -> None:
        """Fills a flat buffer of bytes."""
        with self.open() as window:
            window.seek(start)
            count = window.readinto(buffer)
        if count != len(buffer):
            raise self._changed()

    def read(self, start: int, size: int) -> bytes:
        self.expect_range(start, size)
        buffer = bytearray(size)
        self.read_into(buffer, start)
        return bytes(buffer)

    def head(self, size: int) -> bytes:
        return self.read(0, min(size, self.size))

    def read_config(self) -> bytes:
        expect_config_size(self.label, self.size)
        return self.read(0, self.size)

    def _expect_unchanged(self, file: io.FileIO) -> None:
        if _stamp(os.fstat(file.fileno())) != self.stamp:
            raise self._changed()

    def _changed(self) -> InputError:
        return bad_file(self.label, "the file has changed since it was loaded; load it again")


def expect_config_size(label: str, size: int, limit: int | None = None) -> None:
    limit = limit or limits.MAX_CONFIG_BYTES
    if size > limit:
        raise bad_file(
            label, f"{size:,} bytes of configuration are past the limit of {limit:,} bytes"
        )


def _without_blocking(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))  # in case it is a FIFO by now


def _unreadable(label: str, error: OSError) -> InputError:
    return bad_file(
        label, f"cannot be read: {error.strerror or error}; check the path and its permissions"
    )


class Window(io.RawIOBase):
    """A run of bytes in an open file, as a file of its own."""

    def __init__(self, file: io.FileIO, start: int, size: int) -> None:
        self._file, self._start, self._size = file, start, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._position, 0)
        return super().read(left if size < 0 else min(size, left)) or b""

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)[: max(self._size - self._position, 0)]
        done = 0
        if len(view):
            self._file.seek(self._start + self._position)
        while done < len(view) and (count := self._file.readinto(view[done:])):
            done += count
        self._position += done
        return done
