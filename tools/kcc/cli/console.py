"""Messages for a person, on stderr, and data on stdout."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, TextIO

from kcc.compiler.errors import printable

if TYPE_CHECKING:
    from rich.progress import Progress

_COLOURS = {"error": "red", "warning": "yellow", "+": "green", "-": "red", "~": "yellow"}
_SECONDS_BEFORE_PROGRESS = 0.5


def paint(text: str, kind: str, stream: TextIO) -> str:
    if not _can_draw_on(stream) or os.environ.get("NO_COLOR"):
        return text
    from rich.style import Style

    return Style.parse(_COLOURS[kind]).render(text)


def _can_draw_on(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _write(stream: TextIO, text: str) -> None:
    """If the pipe is closed, as by `head`, the rest is dropped and the compile goes on."""
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        is_closed_terminal = error.errno == errno.EIO and stream is sys.stderr
        if not (isinstance(error, BrokenPipeError) or is_closed_terminal):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class Console:
    def __init__(self, quiet: bool = False, verbose: bool = False) -> None:
        self.quiet = quiet
        self.verbose = verbose
        self._warned: set[str] = set()
        self._activity = ""
        self._spinner: Progress | None = None
        self._lock = threading.Lock()

    def say(self, text: str) -> None:
        if not self.quiet:
            self.tell(text)

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.tell(text, f"kcc: {paint('warning', 'warning', sys.stderr)}: ")

    def error(self, text: str) -> None:
        self.tell(text, f"kcc: {paint('error', 'error', sys.stderr)}: ")

    def tell(self, text: str, prefix: str = "") -> None:
        """Prints even under `--quiet`."""
        with self.paused():
            _write(sys.stderr, prefix + "\n".join(map(printable, text.split("\n"))) + "\n")

    def data(self, text: str) -> None:
        """A dump, a listing or a report, on stdout."""
        with self.paused():
            _write(sys.stdout, text)

    def doing(self, activity: str) -> None:
        with self._lock:
            self._activity = printable(activity)
            if self._spinner:
                self._spinner.update(self._spinner.task_ids[0], description=self._activity)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Takes the progress line off the terminal while something else is printed."""
        with self._lock:
            if self._spinner:
                self._spinner.stop()
            yield
            if self._spinner:
                self._spinner.start()

    @contextlib.contextmanager
    def progress(self) -> Iterator[None]:
        """Shows what kcc is doing, on a terminal, once it has run for half a second."""
        if self.quiet or not _can_draw_on(sys.stderr):
            yield
            return
        delay = threading.Timer(_SECONDS_BEFORE_PROGRESS, self._start_spinner)
        delay.start()
        try:
            yield
        finally:
            delay.cancel()
            delay.join()
            spinner, self._spinner = self._spinner, None
            if spinner:
                with contextlib.suppress(OSError):  # the terminal may have been closed
                    spinner.stop()

    def _start_spinner(self) -> None:
        import rich.console
        from rich.progress import Progress, SpinnerColumn, TextColumn

        spinner = Progress(
            SpinnerColumn("line"),
            TextColumn("{task.description}", markup=False),
            console=rich.console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        if spinner.console.is_interactive:
            with self._lock:
                spinner.add_task(self._activity)
                spinner.start()
                self._spinner = spinner
