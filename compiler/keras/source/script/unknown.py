"""The inert value that stands for whatever kcc does not compute: files, data, other libraries."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.keras.source.script.locations import current_location

T = TypeVar("T")
_OWN_BASE = "copy the file of that base class beside the source"
BUILD_ADVICE = "give the call that makes the model with --build"


class Origin(NamedTuple):
    """Why a value is not known, and what would settle it."""

    cause: str
    """A noun phrase, such as "numpy.load"."""
    location: str = ""
    name: str = ""
    """The variable that `--define` could give instead."""
    named: bool = False
    """Whether that name stays, if the value is assigned to another."""
    skipped: bool = False
    """Whether it is left by a statement that could not be run, and so may be a whole model."""
    failure: Exception | None = None
    """The error of that statement, if it was not for want of a value."""
    advice: str = ""


class UnknownError(UnsupportedError):
    """A value that kcc does not compute is needed."""

    def __init__(self, origin: Origin, what: str = "", location: str = "") -> None:
        self.origin = origin
        if what == "the model" and not origin.skipped:  # No literal is a model.
            origin = origin._replace(name="", advice=BUILD_ADVICE)
        location = location or current_location()
        if origin.failure is not None:
            message = (
                f"{what or 'the model'} needs the statement at {origin.location}, which fails: "
            )
            message += origin.cause
        else:
            at = f" ({origin.location})" if origin.location not in ("", location) else ""
            through = f"{origin.name!r}, from " if origin.name else ""
            advice = origin.advice or (
                f"give its value with --define {origin.name}=VALUE"
                if origin.name
                else "assign the value to a variable, and give that with --define NAME=VALUE"
            )
            message = (
                f"{what or 'the model'} depends on {through}{origin.cause}{at}, "
                f"which kcc does not run; {advice}"
            )
        super().__init__(f"{location}: {message}" if location else message)


class Unknown:
    """Whatever is computed from it is unknown too, and to decide anything by it is an error."""

    # Attributes that scripts set are dropped, and no ordinary name may be taken.
    __slots__ = ("__origin__", "__shape__")
    __origin__: Origin
    __shape__: tuple[int, ...] | None
    __array_ufunc__ = None  # NumPy then leaves its operators to the reflected ones here.

    def __init__(self, origin: Origin | str, shape: tuple[int, ...] | None = None) -> None:
        if isinstance(origin, str):
            origin = Origin(origin, current_location())
        object.__setattr__(self, "__origin__", origin)
        object.__setattr__(self, "__shape__", shape)

    def __repr__(self) -> str:
        return f"<unknown, from {self.__origin__.cause}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__version__", "__name__"):
            raise AttributeError(name)
        if name == "shape" and self.__shape__ is not None:
            return self.__shape__
        if name == "astype":
            return lambda *args, **kwargs: self
        return _derived(self.__origin__)

    def __call__(self, *args: Any, **kwargs: Any) -> "Unknown":
        # A dotted `--define` also stands for a call without arguments, such as `X.max()`.
        origin = self.__origin__
        given = (x for each in args for x in (each if isinstance(each, list) else [each]))
        if not origin.skipped and any(map(is_symbolic, given)):
            return foreign_layer(origin)
        keeps_name = "." in origin.name and not (args or kwargs or origin.named)
        return _derived(origin, origin.name if keeps_name else "")

    def __mro_entries__(self, bases: tuple[object, ...]) -> tuple[type, ...]:
        """A class may derive from `Thread`, say, but an unknown may not alter a known class."""
        if any(base is not self and base is not object for base in bases):
            raise UnknownError(self.__origin__._replace(name="", advice=_OWN_BASE))
        origin = self.__origin__

        class Foreign:
            __unknown_base__ = Unknown(origin._replace(name="", advice=_OWN_BASE))

            def __init__(self, *args: object, **kwargs: object) -> None:
                pass

            def __getattr__(self, name: str) -> Unknown:
                if name.startswith("_"):
                    raise AttributeError(name)
                return _derived(origin)

            def __call__(self, *args: object, **kwargs: object) -> NoReturn:
                raise UnknownError(self.__unknown_base__.__origin__)

        return (Foreign,)

    def __getitem__(self, key: object) -> "Unknown":
        origin = self.__origin__
        return Unknown(origin if origin.skipped else origin._replace(named=False))

    def __enter__(self) -> "Unknown":
        return _derived(self.__origin__)

    def __deepcopy__(self, memo: object) -> "Unknown":
        return self

    def __copy__(self) -> "Unknown":
        return self


def is_symbolic(x: object) -> bool:
    """Whether it is a tensor of a functional model that is being put together."""
    return hasattr(type(x), "record_call")


def foreign_layer(origin: Origin) -> Unknown:
    """A part of a model that kcc has no code for, and that no `--define` could give."""
    advice = "save the whole model with model.save() or model.export(), and give kcc that"
    return Unknown(origin._replace(name="", skipped=True, advice=advice))


def _derived(origin: Origin, name: str = "") -> Unknown:
    """No literal has the attributes of an array, so the name so far is of no more use."""
    if origin.skipped:
        return Unknown(origin)
    location = origin.location or current_location()
    return Unknown(origin._replace(name=name, named=False, location=location))


def _combine(self: Unknown, *others: object) -> Unknown:
    keeps_shape = all(isinstance(other, int | float) for other in others)
    return Unknown(self.__origin__, self.__shape__ if keeps_shape else None)


def _ignore(self: Unknown, *args: object) -> None:
    return None


def _refuse(self: Unknown, *args: object, **kwargs: object) -> NoReturn:
    raise UnknownError(self.__origin__)


def _define(method: Callable[..., object], names: str) -> None:
    for name in names.split():
        setattr(Unknown, f"__{name}__", method)


_BINARY = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"
_define(_combine, f"{_BINARY} r{_BINARY.replace(' ', ' r')}")
_define(_combine, "neg pos abs invert round eq ne lt le gt ge")
_define(_ignore, "setattr delattr setitem delitem exit")
_define(_refuse, "bool index int float complex len iter next contains hash str format array")
_define(_refuse, "instancecheck subclasscheck fspath")


def find_unknown(value: object) -> Unknown | None:
    """The first unknown in a value, or in its lists, tuples and dicts."""
    if isinstance(value, Unknown):
        return value
    if isinstance(value, dict):
        value = list(value.values())
    elif isinstance(value, slice):
        value = [value.start, value.stop, value.step]
    if isinstance(value, list | tuple):
        for item in value:
            if (found := find_unknown(item)) is not None:
                return found
    return None


def require_known(value: T, what: str) -> T:
    """`value`, unless any of it is unknown. `what` is a noun phrase for the message."""
    if (unknown := find_unknown(value)) is not None:
        raise UnknownError(unknown.__origin__, what)
    return value
