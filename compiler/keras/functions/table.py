"""The one table of known functions, which op layers and Lambdas share.

Paths start with `tf.`, `K.` (the Keras backend), `ops.` (keras.ops), `activations.`, `np.`,
`math.`, `einops.` or `raw.` (TensorFlow's graph ops). A method starts with a dot, and a builtin has
none.
"""

from __future__ import annotations

import ast
import importlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from kcc.compiler.errors import TypeRuleError, UnknownNameError, UnsupportedError, printable
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import static
from kcc.compiler.keras.functions.context import NODE_COST, Context
from kcc.compiler.keras.functions.values import Complex, describe, is_complex, refuse

Implementation = Callable[..., Any]

_MODULES = (
    *("activations", "arithmetic", "constants", "control", "formulas", "gathers", "images"),
    *("indexing", "matrices", "movement", "networks", "products", "python", "raw_ops"),
    *("reductions", "signals", "spectrograms", "windows", "complex_numbers", "raw_networks"),
    *("applications", "einops", "colours"),
)
_ALIASES = (
    *(("tensorflow.", "tf."), ("numpy.", "np."), ("backend.", "K."), ("tf_keras.", "keras.")),
    *(("tf.python.keras.", "keras."), ("tf.keras.", "keras."), ("keras.src.", "keras.")),
    *(("keras.backend.", "K."), ("K.backend.", "K."), ("K.tf.", "tf.")),
    *(("keras.ops.", "ops."), ("ops.numpy.", "ops."), ("ops.nn.", "ops."), ("ops.math.", "ops.")),
    *(("ops.core.", "ops."), ("keras.activations.", "activations.")),
    *(("activations.activations.", "activations."), ("tf.math.", "tf."), ("tf.dtypes.", "tf.")),
)
_VERSIONED = {"tf.compat.v1.": 1, "tf.compat.v2.": 2}
_RANDOM = ("random", "dropout", "truncated_normal", "shuffle")
# Under Keras 3, `K` may be the old backend or keras.ops. These differ, unless given an axis.
_AXIS_DIFFERS = ("K.concatenate", "K.argmax", "K.argmin", "K.cumsum", "K.cumprod")
_MEANING_DIFFERS = ("K.hard_sigmoid", "K.repeat")
_REQUIRED = object()

MISFITS = (TypeError, ValueError, IndexError, KeyError, ArithmeticError)
"""What Python, NumPy and the type rules raise for arguments that do not fit."""


class Entry(NamedTuple):
    signature: str
    implementation: Implementation
    folds: bool


FUNCTIONS: dict[str, Entry] = {}
CONSTANTS: dict[str, Any] = {}
ON_COMPLEX: dict[Implementation, Implementation] = {}
"""What takes the place of an implementation when it is given complex numbers."""


def define(paths: str, signature: str, implementation: Implementation, folds: bool = True) -> None:
    """Registers `implementation(context, *parameters)` under each of the paths.

    The signature is Python's without commas: `x axis=-1 * keepdims=False`, or `x *rest`. `**rest`
    is passed as one dict. Besides, `new|old` has two names, `~name` is ignored, and `!sparse=False`
    may only have its default; the last two are not passed on. A function that `folds` gives arrays
    when given only constants.
    """
    for path in paths.split():
        assert path not in FUNCTIONS, path
        FUNCTIONS[path] = Entry(signature, implementation, folds)


@cache
def load() -> None:
    """Fills the table, which a model without functions never needs."""
    for module in _MODULES:
        importlib.import_module(f"{__package__}.{module}")


def canonical(path: str) -> tuple[str, int | None]:
    """The path as the table spells it, and the version of TensorFlow if the path names one."""
    version = None
    for _ in range(2):
        for prefix, number in _VERSIONED.items():
            if path.startswith(prefix):
                path, version = "tf." + path.removeprefix(prefix), number
        for prefix, short in _ALIASES:
            if path.startswith(prefix):
                path = short + path.removeprefix(prefix)
    return path, version


def is_keras_op(class_name: str) -> bool:
    return class_name.lower() in _keras_ops()


def path_of_keras_op(class_name: str) -> str:
    """The function that makes the nodes of this class."""
    if not is_keras_op(class_name):
        raise UnknownNameError(f"kcc does not know the op {class_name!r} of keras.ops")
    return "activations.relu" if class_name == "ReLU" else _keras_ops()[class_name.lower()]


@cache
def _keras_ops() -> dict[str, str]:
    load()
    paths = [path for path in FUNCTIONS if path.startswith("ops.")]
    return {path.rpartition(".")[2].replace("_", ""): path for path in paths}


def takes(path: str, keyword: str) -> bool:
    return any(keyword in parameter.names for parameter in _parameters(FUNCTIONS[path].signature))


def call(c: Context, path: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    load()
    name, version = canonical(path)
    if name not in FUNCTIONS:
        if any(word in name.lower() for word in _RANDOM):
            raise UnknownNameError(
                f"{path!r} is random, so no compiled model could give the same numbers"
            )
        raise UnknownNameError(f"kcc does not know the function {path!r}")
    if c.semantics.has_ops and path.startswith("K.") and not path.startswith("K.backend."):
        no_axis = name in _AXIS_DIFFERS and len(args) < 2 and "axis" not in kwargs
        if no_axis or name in _MEANING_DIFFERS:
            refuse(f"{path} depends on whether `K` was keras.ops or the Keras 2 backend")
    entry = FUNCTIONS[name]
    arguments = _bind(printable(path), entry.signature, args, kwargs)
    outer = c.semantics
    if version:
        c.semantics = outer._replace(tensorflow=version)
    try:
        return apply(c, entry.implementation, *arguments, folds=entry.folds)
    finally:
        c.semantics = outer


def apply(c: Context, implementation: Implementation, *arguments: Any, folds: bool = True) -> Any:
    """Runs an implementation.

    If all arguments are constants, it is built in a scratch graph and folded.
    """
    b = c.b
    if any(is_complex(x) for y in arguments for x in (y if isinstance(y, list | tuple) else [y])):
        implementation = _on_complex(implementation)
    if not c.is_known(arguments):
        c.calls += 1
    elif folds:
        c.b = Builder(Graph())
    try:
        before = len(c.b.added)
        with np.errstate(all="ignore"):
            result = implementation(c, *arguments)
        c.spend((len(c.b.added) - before) * NODE_COST)
        return result if c.b is b else _folded(c, result)
    except TypeRuleError as error:
        raise UnsupportedError(str(error)) from error
    except MISFITS as error:
        refuse(f"the arguments do not fit ({printable(str(error)[:120])})")
    finally:
        c.b = b


def _on_complex(implementation: Implementation) -> Implementation:
    load()
    if isinstance(implementation, partial) and implementation.func in ON_COMPLEX:
        return partial(ON_COMPLEX[implementation.func], *implementation.args)
    return ON_COMPLEX.get(implementation, implementation)


def _folded(c: Context, result: Any) -> Any:
    for node in c.b.added:
        cost = node.op.multiply_adds(node.result.type, *(x.type for x in node.operands))
        c.spend(cost // 16)
        c.reserve(static(node.result.shape))
    if isinstance(result, Value):
        return evaluate(c.b.graph, [], [result])[0]
    if isinstance(result, Complex) and isinstance(result.real, Value):
        return Complex(*evaluate(c.b.graph, [], [result.real, result.imaginary]))
    if isinstance(result, list) and result and isinstance(result[0], Complex):
        return [_folded(c, item) for item in result]
    if isinstance(result, list | tuple) and result and isinstance(result[0], Value):
        return evaluate(c.b.graph, [], result)
    return result


class _Parameter(NamedTuple):
    names: list[str]
    default: Any
    mark: str


@cache
def _parameters(signature: str) -> list[_Parameter]:
    parameters = []
    for word in signature.split():
        mark = word[: len(word) - len(word.lstrip("~!*"))]
        names, _, default = word.removeprefix(mark).partition("=")
        value = ast.literal_eval(default) if default else None if mark else _REQUIRED
        parameters.append(_Parameter(names.split("|"), value, mark))
    return parameters


def _bind(path: str, signature: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    positional, keywords, bound = list(args), dict(kwargs), []
    for names, default, mark in _parameters(signature):
        if mark == "**":
            bound.append(keywords)
            keywords = {}
            continue
        if mark == "*":
            if positional and not names[0]:
                break
            bound += positional
            positional = []
            continue
        given = [positional.pop(0)] if positional else []
        given += [keywords.pop(name) for name in names if name in keywords]
        given = [x for x in given if x is not None] or given[:1]
        if len(given) > 1 or (not given and default is _REQUIRED):
            refuse(f"{path} needs {names[0]!r} exactly once")
        value = given[0] if given else default
        value = (
            value.item()
            if mark == "!" and isinstance(value, np.ndarray) and not value.ndim
            else value
        )
        if mark == "!" and not (
            isinstance(value, int | float | str | None) and value in (default, None)
        ):
            refuse(f"kcc does not take {describe(value)} for {names[0]!r} of {path}")
        if not mark:
            bound.append(value)
    if positional:
        refuse(f"{path} has more positional arguments than kcc takes")
    if keywords:
        raise UnknownNameError(f"kcc does not know the keyword {next(iter(keywords))!r} of {path}")
    return bound
