"""The libraries as the user's code sees them: what only computes is real, and the rest unknown."""

import builtins
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.keras.source.script import arguments, python2
from kcc.compiler.keras.source.script.effects import CHANGING_FUNCTIONS, CHANGING_METHODS, words
from kcc.compiler.keras.source.script.locations import HOOKS, current_location
from kcc.compiler.keras.source.script.unknown import (
    Origin,
    Unknown,
    UnknownError,
    find_unknown,
    require_known,
)

PURE = words("""
    abc array bisect cmath collections colorsys contextlib copy dataclasses decimal enum fractions
    functools heapq itertools json math numbers operator re statistics string struct textwrap
    types typing unicodedata""")
_NUMPY_PARTS = words("core dtypes fft lib linalg ma matlib polynomial stride_tricks typing")
_IMPURE = words("""
    load save savez savez_compressed loadtxt savetxt genfromtxt fromfile fromregex memmap DataSource
    recfromcsv recfromtxt info show_config show_runtime test set_printoptions seterr chdir""")
_OLD_NUMPY: dict[str, object] = {"float": float, "int": int, "object": object, "str": str}
_OLD_NUMPY |= {"product": np.prod, "Inf": np.inf, "NaN": np.nan, "float_": np.float64}
_PATH_TEXT = words("join basename dirname split splitext normpath abspath realpath sep pardir")
_OWN_FRAME = (super, locals, globals, vars, dir, eval, exec)
_INSPECTING = (isinstance, issubclass, type, hasattr, callable, repr, id)


class Exit(UnsupportedError):
    """The script ends itself."""


class HasEveryName:
    """A stand-in for a module of Keras, which cannot tell what one release of it lacked."""


class View(ModuleType):
    """A module whose members are looked up as they are asked for."""

    def __init__(self, name: str, member: Callable[[str], object]) -> None:
        def ask(attribute: str) -> object:
            if attribute.startswith("__") and attribute not in ("__all__", "__version__"):
                raise AttributeError(attribute)
            return member(attribute)

        super().__init__(name)
        vars(self)["__getattr__"] = ask


def _only(name: str, members: dict[str, object]) -> View:
    def member(attribute: str) -> object:
        return members[attribute] if attribute in members else Unknown(f"{name}.{attribute}")

    members["__all__"] = list(members)
    return View(name, member)


class _Environment:
    """That of the run which saved the model. Only `--define` can tell what it held."""

    def __init__(self, given: arguments.Given) -> None:
        self._given = given

    def get(self, key: str, default: object = None) -> object:
        advice = f"give its value with --define {key}=\"'VALUE'\"" if key.isidentifier() else ""
        origin = Origin(f"the environment variable {key}", current_location(), advice=advice)
        return self._given(Unknown(origin), key)

    __getitem__ = get

    def __setitem__(self, key: str, value: object = None) -> None:
        pass

    __delitem__ = __setitem__

    def __iter__(self) -> NoReturn:
        raise UnknownError(Origin("os.environ", current_location()))

    def __contains__(self, key: str) -> bool:
        return require_known(self.get(key), "a branch") is not None

    def __getattr__(self, name: str) -> Unknown:
        return Unknown(f"os.environ.{name}")


def _real(name: str) -> View:
    module = importlib.import_module(name)

    def member(attribute: str) -> object:
        path = f"{name}.{attribute}"
        if attribute == "__all__":
            public = [each for each in vars(module) if not each.startswith("_")]
            return getattr(module, "__all__", public)
        if attribute in _IMPURE:
            return Unknown(path)
        if path == "numpy.random":
            return _random(np.random)
        if name == "numpy" and attribute in _OLD_NUMPY:
            return _OLD_NUMPY[attribute]
        value = getattr(module, attribute)
        if not isinstance(value, ModuleType):
            return value
        is_pure = attribute in _NUMPY_PARTS or path == "collections.abc"
        return _real(value.__name__) if is_pure else Unknown(path)

    return View(name, member)


def _random(module: ModuleType) -> View:
    """A draw is unknown, but for its shape, unless it is from a generator with its own seed."""

    def member(name: str) -> object:
        real = getattr(module, name)

        def draw(*args: Any, **kwargs: Any) -> object:
            if name in ("RandomState", "default_rng", "Random"):
                seed = next(iter([*args, *kwargs.values()]), None)
                if isinstance(seed, int):
                    return real(seed)
            shape = _drawn_shape(name, args, kwargs) if module is np.random else None
            unknown = Unknown(f"{module.__name__}.{name}", shape)
            if name == "shuffle":
                raise UnknownError(unknown.__origin__)
            return unknown

        return draw if callable(real) else real

    return View(module.__name__, member)


def _drawn_shape(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[int, ...] | None:
    at = {"random": 0, "random_sample": 0, "standard_normal": 0}.get(name, 2)
    size = args if name in ("rand", "randn") else kwargs.get("size", next(iter(args[at:]), None))
    shape = (size,) if isinstance(size, int) else size
    if isinstance(shape, tuple | list) and all(isinstance(each, int) for each in shape):
        return tuple(shape)
    return None


def _exit(*args: object) -> NoReturn:
    raise Exit(f"{current_location()}: the script exits here")


def _nothing(*args: object, **kwargs: object) -> None:
    return None


def own_builtins(is_python2: bool) -> dict[str, object]:
    unknown = {"open": "a file", "file": "a file", "get_ipython": "IPython"}
    unknown |= {"input": "the keyboard", "raw_input": "the keyboard"}
    return {
        **vars(builtins),
        **python2.ONLY_NAMES,
        **(python2.CHANGED_NAMES if is_python2 else {}),
        **{name: Unknown(Origin(cause)) for name, cause in unknown.items()},
        **dict.fromkeys(("print", "display", "help", "breakpoint"), _nothing),
        **dict.fromkeys(("exit", "quit"), _exit),
    }


def top_module(name: str, search_path: list[object], given: arguments.Given) -> object | None:
    """A top-level module of which some or all is real."""
    if name in PURE or name == "numpy":
        return _real(name)
    match name:
        case "random":
            return _random(importlib.import_module(name))
        case "argparse":
            return arguments.module(given)
        case "inspect":
            tests = {each: getattr(inspect, each) for each in ("isclass", "Parameter")}
            return _only(name, tests | {"signature": signature})
        case "os":
            path = _only("os.path", {each: getattr(os.path, each) for each in _PATH_TEXT})
            environ = _Environment(given)
            members = {"path": path, "environ": environ, "getenv": environ.get}
            return _only(name, members | {"sep": os.sep, "pardir": os.pardir})
        case "sys":
            facts = ("version_info", "maxsize", "float_info")
            members = {each: getattr(sys, each) for each in facts}
            return _only(name, members | {"path": search_path, "exit": _exit})
        case "builtins" | "__builtin__":
            return _only(name, {k: v for k, v in own_builtins(False).items() if k[0] != "_"})
        case "six":
            moves = _only("six.moves", {"range": range, "xrange": range, "zip": zip, "map": map})
            return _only(name, {"moves": moves, "string_types": (str,), "integer_types": (int,)})
        case "tqdm":
            bars: dict[str, object] = {"tqdm": _items, "trange": lambda *a, **k: range(*a)}
            return _only(name, bars | {"auto": _only(name, dict(bars))})
    return None


def signature(function: Any) -> inspect.Signature:
    """A built-in layer's `call` takes the mode and a mask, and ignores what it has no use for."""
    is_ours = getattr(function, "__module__", "").startswith("kcc.compiler.")
    if is_ours and function.__name__ != "call":
        raise UnknownError(Origin(f"the signature of {function.__name__}", current_location()))
    return inspect.signature((lambda inputs, mask=None, training=None: 0) if is_ours else function)


def _items(iterable: object = None, *args: object, **kwargs: object) -> object:
    return Unknown("tqdm") if iterable is None else iterable


def tolerant(function: Any) -> Any:
    """A library's function, made to give an unknown for an unknown. Others stay as they are."""
    if isinstance(function, Unknown) or HOOKS in getattr(function, "__globals__", ()):
        return function
    owner = function.__self__ if isinstance(function, BuiltinFunctionType) else None
    is_numpy = isinstance(function, np.ufunc) or isinstance(owner, np.ndarray | np.generic)
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    is_numpy = is_numpy or package == "numpy"
    name = getattr(function, "__name__", "")
    if is_numpy and name in ("tofile", "dump"):
        return Unknown("a file")
    is_library = package in PURE or package in ("builtins", os.path.__name__) or owner is not None
    if not (is_numpy or is_library or _among(function, python2.CHANGED_NAMES.values())):
        return function
    # A change that cannot be made must skip its statement, so that the object becomes unknown.
    changes = name in CHANGING_FUNCTIONS or (name in CHANGING_METHODS and package != "numpy")
    if changes or _among(function, _OWN_FRAME):
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_numpy and (unknown := find_unknown([args, kwargs])) is not None:
            if "out" in kwargs:
                raise UnknownError(unknown.__origin__)
            return _result_of(unknown)
        if _among(function, _INSPECTING) and args and isinstance(args[0], Unknown):
            return _result_of(args[0])
        if function is len and isinstance(args[0], Unknown) and args[0].__shape__:
            return args[0].__shape__[0]
        try:
            return function(*args, **kwargs)
        except Exception:
            if (unknown := find_unknown([args, kwargs])) is None:
                raise
            return _result_of(unknown)

    return call


def _among(function: object, functions: Iterable[object]) -> bool:
    return any(function is each for each in functions)


def _result_of(unknown: Unknown) -> Unknown:
    """A size or a statistic, which a `--define` gives more easily than the data."""
    return Unknown(unknown.__origin__._replace(named=False, skipped=False, advice=""))
