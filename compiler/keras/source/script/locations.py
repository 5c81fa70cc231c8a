"""Finds the user's own line in a stack or a traceback."""

import inspect
import traceback
from collections.abc import Iterable
from types import FrameType

HOOKS = "__kcc__"
"""The global by which the user's rewritten code reaches kcc. It also marks that code's frames."""
EXPRESSION = "--build"
"""The file name of code that is in no file."""


def current_location() -> str:
    """The file and line of the innermost frame of the user's code that is running, or nothing."""
    return _first_of_user(traceback.walk_stack(inspect.currentframe()))


def location_of(error: BaseException) -> str:
    """The file and line of the user's innermost frame that `error` passed, or nothing."""
    here = _first_of_user(reversed(list(traceback.walk_tb(error.__traceback__))))
    return (location_of(error.__cause__) if error.__cause__ else "") or here


def _first_of_user(frames: Iterable[tuple[FrameType, int]]) -> str:
    for frame, line in frames:
        if HOOKS in frame.f_globals and frame.f_code.co_filename != EXPRESSION:
            return f"{frame.f_code.co_filename}:{line}"
    return ""
