"""A function of Keras or TensorFlow. What it computes is the Lambda table's business."""

from __future__ import annotations

from functools import cache
from typing import Any

from kcc.compiler import ops
from kcc.compiler.ir.types import TensorType
from kcc.compiler.keras.functions import table
from kcc.compiler.keras.model import is_of_keras_ops
from kcc.compiler.keras.source.script.unknown import Unknown, find_unknown
from kcc.compiler.keras.source.standins.session import current, refuse
from kcc.compiler.keras.source.standins.tensor import Tensor, call_function, first_symbolic, plain
from kcc.compiler.keras.source.standins.variables import drawn

_DRAWS = ("normal", "uniform")


class Function:
    def __init__(self, path: str) -> None:
        self._path = path
        self.__name__ = path.rpartition(".")[2]

    def __repr__(self) -> str:
        return self._path

    def __deepcopy__(self, memo: object) -> Function:
        return self

    @property
    def activation_name(self) -> str:
        """Its name in a config, if it is one of `keras.activations`."""
        module, _, name = table.canonical(self._path)[0].rpartition(".")
        return name if module == "activations" else ""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if symbolic := first_symbolic((args, kwargs)):
            return symbolic[0].record_call(self, args, kwargs)
        table.load()
        shape = args[0] if args else kwargs.get("shape")
        if self.__name__.endswith(_DRAWS) and (noise := _noise(shape)) is not None:
            return noise
        if table.canonical(self._path)[0] in table.FUNCTIONS or current().calling:
            return call_function(self._path, *args, **kwargs)
        return Unknown(self._path)


def _noise(shape: Any) -> Any:
    """A random draw, where its values do not matter. At inference the table refuses it."""
    session = current()
    if shape is None or find_unknown(plain(shape)) is not None:
        return None
    if not session.calling:
        return drawn(shape)
    if not session.is_trial:
        return None
    # A trial only finds shapes, and --trim may cut the draw off later.
    noise = Tensor(session.calling.b.add(ops.Input(TensorType(()))))
    return call_function("tf.zeros", shape) + noise


def function_name(identifier: Any) -> tuple[list[str], bool | None]:
    """The names under which a config's function may be known, and whether it is Keras's own.

    Only Keras 3's own format says which.
    """
    if not isinstance(identifier, dict):
        return [str(identifier)], None
    names = [identifier.get("config"), identifier.get("registered_name")]
    module = str(identifier.get("module")).partition(".")[0]
    return [n for n in names if isinstance(n, str) and n != "function"], module == "keras"


def get_activation(identifier: Any) -> Any:
    """`keras.activations.get`."""
    if not isinstance(identifier, str | dict | None):
        return identifier
    names, is_keras = function_name(identifier or "linear")
    if not names:
        refuse("an activation is a layer's config; make the layer from it in from_config()")
    if is_of_keras_ops(identifier):
        return Function(f"keras.ops.{names[0]}")
    own = registered_activation(names[0])
    if own is None and (is_keras is False or not is_keras_activation(names[0])):
        own = current().find(*names)
    if own is None and is_keras is False:
        refuse(f"no source defines the activation {names[0]!r}")
    return keras_activation(names[0]) if own is None else own


def is_keras_activation(name: str) -> bool:
    table.load()
    return f"activations.{name}" in table.FUNCTIONS


@cache
def keras_activation(name: str) -> Function:
    """One object for each, since code asks which activation a layer has."""
    return Function(f"keras.activations.{name}")


def registered_activation(name: str) -> Any:
    """The user's function that a name means now, if any. Keras 3 looks among its own first."""
    session = current()
    if name in session.out_of_scope or (
        session.dialect.version >= (3,) and is_keras_activation(name)
    ):
        return None
    return session.custom_objects.get(name)
