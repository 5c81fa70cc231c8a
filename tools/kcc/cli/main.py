"""The `kcc` command: chooses what to do, and turns every failure into a message and a status."""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

from kcc import __version__
from kcc.cli import arguments
from kcc.cli.console import Console
from kcc.compiler.errors import InputError, InternalError, KccError, UsageError
from kcc.plugins import load_installed_plugins, load_plugin_file

GC_THRESHOLDS = (1_000_000, 50, 1000)
"""A compile makes little garbage, and collecting it takes a tenth of the time on a large graph."""
_STOPPING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")


class _Stopped(KeyboardInterrupt):
    """Any signal to stop unwinds the stack, as Ctrl-C does, so that nothing is left behind."""

    def __init__(self, number: int) -> None:
        self.number = number


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    console = Console(verbose="--verbose" in words or "-v" in words)
    if argv is None:
        _tune_process(words)
    try:
        _dispatch(words, console)
    except SystemExit as finished:  # --help and --version
        console.data("")  # flushes what they printed
        return int(finished.code or 0)
    except KeyboardInterrupt as stop:
        console.error("interrupted")
        return 128 + (stop.number if isinstance(stop, _Stopped) else signal.SIGINT)
    except Exception as error:
        return _explain(error, console)
    return 0


def _tune_process(words: Sequence[str]) -> None:
    gc.set_threshold(*GC_THRESHOLDS)
    atexit.register(gc.freeze)
    if not any(word.startswith(("--run", "--verify")) for word in words):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads spin while NumPy loads
    for number in signal.Signals:
        # A signal that is ignored, as under nohup, stays ignored.
        if number.name in _STOPPING_SIGNALS and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _stop(number: int, frame: object) -> None:
    """A closing terminal sends two signals, and the second must not interrupt the clean-up."""
    handling = sys.exception()
    while handling and not isinstance(handling, _Stopped):
        handling = handling.__context__
    if not handling:
        raise _Stopped(number)


def _dispatch(words: Sequence[str], console: Console) -> None:
    if not {"--help", "-h", "--version"}.intersection(words):
        load_installed_plugins()
    for path in arguments.plugin_files(words):
        load_plugin_file(path)
    args = arguments.parse(words)
    console.quiet = args.quiet
    if _print_lists(args, console) and not args.model:
        return
    if not args.model:
        raise UsageError("give a model, as in: kcc model.h5 --target onnx; see kcc --help")
    if not os.path.exists(args.model) and os.path.isfile(f"{args.model}.h5"):
        args.model += ".h5"
    with console.progress():
        console.doing(f"reading {args.model}")
        if args.run:
            from kcc.cli.run_command import run_command

            run_command(args, console)
        else:
            from kcc.cli.compile_command import compile_command

            compile_command(args, console)


def _print_lists(args: argparse.Namespace, console: Console) -> bool:
    if not (args.list_passes or args.list_targets or args.print_supported_ops):
        return False
    from kcc.cli import listings

    for wanted, listing in (
        (args.list_passes, listings.passes),
        (args.list_targets, listings.targets),
        (args.print_supported_ops, listings.supported_layers),
    ):
        if wanted:
            console.data(listing() + "\n")
    return True


def _explain(error: Exception, console: Console) -> int:
    if isinstance(error, MemoryError):
        error = InputError("out of memory: the model needs more than this process may use")
    elif isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        error = InputError(f"{place}{error.strerror or error}")
    if isinstance(error, KccError) and error.exit_status != InternalError.exit_status:
        console.error(str(error))
        return error.exit_status
    if console.verbose:
        import traceback

        traceback.print_exception(error)
    what = str(error) if isinstance(error, InternalError) else f"{type(error).__name__}: {error}"
    console.error(
        f"{what}\nThis is a bug in kcc {__version__} or in a plugin, not in your model. Please "
        "report it with the command, its output under --verbose, and the model if you can share it."
    )
    return InternalError.exit_status
