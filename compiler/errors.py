"""The errors that kcc raises, each with the command line's exit status."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

Cause = TypeVar("Cause", bound=Exception)


class KccError(Exception):
    """Base of every error that kcc raises on purpose."""

    exit_status = 1


class InputError(KccError):
    """A file is missing, damaged, or not what it should be."""

    exit_status = 1


class UsageError(KccError):
    """An option or argument makes no sense."""

    exit_status = 2


class Refusal(NamedTuple):
    """Why one Keras layer cannot be compiled."""

    layer: str
    class_name: str
    reason: str

    def __str__(self) -> str:
        kind = f" ({printable(self.class_name)})" if self.class_name else ""
        return f"layer {self.layer!r}{kind}: {self.reason}"


class UnsupportedError(KccError):
    """The model is sound, but kcc or the target cannot express it."""

    exit_status = 3

    def __init__(
        self,
        message: str,
        refusals: Iterable[Refusal] = (),
        hint: str = "",
        *,
        source: str = "",
        other_targets: str = "",
    ) -> None:
        self.source = source
        """The model's file, if the headline starts with it."""
        self.other_targets = other_targets
        """Advice on which to try, which the command line replaces with those that do work."""
        self.message = message
        self.headline = f"{source}: {message}" if source else message
        self.refusals = tuple(dict.fromkeys(refusals))
        self.hint = hint
        lines = [self.headline, *(f"  {each}" for each in self.refusals), hint, other_targets]
        super().__init__("\n".join(line for line in lines if line))


class UnknownNameError(UnsupportedError):
    """A function or a global that kcc does not know, whatever tensors it is given."""


class MissingCodeError(UnknownNameError):
    """Something that the program which saved the model defined, and that the file lacks."""


class VerificationError(KccError):
    """A pass or a writer changed what the model computes."""

    exit_status = 4


class InternalError(KccError):
    """A bug in kcc, or in a pass or target plugged into it."""

    exit_status = 70


class BrokenGraphError(InternalError):
    """A pass has failed, or has left a graph that is not sound."""


class TypeRuleError(KccError, ValueError):
    """An op's operands do not fit it. If the fault is a model's, a reader raises another error."""

    exit_status = InternalError.exit_status


class DynamicSizeError(TypeRuleError):
    """A size is needed that only a run can tell."""

    def __init__(self, message: str, of_batch: bool = False) -> None:
        super().__init__(message)
        self.of_batch = of_batch


class NoDataError(Exception):
    """The cause of the error for reading a weight that has no values, as in an architecture."""


def cause_of(error: BaseException | None, kind: type[Cause]) -> Cause | None:
    """The error of this kind that `error` is, or that it was raised from."""
    while error is not None and not isinstance(error, kind):
        error = error.__cause__
    return error


def printable(text: str) -> str:
    """Text from a model with its control characters escaped, so that it is safe on a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def unknown_name(kind: str, name: str, known: Sequence[str]) -> str:
    """The message for a name that is not among `known`, with the nearest one if any is near."""
    from difflib import get_close_matches

    if near := get_close_matches(name, known, n=1):
        return f"unknown {kind} {name!r}; did you mean {near[0]!r}?"
    listed = ", ".join(map(printable, known[:30])) + (", ..." if len(known) > 30 else "")
    return f"unknown {kind} {name!r}; choose from {listed}"
